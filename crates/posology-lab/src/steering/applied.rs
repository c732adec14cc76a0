//! The account that a reply gives of its steering.

use posology_engine::Layer;
use serde::{Deserialize, Serialize};

use super::{Adaptive, Mode, Positions, VectorSpec};
use crate::Name;

/// What was done with one vector.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Applied {
    pub name: Name,
    pub sha256: String,
    pub mode: Mode,
    #[schema(value_type = Vec<usize>)]
    pub layers: Vec<Layer>,
    pub positions: Positions,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alpha: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale: Option<f64>,
    /// The dose that `alpha` serves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dose: Option<f64>,
    /// For each layer, the signed length that is added.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lengths: Vec<f64>,
    /// For each layer, the limit of a cap.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<f64>,
    /// The percentile that those limits are, unless the request gave a limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub percentile: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adaptive: Option<Adaptive>,
    /// Adaptive: the hash of the axis probe that drives the feedback loop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe_sha256: Option<String>,
    /// The least share of its strength that it keeps while attention rests on the facts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ease_floor: Option<f64>,
    /// Flow: the description that the request gave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// Flow: the description that was encoded, whether from the request or from the concept's pole.
    #[serde(skip)]
    pub(super) resolved_description: Option<String>,
    /// Flow: whether a curve of this controller covers this trait at this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calibrated: Option<bool>,
    /// Where the strength came from.
    pub source: Source,
    /// Null unless a window has been measured.
    pub in_window: Option<bool>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Request,
    Profile,
    Heuristic,
}

impl Applied {
    /// As yet with no strength.
    pub(super) fn new(spec: &VectorSpec, sha256: &str, mode: Mode, layers: Vec<Layer>, source: Source) -> Self {
        let (
            alpha,
            scale,
            lengths,
            limits,
            percentile,
            adaptive,
            ease_floor,
            description,
            calibrated,
            in_window,
            notes,
        ) = Default::default();
        Self {
            name: spec.name.clone(),
            sha256: sha256.into(),
            mode,
            layers,
            positions: spec.positions.unwrap_or_default(),
            alpha,
            scale,
            dose: spec.dose,
            lengths,
            limits,
            percentile,
            adaptive,
            probe_sha256: None,
            ease_floor,
            description,
            resolved_description: None,
            calibrated,
            source,
            in_window,
            notes,
        }
    }

    /// Its alpha or its scale, whichever it has.
    pub fn strength(&self) -> f64 {
        self.alpha.or(self.scale).unwrap_or_default()
    }

    /// A request for exactly this again, whatever the name and the profile say by then.
    pub fn pinned(&self) -> VectorSpec {
        let limit = self.limits.first().copied().filter(|&first| self.limits.iter().all(|&limit| limit == first));
        VectorSpec {
            sha256: Some(self.sha256.clone()),
            // A flow's description replaces the sign of its alpha, which only selects a pole.
            alpha: self.alpha.map(|alpha| if self.resolved_description.is_some() { alpha.abs() } else { alpha }),
            scale: self.scale,
            mode: Some(self.mode),
            layer: (self.layers.len() == 1).then(|| self.layers[0]),
            positions: Some(self.positions),
            probe_layer: self.adaptive.map(|adaptive| adaptive.probe_layer),
            probe_sha256: self.probe_sha256.clone(),
            baseline: self.adaptive.map(|adaptive| adaptive.baseline),
            pole: self.adaptive.map(|adaptive| adaptive.pole),
            sensitivity: self.adaptive.map(|adaptive| adaptive.sensitivity),
            floor: self.adaptive.map(|adaptive| adaptive.floor).or(self.ease_floor),
            ease: self.ease_floor.and(Some(true)),
            smoothing: self.adaptive.map(|adaptive| adaptive.smoothing),
            direct: self.adaptive.map(|adaptive| adaptive.direct),
            limit,
            percentile: self.percentile.filter(|_| limit.is_none()),
            description: self.resolved_description.clone().or_else(|| self.description.clone()),
            ..VectorSpec::named(self.name.clone())
        }
    }
}
