//! What a request for a probe means.

use std::fmt;
use std::str::FromStr;

use posology_engine::{Layer, Probe};
use serde::{Deserialize, Serialize};

use crate::profile::ProbeGrade;
use crate::workbench::parse_layers;
use crate::{Error, Lab, Name, Result};

/// `NAME`, or `NAME@LAYERS` for the vector's own direction at `all` its layers, at `8`, or at the half-open `8..16`.
/// `NAME@LAYERS#SHA256` takes that version, whatever the name points to now.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ProbeSpec {
    pub name: Name,
    pub layers: Option<String>,
    pub sha256: Option<String>,
}

/// A direction that is read at each token.
#[derive(Clone, Debug)]
pub struct NamedProbe {
    /// `NAME`, or `NAME@L` where layers were asked for.
    pub label: String,
    /// Of the asset that holds the direction.
    pub sha256: String,
    pub probe: Probe,
    /// Its standardisation, if it is an axis's own probe.
    pub grade: Option<ProbeGrade>,
}

impl Lab {
    /// With no layers, the vector of an axis is read by that axis's probe, and any other by its own direction.
    pub fn probes(&self, spec @ ProbeSpec { name, layers, sha256 }: &ProbeSpec) -> Result<Vec<NamedProbe>> {
        // On its first use, this may make an axis.
        let asset = sha256.as_ref().map_or_else(|| self.vector(name), |hash| self.store.asset(name, hash))?;
        let own = |label, layer| {
            let probe = Probe { layer, direction: asset.vector.at(layer)?.direction.clone() };
            Ok(NamedProbe { label, sha256: asset.sha256.clone(), probe, grade: None })
        };
        if let Some(selection) = layers {
            let layers = match selection.as_str() {
                "all" => asset.vector.layers().keys().copied().collect(),
                _ => parse_layers(selection, self.engine.config().layers)?,
            };
            let label = |layer: Layer| ProbeSpec { layers: Some(layer.to_string()), ..spec.clone() }.to_string();
            return layers.into_iter().map(|layer| own(label(layer), layer)).collect();
        }
        if let Some(axis) = self.store.axis_of(name)? {
            let (probe, grade) = (self.axis_probe(&axis)?, Some(axis.probe.grade));
            return Ok(vec![NamedProbe { label: name.to_string(), sha256: axis.probe.sha256, probe, grade }]);
        }
        let usual = asset.vector.nearest_layer(self.probe_layer(self.layer_at(super::INJECT_DEPTH)));
        let layer = self.calibration(name, &asset)?.map_or(usual, |calibration| calibration.intrinsic.probe_layer);
        Ok(vec![own(name.to_string(), layer)?])
    }
}

impl From<Name> for ProbeSpec {
    fn from(name: Name) -> Self {
        Self { name, layers: None, sha256: None }
    }
}

impl FromStr for ProbeSpec {
    type Err = Error;

    fn from_str(spec: &str) -> Result<Self> {
        let Some((name, rest)) = spec.split_once('@') else { return Ok(spec.parse::<Name>()?.into()) };
        let (layers, sha256) = rest.split_once('#').map_or((rest, None), |(layers, hash)| (layers, Some(hash.into())));
        Ok(Self { name: name.parse()?, layers: Some(layers.into()), sha256 })
    }
}

impl TryFrom<String> for ProbeSpec {
    type Error = Error;

    fn try_from(spec: String) -> Result<Self> {
        spec.parse()
    }
}

impl From<ProbeSpec> for String {
    fn from(spec: ProbeSpec) -> Self {
        spec.to_string()
    }
}

impl fmt::Display for ProbeSpec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.name)?;
        self.layers.iter().try_for_each(|layers| write!(f, "@{layers}"))?;
        self.sha256.iter().try_for_each(|hash| write!(f, "#{hash}"))
    }
}
