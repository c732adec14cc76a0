//! Matmuls: giving each kernel, or cuBLASLt, its operands.

use super::arguments::{NULL, arguments};
use super::driver::{Address, Float, Gemm, GemmShape};
use super::fusion::{DeferredSum, OperandFormat};
use super::grid::{Grid, split_rows};
use super::matmul_plan::{MatmulKernel, MatmulPlan, Tiling, TilingRequest, get_operand_type};
use super::matrix::{Matrix, Run};
use super::memory::View;
use super::module::{F16_HEADROOM, MATMUL_THREADS};
use super::packing::{Layout, PANEL, TILE};
use super::{Cuda, Module};
use crate::{Activation, Arithmetic, PENDING_TOKEN};

const TILES_PER_BLOCK: usize = 4;

/// One matmul by a run of weights.
#[derive(Clone, Copy)]
pub(super) struct Matmul<'a> {
    pub(super) run: &'a Run,
    pub(super) plan: MatmulPlan,
    /// In the plan's operand format.
    pub(super) x: Address,
    pub(super) row_count: usize,
    /// The run's, or a table with each expert's.
    pub(super) weights: Address,
    /// Weights of the same shape, whose result the first one's gates. cuBLASLt does not take them.
    pub(super) up: Option<(Address, Activation)>,
    pub(super) accumulate: bool,
    pub(super) experts: Option<ExpertGroups>,
}

/// The groups of rows that `route` makes, each for one expert.
#[derive(Clone, Copy)]
pub(super) struct ExpertGroups {
    pub(super) max_count: usize,
    /// The counts, the groups and the members.
    pub(super) tables: [Address; 3],
    /// How many rows of the output come from each row of the input.
    pub(super) sharing: usize,
}

fn get_tile_grid(block_count: usize, run: &Run) -> Grid {
    ([block_count, run.tiles().div_ceil(TILES_PER_BLOCK)], 32 * TILES_PER_BLOCK)
}

impl<'a> Matmul<'a> {
    pub(super) fn new(run: &'a Run, plan: MatmulPlan, x: Address, row_count: usize) -> Self {
        Self { run, plan, x, row_count, weights: run.address, up: None, accumulate: false, experts: None }
    }
}

impl Cuda {
    /// The next of two alternating buffers, because a gated matmul reads one operand while it writes the next.
    pub(super) fn allocate_operand(&mut self, byte_count: usize) -> Address {
        self.next_operand ^= 1;
        self.scratch.operands[self.next_operand].fit(&self.memory, byte_count)
    }

    /// `x` as a matmul takes it: in this format, and in whole tiles. It lasts until the next call but one. Unless
    /// `keeps_x`, `x` is left unspecified.
    pub(super) fn prepare_operand(&mut self, x: View, format: OperandFormat, keeps_x: bool) -> Address {
        let padded_width = x.width.next_multiple_of(TILE);
        if (format.float, padded_width) == (Float::F32, x.width) {
            return x.address;
        }
        let operand = self.allocate_operand(x.count * padded_width * format.float.bytes());
        if padded_width != x.width || !self.queue.try_fuse_cast(x, operand, format, keeps_x) {
            let arguments = arguments![operand, format, padded_width, x.address, x.width];
            self.queue.launch(Module::ROWS, "prepare", split_rows(x.count, padded_width), arguments);
        }
        operand
    }

    /// Writes the run's columns of `out`.
    pub(super) fn launch_matmul(&mut self, matmul: Matmul, out: View) {
        let Matmul { run, plan, x, row_count, weights, up, accumulate, experts } = matmul;
        let out_address = out.address + 4 * run.first as u64;
        if plan.kernel == MatmulKernel::Blas {
            return self.launch_blas(matmul, out_address, out.width, Float::F32);
        }
        let group_count = experts.map_or(row_count.div_ceil(plan.kernel.get_group_rows()), |groups| groups.max_count);
        let get_arguments = |out_address: Address, accumulate: bool| {
            let (up, activation) = up.map_or((NULL, 0), |(up, activation)| (up, activation as usize));
            let mut arguments = arguments![out_address, NULL, 0usize, out.width, accumulate];
            arguments.extend(arguments![x, row_count, weights, up, activation, run.outputs, run.tiles()]);
            arguments.extend(experts.map_or([NULL; 3], |groups| groups.tables));
            arguments.extend(arguments![experts.map_or(1, |groups| groups.sharing)]);
            arguments
        };
        let writes_whole_rows = run.outputs == out.width;
        if let MatmulKernel::Tiled { tile_rows } = plan.kernel {
            let can_split = writes_whole_rows && up.is_none() && experts.is_none();
            let request = TilingRequest { tile_rows, group_count, is_gated: up.is_some(), can_split };
            let Tiling { output_tile_count, split_count, stage_count, shared_memory_bytes } =
                Tiling::new(run, request, self.memory.driver.properties(), self.features);
            let partials = (split_count > 1)
                .then(|| self.scratch.partials.fit(&self.memory, 4 * split_count * out.count * out.width));
            let mut arguments = get_arguments(partials.unwrap_or(out_address), accumulate && partials.is_none());
            arguments.extend(arguments![split_count, stage_count]);
            let grid = ([group_count, output_tile_count * split_count], MATMUL_THREADS);
            let module = Module::tiled_matmul(run.layout, tile_rows);
            self.queue.launch_with_shared_memory(module, "matmul_tiled", grid, shared_memory_bytes, arguments);
            if let Some(partials) = partials {
                return self.queue.defer_sum(DeferredSum {
                    partials,
                    split_count,
                    accumulate,
                    ..DeferredSum::new(out)
                });
            }
        } else {
            let kernel = if plan.float == Float::F32 { "matmul_streaming_f32" } else { "matmul_streaming" };
            let grid = ([group_count, run.outputs.div_ceil(PANEL)], MATMUL_THREADS);
            self.queue.launch(Module::weights(run.layout), kernel, grid, get_arguments(out_address, accumulate));
        }
        if writes_whole_rows {
            self.queue.mark_cast_fusable(out);
        }
    }

    /// Writes rows of `stride` values of the type `result`. A 16-bit result is scaled as an operand of its type is.
    pub(super) fn launch_blas(&mut self, matmul: Matmul, out: Address, stride: usize, result: Float) {
        let Matmul { run, plan: MatmulPlan { float: operands, .. }, x, row_count: n, accumulate, .. } = matmul;
        let k = run.tiles() * TILE;
        self.for_each_slab(run, operands, |a, first, m| Gemm {
            shape: GemmShape { m, n, k, transposes_a: true, strides: [k, k, stride], operands, result },
            addresses: [a, x, out + ((first - run.first) * result.bytes()) as u64],
            alpha: if (operands, result) == (Float::F16, Float::F32) { F16_HEADROOM as f32 } else { 1.0 },
            beta: accumulate.into(),
        });
    }

    /// `out = x · wᵀ`, or `out += x · wᵀ`, for each pair.
    pub(super) fn multiply(&mut self, x: View, products: &[(&Matrix, View)], arithmetic: Arithmetic, accumulate: bool) {
        let mut prepared = None;
        for &(matrix, out) in products.iter().filter(|_| x.count > 0) {
            assert_eq!((x.width, out.width), (matrix.inputs(), matrix.outputs()), "the rows do not fit the matrix");
            for run in matrix.0.iter() {
                let plan = MatmulPlan::new(run, arithmetic, x.count, self.features);
                let format = plan.get_operand_format();
                let known = prepared.filter(|&(known_format, _)| known_format == format);
                let (_, operand) =
                    *prepared.insert(known.unwrap_or_else(|| (format, self.prepare_operand(x, format, true))));
                self.launch_matmul(Matmul { accumulate, ..Matmul::new(run, plan, operand, x.count) }, out);
            }
        }
    }

    /// `out = x · w`
    pub(super) fn multiply_transposed(&mut self, x: View, matrix: &Matrix, arithmetic: Arithmetic, out: View) {
        assert_eq!((x.width, out.width), (matrix.outputs(), matrix.inputs()), "the rows do not fit the matrix");
        // Gradients are too small for f16.
        let is_exact = matrix.0.iter().any(|run| get_operand_type(run, arithmetic) == Float::F32);
        let operands = if is_exact { Float::F32 } else { Float::Bf16 };
        let b = self.prepare_operand(x, OperandFormat::in_natural_order(operands), true);
        let strides = [out.width.next_multiple_of(TILE), x.width.next_multiple_of(TILE), out.width];
        for run in matrix.0.iter().filter(|_| x.count > 0) {
            self.for_each_slab(run, operands, |a, first, k| Gemm {
                shape: GemmShape {
                    m: out.width,
                    n: x.count,
                    k,
                    transposes_a: false,
                    strides,
                    operands,
                    result: Float::F32,
                },
                addresses: [a, b + (first * operands.bytes()) as u64, out.address],
                alpha: 1.0,
                beta: (first > 0).into(),
            });
        }
    }

    /// Queues `gemm(weights, first output, outputs)` for all of a run, which is unpacked if it is not of this type.
    fn for_each_slab(&mut self, run: &Run, float: Float, gemm: impl Fn(Address, usize, usize) -> Gemm) {
        if run.layout == Layout::Dense(float) {
            return self.queue.gemm(gemm(run.address, run.first, run.outputs));
        }
        let (panels, panel_bytes) = (run.outputs.div_ceil(PANEL), PANEL * run.tiles() * TILE * float.bytes());
        let slabs = (panels * panel_bytes).div_ceil(self.memory.slab_bytes());
        // Four panels keep each slab's part of the output aligned.
        let at_once = panels.div_ceil(slabs).next_multiple_of(4).min(panels);
        let slab = self.scratch.unpacked.fit(&self.memory, at_once * panel_bytes);
        for first in (0..panels).step_by(at_once) {
            let outputs = (run.outputs - first * PANEL).min(at_once * PANEL);
            let arguments = arguments![slab, float as usize, run.address, first, run.tiles()];
            self.queue.launch(
                Module::weights(run.layout),
                "unpack",
                get_tile_grid(outputs.div_ceil(PANEL), run),
                arguments,
            );
            self.queue.gemm(gemm(slab, run.first + first * PANEL, outputs));
        }
    }

    pub(super) fn look_up(&mut self, table: &Matrix, ids: &[u32], out: View) {
        assert_eq!(out.width, table.inputs(), "the rows do not fit the table");
        for &id in ids {
            let (index, count) =
                id.checked_sub(PENDING_TOKEN).map_or((id, table.outputs()), |index| (index, self.sampled_count));
            assert!((index as usize) < count, "token id {id:#x} has the index {index}; expected less than {count}");
        }
        let (staged, sampled_ids) = (self.queue.stage(ids), self.scratch.sampled_ids.address());
        for run in table.0.iter() {
            let arguments = arguments![
                out.address,
                out.width,
                staged,
                sampled_ids,
                run.address,
                run.first,
                run.outputs,
                run.tiles()
            ];
            self.queue.launch(Module::weights(run.layout), "embed", get_tile_grid(ids.len(), run), arguments);
        }
    }
}
