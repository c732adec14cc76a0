// The matmul for tens to hundreds of rows, with dense or quantised weights.
//
// A block computes `TILE_ROWS` rows by 8 panels of 16 outputs: one panel a warp. Weights and activations are staged in
// shared memory 64 inputs at a time. A warp decodes its weights into the `a` operand of a warpgroup matmul, and the
// activations, in fragment order, are its `b`.

constexpr int ACTIVATION_BYTES = TILE_ROWS * OPERAND_ROW_BYTES;
constexpr int ROWS_PER_COPY = MATMUL_THREADS / 8, COPIES_PER_THREAD = (TILE_ROWS + ROWS_PER_COPY - 1) / ROWS_PER_COPY;
// The padding puts a warp's stores in 32 different banks.
constexpr int RESULT_STRIDE = 16 * MATMUL_WARPS + 4;

// `blockIdx.y` is `output tile * split_count + split`. With several splits of the inputs, `out` has `rows` rows of
// partial sums for each.
KERNEL_WITH_OCCUPANCY(matmul_tiled, MATMUL_THREADS, RESIDENT_BLOCKS, MATMUL_PARAMETERS, int split_count,
                      int stage_count) {
  const RowGroup group(TILE_ROWS, MATMUL_ARGUMENTS);
  if (group.count == 0) return;
  const int panel_count = up ? MATMUL_WARPS / 2 : MATMUL_WARPS, first_panel = blockIdx.y / split_count * panel_count;
  const int split = blockIdx.y % split_count;
  const int first_tile = split * tiles / split_count, end_tile = (split + 1) * tiles / split_count;
  const int panel = min(first_panel + warp_id() % panel_count, (outputs - 1) / 16);
  const char* weight_source = Tile::get_copy_source(warp_id() < panel_count ? group.weights : group.up, panel, tiles);

  char* activation_stages = get_shared_memory();
  char* weight_stages = activation_stages + stage_count * ACTIVATION_BYTES + warp_id() * TILE_BYTES;
  const auto copy_weights = [&](int stage, int tile) {
    if (tile < end_tile)
      Tile::copy_to_shared(weight_stages + stage * MATMUL_WARPS * TILE_BYTES, weight_source, tile, tiles);
  };
  const char* sources[COPIES_PER_THREAD];
  UNROLL for (int i = 0; i < COPIES_PER_THREAD; i++) {
    const int row = group.get_output_row(i * ROWS_PER_COPY + threadIdx.x / 8) / sharing;
    sources[i] = row_of((const char*)x, row, tiles * OPERAND_ROW_BYTES) + threadIdx.x % 8 * 16;
  }
  const auto copy_activations = [&](int stage, int tile) {
    UNROLL for (int i = 0; i < COPIES_PER_THREAD; i++) {
      const int row = i * ROWS_PER_COPY + threadIdx.x / 8;
      char* to = activation_stages + stage * ACTIVATION_BYTES + get_swizzled_offset(threadIdx.x / 8, threadIdx.x % 8);
      // The sums of rows past the last are dropped, so they may read any bits.
      if (tile < end_tile && row < group.count)
        copy_async(to + i * ROWS_PER_COPY * OPERAND_ROW_BYTES, sources[i] + u32(tile * OPERAND_ROW_BYTES));
    }
    commit_copies();
  };

  ROLLED for (int stage = 0; stage < stage_count - 1; stage++) copy_weights(stage, first_tile + stage);
  wait_for_previous_kernel();
  ROLLED for (int stage = 0; stage < stage_count - 1; stage++) copy_activations(stage, first_tile + stage);

  float sums[TILE_ROWS / 8][4] = {};
  ROLLED for (int tile = first_tile, stage = 0, free_stage = stage_count - 1; tile < end_tile; tile++) {
    wait_for_stage(stage_count);
    Tile weight_tile;
    weight_tile.load_from_shared(weight_stages + stage * MATMUL_WARPS * TILE_BYTES);
    u32 a[4][4];
    UNROLL for (int step = 0; step < 4; step++) get_fragment(a[step], weight_tile, step);
    start_warpgroup_mma<OPERAND == BF16>(sums, a, activation_stages + stage * ACTIVATION_BYTES);
    copy_weights(free_stage, tile + stage_count - 1);
    copy_activations(free_stage, tile + stage_count - 1);
    // Once the last copies have started, the next kernel's loads no longer compete with these.
    if (tile + stage_count >= end_tile) launch_dependents();
    finish_warpgroup_mma(sums);
    free_stage = stage;
    stage = stage + 1 == stage_count ? 0 : stage + 1;
  }

  // Transposing through shared memory brings each gate to its up value, and coalesces the stores.
  float* results = (float*)get_shared_memory();
  __syncthreads();
  UNROLL for (int i = 0; i < TILE_ROWS / 2; i++) {
    const int row = i / 4 * 8 + 2 * thread_in_group() + i % 2, column = 16 * warp_id() + group_id() + i % 4 / 2 * 8;
    results[row * RESULT_STRIDE + column] = ROUNDED_SUM_FACTOR * sums[i / 4][i % 4];
  }
  __syncthreads();
  const int column_count = 16 * panel_count, column = threadIdx.x % column_count, output = 16 * first_panel + column;
  if (output >= outputs) return;
  const int row_step = MATMUL_THREADS / column_count;
  constexpr int ROWS_IN_FLIGHT = 8;
  ROLLED for (int first = threadIdx.x / column_count; first < group.count; first += ROWS_IN_FLIGHT * row_step) {
    long long indices[ROWS_IN_FLIGHT];
    float previous[ROWS_IN_FLIGHT];
    UNROLL for (int i = 0; i < ROWS_IN_FLIGHT; i++) {
      indices[i] = (long long)(split * rows + group.get_output_row(first + i * row_step)) * stride + output;
      previous[i] = accumulate && first + i * row_step < group.count ? out[indices[i]] : 0.0f;
    }
    UNROLL for (int i = 0; i < ROWS_IN_FLIGHT; i++) {
      if (first + i * row_step >= group.count) break;
      const float* result = results + (first + i * row_step) * RESULT_STRIDE + column;
      const float value = up ? activate(result[0], activation) * result[column_count] : result[0];
      store_output(out, rounded, rounding, indices[i], previous[i] + value);
    }
  }
}
