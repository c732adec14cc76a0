//! The gated MLP, with its gate fused into a matmul where the weights allow that.

use super::Cuda;
use super::arguments::{NULL, arguments};
use super::driver::{Address, Float};
use super::fusion::OperandFormat;
use super::matmul::Matmul;
use super::matmul_plan::{MatmulKernel, MatmulPlan};
use super::matrix::{Matrix, Run};
use super::memory::View;
use super::module::Module;
use super::packing::TILE;
use crate::{Activation, Arithmetic, Mlp};

const GATE_THREADS: usize = 256;
/// The 16-bit values that a thread of `gate_operand` computes.
const VALUES_PER_GATE_THREAD: usize = 8;

/// A gate matrix and an up matrix that one plan serves.
#[derive(Clone, Copy)]
struct GatedRuns<'a> {
    gate: &'a Run,
    up: &'a Run,
    plan: MatmulPlan,
    activation: Activation,
}

impl Cuda {
    fn get_gated_runs<'a>(
        &self,
        x: View,
        mlp: &'a Mlp<Matrix>,
        arithmetic: Arithmetic,
        inner: View,
    ) -> Option<GatedRuns<'a>> {
        let (gate, up) = mlp.gate.only_run().zip(mlp.up.only_run())?;
        let fits = x.count > 0 && gate.is_like(up) && (gate.inputs, gate.outputs) == (x.width, inner.width);
        let plan = MatmulPlan::new(gate, arithmetic, x.count, self.features);
        fits.then_some(GatedRuns { gate, up, plan, activation: mlp.activation })
    }

    pub(super) fn multiply_gated(&mut self, x: View, mlp: &Mlp<Matrix>, arithmetic: Arithmetic, out: View) {
        if let Some(runs) =
            self.get_gated_runs(x, mlp, arithmetic, out).filter(|runs| runs.plan.kernel != MatmulKernel::Blas)
        {
            return self.launch_fused_gate(x, runs, out);
        }
        let up = View::in_scratch(&mut self.scratch.up, &self.memory, out.count, out.width);
        self.multiply(x, &[(&mlp.gate, out), (&mlp.up, up)], arithmetic, false);
        self.gate(out, up, mlp.activation);
    }

    fn launch_fused_gate(&mut self, x: View, GatedRuns { gate, up, plan, activation }: GatedRuns, out: View) {
        let operand = self.prepare_operand(x, plan.get_operand_format(), true);
        self.launch_matmul(
            Matmul { up: Some((up.address, activation)), ..Matmul::new(gate, plan, operand, x.count) },
            out,
        );
    }

    /// `gates = activation(gates) ∘ up`
    pub(super) fn gate(&mut self, gates: View, up: View, activation: Activation) {
        self.for_each_value("gate", gates, arguments![gates.address, NULL, 0usize, up.address, activation as usize]);
        self.queue.mark_cast_fusable(gates);
    }

    /// As [`crate::Backend::run_mlp`]. Where it can, it keeps the inner activations in 16 bits only.
    pub(super) fn multiply_mlp(
        &mut self,
        x: View,
        mlp: &Mlp<Matrix>,
        arithmetic: Arithmetic,
        inner: View,
        accumulate: bool,
        out: View,
    ) {
        let down = mlp.down.only_run().filter(|down| (down.inputs, down.outputs) == (inner.width, out.width));
        if let Some((runs, down)) = self.get_gated_runs(x, mlp, arithmetic, inner).zip(down) {
            let plan = MatmulPlan::new(down, arithmetic, x.count, self.features);
            if let Some(operand) = self.compute_inner_operand(x, runs, inner, plan.get_operand_format()) {
                return self.launch_matmul(Matmul { accumulate, ..Matmul::new(down, plan, operand, x.count) }, out);
            }
        }
        self.multiply_gated(x, mlp, arithmetic, inner);
        self.multiply(inner, &[(&mlp.down, out)], arithmetic, accumulate);
    }

    /// The gated activations in `format`, or `None`, with nothing queued, if they must pass through f32.
    fn compute_inner_operand(
        &mut self,
        x: View,
        runs: GatedRuns,
        inner: View,
        format: OperandFormat,
    ) -> Option<Address> {
        let GatedRuns { gate, up, plan, activation } = runs;
        if plan.kernel != MatmulKernel::Blas {
            self.launch_fused_gate(x, runs, inner);
            return Some(self.prepare_operand(inner, format, false));
        }
        if format != plan.get_operand_format() || plan.float == Float::F32 || !inner.width.is_multiple_of(TILE) {
            return None;
        }
        let (operand, value_count) = (self.prepare_operand(x, format, true), inner.count * inner.width);
        let gates = self.allocate_operand(value_count * plan.float.bytes());
        for (run, out) in [(gate, gates), (up, inner.address)] {
            self.launch_blas(Matmul::new(run, plan, operand, x.count), out, inner.width, plan.float);
        }
        let vector_count = value_count / VALUES_PER_GATE_THREAD;
        let arguments = arguments![gates, inner.address, format, activation as usize, vector_count];
        self.queue.launch(
            Module::ROWS,
            "gate_operand",
            ([vector_count.div_ceil(GATE_THREADS), 1], GATE_THREADS),
            arguments,
        );
        Some(gates)
    }
}
