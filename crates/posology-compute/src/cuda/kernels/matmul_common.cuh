// What the streaming and the tiled matmul share: their parameters, and which rows a block computes.

// With `up`, half the warps multiply by that matrix, and the result is gated. With `counts`, the row groups are those
// that `route` made, `weights` and `up` are tables of each expert's address, and `sharing` choices have one row of `x`.
#define MATMUL_PARAMETERS                                                                                           \
  OUTPUT, int stride, int accumulate, const void *x, int rows, const char *weights, const char *up, int activation, \
      int outputs, int tiles, const int *counts, const int *groups, const int *members, int sharing
#define MATMUL_ARGUMENTS                                                                                        \
  out, rounded, rounding, stride, accumulate, x, rows, weights, up, activation, outputs, tiles, counts, groups, \
      members, sharing

constexpr int MATMUL_WARPS = MATMUL_THREADS / 32;
// Undoes the scaling of f16 activations.
constexpr float ROUNDED_SUM_FACTOR = OPERAND == F16 ? F16_HEADROOM : 1;

// The rows of the block `blockIdx.x`, and their weights.
struct RowGroup {
  // `count` is 0 in the blocks past the last group of experts.
  int first, count;
  const int* members;
  const char *weights, *up;

  INLINE RowGroup(int max_rows, MATMUL_PARAMETERS)
      : first(blockIdx.x * max_rows), count(min(rows - first, max_rows)), members(members), weights(weights), up(up) {
    if (!counts) return;
    wait_for_previous_kernel();
    count = 0;
    if (blockIdx.x >= counts[0]) return;
    const int expert = groups[2 * blockIdx.x];
    first = groups[2 * blockIdx.x + 1];
    count = min(counts[1 + expert] - first, max_rows);
    this->members += expert * rows;
    this->weights = ((const char* const*)weights)[expert];
    if (up) this->up = ((const char* const*)up)[expert];
  }

  // Indices past the group's last row repeat it.
  INLINE int get_output_row(int index) const {
    const int row = first + min(index, count - 1);
    return members ? members[row] : row;
  }
};

// The `a` fragment of a weight tile's k-step `step`, of 4.
INLINE void get_fragment(u32 (&a)[4], const Tile& tile, int step) {
  UNROLL for (int i = 0; i < 4; i++) a[i] = tile.pair(step / 2, i % 2, step % 2 * 2 + i / 2);
}
