//! A behaviour, as a direction at each of some layers.

mod array;
mod control;
mod export;
mod import;
mod native;
mod npy;
mod pickle;
mod ster;
mod tensors;
mod torch;

use std::collections::BTreeMap;
use std::fmt::Display;

use posology_engine::{Direction, Format, Layer, TemplateMode};
use serde::{Deserialize, Serialize};

pub use self::import::{ImportHints, Imported};
use crate::{Binding, Error, Reading, Result};

/// It has at least one layer, and all are of one width.
#[derive(Clone, Debug, PartialEq)]
pub struct Vector {
    layers: BTreeMap<Layer, VectorLayer>,
    pub provenance: Provenance,
}

#[derive(Clone, Debug, PartialEq)]
pub struct VectorLayer {
    pub direction: Direction,
    /// What a `scale` of 1 adds.
    pub length: f64,
    pub measured: Measured,
}

/// What fitting found at one layer. An imported vector has none of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measured {
    pub cosines: Option<Cosines>,
    pub train_accuracy: Option<f64>,
    pub train_margin: Option<f64>,
    pub train_effect_size: Option<f64>,
}

/// The mean cosine of a direction with neutral replies, and with each pole's texts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cosines {
    pub baseline: f64,
    pub positive: f64,
    pub negative: f64,
}

/// Where a vector came from, as far as that is known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    pub trait_name: Option<String>,
    pub method: Option<String>,
    pub read: Option<Reading>,
    pub pairs: Option<usize>,
    pub binding: Option<Binding>,
    pub model_revision: Option<String>,
    pub precision: Option<Format>,
    pub chat_template: Option<TemplateMode>,
    /// Whether the model thought first, where its template has that switch.
    pub thinking: Option<bool>,
    /// The search that chose its layer and method, as a sentence.
    pub selection: Option<String>,
    /// It is meant to be projected out, not added.
    pub ablation: bool,
}

impl Vector {
    pub const MAX_LAYERS: usize = 1024;

    pub fn new(layers: BTreeMap<Layer, VectorLayer>, provenance: Provenance) -> Result<Self, String> {
        let mut widths = layers.values().map(|layer| layer.direction.values().len());
        let first = widths.next().ok_or("it has no directions")?;
        match widths.find(|&width| width != first) {
            Some(other) => Err(format!("its directions differ in width: {first} and {other}")),
            None => Ok(Self { layers, provenance }),
        }
    }

    pub fn layers(&self) -> &BTreeMap<Layer, VectorLayer> {
        &self.layers
    }

    pub fn width(&self) -> usize {
        self.layers.values().next().map_or(0, |layer| layer.direction.values().len())
    }

    /// One of its layers, or an error that lists them.
    pub fn at(&self, layer: Layer) -> Result<&VectorLayer> {
        let problem = || Error::Invalid(format!("the vector has no layer {layer}; it has {}", self.describe_layers()));
        self.layers.get(&layer).ok_or_else(problem)
    }

    /// Its layer nearest to `wanted`, the earlier of two.
    pub(crate) fn nearest_layer(&self, wanted: Layer) -> Layer {
        self.layers.keys().copied().min_by_key(|layer| layer.0.abs_diff(wanted.0)).unwrap_or(wanted)
    }

    /// As `--layers` takes them: `3,8..16`.
    pub fn describe_layers(&self) -> String {
        let layers: Vec<usize> = self.layers.keys().map(|layer| layer.0).collect();
        let describe = |run: &[usize]| match run {
            [single] => single.to_string(),
            _ => format!("{}..{}", run[0], run[0] + run.len()),
        };
        layers.chunk_by(|a, b| a + 1 == *b).map(describe).collect::<Vec<_>>().join(",")
    }

    pub(crate) fn check_binding(&self, what: impl Display, model: &Binding) -> Result<()> {
        match &self.provenance.binding {
            Some(binding) => model.admit(what, binding),
            None => Err(Error::Invalid(format!("{what} is bound to no model; `posology vector import` binds it"))),
        }
    }
}
