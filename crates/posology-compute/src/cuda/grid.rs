//! The grids of kernels that compute each row separately.

use super::module::COLUMNS_PER_THREAD;

/// The blocks of a launch, and the threads in each.
pub(super) type Grid = ([usize; 2], usize);

const WARP: usize = 32;
const MAX_THREADS: usize = 1024;
/// In the second dimension of a grid.
const MAX_BLOCKS: usize = 65_535;

/// A block for each row, which can therefore reduce it.
pub(super) fn whole_rows(count: usize, width: usize) -> Grid {
    ([count, 1], width.div_ceil(COLUMNS_PER_THREAD).next_multiple_of(WARP).clamp(WARP, MAX_THREADS))
}

/// Several blocks for each row.
pub(super) fn split_rows(count: usize, width: usize) -> Grid {
    let threads = whole_rows(count, width).1.min(MAX_THREADS / 4);
    ([count, width.div_ceil(COLUMNS_PER_THREAD * threads).min(MAX_BLOCKS)], threads)
}
