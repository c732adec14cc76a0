//! A mixture of experts. The device chooses them, so the commands are the same whichever are chosen.

use super::arguments::arguments;
use super::driver::Float;
use super::matmul::{ExpertGroups, Matmul};
use super::matmul_plan::{MatmulPlan, get_operand_type, select_own_kernel};
use super::matrix::{Matrix, Run};
use super::memory::View;
use super::{Cuda, Module};
use crate::{Arithmetic, Mlp, Routing};

/// Routing has a thread for each.
const MAX_EXPERTS: usize = 1024;

impl Cuda {
    pub(super) fn mix_experts(
        &mut self,
        (x, router_logits): (View, View),
        experts: &[Mlp<Matrix>],
        Routing { chosen, normalise, inner_width }: Routing,
        arithmetic: Arithmetic,
        out: View,
    ) {
        assert!(experts.len() <= MAX_EXPERTS, "the CUDA backend takes up to {MAX_EXPERTS} experts in a layer");
        assert_eq!((router_logits.count, router_logits.width, out.count), (x.count, experts.len(), x.count));
        let parts: [fn(&Mlp<Matrix>) -> &Matrix; 3] = [|mlp| &mlp.gate, |mlp| &mlp.up, |mlp| &mlp.down];
        let [gate, up, down] = parts.map(|part| self.stage_table(experts.iter().map(part)));
        for ((run, _), widths) in
            [gate, up, down].into_iter().zip([[x.width, inner_width]; 2].into_iter().chain([[inner_width, out.width]]))
        {
            assert_eq!([run.inputs, run.outputs], widths, "the rows do not fit the experts");
        }

        let chosen = chosen.min(experts.len());
        let choices = x.count * chosen;
        let is_exact = [gate, up, down].iter().any(|(run, _)| get_operand_type(run, arithmetic) == Float::F32);
        let float = if is_exact { Float::F32 } else { Float::F16 };
        let kernel = select_own_kernel(float, choices.div_ceil(experts.len()), self.features);
        let size = kernel.get_group_rows();
        let max_groups = choices.min(experts.len() + choices / size);
        let counts = self.queue.stage(&vec![0u32; 1 + experts.len()]);
        let weights = self.scratch.routes.fit(&self.memory, 4 * (choices + 2 * max_groups + experts.len() * x.count));
        let (groups, members) = (weights + 4 * choices as u64, weights + 4 * (choices + 2 * max_groups) as u64);
        let arguments =
            arguments![weights, counts, groups, members, router_logits.address, experts.len(), chosen, normalise, size];
        self.queue.launch(Module::ROWS, "route", ([x.count, 1], experts.len().next_multiple_of(32)), arguments);

        let row_count = x.count;
        let product = |cuda: &mut Self, x, sharing, (run, weights), up, out| {
            let experts = Some(ExpertGroups { max_count: max_groups, tables: [counts, groups, members], sharing });
            let plan = MatmulPlan { kernel, float: get_operand_type(run, arithmetic) };
            let x = cuda.prepare_operand(x, plan.get_operand_format(), true);
            cuda.launch_matmul(Matmul { weights, up, experts, ..Matmul::new(run, plan, x, row_count) }, out);
        };
        let inner = View::in_scratch(&mut self.scratch.inner, &self.memory, choices, inner_width);
        let activation = experts[0].activation;
        if gate.0.is_like(up.0) {
            product(self, x, chosen, gate, Some((up.1, activation)), inner);
        } else {
            let ups = View::in_scratch(&mut self.scratch.up, &self.memory, choices, inner_width);
            product(self, x, chosen, gate, None, inner);
            product(self, x, chosen, up, None, ups);
            self.gate(inner, ups, activation);
        }
        let results = View::in_scratch(&mut self.scratch.up, &self.memory, choices, out.width);
        product(self, inner, 1, down, None, results);
        self.for_each_value("add_choices", out, arguments![out.address, results.address, weights, chosen]);
    }

    /// The first expert's matrix, which stands for all, and a table of their addresses.
    fn stage_table<'a>(&mut self, matrices: impl Iterator<Item = &'a Matrix>) -> (&'a Run, u64) {
        let runs: Option<Vec<_>> = matrices.map(Matrix::only_run).collect();
        let runs = runs.filter(|runs| runs.iter().all(|run| run.is_like(runs[0])));
        let runs = runs.expect("on a GPU, a layer's experts must be stored alike; choose one --precision for them");
        (runs[0], self.queue.stage(&runs.iter().map(|run| run.address).collect::<Vec<_>>()))
    }
}
