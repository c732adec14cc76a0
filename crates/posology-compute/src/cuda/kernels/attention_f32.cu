// Attention with f32 arithmetic. Each warp reads the cache from global memory, one page at a time.

KERNEL(attend_f32, 128, ATTENTION_PARAMETERS) {
  await_inputs();
  QueryPair<true> queries(runs[blockIdx.x / split_count], row_infos, group);
  if (16 * warp_id() >= queries.run.count) return;
  const float* query_values[2] = {queries.get_values(qkv, 0), queries.get_values(qkv, 1)};
  const int first_page = get_first_visible(queries.info.position, window) / 16 + blockIdx.x % split_count;
  ROLLED for (int page = first_page; page <= queries.last_position / 16; page += split_count) {
    const Element* head = row_of(cache, pages[queries.info.table + page], page_elements) + blockIdx.y * HEAD_ELEMENTS;
    prefetch_bytes<HEAD_ELEMENTS * sizeof(Element)>(head);
    float scores[2][4] = {};
    _Pragma("unroll 4") for (int dimension = 0; dimension < SIZE; dimension++) {
      UNROLL for (int i = 0; i < 8; i++) {
        const float key = widen(head[key_at(i / 4 * 8 + 2 * thread_in_group() + i % 2, dimension)]);
        scores[i / 4][i % 4] += query_values[i % 4 / 2][dimension] * key;
      }
    }
    queries.update_softmax(scores, 16 * page, scale, cap, window, notes, notes_per_row);
    ROLLED for (int slot = 0; slot < 16; slot++) {
      float weights[2];
      UNROLL for (int side = 0; side < 2; side++) {
        const float early = slot % 2 ? scores[0][2 * side + 1] : scores[0][2 * side];
        const float late = slot % 2 ? scores[1][2 * side + 1] : scores[1][2 * side];
        weights[side] = __shfl_sync(ALL_LANES, slot < 8 ? early : late, 4 * group_id() + slot % 8 / 2);
      }
      UNROLL for (int i = 0; i < SIZE / 2; i++) {
        const float value = widen(head[value_at(slot, i / 4 * 8 + 2 * thread_in_group() + i % 2)]);
        queries.sums[i / 4][i % 4] += weights[i % 4 / 2] * value;
      }
    }
  }
  queries.store_results(out, rounded, rounding, RESULT_ARGUMENTS);
}
