// Joining the results of attention over several splits of the keys.

// A warp for each row and head. There are at most 32 splits.
KERNEL(merge_splits, 128, OUTPUT, const RowInfo* row_infos, int query_heads, RESULT_PARAMETERS) {
  await_inputs();
  const int head = blockIdx.y * (blockDim.x / 32) + warp_id(), query = blockIdx.x * query_heads + head;
  if (head >= query_heads) return;
  const SplitResult* results = row_of(split_results, query, split_count);
  const SoftmaxState own = lane_id() < split_count ? results[lane_id()].softmax : SoftmaxState{};
  SoftmaxState merged;
  merged.max_score = reduce_lanes<Max, 32>(own.max_score);
  const float shift = own.max_score - merged.max_score, own_factor = exp2_approximate(shift);
  merged.total = reduce_lanes<Sum, 32>(own_factor * own.total);
  merged.moment = reduce_lanes<Sum, 32>(own_factor * (own.moment + shift * own.total));

  constexpr int VALUES_PER_LANE = (SIZE + 31) / 32;
  float sums[VALUES_PER_LANE] = {};
  _Pragma("unroll 8") for (int split = 0; split < split_count; split++) {
    const float factor = __shfl_sync(ALL_LANES, own_factor, split);
    UNROLL for (int i = 0; i < VALUES_PER_LANE; i++) sums[i] +=
        factor * results[split].values[min(32 * i + lane_id(), SIZE - 1)];
  }
  UNROLL for (int i = 0; i < VALUES_PER_LANE; i++) {
    const int dimension = 32 * i + lane_id();
    if (dimension < SIZE)
      store_output(out, rounded, rounding, (long long)query * SIZE + dimension, sums[i] / merged.total);
  }
  if (!notes) return;
  float* own_notes = row_of(notes, blockIdx.x, notes_per_row * query_heads) + head;
  finish_notes(own_notes, notes_per_row, query_heads, row_infos[blockIdx.x], window, merged, lane_id(), 32);
}
