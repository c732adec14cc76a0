//! Which kernel runs a matmul, and with which tile, splits and pipeline depth.

use super::Features;
use super::driver::{Float, Properties};
use super::fusion::OperandFormat;
use super::matrix::Run;
use super::module::{MATMUL_THREADS, MAX_MATMUL_SPLITS, STREAMING_ROWS, get_max_resident_blocks};
use super::packing::{Layout, PANEL, TILE};
use crate::Arithmetic;

/// Larger matmuls go to cuBLASLt. Quantised weights must first be unpacked for it, which takes more rows to repay.
const MAX_TILED_DENSE_ROWS: usize = 256;
const MAX_TILED_QUANTISED_ROWS: usize = 512;
/// Inputs are split until there are about this many blocks.
const BLOCKS_PER_MULTIPROCESSOR: usize = 2;
const MIN_TILE_ROWS: usize = 16;
const MAX_TILE_ROWS: usize = 128;
/// A block of `matmul_tiled` has a panel for each warp.
const PANELS_PER_BLOCK: usize = MATMUL_THREADS / 32;
const MIN_TILES_PER_SPLIT: usize = 4;
const MAX_STAGE_COUNT: usize = 8;
/// What the device reserves for each resident block.
const RESERVED_SHARED_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum MatmulKernel {
    Streaming,
    Tiled {
        tile_rows: usize,
    },
    /// cuBLASLt, on unpacked weights if they are quantised.
    Blas,
}

/// A matmul's kernel, and the type in which activations meet the weights.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct MatmulPlan {
    pub(super) kernel: MatmulKernel,
    pub(super) float: Float,
}

/// The launch geometry of `matmul_tiled`.
pub(super) struct Tiling {
    pub(super) output_tile_count: usize,
    pub(super) split_count: usize,
    pub(super) stage_count: usize,
    pub(super) shared_memory_bytes: usize,
}

pub(super) fn get_operand_type(run: &Run, arithmetic: Arithmetic) -> Float {
    if arithmetic == Arithmetic::F32 { Float::F32 } else { run.layout.operand() }
}

impl MatmulPlan {
    pub(super) fn new(run: &Run, arithmetic: Arithmetic, row_count: usize, features: Features) -> Self {
        let float = get_operand_type(run, arithmetic);
        let max_own_rows = match run.layout {
            _ if float == Float::F32 => STREAMING_ROWS,
            Layout::Dense(_) => MAX_TILED_DENSE_ROWS,
            Layout::Coded(_) => MAX_TILED_QUANTISED_ROWS,
        };
        let is_blas = features.batch_tuning && row_count > max_own_rows;
        Self { kernel: if is_blas { MatmulKernel::Blas } else { select_own_kernel(float, row_count, features) }, float }
    }

    pub(super) fn get_operand_format(self) -> OperandFormat {
        OperandFormat { float: self.float, is_fragment_order: matches!(self.kernel, MatmulKernel::Tiled { .. }) }
    }
}

/// The kernel for groups of about `row_count` rows that meet the same weights. It is never cuBLASLt.
pub(super) fn select_own_kernel(float: Float, row_count: usize, features: Features) -> MatmulKernel {
    if float == Float::F32 || (features.batch_tuning && row_count <= STREAMING_ROWS) {
        return MatmulKernel::Streaming;
    }
    MatmulKernel::Tiled { tile_rows: row_count.next_power_of_two().clamp(MIN_TILE_ROWS, MAX_TILE_ROWS) }
}

impl MatmulKernel {
    /// The most rows that one block computes.
    pub(super) fn get_group_rows(self) -> usize {
        if let Self::Tiled { tile_rows } = self { tile_rows } else { STREAMING_ROWS }
    }
}

/// What a tiling depends on besides the weights.
pub(super) struct TilingRequest {
    pub(super) tile_rows: usize,
    pub(super) group_count: usize,
    pub(super) is_gated: bool,
    pub(super) can_split: bool,
}

impl Tiling {
    pub(super) fn new(run: &Run, request: TilingRequest, device: &Properties, features: Features) -> Self {
        let TilingRequest { tile_rows, group_count, is_gated, can_split } = request;
        let output_tile_count = run.outputs.div_ceil(PANEL * PANELS_PER_BLOCK / if is_gated { 2 } else { 1 });
        // Splitting the inputs gives every multiprocessor work, and it changes the order of the sums.
        let filling_splits = match features.batch_tuning {
            true => BLOCKS_PER_MULTIPROCESSOR * device.multiprocessors / (output_tile_count * group_count),
            false => device.multiprocessors / output_tile_count,
        };
        let max_splits = if can_split { MAX_MATMUL_SPLITS.min(run.tiles() / MIN_TILES_PER_SPLIT) } else { 1 };
        let split_count = filling_splits.min(max_splits).max(1);

        // The stages are as many as leave room for all the blocks that a multiprocessor gets, or that its registers
        // hold.
        let max_resident = get_max_resident_blocks(tile_rows);
        let block_count = output_tile_count * group_count * split_count;
        let resident_count = block_count.div_ceil(device.multiprocessors).min(max_resident);
        let available_bytes =
            (device.shared_memory_bytes + RESERVED_SHARED_BYTES) / resident_count - RESERVED_SHARED_BYTES;
        let stage_bytes = 2 * TILE * tile_rows + PANELS_PER_BLOCK * run.layout.get_tile_bytes();
        let stage_count = match (available_bytes / stage_bytes).clamp(2, MAX_STAGE_COUNT) {
            // `wait_for_stage` has no case for these.
            6 | 7 => 5,
            count => count,
        };
        let result_bytes = 4 * tile_rows * (PANEL * PANELS_PER_BLOCK + 4);
        Self {
            output_tile_count,
            split_count,
            stage_count,
            shared_memory_bytes: result_bytes.max(stage_count * stage_bytes),
        }
    }
}
