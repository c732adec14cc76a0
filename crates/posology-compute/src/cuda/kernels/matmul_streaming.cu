// The matmul for up to 8 rows, which streams the weights from global memory straight into registers.
//
// A block computes one panel of 16 outputs. Its warps interleave the tiles along the inputs, and their sums are added
// in a fixed order.

// Sums on tensor cores, of rounded activations. The weights are the instruction's `a`, and the rows are its `b`. A sum
// over inputs can take them in any order, so both operands use a lane's 8 consecutive inputs.
struct RoundedSums {
  static constexpr float FACTOR = ROUNDED_SUM_FACTOR;
  float sums[4] = {};
  const uint4* row;

  struct Inputs {
    uint4 blocks[2];
  };

  template <class Source>
  INLINE void start(const void* x, int tiles, Source source) {
    row = row_of((const uint4*)x, source(group_id()), 8 * tiles) + thread_in_group();
  }

  INLINE void fetch(Inputs& x, int index) const {
    UNROLL for (int block = 0; block < 2; block++) x.blocks[block] = row[8 * index + 4 * block];
  }

  INLINE void add(const Tile& tile, const Inputs& x, int) {
    UNROLL for (int step = 0; step < 4; step++) {
      u32 a[4];
      get_fragment(a, tile, step);
      const uint4 b = x.blocks[step / 2];
      mma<OPERAND == BF16>(sums, a, step % 2 ? b.z : b.x, step % 2 ? b.w : b.y);
    }
  }

  INLINE void finish() {}
};

// Sums in f32, which end up where tensor cores would leave them.
struct ExactSums {
  static constexpr float FACTOR = 1;
  float sums[4] = {}, partial[8][2] = {};
  const float4* rows[8];

  template <class Source>
  INLINE void start(const void* x, int tiles, Source source) {
    UNROLL for (int row = 0; row < 8; row++) {
      rows[row] = row_of((const float4*)x, source(row), 16 * tiles) + 2 * thread_in_group();
    }
  }

  // A tile's inputs are too many for registers, so only its index is kept.
  typedef int Inputs;
  INLINE void fetch(Inputs& x, int index) const { x = index; }

  INLINE void add(const Tile& tile, Inputs index, int count) {
    UNROLL for (int step = 0; step < 4; step++) {
      float w[2][4];
      UNROLL for (int i = 0; i < 8; i++) w[i / 4][i % 4] = tile.weight(step / 2, i / 4, step % 2 * 4 + i % 4);
      UNROLL for (int row = 0; row < 8; row++) {
        if (row >= count) break;
        const float4 x = rows[row][16 * index + step / 2 * 8 + step % 2];
        UNROLL for (int side = 0; side < 2; side++) {
          partial[row][side] += w[side][0] * x.x + w[side][1] * x.y + w[side][2] * x.z + w[side][3] * x.w;
        }
      }
    }
  }

  INLINE void finish() {
    UNROLL for (int i = 0; i < 16; i++) {
      const int row = i / 2, side = i % 2;
      const float sum = reduce_lanes<Sum, 4>(partial[row][side]);
      if (thread_in_group() == row / 2) sums[2 * side + row % 2] = sum;
    }
  }
};

// Each warp prefetches this many more tiles to L2 while the previous kernel runs. Small tiles keep that distance,
// because those that fit in registers do not cover the memory's latency.
constexpr bool IS_SMALL_TILE = TILE_BYTES <= 1280;
constexpr int PREFETCH_TILES = IS_SMALL_TILE ? 4 : 2;

// `DEPTH` tiles of each warp are in flight to registers at any time.
template <class Sums, int DEPTH>
INLINE void stream_panel(MATMUL_PARAMETERS) {
  const RowGroup group(STREAMING_ROWS, MATMUL_ARGUMENTS);
  if (group.count == 0) return;
  const int tile_step = up ? MATMUL_WARPS / 2 : MATMUL_WARPS, first_tile = warp_id() % tile_step;
  const char* matrix = warp_id() < tile_step ? group.weights : group.up;
  const auto prefetch_weights = [&](int tile) {
    if (tile < tiles) Tile::prefetch_tile(matrix, blockIdx.y, tile, tiles);
  };
  Tile ring[DEPTH];
  UNROLL for (int stage = 0; stage < DEPTH; stage++) {
    ring[stage].load(matrix, blockIdx.y, min(first_tile + stage * tile_step, tiles - 1), tiles);
  }
  UNROLL for (int i = 0; i < PREFETCH_TILES; i++) prefetch_weights(first_tile + (DEPTH + i) * tile_step);
  wait_for_previous_kernel();

  Sums sums;
  sums.start(x, tiles, [&](int row) { return group.get_output_row(row) / sharing; });
  typename Sums::Inputs inputs[DEPTH];
  UNROLL for (int stage = 0; stage < DEPTH; stage++)
      sums.fetch(inputs[stage], min(first_tile + stage * tile_step, tiles - 1));
  // Thread `16 * row + i` stores output `i` of the panel.
  const int row = threadIdx.x / 16, output = 16 * blockIdx.y + threadIdx.x % 16;
  const bool has_output = row < group.count && output < outputs;
  const long long index = (long long)group.get_output_row(row) * stride + output;
  const float previous = has_output && accumulate ? out[index] : 0.0f;

  ROLLED for (int base = first_tile; base < tiles; base += DEPTH * tile_step) {
    if (base + 2 * DEPTH * tile_step >= tiles) launch_dependents();
    UNROLL for (int stage = 0; stage < DEPTH; stage++) {
      const int tile = base + stage * tile_step, next_tile = tile + DEPTH * tile_step;
      if (tile >= tiles) break;
      sums.add(ring[stage], inputs[stage], group.count);
      if (next_tile >= tiles) continue;
      ring[stage].load(matrix, blockIdx.y, next_tile, tiles);
      sums.fetch(inputs[stage], next_tile);
      if (IS_SMALL_TILE) prefetch_weights(next_tile + PREFETCH_TILES * tile_step);
    }
  }
  sums.finish();

  // With rows of 20, a warp's stores fall in 32 different banks.
  __shared__ float warp_sums[MATMUL_WARPS][STREAMING_ROWS][20];
  UNROLL for (int i = 0; i < 4; i++) warp_sums[warp_id()][2 * thread_in_group() + i % 2][group_id() + i / 2 * 8] =
      sums.sums[i];
  __syncthreads();
  if (!has_output) return;
  float halves[2] = {};
  UNROLL for (int warp = 0; warp < MATMUL_WARPS; warp++) {
    halves[2 * warp / MATMUL_WARPS] += Sums::FACTOR * warp_sums[warp][row][threadIdx.x % 16];
  }
  const float value = up ? activate(halves[0], activation) * halves[1] : halves[0] + halves[1];
  store_output(out, rounded, rounding, index, previous + value);
}

KERNEL(matmul_streaming_f32, MATMUL_THREADS, MATMUL_PARAMETERS) { stream_panel<ExactSums, 1>(MATMUL_ARGUMENTS); }

#if HAS_ROUNDED_PRODUCTS
KERNEL_WITH_OCCUPANCY(matmul_streaming, MATMUL_THREADS, 3, MATMUL_PARAMETERS) {
  stream_panel<RoundedSums, TILE_BYTES <= 1024 ? 3 : 2>(MATMUL_ARGUMENTS);
}
#endif
