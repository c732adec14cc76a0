//! Sampling and the reduction of logits: what a step asks for, and the host's implementation, which defines them.

use std::borrow::Cow;

use crate::Pool;
use crate::logits::{self, Candidate, Softmax, Weights};

/// Added to the index of a draw in the previous [`crate::Backend::sample`] call, it stands for the token that was
/// drawn. Only an asynchronous backend accepts such a token id.
pub const PENDING_TOKEN: u32 = 1 << 31;

/// One token to sample. The stages run in this order: adjustments, temperature, top-k, top-p, min-p.
#[derive(Clone, Debug)]
pub struct Draw {
    /// The row of logits.
    pub row: usize,
    /// The index of the reading that receives the token id.
    pub output_index: usize,
    pub adjustments: LogitAdjustments,
    /// 0 takes the likeliest token.
    pub temperature: f32,
    /// 0 keeps all tokens.
    pub top_k: usize,
    pub top_p: f32,
    pub min_p: f32,
    /// The random number, in `[0, 1)`. It selects by cumulative weight: in falling order of weight after top-k or
    /// top-p, and otherwise in order of token id.
    pub uniform: f64,
}

/// Changes to a draw's logits, in the order of the fields. Other readers of the row see the original logits.
#[derive(Clone, Debug, Default)]
pub struct LogitAdjustments {
    /// A token and what is added to its logit.
    pub initial_bias: Option<(u32, f32)>,
    /// Bit `token % 32` of word `token / 32` is set if the token is allowed. Tokens past the end are not.
    pub mask: Option<Vec<u32>>,
    pub penalties: Option<Penalties>,
    /// Tokens and what is added to their logits.
    pub biases: Vec<(u32, f32)>,
}

/// Penalties on the tokens that a sequence already has.
#[derive(Clone, Debug)]
pub struct Penalties {
    /// Divides a recent token's logit if it is positive, and multiplies it otherwise.
    pub repeat: f32,
    /// Subtracted if the reply has the token.
    pub presence: f32,
    /// Subtracted for each occurrence in the reply.
    pub frequency: f32,
    /// Each token occurs at most once.
    pub history: Vec<TokenHistory>,
    /// The reply's last token, if it is a [`PENDING_TOKEN`]. `history` does not count it.
    pub pending: Option<TokenHistory>,
}

/// The occurrences of one token in a sequence.
#[derive(Clone, Copy, Debug)]
pub struct TokenHistory {
    pub token: u32,
    pub reply_count: u32,
    /// Whether it occurs within the repeat penalty's window.
    pub is_recent: bool,
}

/// Statistics of one row's softmax, at temperature 1. They take [`LogitReduction::output_count`] readings: the token's
/// log-probability, the entropy in nats, and then an id and a log-probability for each of the `top_k` likeliest tokens.
/// The id is -1 past the last token whose logit is above minus infinity.
#[derive(Clone, Copy, Debug)]
pub struct LogitReduction {
    /// The row of logits.
    pub row: usize,
    /// The index of its first reading.
    pub output_index: usize,
    pub token: TokenSource,
    pub top_k: usize,
}

/// Where a reduction finds its token.
#[derive(Clone, Copy, Debug)]
pub enum TokenSource {
    Known(u32),
    /// In the reading of this index, which a [`Draw`] has filled.
    Reading(usize),
}

impl LogitAdjustments {
    pub(crate) fn is_empty(&self) -> bool {
        self.initial_bias.is_none() && self.mask.is_none() && self.penalties.is_none() && self.biases.is_empty()
    }

    /// Adjusts a row of logits on the host.
    pub fn apply(&self, logits: &mut [f32]) {
        if let Some((token, bias)) = self.initial_bias {
            logits[token as usize] += bias;
        }
        if let Some(mask) = &self.mask {
            for (token, logit) in logits.iter_mut().enumerate() {
                let is_allowed = mask.get(token / 32).is_some_and(|word| word >> (token % 32) & 1 == 1);
                *logit = if is_allowed { *logit } else { f32::NEG_INFINITY };
            }
        }
        if let Some(Penalties { repeat, presence, frequency, history, pending }) = &self.penalties {
            assert!(pending.is_none(), "penalties.pending is {pending:?}; a synchronous backend has no pending token");
            for &TokenHistory { token, reply_count, is_recent } in history {
                let logit = &mut logits[token as usize];
                if is_recent {
                    *logit = if *logit > 0.0 { *logit / repeat } else { *logit * repeat };
                }
                *logit -= presence * reply_count.min(1) as f32 + frequency * reply_count as f32;
            }
        }
        for &(token, bias) in &self.biases {
            logits[token as usize] += bias;
        }
    }
}

impl Draw {
    /// Samples from a row of logits on the host.
    pub fn sample_token(&self, logits: &[f32]) -> u32 {
        let mut logits = Cow::Borrowed(logits);
        if !self.adjustments.is_empty() {
            self.adjustments.apply(logits.to_mut());
        }
        if self.temperature == 0.0 {
            return logits::top_k(&logits, 1).first().map_or(0, |best| best.0);
        }
        let weights = Weights::of(&logits, self.temperature);
        match self.filter_candidates(&weights) {
            Some(kept) => logits::locate_among(kept.iter().copied(), self.uniform * sum_weights(&kept)),
            None => weights.locate(self.uniform),
        }
    }

    /// The tokens that the filters keep, or `None` for all. The largest weight is 1.
    fn filter_candidates(&self, weights: &Weights) -> Option<Vec<Candidate>> {
        let Self { top_k, top_p, min_p, .. } = *self;
        let (mut kept, total) = if top_k > 0 {
            let kept = weights.top_k(top_k);
            let total = sum_weights(&kept);
            (kept, total)
        } else if top_p < 1.0 {
            // The nucleus is mostly a few tokens, so the light ones are sorted only if the heavy ones fall short.
            let total = weights.total();
            let mut lists = [1e-2, 1e-4, 1e-6].into_iter().map(|min_weight| weights.at_least(min_weight));
            let sufficient = lists.find(|list| sum_weights(list) >= f64::from(top_p) * total);
            let mut kept = sufficient.unwrap_or_else(|| weights.at_least(f32::MIN_POSITIVE));
            kept.sort_unstable_by(logits::largest_first);
            (kept, total)
        } else if min_p > 0.0 {
            return Some(weights.at_least(min_p));
        } else {
            return None;
        };
        let mut before = 0.0;
        kept.retain(|&(_, weight)| {
            let in_nucleus = before == 0.0 || before < f64::from(top_p) * total;
            before += f64::from(weight);
            in_nucleus && weight >= min_p
        });
        Some(kept)
    }
}

fn sum_weights(candidates: &[Candidate]) -> f64 {
    candidates.iter().map(|&(_, weight)| f64::from(weight)).sum()
}

impl LogitReduction {
    /// The number of readings that a reduction with this `top_k` fills.
    pub fn output_count(top_k: usize) -> usize {
        2 + 2 * top_k
    }

    fn compute_outputs(&self, logits: &[f32], readings: &[f32]) -> Vec<f32> {
        let token = match self.token {
            TokenSource::Known(token) => token as usize,
            TokenSource::Reading(index) => readings[index] as usize,
        };
        let softmax = Softmax::of(logits);
        let likeliest = logits::top_k(logits, self.top_k).into_iter();
        let alternatives = likeliest.map(|(token, logit)| [token as f32, softmax.logprob(logit)]);
        let padded = alternatives.chain(std::iter::repeat([-1.0, 0.0])).take(self.top_k);
        [softmax.logprob(logits[token]), softmax.entropy].into_iter().chain(padded.flatten()).collect()
    }
}

/// Rows of logits in host memory.
pub(crate) struct HostLogits<'a> {
    pub(crate) values: &'a [f32],
    pub(crate) vocab_size: usize,
}

impl HostLogits<'_> {
    fn get_row(&self, row: usize) -> &[f32] {
        &self.values[row * self.vocab_size..][..self.vocab_size]
    }

    pub(crate) fn sample(&self, pool: &Pool, draws: &[Draw], readings: &mut [f32]) {
        let mut tokens = vec![0; draws.len()];
        pool.for_chunks(&mut tokens, 1, |index, token| {
            token[0] = draws[index].sample_token(self.get_row(draws[index].row))
        });
        for (draw, token) in draws.iter().zip(tokens) {
            readings[draw.output_index] = token as f32;
        }
    }

    pub(crate) fn reduce(&self, pool: &Pool, reductions: &[LogitReduction], readings: &mut [f32]) {
        let mut outputs = vec![Vec::new(); reductions.len()];
        pool.for_chunks(&mut outputs, 1, |index, output| {
            output[0] = reductions[index].compute_outputs(self.get_row(reductions[index].row), readings);
        });
        for (reduction, output) in reductions.iter().zip(outputs) {
            readings[reduction.output_index..][..output.len()].copy_from_slice(&output);
        }
    }
}
