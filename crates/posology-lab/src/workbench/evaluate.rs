//! Testing a vector on pairs that it was not fitted to.

use posology_engine::Layer;
use serde::Serialize;

use crate::error::require;
use crate::stats::Estimate;
use crate::{Lab, PairSet, Reading, Result, Separation, Vector};

#[derive(Debug, Serialize)]
pub struct Evaluation {
    pub pairs: usize,
    pub read: Reading,
    pub layers: Vec<LayerScore>,
    pub strengths: Vec<StrengthScore>,
}

#[derive(Debug, Serialize)]
pub struct LayerScore {
    pub layer: Layer,
    #[serde(flatten)]
    pub separation: Separation,
}

#[derive(Debug, Serialize)]
pub struct StrengthScore {
    pub layer: Layer,
    pub alpha: f64,
    /// The change in log P(positive) - log P(negative), in nats.
    pub log_odds_shift: Estimate,
    /// The share of pairs whose shift has the other sign than the strength.
    pub wrong_way: Estimate,
}

impl Lab {
    /// Reads each of `layers`, and steers at `steered` with each of `alphas`.
    pub fn evaluate(
        &self,
        vector: &Vector,
        set: &PairSet,
        reading: Reading,
        layers: &[Layer],
        steered: Layer,
        alphas: &[f64],
    ) -> Result<Evaluation> {
        require!(alphas.iter().all(|alpha| alpha.is_finite()), "a strength must be a finite number");
        let directions: Vec<_> = layers.iter().map(|&layer| Ok(&vector.at(layer)?.direction)).collect::<Result<_>>()?;
        let pushes: Vec<_> = alphas.iter().map(|&alpha| self.push(vector, steered, alpha)).collect::<Result<_>>()?;
        let reads = self.read_texts(&self.encode_pairs(set, reading)?, layers)?;
        let score =
            |(&layer, direction)| LayerScore { layer, separation: reads.sample(layer, |_| true).separation(direction) };
        let shifts = if pushes.is_empty() {
            Vec::new()
        } else {
            self.log_odds_shifts("Steering", &self.encode_pairs_as_replies(set)?, &pushes)?
        };
        let strength = |(&alpha, shifts): (&f64, Vec<f64>)| StrengthScore {
            layer: steered,
            alpha,
            log_odds_shift: Estimate::mean(&shifts),
            wrong_way: Estimate::share(shifts.iter().map(|shift| f64::from(shift * alpha < 0.0))),
        };
        Ok(Evaluation {
            pairs: reads.pairs(),
            read: reading,
            layers: layers.iter().zip(directions).map(score).collect(),
            strengths: alphas.iter().zip(shifts).map(strength).collect(),
        })
    }
}
