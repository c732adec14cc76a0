//! A request's sampling settings, and the draws that they give.

use std::collections::BTreeMap;

use posology_compute::{Draw, LogitAdjustments, Penalties, TokenHistory};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::Token;

/// The stages run in this order: penalties and biases, temperature, top-k, top-p, min-p.
#[derive(Clone, Debug, PartialEq)]
pub struct Sampling {
    /// 0 takes the likeliest token.
    pub temperature: f32,
    /// 0 keeps all.
    pub top_k: usize,
    pub top_p: f32,
    pub min_p: f32,
    /// Shrinks the logits of the tokens of the prompt and the reply.
    pub repeat_penalty: f32,
    /// The repeat penalty looks back so many tokens. `None` is all of them.
    pub repeat_window: Option<usize>,
    /// Subtracted from the logits of the reply's tokens: once, and once for each time that they occur.
    pub presence_penalty: f32,
    pub frequency_penalty: f32,
    pub logit_bias: Vec<(Token, f32)>,
    pub seed: u64,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            temperature: 0.7,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            repeat_penalty: 1.0,
            repeat_window: None,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            logit_bias: Vec::new(),
            seed: 0,
        }
    }
}

impl Sampling {
    pub(crate) fn validate(&self) -> Result<(), String> {
        let settings = [
            ("temperature", self.temperature, 0.0..=100.0),
            ("top_p", self.top_p, 0.0..=1.0),
            ("min_p", self.min_p, 0.0..=1.0),
            ("repeat_penalty", self.repeat_penalty, 0.01..=100.0),
            ("presence_penalty", self.presence_penalty, -2.0..=2.0),
            ("frequency_penalty", self.frequency_penalty, -2.0..=2.0),
        ];
        let biases = self.logit_bias.iter().map(|&(_, bias)| ("a logit_bias", bias, -100.0..=100.0));
        match settings.into_iter().chain(biases).find(|(_, value, range)| !range.contains(value)) {
            Some((name, value, range)) => {
                Err(format!("{name} must be from {} to {}, not {value}", range.start(), range.end()))
            }
            None => Ok(()),
        }
    }
}

/// One request's settings, history and random stream.
pub(crate) struct Sampler {
    settings: Sampling,
    random: ChaCha8Rng,
    /// How many tokens the prompt and the reply have.
    length: usize,
    seen: BTreeMap<Token, Seen>,
}

#[derive(Default)]
struct Seen {
    in_reply: u32,
    last_position: usize,
}

impl Sampler {
    pub(crate) fn new(settings: Sampling, prompt: &[Token]) -> Self {
        let penalised = if settings.repeat_penalty == 1.0 { &[] } else { prompt };
        let seen =
            penalised.iter().zip(0..).map(|(&token, last_position)| (token, Seen { in_reply: 0, last_position }));
        Self { random: ChaCha8Rng::seed_from_u64(settings.seed), settings, length: prompt.len(), seen: seen.collect() }
    }

    /// The next token's draw, with its row and output index left at 0. `pending_token` stands for the previous draw's
    /// token, if that has not been accepted yet.
    pub(crate) fn create_draw(&mut self, pending_token: Option<Token>) -> Draw {
        let Sampling { temperature, top_k, top_p, min_p, ref logit_bias, .. } = self.settings;
        let adjustments = LogitAdjustments {
            penalties: self.get_penalties(pending_token),
            biases: logit_bias.clone(),
            ..LogitAdjustments::default()
        };
        let uniform = if temperature == 0.0 { 0.0 } else { self.random.random() };
        Draw { row: 0, output_index: 0, adjustments, temperature, top_k, top_p, min_p, uniform }
    }

    /// Adds a sampled token to the history.
    pub(crate) fn accept_token(&mut self, token: Token) {
        let seen = self.seen.entry(token).or_default();
        *seen = Seen { in_reply: seen.in_reply + 1, last_position: self.length };
        self.length += 1;
    }

    fn get_penalties(&self, pending_token: Option<Token>) -> Option<Penalties> {
        let Sampling { repeat_penalty: repeat, presence_penalty: presence, frequency_penalty: frequency, .. } =
            self.settings;
        if (repeat, presence, frequency) == (1.0, 0.0, 0.0) {
            return None;
        }
        let length = self.length + usize::from(pending_token.is_some());
        let get_history = |token, seen: &Seen| TokenHistory {
            token,
            reply_count: seen.in_reply,
            is_recent: self.settings.repeat_window.is_none_or(|window| length - seen.last_position <= window),
        };
        let history = self.seen.iter().map(|(&token, seen)| get_history(token, seen)).collect();
        let pending = pending_token.map(|token| get_history(token, &Seen { in_reply: 1, last_position: self.length }));
        Some(Penalties { repeat, presence, frequency, history, pending })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHARES: [f32; 5] = [0.1, 0.4, 0.05, 0.3, 0.15];

    fn sample_token(sampler: &mut Sampler, logits: &[f32]) -> Token {
        let token = sampler.create_draw(None).sample_token(logits);
        sampler.accept_token(token);
        token
    }

    #[track_caller]
    fn assert_draws(settings: Sampling, weights: [f32; 5]) {
        let mut sampler = Sampler::new(settings, &[]);
        let mut counts = [0.0; 5];
        for _ in 0..20_000 {
            counts[sample_token(&mut sampler, &SHARES.map(f32::ln)) as usize] += 1.0;
        }
        for (count, weight) in counts.into_iter().zip(weights) {
            let expected = weight / weights.iter().sum::<f32>();
            assert!((count / 20_000.0 - expected).abs() < 0.012 && (count == 0.0) == (weight == 0.0), "{counts:?}");
        }
    }

    #[test]
    fn each_filter_draws_from_the_distribution_that_defines_it() {
        let plain = Sampling { temperature: 1.0, ..Sampling::default() };
        assert_draws(plain.clone(), SHARES);
        assert_draws(Sampling { temperature: 0.5, ..plain.clone() }, SHARES.map(|share| share * share));
        assert_draws(Sampling { temperature: 0.0, ..plain.clone() }, [0.0, 1.0, 0.0, 0.0, 0.0]);
        assert_draws(Sampling { temperature: 1e-42, ..plain.clone() }, [0.0, 1.0, 0.0, 0.0, 0.0]);
        assert_draws(Sampling { top_k: 2, ..plain.clone() }, [0.0, 0.4, 0.0, 0.3, 0.0]);
        assert_draws(Sampling { top_p: 0.75, ..plain.clone() }, [0.0, 0.4, 0.0, 0.3, 0.15]);
        assert_draws(Sampling { top_p: 0.0, ..plain.clone() }, [0.0, 1.0, 0.0, 0.0, 0.0]);
        assert_draws(Sampling { top_k: 3, top_p: 0.75, ..plain.clone() }, [0.0, 0.4, 0.0, 0.3, 0.0]);
        assert_draws(Sampling { min_p: 0.2, ..plain.clone() }, [0.1, 0.4, 0.0, 0.3, 0.15]);
        assert_draws(Sampling { logit_bias: vec![(1, -100.0), (2, 2f32.ln())], ..plain }, [0.1, 0.0, 0.1, 0.3, 0.15]);
    }

    #[test]
    fn the_repeat_penalty_forgets_what_has_left_its_window() {
        for (window, expected) in
            [(0, [4.0; 4]), (1, [4.0, 4.0, 4.0, 2.0]), (2, [2.0, 4.0, 4.0, 2.0]), (3, [2.0, 4.0, 2.0, 2.0])]
        {
            let settings = Sampling { repeat_penalty: 2.0, repeat_window: Some(window), ..Sampling::default() };
            let mut sampler = Sampler::new(settings, &[0, 1, 2, 0]);
            assert_eq!(sample_token(&mut sampler, &[0.0, 0.0, 0.0, 999.0]), 3);
            let mut logits = [4.0; 4];
            sampler.create_draw(None).adjustments.apply(&mut logits);
            assert_eq!(logits, expected);
        }
    }

    #[test]
    fn only_the_repeat_penalty_counts_the_prompt() {
        let settings =
            Sampling { repeat_penalty: 2.0, presence_penalty: 0.5, frequency_penalty: 0.25, ..Sampling::default() };
        let mut sampler = Sampler::new(settings, &[0, 1]);
        for _ in 0..2 {
            assert_eq!(sample_token(&mut sampler, &[0.0, 0.0, 999.0, 0.0]), 2);
        }
        let mut logits = [4.0, -4.0, 4.0, 4.0];
        sampler.create_draw(None).adjustments.apply(&mut logits);
        assert_eq!(logits, [2.0, -8.0, 1.0, 4.0]);
    }
}
