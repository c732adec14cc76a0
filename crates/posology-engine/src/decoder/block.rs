//! One block of the forward pass.

use posology_compute::{Backend, Step};

use super::parts::{Block, FeedForward, Mixing};
use crate::Config;

/// What a block works in. Only `hidden` carries over from one to the next.
pub(super) struct Buffers<Rows> {
    pub(super) hidden: Rows,
    pub(super) normed: Rows,
    pub(super) spare: Rows,
    pub(super) notes: Rows,
    qkv: Rows,
    attended: Rows,
    gates: Rows,
    inner: Rows,
    router_logits: Rows,
    /// The rows of `hidden` and `attended` that the last block goes on with.
    kept: [Rows; 2],
}

impl<Rows> Buffers<Rows> {
    pub(super) fn new(backend: &impl Backend<Rows = Rows>, config: &Config, inner_width: usize) -> Self {
        let Config { width, heads, .. } = *config;
        Self {
            hidden: backend.rows(width),
            normed: backend.rows(width),
            spare: backend.rows(width),
            notes: backend.rows(heads.query),
            qkv: backend.rows(heads.qkv_width()),
            attended: backend.rows(heads.query * heads.size),
            gates: backend.rows(3 * width),
            inner: backend.rows(inner_width),
            router_logits: backend.rows(config.experts.map_or(1, |experts| experts.count)),
            kept: [backend.rows(width), backend.rows(heads.query * heads.size)],
        }
    }
}

impl<Matrix, Rows> Block<Matrix, Rows> {
    /// `rotaries` are the rows' angles for each of the model's ropes. With `wanted`, only those rows' outputs are sure
    /// to be right; the others just leave their keys and values.
    pub(super) fn run<B: Backend<Matrix = Matrix, Rows = Rows>>(
        &self,
        backend: &mut B,
        config: &Config,
        (step, rotaries): (&Step, &[Rows]),
        (kv, buffers): (&mut B::Kv, &mut Buffers<Rows>),
        mut wanted: Option<&[u32]>,
    ) {
        let Buffers { hidden: all, normed, spare, notes, qkv, attended, gates, inner, router_logits, kept } = buffers;
        let (arithmetic, epsilon, mut hidden) = (step.arithmetic, config.norm_epsilon, &mut *all);
        // Adds a sub-layer's output to the residual stream through its own norm.
        let add_normalised = |backend: &mut B, output: &Rows, gain: &Rows, normed: &mut Rows, hidden: &mut Rows| {
            backend.rms_norm(output, gain, epsilon, normed);
            backend.add(normed, hidden);
        };
        let [after_mixing, after_feeding] = [0, 1].map(|index| self.output_norms.as_ref().map(|norms| &norms[index]));

        backend.rms_norm(hidden, &self.mixing_norm, epsilon, normed);
        match &self.mixing {
            Mixing::Attention { input, bias, head_gains, settings } => {
                backend.matmul(normed, input, arithmetic, qkv);
                bias.iter().for_each(|bias| backend.add(bias, qkv));
                head_gains.iter().for_each(|gains| backend.norm_heads(qkv, gains, epsilon));
                let rotary = &rotaries[if settings.window == usize::MAX { 0 } else { rotaries.len() - 1 }];
                backend.attend(qkv, rotary, step, settings, kv, attended, notes);
                let ([kept_hidden, kept_attended], mut attended) = (kept, &*attended);
                match wanted {
                    Some([]) => return,
                    Some(rows) => {
                        backend.gather(hidden, rows, kept_hidden);
                        backend.gather(attended, rows, kept_attended);
                        // This leaves exact zeros, to which the results are added in the end.
                        backend.scatter(kept_hidden, rows, &vec![-1.0; rows.len()], hidden);
                        (hidden, attended) = (kept_hidden, kept_attended);
                    }
                    None => {}
                }
                match after_mixing {
                    None => backend.matmul_add(attended, &self.mixing_output, arithmetic, hidden),
                    Some(gain) => {
                        backend.matmul(attended, &self.mixing_output, arithmetic, spare);
                        add_normalised(backend, spare, gain, normed, hidden);
                    }
                }
            }
            Mixing::Convolution { input, settings } => {
                backend.matmul(normed, input, arithmetic, gates);
                backend.convolve(gates, step, settings, kv, spare);
                backend.matmul_add(spare, &self.mixing_output, arithmetic, hidden);
                backend
                    .write(&vec![0.0; step.rows_at(settings.layer) * step.notes_per_row() * config.heads.query], notes);
                wanted = None;
            }
        }

        backend.rms_norm(hidden, &self.feed_norm, epsilon, normed);
        match &self.feed_forward {
            FeedForward::Dense(mlp) => match after_feeding {
                None => backend.run_mlp(normed, mlp, arithmetic, inner, true, hidden),
                Some(gain) => {
                    backend.run_mlp(normed, mlp, arithmetic, inner, false, spare);
                    add_normalised(backend, spare, gain, normed, hidden);
                }
            },
            FeedForward::Mixture { router, experts, routing } => {
                backend.matmul(normed, router, arithmetic, router_logits);
                backend.add_experts((normed, router_logits), experts, *routing, arithmetic, hidden);
            }
        }
        if let Some(rows) = wanted {
            backend.scatter(&buffers.kept[0], rows, &vec![1.0; rows.len()], &mut buffers.hidden);
        }
    }
}
