// Attention on tensor cores, with queries and weights rounded to f16. A block stages tiles of 4 pages in shared memory,
// where all its warps read them.

constexpr int TILE_KEYS = 64, PREFETCH_TILES = 4;
// The keys are one operand tile for each 64 dimensions, and the values are one tile with a row for each dimension.
constexpr int KEY_TILE_BYTES = TILE_KEYS * OPERAND_ROW_BYTES, KEY_BYTES = (SIZE + 63) / 64 * KEY_TILE_BYTES;
constexpr int STAGE_BYTES = KEY_BYTES + SIZE * OPERAND_ROW_BYTES;

// The warps whose index is `page` modulo 4 copy that page of a tile.
template <int WARPGROUPS>
INLINE void copy_page(char* stage, const Element* head) {
  constexpr int CHUNK_COUNT = 2 * SIZE, CHUNKS_PER_KEY = SIZE / 8;
  const int page = warp_id() % 4;
  UNROLL for (int first = 0; first < CHUNK_COUNT; first += 32 * WARPGROUPS) {
    const u32 chunk = first + (WARPGROUPS > 1 ? threadIdx.x / 128 * 32 : 0) + threadIdx.x % 32;
    if (chunk >= CHUNK_COUNT) break;
    const int slot = chunk / CHUNKS_PER_KEY, key_chunk = chunk % CHUNKS_PER_KEY;
    copy_async(stage + key_chunk / 8 * KEY_TILE_BYTES + get_swizzled_offset(16 * page + slot, key_chunk % 8),
               head + 8 * chunk);
    copy_async(stage + KEY_BYTES + get_swizzled_offset(chunk / 2, 2 * page + chunk % 2), head + 16 * SIZE + 8 * chunk);
  }
}

template <int WARPGROUPS, bool HAS_NOTES>
INLINE void attend_tiles(ATTENTION_PARAMETERS) {
  QueryPair<HAS_NOTES> queries(runs[blockIdx.x / split_count], row_infos, group);
  const int first_tile = get_first_visible(queries.info.position, window) / TILE_KEYS + blockIdx.x % split_count;
  const int last_tile = queries.last_position / TILE_KEYS;
  // Pages past the last repeat it, and are masked.
  const auto get_page_id = [&](int tile) {
    return pages[queries.info.table + min(4 * tile + warp_id() % 4, queries.last_position / 16)];
  };
  const auto get_head = [&](int page_id) { return row_of(cache, page_id, page_elements) + blockIdx.y * HEAD_ELEMENTS; };
  launch_dependents();
  if (WARPGROUPS == 1) {
    // L2 is coherent, so this is safe while the previous kernel still writes the last page.
    UNROLL for (int i = 0; i < PREFETCH_TILES; i++) {
      const int tile = first_tile + i * split_count;
      if (tile <= last_tile) prefetch_bytes<HEAD_ELEMENTS * sizeof(Element)>(get_head(get_page_id(tile)));
    }
  }
  int next_tile = first_tile, next_page_id = get_page_id(first_tile);
  const auto copy_next_tile = [&](int stage) {
    if (next_tile <= last_tile)
      copy_page<WARPGROUPS>(get_shared_memory() + stage * STAGE_BYTES, get_head(next_page_id));
    commit_copies();
    next_tile += split_count;
    next_page_id = get_page_id(next_tile);
  };
  wait_for_previous_kernel();

  u32 query_fragments[SIZE / 16][4];
  UNROLL for (int i = 0; i < SIZE / 4; i++) {
    const float2 pair = ((const float2*)queries.get_values(qkv, i % 2))[i / 2 * 4 + thread_in_group()];
    query_fragments[i / 4][i % 4] = pack_f16(pair.x, pair.y);
  }
  ROLLED for (int stage = 0; stage < stage_count - 1; stage++) copy_next_tile(stage);

  ROLLED for (int tile = first_tile, stage = 0, free_stage = stage_count - 1; tile <= last_tile; tile += split_count) {
    if (stage_count == 1) {
      __syncthreads();
      copy_next_tile(0);
    }
    wait_for_stage(stage_count);
    const char* keys = get_shared_memory() + stage * STAGE_BYTES;
    float scores[TILE_KEYS / 8][4] = {};
    start_warpgroup_mma<false>(scores, query_fragments, keys);
    if (stage_count > 1) copy_next_tile(free_stage);
    finish_warpgroup_mma(scores);

    queries.update_softmax(scores, TILE_KEYS * tile, scale, cap, window, notes, notes_per_row);
    u32 weights[TILE_KEYS / 16][4];
    UNROLL for (int i = 0; i < TILE_KEYS / 4; i++) {
      weights[i / 4][i % 4] = pack_f16(scores[i / 2][i % 2 * 2], scores[i / 2][i % 2 * 2 + 1]);
    }
    start_warpgroup_mma<false>(queries.sums, weights, keys + KEY_BYTES);
    finish_warpgroup_mma(queries.sums);
    free_stage = stage;
    stage = stage + 1 == stage_count ? 0 : stage + 1;
  }
  queries.store_results(out, rounded, rounding, RESULT_ARGUMENTS);
}

KERNEL(attend_tiled, 128 * ATTENTION_WARPGROUPS, ATTENTION_PARAMETERS) {
  attend_tiles<ATTENTION_WARPGROUPS, ATTENTION_HAS_NOTES>(ATTENTION_ARGUMENTS);
}
