// Routing rows to experts. A choice is numbered `row * chosen + rank`.

// A block for each row, and a thread for each expert. Each expert's choices are listed in `members`, and each
// `group_rows` of them make a group, which is (expert, first member). `counts` starts as zeros, and counts the groups,
// then each expert's choices. The lists' order varies from run to run, and no result depends on it.
KERNEL(route, 1024, float* weights, int* counts, int* groups, int* members, const float* router_logits, int experts,
       int chosen, int normalise, int group_rows) {
  await_inputs();
  const float* logits = row_of(router_logits, blockIdx.x, experts);
  const int expert = threadIdx.x;
  const float logit = expert < experts ? logits[expert] : LOWEST;
  // `fmaxf` drops a NaN, so that even a broken row has one expert of each rank.
  const float key = fmaxf(logit, LOWEST);
  int rank = 0;
  for (int other = 0; other < experts; other++) {
    const float rival = fmaxf(logits[other], LOWEST);
    rank += rival > key || (rival == key && other < expert);
  }
  const float weight = expf(logit - reduce_block<Max>(key));
  const float total = reduce_block<Sum>(rank < (normalise ? chosen : experts) ? weight : 0.0f);
  if (rank >= chosen) return;
  const int choice = blockIdx.x * chosen + rank, place = atomicAdd(counts + 1 + expert, 1);
  weights[choice] = weight / total;
  members[expert * gridDim.x + place] = choice;
  if (place % group_rows == 0) {
    int* group = groups + 2 * atomicAdd(counts, 1);
    group[0] = expert;
    group[1] = place;
  }
}

KERNEL(add_choices, 1024, float* out, const float* results, const float* weights, int chosen, int width) {
  await_inputs();
  float* row = row_of(out, blockIdx.x, width);
  set_columns(row, width, [&](int column) {
    float sum = row[column];
    for (int choice = blockIdx.x * chosen; choice < (blockIdx.x + 1) * chosen; choice++) {
      sum += weights[choice] * row_of(results, choice, width)[column];
    }
    return sum;
  });
}
