//! Examples made ready to learn from, and the loss and gradient on some of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use posology_engine::{Batch, Capture, Flowing, Layer, Lesson, Message, Pooling, Request, Residuals, Token, Trainer};
use sha2::{Digest, Sha256};

use super::Example;
use super::network::Network;
use crate::baseline::NEUTRAL_SYSTEM;
use crate::error::require;
use crate::{Lab, Result};

/// The share of the loss that keeps different traits' velocities apart.
const OVERLAP_WEIGHT: f32 = 0.1;
/// Of a prompt and its response.
const EXAMPLE_TOKENS: usize = 2048;
/// For the residuals of all examples.
const MOST_BYTES: usize = 16 << 30;
/// Of 256 prompts, so many are kept for validation.
const VALIDATION_SHARE: u8 = 26;

pub(super) struct Prepared {
    /// Its place among the encodings.
    pub(super) description: usize,
    pub(super) tokens: Vec<Token>,
    pub(super) scored: usize,
    /// The layers below the controller run once, and this is their output.
    pub(super) residuals: Arc<[f32]>,
}

pub(super) struct Lessons {
    pub(super) layer: Layer,
    pub(super) encodings: Vec<Vec<f32>>,
    pub(super) training: Vec<Prepared>,
    pub(super) validation: Vec<Prepared>,
}

impl Lab {
    /// An example's prompt and response, and how many of those tokens are the response.
    pub(super) fn example_tokens(&self, example: &Example) -> Result<(Vec<Token>, usize)> {
        let tokenizer = self.engine.tokenizer();
        let prompt = tokenizer.encode_chat(&[Message::system(NEUTRAL_SYSTEM), Message::user(&example.prompt)])?;
        let (response, limit) =
            (tokenizer.encode_literal(&example.response)?, EXAMPLE_TOKENS.min(self.engine.context()));
        let (length, start) = (prompt.len() + response.len(), example.prompt.chars().take(30).collect::<String>());
        require!(length <= limit, "an example may have up to {limit} tokens, and the one for {start:?} has {length}");
        require!(!response.is_empty(), "the response to {start:?} has no tokens");
        Ok(([&prompt[..], &response].concat(), response.len()))
    }

    pub(super) fn prepare_lessons(
        &self,
        examples: &[Example],
        descriptions: &[&String],
        layer: Layer,
    ) -> Result<Lessons> {
        // A prompt's hash decides, so that it stays on its side however the examples grow.
        let hashes: Vec<_> = examples.iter().map(|example| Sha256::digest(&example.prompt)).collect();
        let (least, greatest) = (hashes.iter().min(), hashes.iter().max());
        require!(least != greatest, "training needs at least two different prompts, as some are kept for validation");
        let validates = |hash| Some(hash) == least || (Some(hash) != greatest && hash[0] < VALIDATION_SHARE);

        let texts: Vec<_> = examples.iter().map(|example| self.example_tokens(example)).collect::<Result<_>>()?;
        let bytes = texts.iter().map(|(tokens, _)| tokens.len()).sum::<usize>() * self.engine.config().width * 4;
        require!(
            bytes <= MOST_BYTES,
            "the examples need {} GiB in memory, and may take {}",
            bytes >> 30,
            MOST_BYTES >> 30
        );
        let encodings = descriptions.iter().map(|text| self.encode_description(text)).collect::<Result<_>>()?;
        let capture = Capture { layers: vec![layer], positions: 0..usize::MAX, pooling: Pooling::Each };
        let requests = texts.iter().map(|(tokens, _)| Request::capture(tokens.clone(), capture.clone()));
        let mut residuals = BTreeMap::new();
        self.run_each("Reading the examples", requests, |index, mut completion| {
            residuals.insert(index, completion.outcome.captures[0].layers.remove(0).into());
            Ok(())
        })?;
        let mut lessons = Lessons { layer, encodings, training: Vec::new(), validation: Vec::new() };
        for ((index, residuals), (tokens, scored)) in residuals.into_iter().zip(texts) {
            let description = descriptions.partition_point(|&known| *known < examples[index].description);
            let side = if validates(&hashes[index]) { &mut lessons.validation } else { &mut lessons.training };
            side.push(Prepared { description, tokens, scored, residuals });
        }
        Ok(lessons)
    }
}

impl Lessons {
    /// The mean of the descriptions' tokens.
    pub(super) fn centre(&self, width: usize) -> Vec<f32> {
        let rows: Vec<_> = self.encodings.iter().flat_map(|encoding| encoding.chunks(width)).collect();
        (0..width).map(|channel| rows.iter().map(|row| row[channel]).sum::<f32>() / rows.len() as f32).collect()
    }

    /// Each example at its flow time. Those of one description share their cue.
    fn under<'a>(&self, network: &Network, chosen: impl IntoIterator<Item = (&'a Prepared, f32)>) -> Vec<Lesson> {
        let (mlp, mut cues) = (network.mlp(), BTreeMap::new());
        let lesson = |(&Prepared { description, ref tokens, scored, ref residuals }, time)| {
            let cue = cues.entry(description).or_insert_with(|| network.cue(&self.encodings[description]));
            Lesson {
                tokens: tokens.clone(),
                scored,
                residuals: Arc::clone(residuals),
                flow: network.flow(&mlp, cue, time),
            }
        };
        chosen.into_iter().map(lesson).collect()
    }

    /// Sets `sum` to the gradient of the loss, and returns the cross-entropy.
    pub(super) fn gradient(
        &self,
        trainer: &Trainer,
        network: &Network,
        chosen: &[(&Prepared, f32)],
        sum: &mut Network,
    ) -> Result<f64> {
        let lessons = self.under(network, chosen.iter().copied());
        let gradient =
            trainer.gradient(Batch { layer: self.layer, lessons: lessons.clone(), overlap_weight: OVERLAP_WEIGHT })?;
        sum.values.fill(0.0);
        network.unfold_mlp(&gradient.mlp, sum);
        chosen.iter().zip(&gradient.clocks).for_each(|(&(_, time), clock)| network.unfold_clock(time, clock, sum));
        for (cue, of_cue) in &gradient.cues {
            let user = lessons.iter().position(|lesson| Arc::ptr_eq(&lesson.flow.cue, cue));
            user.inspect(|&user| network.unfold_cue(&self.encodings[chosen[user].0.description], of_cue, sum));
        }
        Ok(gradient.cross_entropy)
    }

    /// The mean cross-entropy of the validation examples' tokens, steered as they would be served.
    pub(super) fn validation_loss(&self, lab: &Lab, network: &Network) -> Result<f64> {
        let request = |lesson: Lesson| {
            let (prompt, reply) = lesson.tokens.split_at(lesson.tokens.len() - lesson.scored);
            Request {
                flows: vec![Flowing { layer: self.layer, flow: Arc::clone(&lesson.flow), positions: lesson.steered() }],
                start: Some(Residuals { layer: self.layer, values: Arc::clone(&lesson.residuals) }),
                shared_tokens: Some(prompt.len() - 1),
                ..Request::score(prompt, reply)
            }
        };
        let lessons = self.under(network, self.validation.iter().map(|example| (example, 1.0)));
        let scored = lab.engine.run_all(lessons.into_iter().map(request), |_| ())?;
        let logprobs = scored.iter().flat_map(|reply| &reply.tokens).filter_map(|token| token.logprob);
        Ok(-crate::stats::mean(&logprobs.map(f64::from).collect::<Vec<_>>()))
    }
}

#[cfg(test)]
mod tests {
    use posology_engine::{Format, Options};

    use super::super::network::{PARTS, Shape};
    use super::*;
    use crate::LabOptions;

    /// The same values as `noise` in scripts/tiny_models.py.
    fn noise(name: &str, count: usize) -> Vec<f32> {
        let add = |(a, b), byte| ((a + u64::from(byte)) % 65521, (a + u64::from(byte) + b) % 65521);
        let (a, b) = name.bytes().fold((1, 0), add);
        let states = (0..count as u64).map(|index| (index + (b << 16 | a)).wrapping_mul(0x9E37_79B9_7F4A_7C15));
        states
            .map(|state| ((state ^ state >> 31).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 56) as f32 / 128.0 - 1.0)
            .collect()
    }

    /// From scripts/flow_fixtures.py, where the controller is not folded.
    #[test]
    fn each_parameters_gradient_matches_pytorch() {
        let expected: serde_json::Value =
            serde_json::from_str(include_str!("../../tests/fixtures/controller.json")).unwrap();
        let (home, engine) =
            (tempfile::tempdir().unwrap(), Options { precision: Some(Format::F32), ..Options::default() });
        let options = LabOptions { home: Some(home.path().into()), engine, ..LabOptions::default() };
        let (lab, layer) = (Lab::open("HuggingFaceTB/SmolLM2-135M-Instruct", options).unwrap(), Layer(26));
        let mut network = Network::zeros(Shape { width: 576, inner: 40, unit: 7.0 });
        for (part, name) in PARTS {
            let values = network.slice_mut(part);
            values.iter_mut().zip(noise(name, 1 << 18)).for_each(|(value, noise)| *value = noise / 8.0);
        }
        let prepared = [(5, 40, 30, 0), (60, 21, 20, 1), (90, 30, 9, 0)].map(|(first, length, scored, description)| {
            let tokens: Vec<Token> = (first..first + length).collect();
            let capture = Capture { layers: vec![layer], positions: 0..usize::MAX, pooling: Pooling::Each };
            let mut captured = lab.engine.run(Request::capture(tokens.clone(), capture)).unwrap().outcome.captures;
            Prepared { description, tokens, scored, residuals: captured[0].layers.remove(0).into() }
        });
        let encodings = (0..2).map(|cue| noise(&format!("description {cue}"), (3 + cue) * 576)).collect();
        let lessons = Lessons { layer, encodings, training: Vec::new(), validation: Vec::new() };
        let (chosen, mut gradient): (Vec<_>, _) = (prepared.iter().zip([1.0, 0.6, 1.7]).collect(), network.clone());
        let loss = lessons.gradient(&lab.engine.trainer(), &network, &chosen, &mut gradient).unwrap();

        assert!((loss - expected["cross_entropy"].as_f64().unwrap()).abs() < 1e-4);
        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a * b)).sum::<f64>();
        for (part, name) in PARTS {
            let (values, wanted) = (gradient.slice(part), serde_json::from_value(expected[name].clone()));
            let actual = [dot(values, &noise(&format!("along {name}"), values.len())), dot(values, values).sqrt()];
            let wanted: [f64; 2] = wanted.unwrap_or_default();
            assert!(
                actual.iter().zip(wanted).all(|(a, w)| (a - w).abs() <= 1e-3 * wanted[1]),
                "{name}: {actual:?}, not {wanted:?}"
            );
        }
    }
}
