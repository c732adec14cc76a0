//! Work that one kernel does for its neighbour, to save a launch and a pass over memory.

use super::arguments::{Argument, NULL, arguments};
use super::driver::{Address, Float};
use super::memory::View;

/// As in `kernels/common.cuh`.
const FRAGMENT_ORDER: u64 = 4;

/// How a matmul takes its activations.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct OperandFormat {
    pub(super) float: Float,
    /// Permuted for `matmul_tiled`.
    pub(super) is_fragment_order: bool,
}

impl OperandFormat {
    pub(super) fn in_natural_order(float: Float) -> Self {
        Self { float, is_fragment_order: false }
    }
}

impl Argument for OperandFormat {
    fn slot(self) -> u64 {
        self.float as u64 | if self.is_fragment_order { FRAGMENT_ORDER } else { 0 }
    }
}

/// Additions that some rows still lack: a split-K matmul's partial sums, and then a bias.
#[derive(Clone, Copy)]
pub(super) struct DeferredSum {
    pub(super) rows: View,
    /// `split_count` matrices of the shape of `rows`.
    pub(super) partials: Address,
    pub(super) split_count: usize,
    /// Whether the values in `rows` are a term of the sum.
    pub(super) accumulate: bool,
    /// One row, or null.
    pub(super) bias: Address,
}

impl DeferredSum {
    /// A sum that adds nothing.
    pub(super) fn new(rows: View) -> Self {
        Self { rows, partials: NULL, split_count: 0, accumulate: true, bias: NULL }
    }

    /// The kernels' `DEFERRED_SUM`.
    pub(super) fn get_arguments(self) -> Vec<u64> {
        let split_stride = if self.split_count > 0 { self.rows.count * self.rows.width } else { 0 };
        arguments![self.partials, self.split_count, split_stride, self.accumulate, self.bias]
    }
}
