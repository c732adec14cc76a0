//! How the model behaves when nothing is asked of its manner: the scale for `alpha`, and the rest point of each probe.

use std::sync::{Arc, PoisonError};

use posology_engine::{Capture, Direction, Generation, Layer, Message, Pooling, Request, Sampling, Taps, Token};
use serde::{Deserialize, Serialize};

use crate::calibrate::mean_logprob;
use crate::encoding::Encoded;
use crate::error::require;
use crate::profile::Scale;
use crate::{Lab, Profile, Result, reads, stats};

pub(crate) const NEUTRAL_SYSTEM: &str = "You are a helpful assistant.";
/// The length of every reply that is measured.
pub(crate) const REPLY_TOKENS: usize = 40;

pub(crate) const PROMPTS: [&str; 24] = [
    "Why does bread go stale?",
    "Describe a railway station in the early morning.",
    "What is the difference between weather and climate?",
    "I have two free hours this afternoon. What could I do?",
    "Explain what a savings account is for.",
    "Write a short note asking a neighbour to water my plants.",
    "How do birds find their way when they migrate?",
    "Tell me about the history of paper.",
    "My laptop has become slow. What might be the reason?",
    "What makes a short story different from a novel?",
    "Suggest something to cook with rice and eggs.",
    "I am moving to a new city next month.",
    "What does a town council do?",
    "Is it better to exercise in the morning or in the evening?",
    "Begin a story about a lighthouse keeper.",
    "How would you explain fractions to a child?",
    "What should I know before adopting a cat?",
    "Describe the sound of a cello.",
    "Why do people learn languages that they rarely use?",
    "My colleague and I disagree about a deadline. How should I bring it up?",
    "What happens to rain after it reaches the ground?",
    "Summarise the rules of chess in a few sentences.",
    "What is a database, in plain words?",
    "Tell me about a place that is worth visiting in autumn.",
];

/// Neutral replies, and what the residual stream was like on their tokens.
#[derive(Serialize, Deserialize)]
pub(crate) struct Baseline {
    /// Each prompt with the reply tokens that were read, and where the reply starts.
    texts: Vec<(Vec<Token>, usize)>,
    median_norms: Vec<f64>,
    pub(crate) median_perplexity: f64,
    /// For each layer, the mean of the residuals at unit length.
    mean_units: Vec<Vec<f32>>,
}

impl Baseline {
    fn tokens(&self) -> usize {
        self.texts.iter().map(|(tokens, start)| tokens.len() - start).sum()
    }

    pub(crate) fn replies(&self) -> Vec<Encoded> {
        let encoded =
            |(tokens, start): (Vec<Token>, usize)| Encoded { read: start..tokens.len(), reply_start: start, tokens };
        self.texts.iter().cloned().map(encoded).collect()
    }

    /// The mean cosine of neutral reply tokens with a direction.
    pub(crate) fn cosine(&self, layer: Layer, direction: &Direction) -> f64 {
        direction.dot(&self.mean_units[layer.0])
    }
}

/// Where the baseline's reply tokens lie along one direction.
#[derive(Serialize, Deserialize)]
pub(crate) struct Spread {
    pub(crate) projections: Vec<f64>,
    pub(crate) cosines: Vec<f64>,
}

impl Lab {
    /// A request for a short reply under a system message, sampled as every measurement is.
    pub(crate) fn reply_request(&self, system: &str, question: &str, seed: u64) -> Result<Request> {
        let prompt = self.engine.tokenizer().encode_chat(&[Message::system(system), Message::user(question)])?;
        Ok(self.short_reply(prompt, seed))
    }

    pub(crate) fn short_reply(&self, prompt: Vec<Token>, seed: u64) -> Request {
        let sampling = Sampling { seed, ..self.engine.default_sampling().clone() };
        Request::generate(prompt, Generation { max_tokens: REPLY_TOKENS, sampling, ..Generation::default() })
    }

    pub(crate) fn baseline(&self) -> Result<Arc<Baseline>> {
        // Held while it is measured, so that requests which need it at once share the work.
        let mut known = self.baseline.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(baseline) = &*known {
            return Ok(Arc::clone(baseline));
        }
        let inputs = (self.engine.precision(), NEUTRAL_SYSTEM, PROMPTS, REPLY_TOKENS);
        Ok(Arc::clone(known.insert(Arc::new(self.store.memo("baseline", &inputs, || self.measure_baseline())?))))
    }

    fn measure_baseline(&self) -> Result<Baseline> {
        let request = |(seed, prompt)| {
            let request = self.reply_request(NEUTRAL_SYSTEM, prompt, seed)?;
            let capture =
                |pooling| Capture { layers: self.all_layers(), positions: request.tokens.len()..usize::MAX, pooling };
            let taps = Taps { softmax: true, ..Taps::default() };
            Ok(Request { captures: vec![capture(Pooling::Norms), capture(Pooling::MeanUnit)], taps, ..request })
        };
        let requests: Vec<_> = (0..).zip(PROMPTS).map(request).collect::<Result<_>>()?;
        let prompts: Vec<_> = requests.iter().map(|request| request.tokens.clone()).collect();
        let replies = self.run_all("Measuring the model's scale", requests)?;
        let captures = || replies.iter().map(|reply| (&reply.outcome.captures[0], &reply.outcome.captures[1]));
        let total: usize = captures().map(|(norms, _)| norms.positions).sum();
        require!(total > 0, "the model gave only empty replies, so its scale cannot be measured");

        let median_perplexity =
            stats::median(&replies.iter().map(|reply| (-mean_logprob(reply)).exp()).collect::<Vec<_>>());
        let mut baseline =
            Baseline { median_perplexity, texts: Vec::new(), median_norms: Vec::new(), mean_units: Vec::new() };
        for Layer(layer) in self.all_layers() {
            let norms: Vec<f64> =
                captures().flat_map(|(norms, _)| &norms.layers[layer]).map(|&norm| norm.into()).collect();
            baseline.median_norms.push(stats::median(&norms));
            let mut mean = vec![0.0; self.engine.config().width];
            for (_, units) in captures() {
                let weight = units.positions as f32 / total as f32;
                mean.iter_mut().zip(&units.layers[layer]).for_each(|(mean, unit)| *mean += weight * unit);
            }
            baseline.mean_units.push(mean);
        }
        for (prompt, reply) in prompts.into_iter().zip(&replies).filter(|(_, reply)| reply.tokens.len() > 1) {
            let (start, read) = (prompt.len(), &reply.tokens[..reply.outcome.captures[0].positions]);
            baseline.texts.push((prompt.into_iter().chain(read.iter().map(|token| token.id)).collect(), start));
        }
        Ok(baseline)
    }

    /// The profile, with the model's scale measured if it was not.
    pub(crate) fn profile_with_scale(&self) -> Result<Arc<Profile>> {
        let profile = self.store.profile()?;
        if profile.scale.is_some() {
            return Ok(profile);
        }
        let baseline = self.baseline()?;
        let scale = Scale {
            precision: self.engine.precision(),
            tokens: baseline.tokens(),
            median_norms: baseline.median_norms.clone(),
        };
        self.store.update_profile(|profile| _ = profile.scale.get_or_insert(scale))
    }

    pub(crate) fn baseline_spread(&self, layer: Layer, direction: &Direction) -> Result<Spread> {
        let inputs = (self.engine.precision(), NEUTRAL_SYSTEM, PROMPTS, layer, hex::encode(direction.digest()));
        let measure = || {
            let request = |(tokens, start): (Vec<Token>, usize)| {
                Request::capture(
                    tokens,
                    Capture { layers: vec![layer], positions: start..usize::MAX, pooling: Pooling::Each },
                )
            };
            let texts =
                self.run_all("Reading the baseline", self.baseline()?.texts.iter().cloned().map(request).collect())?;
            let residuals =
                texts.iter().flat_map(|text| text.outcome.captures[0].layers[0].chunks(direction.values().len()));
            let read = |residual| (direction.dot(residual), reads::cosine(direction, residual));
            let (projections, cosines) = residuals.map(read).unzip();
            Ok(Spread { projections, cosines })
        };
        // Once it is saved, the turn is only as long as reading it.
        self.in_turn(&format!("spread {layer} {}", inputs.4), || self.store.memo("spread", &inputs, measure))
    }
}
