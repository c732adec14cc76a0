//! The steering that measurements use: a plain addition at one layer.

use posology_engine::{Direction, EditKind, Intervention, Layer};

use crate::{Lab, Result, Vector, VectorLayer};

/// A length added along a direction.
#[derive(Clone)]
pub(crate) struct Push {
    pub(crate) layer: Layer,
    pub(crate) direction: Direction,
    pub(crate) length: f64,
}

impl Push {
    /// A multiple of a vector's stored length.
    pub(crate) fn scaled(layer: Layer, at: &VectorLayer, scale: f64) -> Self {
        Self { layer, direction: at.direction.clone(), length: scale * at.length }
    }

    pub(crate) fn times(&self, factor: f64) -> Self {
        Self { length: factor * self.length, ..self.clone() }
    }

    /// What it is, for the key of a unit of work.
    pub(crate) fn key(&self) -> serde_json::Value {
        serde_json::json!([self.layer, hex::encode(self.direction.digest()), self.length as f32])
    }

    /// From the last token of a prompt on.
    pub(crate) fn after(&self, prompt_tokens: usize) -> Intervention {
        let (layer, direction, amount) = (self.layer, self.direction.clone(), self.length as f32);
        Intervention {
            layer,
            direction,
            kind: EditKind::Add,
            amount,
            positions: prompt_tokens - 1..usize::MAX,
            feedback: None,
        }
    }
}

impl Lab {
    /// What an alpha adds at one of a vector's layers.
    pub(crate) fn push(&self, vector: &Vector, layer: Layer, alpha: f64) -> Result<Push> {
        let direction = vector.at(layer)?.direction.clone();
        Ok(Push { layer, direction, length: alpha * self.alpha_unit(layer, &mut Vec::new())? })
    }
}
