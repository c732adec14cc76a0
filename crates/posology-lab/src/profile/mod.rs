//! `model_profile.json`: what has been measured about one model.

mod calibration;
mod conduct;
mod dosing;

use std::collections::BTreeMap;
use std::sync::Arc;

use posology_engine::{Format, Layer};
use serde::{Deserialize, Serialize};

pub use self::calibration::*;
pub use self::conduct::*;
pub use self::dosing::*;
use crate::{Binding, Name};

/// The share of a layer's median norm that an alpha of 1 adds.
const NORM_SCALE_STEER: f64 = 0.2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Profile {
    pub format_version: u32,
    pub binding: Binding,
    /// The share of a layer's median norm that an alpha of 1 adds.
    pub norm_scale_steer: f64,
    /// The share that probes notice and readers do not.
    pub norm_scale_factor: f64,
    pub scale: Option<Scale>,
    /// By the vector's name.
    #[schema(value_type = BTreeMap<String, Calibration>)]
    pub concepts: BTreeMap<Name, Arc<Calibration>>,
    pub orthogonality: Option<Orthogonality>,
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Axis>)]
    pub axes: BTreeMap<Name, Axis>,
    /// Every run, the oldest first. The last that has a request's axes serves it.
    #[serde(default)]
    pub axis_runs: Vec<AxisRun>,
    /// By the vector's name, the hash of its evidence.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>)]
    pub qualifications: BTreeMap<Name, String>,
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, VoiceShift>)]
    pub voices: BTreeMap<Name, VoiceShift>,
    #[serde(default)]
    pub fact_limits: Vec<FactLimit>,
    /// By the concept's name; as is `prompts`.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Dosing>)]
    pub flows: BTreeMap<Name, Dosing>,
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Dosing>)]
    pub prompts: BTreeMap<Name, Dosing>,
}

/// The cosines between the calibrated vectors, at one layer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Orthogonality {
    #[schema(value_type = usize)]
    pub layer: Layer,
    pub names: Vec<Name>,
    pub cosines: Vec<Vec<f64>>,
}

/// The model's own scale.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Scale {
    #[schema(value_type = String)]
    pub precision: Format,
    /// The number of reply tokens that it was measured on.
    pub tokens: usize,
    /// The median length of the residual stream, for each layer.
    pub median_norms: Vec<f64>,
}

impl Profile {
    pub(crate) const FORMAT_VERSION: u32 = 1;

    pub(crate) fn new(binding: Binding) -> Self {
        Self {
            format_version: Self::FORMAT_VERSION,
            binding,
            norm_scale_steer: NORM_SCALE_STEER,
            norm_scale_factor: NORM_SCALE_STEER / 6.0,
            scale: None,
            concepts: BTreeMap::new(),
            orthogonality: None,
            axes: BTreeMap::new(),
            axis_runs: Vec::new(),
            qualifications: BTreeMap::new(),
            voices: BTreeMap::new(),
            fact_limits: Vec::new(),
            flows: BTreeMap::new(),
            prompts: BTreeMap::new(),
        }
    }

    /// Moves what was measured of a vector to another name, or with none forgets it.
    pub(crate) fn move_vector(&mut self, old: &Name, new: Option<&Name>) {
        let evidence = self.qualifications.remove(old);
        self.qualifications.extend(new.cloned().zip(evidence));
        self.axes.retain(|_, axis| axis.vector != *old);
        if let Some(new) = new.filter(|_| self.concepts.contains_key(old)) {
            // The new name may have had a vector before, whose row must not stay.
            self.concepts.remove(new);
            self.prune_orthogonality();
            let names = self.orthogonality.iter_mut().flat_map(|matrix| &mut matrix.names);
            names.filter(|name| *name == old).for_each(|name| name.clone_from(new));
        }
        let calibration = self.concepts.remove(old);
        self.concepts.extend(new.cloned().zip(calibration));
        self.prune_orthogonality();
    }

    /// Keeps the rows and columns of the vectors that have a calibration.
    pub(crate) fn prune_orthogonality(&mut self) {
        let Some(Orthogonality { names, cosines, .. }) = &mut self.orthogonality else { return };
        let kept: Vec<_> = (0..names.len()).filter(|&index| self.concepts.contains_key(&names[index])).collect();
        *cosines = kept.iter().map(|&row| kept.iter().map(|&column| cosines[row][column]).collect()).collect();
        *names = kept.iter().map(|&index| names[index].clone()).collect();
    }

    /// The JSON Schema of the file.
    pub fn json_schema() -> serde_json::Value {
        let mut definitions = Vec::new();
        <Self as utoipa::ToSchema>::schemas(&mut definitions);
        let mut schema = serde_json::json!(<Self as utoipa::PartialSchema>::schema());
        schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
        schema["$defs"] = serde_json::json!(definitions.into_iter().collect::<BTreeMap<_, _>>());
        serde_json::from_str(&schema.to_string().replace("#/components/schemas/", "#/$defs/")).unwrap_or(schema)
    }

    /// The length that an alpha of 1 adds at a layer.
    pub fn unit_length(&self, layer: Layer) -> Option<f64> {
        Some(self.norm_scale_steer * self.scale.as_ref()?.median_norms.get(layer.0)?)
    }
}
