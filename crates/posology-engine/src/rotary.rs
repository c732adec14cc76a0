//! Rotary position angles.

use std::f32::consts::TAU;
use std::ops::Range;

use serde::Deserialize;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rope {
    pub(crate) theta: f32,
    /// How many of a head's first dimensions turn.
    pub(crate) dimensions: usize,
    pub(crate) scaling: Scaling,
    /// Multiplies the cosines and sines.
    pub(crate) gain: f32,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "rope_type", rename_all = "lowercase")]
pub(crate) enum Scaling {
    Default,
    Linear {
        factor: f32,
    },
    /// Slows long wavelengths by `factor`, keeps short ones, and blends between them.
    Llama3 {
        factor: f32,
        low_freq_factor: f32,
        high_freq_factor: f32,
        original_max_position_embeddings: f32,
    },
    /// Slows each pair by its own factor. Past the original context, LongRoPE changes the factors of every position,
    /// which no cache can follow, so such a model runs within that context.
    #[serde(rename = "longrope", alias = "su")]
    Factors {
        short_factor: Vec<f32>,
    },
}

pub(crate) struct Rotary {
    /// Radians a position, for each pair of dimensions.
    frequencies: Vec<f32>,
    gain: f32,
    /// The cosines and sines of each position up to the last that was requested.
    table: Vec<f32>,
}

impl Rope {
    pub(crate) fn fits(&self, head_size: usize) -> bool {
        let has_factors =
            !matches!(&self.scaling, Scaling::Factors { short_factor } if 2 * short_factor.len() != self.dimensions);
        has_factors && self.dimensions.is_multiple_of(2) && (2..=head_size).contains(&self.dimensions)
    }
}

impl Rotary {
    /// Computed in f32, as the models were trained: exact angles would differ from those at long positions.
    pub(crate) fn new(rope: &Rope) -> Self {
        let frequency =
            |pair| rope.scaling.apply(pair, 1.0 / rope.theta.powf((2 * pair) as f32 / rope.dimensions as f32));
        Self { frequencies: (0..rope.dimensions / 2).map(frequency).collect(), gain: rope.gain, table: Vec::new() }
    }

    /// For each position, its cosines and then its sines.
    pub(crate) fn get_rows(&mut self, positions: Range<usize>) -> &[f32] {
        let width = 2 * self.frequencies.len();
        for position in self.table.len() / width..positions.end {
            let angles = || self.frequencies.iter().map(|frequency| frequency * position as f32);
            self.table.extend(angles().map(f32::cos).chain(angles().map(f32::sin)).map(|value| value * self.gain));
        }
        &self.table[positions.start * width..positions.end * width]
    }
}

impl Scaling {
    fn apply(&self, pair: usize, frequency: f32) -> f32 {
        match *self {
            Self::Default => frequency,
            Self::Linear { factor } => frequency / factor,
            Self::Factors { ref short_factor } => frequency / short_factor[pair],
            Self::Llama3 { factor, low_freq_factor: low, high_freq_factor: high, original_max_position_embeddings } => {
                let turns = original_max_position_embeddings * frequency / TAU;
                let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                (1.0 - kept) * frequency / factor + kept * frequency
            }
        }
    }
}
