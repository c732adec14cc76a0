//! How far a vector moves the model's predictions on the texts that it was fitted to.

use posology_engine::Layer;
use serde::Serialize;

use crate::encoding::spaced_pairs;
use crate::push::Push;
use crate::stats::Estimate;
use crate::{Lab, PairSet, Result, Vector};

/// About how many tokens a sampled potency runs, over all layers.
const POTENCY_BUDGET: usize = 4096;

/// The mean KL(plain ‖ steered) a token, in nats, at a scale of 1. Its `n` counts texts.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Potency {
    pub layer: Layer,
    pub nats: Estimate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PotencyTexts {
    /// As many evenly spaced pairs as take a few seconds, and at least two.
    Sample,
    All,
    Off,
}

impl Lab {
    /// For each of a vector's layers on its own.
    pub fn potency(&self, vector: &Vector, set: &PairSet, which: PotencyTexts) -> Result<Vec<Potency>> {
        if which == PotencyTexts::Off {
            return Ok(Vec::new());
        }
        let mut texts = self.encode_pairs_as_replies(set)?;
        if which == PotencyTexts::Sample {
            let cost: usize = texts.iter().map(|text| text.tokens.len() - text.reply_start).sum();
            texts =
                spaced_pairs(&texts, (set.pairs.len() * POTENCY_BUDGET / (cost * (vector.layers().len() + 1))).max(2));
        }
        let pushes = vector.layers().iter().map(|(&layer, at)| vec![Push::scaled(layer, at, 1.0)]);
        let divergences = self.divergences("Measuring potency", &texts, &pushes.collect::<Vec<_>>())?;
        Ok(vector.layers().keys().zip(divergences).map(|(&layer, nats)| Potency { layer, nats }).collect())
    }
}
