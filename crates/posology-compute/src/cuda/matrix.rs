//! A weight matrix on the device.

use std::io;
use std::sync::Arc;

use super::Cuda;
use super::driver::Address;
use super::memory::{Buffer, lock};
use super::packing::{Layout, PANEL, TILE, put_row};
use crate::{Dtype, Format, Tensor};

/// What cuBLASLt's fastest kernels ask for.
const ALIGNMENT: usize = 256;
/// Weights are packed and uploaded in pieces of about this size, so that the host needs no copy of a whole matrix.
const UPLOAD_BYTES: usize = 32 << 20;

/// Runs of outputs, each in one layout.
#[derive(Clone)]
pub struct Matrix(pub(super) Arc<[Run]>);

pub(super) struct Run {
    _owner: Arc<Buffer>,
    pub(super) address: Address,
    pub(super) layout: Layout,
    /// The outputs of the runs before it.
    pub(super) first: usize,
    pub(super) outputs: usize,
    pub(super) inputs: usize,
}

impl Run {
    pub(super) fn tiles(&self) -> usize {
        self.inputs.div_ceil(TILE)
    }

    /// Whether one launch can multiply by both.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        (self.layout, self.outputs, self.inputs) == (other.layout, other.outputs, other.inputs)
    }
}

impl Matrix {
    pub(super) fn outputs(&self) -> usize {
        self.0.iter().map(|run| run.outputs).sum()
    }

    pub(super) fn inputs(&self) -> usize {
        self.0[0].inputs
    }

    pub(super) fn only_run(&self) -> Option<&Run> {
        self.0.first().filter(|_| self.0.len() == 1)
    }
}

impl Cuda {
    pub(super) fn pack(&self, parts: &[Tensor], format: Format) -> io::Result<Matrix> {
        assert!(parts.iter().all(|part| part.columns == parts[0].columns), "the parts of a matrix differ in width");
        let mut runs: Vec<Run> = Vec::new();
        for alike in parts.chunk_by(|a, b| format.holding(a.dtype) == format.holding(b.dtype)) {
            let first = runs.last().map_or(0, |run| run.first + run.outputs);
            runs.push(self.pack_run(alike, format.holding(alike[0].dtype), first)?);
        }
        Ok(Matrix(runs.into()))
    }

    fn pack_run(&self, parts: &[Tensor], dtype: Dtype, first: usize) -> io::Result<Run> {
        let rows: Vec<_> = parts.iter().flat_map(|part| (0..part.rows()).map(move |row| (part, row))).collect();
        let inputs = parts[0].columns;
        let panel_bytes = dtype.packed_bytes(PANEL * inputs.next_multiple_of(TILE));
        let (owner, address) = self.place(rows.len().div_ceil(PANEL) * panel_bytes)?;
        let (panels_at_once, mut words) = (UPLOAD_BYTES.div_ceil(panel_bytes), Vec::new());
        for (piece, rows) in rows.chunks(panels_at_once * PANEL).enumerate() {
            words.resize(rows.len().div_ceil(PANEL) * panel_bytes / 4, 0);
            self.pool.for_chunks(&mut words, panel_bytes / 4, |index, panel| {
                panel.fill(0);
                for (output, &(tensor, row)) in rows[index * PANEL..].iter().take(PANEL).enumerate() {
                    put_row(panel, dtype, output, tensor, row);
                }
            });
            self.memory
                .driver
                .upload(bytemuck::cast_slice(&words), address + (piece * panels_at_once * panel_bytes) as u64)?;
        }
        Ok(Run { _owner: owner, address, layout: dtype.into(), first, outputs: rows.len(), inputs })
    }

    /// The driver rounds all but small allocations up to 2 MiB, which would waste a quarter of a model of many experts.
    fn place(&self, bytes: usize) -> io::Result<(Arc<Buffer>, Address)> {
        let slab_bytes = self.memory.slab_bytes();
        if !(slab_bytes / 1024..slab_bytes / 16).contains(&bytes) {
            let own = self.memory.allocate(bytes)?;
            let address = own.address;
            return Ok((own.into(), address));
        }
        let mut open = lock(&self.open_slab);
        let (slab, used) = match open.take() {
            Some((slab, used)) if used + bytes <= slab.bytes => (slab, used),
            _ => (Arc::new(self.memory.allocate(slab_bytes)?), 0),
        };
        *open = Some((Arc::clone(&slab), (used + bytes).next_multiple_of(ALIGNMENT)));
        let address = slab.address + used as u64;
        Ok((slab, address))
    }
}
