//! Launching the kernels that take each row by itself.

use super::arguments::{NULL, arguments};
use super::fusion::DeferredSum;
use super::grid::{split_rows, whole_rows};
use super::memory::{Rows, View};
use super::{Cuda, Module};

impl Cuda {
    /// Launches a kernel of the module for rows whose last parameter is their width.
    pub(super) fn for_each_value(&mut self, kernel: &'static str, rows: View, mut arguments: Vec<u64>) {
        arguments.extend(arguments![rows.width]);
        self.queue.launch(Module::ROWS, kernel, split_rows(rows.count, rows.width), arguments);
    }

    pub(super) fn copy(&mut self, from: u64, to: u64, words: usize) {
        self.for_each_value("gather", View { address: to, width: words, count: 1 }, arguments![to, from, NULL]);
    }

    /// Normalises the first runs of each row, one for each row of `gains`.
    pub(super) fn normalise(&mut self, x: View, gains: &Rows, epsilon: f32, out: View) {
        let View { address, width, count: runs } = gains.view();
        assert!(x.width == out.width && runs * width <= x.width, "the gains do not fit the rows");
        let sum = if width == x.width { self.queue.take_deferred_sum(x) } else { DeferredSum::new(x) };
        let mut arguments = arguments![out.address, NULL, 0usize, x.address, address, epsilon, x.width, runs, width];
        arguments.extend(sum.get_arguments());
        self.queue.launch(Module::ROWS, "normalise", whole_rows(x.count * runs, width), arguments);
        if runs * width == x.width {
            self.queue.mark_cast_fusable(out);
        }
    }

    /// Stages indices into so many rows.
    pub(super) fn stage_indices(&mut self, indices: &[u32], rows: usize) -> u64 {
        assert!(indices.iter().all(|&index| (index as usize) < rows), "an index is past the last row");
        self.queue.stage(indices)
    }
}
