//! The KV cache, and convolutions over it.

use std::io;
use std::sync::Arc;

use super::arguments::{arguments, int};
use super::driver::Address;
use super::grid::split_rows;
use super::memory::{Buffer, Memory, Rows, View};
use super::{Cuda, Module};
use crate::{Convolution, KvShape, Notes, PAGE_TOKENS, Step};

/// Laid out as `kernels/cache.cuh` says.
pub struct Kv {
    buffer: Buffer,
    pub(super) shape: KvShape,
    pages: usize,
}

impl Kv {
    pub(super) fn new(memory: &Arc<Memory>, shape: KvShape, pages: usize) -> io::Result<Self> {
        let buffer = memory.allocate(pages * PAGE_TOKENS * shape.bytes_per_token())?;
        // Attention multiplies the values of empty slots by zero, so they must be numbers.
        memory.driver.clear(buffer.address, buffer.bytes)?;
        Ok(Self { buffer, shape, pages })
    }

    pub(super) fn page_bytes(&self) -> usize {
        self.buffer.bytes / self.pages
    }

    pub(super) fn page(&self, page: u32) -> Address {
        assert!((page as usize) < self.pages, "the page is not in the cache");
        self.buffer.address + (page as usize * self.page_bytes()) as u64
    }

    pub(super) fn module(&self) -> Module {
        Module::cache(self.shape.heads.size, self.shape.half)
    }
}

impl Cuda {
    /// The kernels' `CACHE_PARAMETERS`, for a layer that comes after those of `before`.
    pub(super) fn cache_arguments(&mut self, kv: &Kv, before: KvShape, step: &Step, layer: usize) -> Vec<u64> {
        let mut row_infos = Vec::with_capacity(step.rows_at(layer));
        for span in step.spans_at(layer) {
            let is_covered = span.position(span.rows.end) <= step.pages[span.pages.clone()].len() * PAGE_TOKENS;
            assert!(span.rows.start == row_infos.len() && is_covered, "a span lacks its rows or its pages");
            let get_info = |row| [span.position(row), span.pages.start, (span.notes == Notes::Pages).into()].map(int);
            row_infos.extend(span.rows.clone().map(get_info));
        }
        assert!((step.pages.iter().copied().max().unwrap_or(0) as usize) < kv.pages, "a page is not in the cache");
        arguments![
            kv.buffer.address + (PAGE_TOKENS * before.bytes_per_token()) as u64,
            PAGE_TOKENS * kv.shape.elements_per_token(),
            self.queue.stage_shared(&row_infos),
            self.queue.stage_shared(&step.pages),
        ]
    }

    pub(super) fn convolve_pages(&mut self, gates: View, step: &Step, layer: &Convolution<Rows>, kv: &Kv, out: View) {
        let ((slots, width), rows, taps) = (kv.shape.convolutions, step.rows_at(layer.layer), layer.taps.view());
        assert_eq!([gates.width, taps.width, out.width], [3 * width, width, width]);
        assert!(rows <= gates.count && layer.slot < slots);
        let before = KvShape { convolutions: (layer.slot, width), ..kv.shape };
        let mut arguments = self.cache_arguments(kv, before, step, layer.layer);
        arguments.extend(arguments![gates.address, width]);
        self.queue.launch(kv.module(), "store_gated", split_rows(rows, width), arguments.clone());
        arguments.extend(arguments![taps.address, taps.count, out.address]);
        self.queue.launch(kv.module(), "convolve", split_rows(rows, width), arguments);
    }
}
