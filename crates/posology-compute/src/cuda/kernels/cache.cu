// Storing in the KV cache, and convolutions over it.

// A thread handles one pair of dimensions in `heads_per_thread` heads. Queries are rotated in place.
KERNEL(rotate_and_store, 256, CACHE_PARAMETERS, float* qkv, int query_heads, int kv_heads, const float* rotary,
       int angles, int heads_per_thread, DEFERRED_SUM) {
  const int task = blockIdx.y * blockDim.x + threadIdx.x, pair = task % (SIZE / 2),
            first_head = task / (SIZE / 2) * heads_per_thread;
  const int rotated_heads = query_heads + kv_heads, heads = rotated_heads + kv_heads;
  const RowInfo info = row_infos[blockIdx.x];
  const int slot = info.position % 16;
  Element* page = row_of(cache, pages[info.table + info.position / 16], page_elements);
  const bool is_rotated = pair < angles;
  const int dimensions[2] = {is_rotated ? pair : 2 * pair, is_rotated ? pair + angles : 2 * pair + 1};
  // The bias has left the cache since the last step.
  if (bias && first_head < heads) prefetch(bias + first_head * SIZE + 2 * pair);
  await_inputs();
  const float* angle = row_of(rotary, blockIdx.x, 2 * angles) + pair;
  const float cosine = is_rotated ? angle[0] : 1.0f, sine = is_rotated ? angle[angles] : 0.0f;
  const long long row_start = (long long)blockIdx.x * heads * SIZE;
  for (int head = first_head; head < min(first_head + heads_per_thread, heads); head++) {
    float values[2];
    UNROLL for (int i = 0; i < 2; i++) {
      const int column = head * SIZE + dimensions[i];
      values[i] = load_sum(qkv, row_start + column, column, DEFERRED_SUM_ARGUMENTS);
    }
    const float rotated[2] = {values[0] * cosine - values[1] * sine, values[1] * cosine + values[0] * sine};
    UNROLL for (int i = 0; i < 2; i++) {
      if (head < query_heads) {
        qkv[row_start + head * SIZE + dimensions[i]] = rotated[i];
      } else if (head < rotated_heads) {
        page[(head - query_heads) * HEAD_ELEMENTS + key_at(slot, dimensions[i])] = narrow(rotated[i]);
      } else {
        // Masked values are multiplied by zero, so all must be finite. A non-finite row shows in its query and key.
        const float finite = fminf(fmaxf(values[i], -LARGEST), LARGEST);
        page[(head - rotated_heads) * HEAD_ELEMENTS + value_at(slot, dimensions[i])] = narrow(finite);
      }
    }
  }
}

INLINE Element* convolved_row(CACHE_PARAMETERS, int back, int width) {
  const int position = row_infos[blockIdx.x].position - back;
  return row_of(cache, pages[row_infos[blockIdx.x].table + position / 16], page_elements) + position % 16 * width;
}

KERNEL(store_gated, 1024, CACHE_PARAMETERS, const float* gates, int width) {
  await_inputs();
  const float* row = row_of(gates, blockIdx.x, 3 * width);
  Element* stored = convolved_row(cache, page_elements, row_infos, pages, 0, width);
  for_columns(
      width, [&](int column) { return row[column] * row[2 * width + column]; },
      [&](int column, float value) { stored[column] = narrow(value); });
}

KERNEL(convolve, 1024, CACHE_PARAMETERS, const float* gates, int width, const float* taps, int tap_count, float* out) {
  await_inputs();
  const int seen = min(tap_count, row_infos[blockIdx.x].position + 1);
  set_columns(row_of(out, blockIdx.x, width), width, [&](int column) {
    float sum = 0;
    ROLLED for (int back = 0; back < seen; back++) {
      const Element past = convolved_row(cache, page_elements, row_infos, pages, back, width)[column];
      sum += widen(past) * taps[(tap_count - 1 - back) * width + column];
    }
    return row_of(gates, blockIdx.x, 3 * width)[width + column] * sum;
  });
}
