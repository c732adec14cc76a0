//! A weight matrix, packed into tiles at load.

use std::io;
use std::sync::{Arc, PoisonError};

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, i32x16};

use super::Cpu;
use super::arena::Region;
use super::coded::{Coding, Line, Q8, low_bytes, to_byte_range};
use super::tiles::{BLOCK, F32Tile, PANEL, Tile, with_tile};
use crate::quants::Codes;
use crate::{Dtype, Format, Quant, Tensor, simd};

/// Runs of outputs, each in one layout. A file may keep the values of a fused matrix more finely than its queries.
#[derive(Clone)]
pub struct Matrix(pub(super) Arc<[Packed]>);

/// `[panel][tile]`, padded with zeros in both directions.
pub(super) struct Packed {
    memory: Region,
    /// It has the layout of this type.
    pub(super) dtype: Dtype,
    pub(super) outputs: usize,
    pub(super) inputs: usize,
    panel_bytes: usize,
}

type Row<'a> = (&'a Tensor<'a>, usize);

impl Matrix {
    pub(super) fn pack(cpu: &Cpu, parts: &[Tensor], format: Format) -> io::Result<Self> {
        assert!(parts.iter().all(|part| part.columns == parts[0].columns), "stacked tensors differ in width");
        let runs = parts.chunk_by(|a, b| format.holding(a.dtype) == format.holding(b.dtype));
        runs.map(|run| Packed::new(cpu, run, format.holding(run[0].dtype))).collect::<io::Result<_>>().map(Self)
    }

    /// Unpacks one row, which is how a tied output matrix also serves as the embedding table.
    pub(super) fn read_row(&self, mut row: usize, out: &mut [f32]) {
        let holds_row = |run: &&Packed| row.checked_sub(run.outputs).map(|later| row = later).is_none();
        let run = self.0.iter().find(holds_row).expect("the row is in the matrix");
        assert_eq!(out.len(), run.inputs);
        let panel = run.panel(row / PANEL);
        for (tile, out) in panel.chunks(panel.len() / run.inputs.div_ceil(BLOCK)).zip(out.chunks_mut(BLOCK)) {
            let weights = with_tile!(run.dtype, T => bytemuck::from_bytes::<T>(tile).get(row % PANEL), scheme => {
                scheme.get(bytemuck::cast_slice(tile), row % PANEL)
            });
            out.copy_from_slice(&weights[..out.len()]);
        }
    }
}

impl Packed {
    fn new(cpu: &Cpu, parts: &[Tensor], dtype: Dtype) -> io::Result<Self> {
        let (inputs, level) = (parts[0].columns, cpu.isa.level());
        let rows: Vec<Row> = parts.iter().flat_map(|part| (0..part.rows()).map(move |row| (part, row))).collect();
        let panel_bytes = dtype.packed_bytes(inputs.next_multiple_of(BLOCK) * PANEL);
        let mut arena = cpu.weights.lock().unwrap_or_else(PoisonError::into_inner);
        let mut memory = arena.allocate(rows.len().div_ceil(PANEL) * panel_bytes)?;
        cpu.pool.for_chunks(memory.bytes_mut(), panel_bytes, |index, panel| {
            let rows = &rows[index * PANEL..rows.len().min((index + 1) * PANEL)];
            // A tile takes a little of each row, which the CPU's own prefetcher cannot follow.
            for (tensor, row) in rows {
                tensor.row(*row).chunks(size_of::<Line>()).for_each(|line| simd::prefetch(line.as_ptr()));
            }
            with_tile!(dtype, T => dispatch!(level, simd => pack_floats::<_, T>(simd, rows, bytemuck::cast_slice_mut(panel))), _ => {
                if rows.iter().all(|(tensor, _)| tensor.dtype == dtype) {
                    let Dtype::Quant(quant) = dtype else { unreachable!("it has a scheme") };
 repack(level, quant, rows, bytemuck::cast_slice_mut(panel));
                } else {
                    dispatch!(level, simd => pack_bytes(simd, rows, bytemuck::cast_slice_mut(panel)));
                }
            });
        });
        Ok(Self { memory, dtype, outputs: rows.len(), inputs, panel_bytes })
    }

    pub(super) fn panels(&self) -> usize {
        self.outputs.div_ceil(PANEL)
    }

    /// The weights from one block of inputs to one panel of outputs, as f32.
    #[inline(always)]
    pub(super) fn widen<S: Simd>(&self, simd: S, (panel, block): (usize, usize), out: &mut F32Tile) {
        let size = self.panel_bytes / self.inputs.div_ceil(BLOCK);
        let tile = &self.panel(panel)[block * size..][..size];
        with_tile!(self.dtype, T => bytemuck::from_bytes::<T>(tile).widen_all(simd, out), scheme => {
            scheme.widen(simd, bytemuck::cast_slice(tile), out)
        });
    }

    pub(super) fn panel(&self, index: usize) -> &[u8] {
        &self.memory.bytes()[index * self.panel_bytes..][..self.panel_bytes]
    }
}

#[inline(always)]
fn pack_floats<S: Simd, T: Tile>(simd: S, rows: &[Row], tiles: &mut [T]) {
    let mut blocks = [[0.0; BLOCK]; PANEL];
    for (first, tile) in (0..).step_by(BLOCK).zip(tiles) {
        for (block, &(tensor, row)) in blocks.iter_mut().zip(rows) {
            tensor.read_block(row, first, block);
        }
        tile.put_all(simd, &blocks);
    }
}

/// Quantises anything to Q8_0.
#[inline(always)]
fn pack_bytes<S: Simd>(simd: S, rows: &[Row], lines: &mut [Line]) {
    let (mut values, mut blocks) = ([0.0; BLOCK], [Codes::ZERO; PANEL]);
    for (first, tile) in (0..).step_by(BLOCK).zip(lines.as_chunks_mut::<{ Q8::SCHEME.lines() }>().0) {
        for (block, &(tensor, row)) in blocks.iter_mut().zip(rows) {
            tensor.read_block(row, first, &mut values);
            let ([low, high], scale) = to_byte_range(simd, &values);
            // As in GGUF, halves round away from zero.
            let [low, high]: [i32x16<S>; 2] = [low.round().to_int(), high.round().to_int()];
            *block = Codes { codes: low_bytes([low + 128, high + 128]), scales: [scale; 2], mins: [0.0; 2] };
        }
        Q8::SCHEME.put(simd, tile, &blocks);
    }
}

/// Moves stored codes as they are. Starting up is mostly this, so each format gets its own compiled loop.
fn repack(level: Level, quant: Quant, rows: &[Row], lines: &mut [Line]) {
    macro_rules! each {
        ($($name:ident)*) => {
            match quant {
                $(Quant::$name => dispatch!(level, simd => repack_as(simd, Quant::$name, rows, lines)),)*
            }
        };
    }
    each!(Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS)
}

#[inline(always)]
fn repack_as<S: Simd>(simd: S, quant: Quant, rows: &[Row], lines: &mut [Line]) {
    let (scheme, stored) = (quant.scheme(), rows.iter().map(|&(tensor, row)| tensor.row(row)).collect::<Vec<_>>());
    let mut blocks = [Codes::ZERO; PANEL];
    for (index, tile) in lines.chunks_exact_mut(scheme.lines()).enumerate() {
        for (block, bytes) in blocks.iter_mut().zip(&stored) {
            *block = quant.codes(bytes, index);
        }
        scheme.put(simd, tile, &blocks);
    }
}
