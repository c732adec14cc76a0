//! How a user asks for steering: a `vectors` entry, or its short form on the command line.

use std::fmt;
use std::str::FromStr;

use posology_engine::Layer;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::error::require;
use crate::{Error, Name, Result};

/// From this magnitude on, the number in `NAME:NUMBER` is more likely a dose than an alpha, and needs its key.
const MIN_AMBIGUOUS_STRENGTH: f64 = 10.0;

/// One vector to steer with. What is left out comes from the profile, or else from a heuristic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct VectorSpec {
    pub name: Name,
    /// Takes this version of the vector, whatever the name points to now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    /// Strength against the model's own scale: 1 adds 0.2 of the layer's median norm.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alpha: Option<f64>,
    /// Strength as a multiple of the vector's stored length.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale: Option<f64>,
    /// A mean intensity from 0 to 100, which the calibrated curve turns into an alpha.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dose: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<usize>)]
    pub layer: Option<Layer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub positions: Option<Positions>,
    /// Adaptive: where the effect is read.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<usize>)]
    pub probe_layer: Option<Layer>,
    /// Adaptive: the stored vector whose direction is read there, if it is not the steered one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe_sha256: Option<String>,
    /// Adaptive: the probe's cosine that counts as no effect. It needs `pole`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<f64>,
    /// Adaptive: the probe's cosine that counts as the full effect. It needs `baseline`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pole: Option<f64>,
    /// Adaptive: how much the full effect takes off the strength.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sensitivity: Option<f64>,
    /// Weakens it while attention rests on the facts. It is on unless a strength or a dose is given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ease: Option<bool>,
    /// Adaptive or eased: the least share of the strength that is kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub floor: Option<f64>,
    /// Adaptive: the share of the running effect that each token keeps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub smoothing: Option<f64>,
    /// Adaptive: what the injection itself adds to the probe's cosine, which is not fed back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub direct: Option<f64>,
    /// Cap: the largest projection that is left alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<f64>,
    /// Cap: the limit, as a percentile of neutral replies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub percentile: Option<f64>,
    /// Flow: the trait in words, in place of the concept's own pole. The name is then only a label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Add,
    /// Adds less as the effect shows.
    Adaptive,
    /// Removes the direction.
    Ablate,
    /// Removes what exceeds a limit along the direction.
    Cap,
    /// Follows the learned controller, for a time of alpha.
    Flow,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Positions {
    /// The last prompt token and all that follow.
    #[default]
    Response,
    All,
}

impl VectorSpec {
    /// A vector with every setting left to its default.
    pub fn named(name: Name) -> Self {
        Self {
            name,
            sha256: None,
            alpha: None,
            scale: None,
            dose: None,
            mode: None,
            layer: None,
            positions: None,
            probe_layer: None,
            probe_sha256: None,
            baseline: None,
            pole: None,
            sensitivity: None,
            ease: None,
            floor: None,
            smoothing: None,
            direct: None,
            limit: None,
            percentile: None,
            description: None,
        }
    }

    /// Refuses settings that are out of range, in conflict, or of no effect in `mode`.
    pub(super) fn validate(&self, mode: Mode) -> Result<()> {
        require!(
            [self.alpha, self.scale, self.dose].iter().flatten().count() <= 1,
            "give only one of alpha, scale and dose"
        );
        require!(self.limit.is_none() || self.percentile.is_none(), "give one of limit and percentile, not both");
        require!(self.probe_layer.is_none() || mode == Mode::Adaptive, "probe_layer needs the mode adaptive");
        require!(self.probe_sha256.is_none() || mode == Mode::Adaptive, "probe_sha256 needs the mode adaptive");
        require!(self.baseline.is_some() == self.pole.is_some(), "give both baseline and pole, or neither");
        require!(self.pole.is_none() || self.pole != self.baseline, "baseline and pole must differ");
        require!(self.ease != Some(true) || mode == Mode::Add, "ease needs the mode add");
        require!(self.description.is_none() || mode == Mode::Flow, "description needs the mode flow");
        require!(self.dose.is_none() || matches!(mode, Mode::Add | Mode::Flow), "dose needs the mode add or flow");
        let any = f64::from(f32::MIN)..=f64::from(f32::MAX);
        for (key, value, range, needs) in [
            ("alpha", self.alpha, any.clone(), None),
            ("scale", self.scale, any.clone(), None),
            ("dose", self.dose, 0.0..=100.0, None),
            ("baseline", self.baseline, any.clone(), Some((Mode::Adaptive, "adaptive"))),
            ("pole", self.pole, any.clone(), Some((Mode::Adaptive, "adaptive"))),
            ("direct", self.direct, -2.0..=2.0, Some((Mode::Adaptive, "adaptive"))),
            ("sensitivity", self.sensitivity, 0.0..=100.0, Some((Mode::Adaptive, "adaptive"))),
            (
                "floor",
                self.floor,
                0.0..=1.0,
                (self.ease != Some(true)).then_some((Mode::Adaptive, "adaptive, or ease")),
            ),
            ("smoothing", self.smoothing, 0.0..=1.0, Some((Mode::Adaptive, "adaptive"))),
            ("limit", self.limit, any.clone(), Some((Mode::Cap, "cap"))),
            ("percentile", self.percentile, 0.0..=100.0, Some((Mode::Cap, "cap"))),
        ] {
            let Some(value) = value else { continue };
            require!(any.contains(&value), "{key} must be a finite number, not {value:e}");
            require!(range.contains(&value), "{key} must be from {} to {}, not {value}", range.start(), range.end());
            if let Some((needed, name)) = needs {
                require!(mode == needed, "{key} needs the mode {name}");
            }
        }
        Ok(())
    }
}

fn is_ambiguous_strength(number: f64) -> bool {
    number.is_finite() && number.abs() >= MIN_AMBIGUOUS_STRENGTH
}

/// `NAME`, `NAME:ALPHA` or `NAME:key=value,...`. A description comes last, and takes all the rest.
impl FromStr for VectorSpec {
    type Err = Error;

    fn from_str(spec: &str) -> Result<Self> {
        let (name, settings) = spec.split_once(':').map_or((spec, None), |(name, settings)| (name, Some(settings)));
        let mut fields = Map::from_iter([("name".into(), name.trim().into())]);
        let described = settings.and_then(|settings| settings.split_once("description="));
        let settings = described.map_or(settings, |(before, description)| {
            fields.insert("description".into(), description.into());
            Some(before.trim_end().strip_suffix(',').unwrap_or(before)).filter(|before| !before.trim().is_empty())
        });
        for setting in settings.into_iter().flat_map(|settings| settings.split(',')) {
            let (key, text) = setting.split_once('=').unwrap_or(("alpha", setting));
            // Word processors turn a hyphen into a minus sign.
            let (key, text) = (key.trim(), text.trim().replace('−', "-"));
            let value = match (text.parse::<u32>(), text.parse::<f64>()) {
                (_, Ok(number)) if !setting.contains('=') && is_ambiguous_strength(number) => {
                    return Err(Error::Invalid(format!(
                        "a number without a key is an alpha, and an alpha of {text} makes the text degenerate; write \
                         {name}:dose=N for an intensity from 0 to 100, or {name}:alpha={text} to use this alpha"
                    )));
                }
                _ if matches!(key, "sha256" | "probe_sha256" | "mode" | "positions") => text.into(),
                _ if key == "ease" => text
                    .parse::<bool>()
                    .map_err(|_| Error::Invalid(format!("ease must be true or false, not {text:?}")))?
                    .into(),
                (Ok(whole), _) => whole.into(),
                (_, Ok(number)) if number.is_finite() => number.into(),
                _ => return Err(Error::Invalid(format!("{key} must be a finite number, not {text:?}"))),
            };
            require!(fields.insert(key.into(), value).is_none(), "{key} is given twice");
        }
        Self::deserialize(Value::Object(fields)).map_err(|error| Error::Invalid(error.to_string()))
    }
}

impl fmt::Display for VectorSpec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.name)?;
        for (index, (key, value)) in serde_json::json!(self).as_object().into_iter().flatten().skip(1).enumerate() {
            let value = value.as_f64().map_or_else(
                || value.as_str().map_or_else(|| value.to_string(), String::from),
                |number| number.to_string(),
            );
            write!(f, "{}{key}={value}", if index == 0 { ':' } else { ',' })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_short_form_is_the_json_entry() {
        for (short, long) in [
            ("formality", json!({"name": "formality"})),
            ("formality:-1.5", json!({"name": "formality", "alpha": -1.5})),
            ("formality:+1, layer=3", json!({"name": "formality", "alpha": 1.0, "layer": 3})),
            ("formality:alpha=40", json!({"name": "formality", "alpha": 40.0})),
            ("happy:2,ease=true", json!({"name": "happy", "alpha": 2.0, "ease": true})),
            ("x:mode=flow,description=dry, a=b", json!({"name": "x", "mode": "flow", "description": "dry, a=b"})),
            ("happy:scale=2,positions=all", json!({"name": "happy", "scale": 2.0, "positions": "all"})),
        ] {
            let spec: VectorSpec = short.parse().unwrap();
            assert_eq!(json!(spec), long);
            assert_eq!(spec.to_string().parse::<VectorSpec>().unwrap(), spec);
        }
    }

    #[test]
    fn a_bad_short_form_names_its_fault() {
        for (short, cause) in [
            ("formality:nan", "alpha must be a finite number"),
            ("formality:scale=-inf", "scale must be a finite number"),
            ("formality:", "alpha must be a finite number"),
            ("formality:40", "formality:dose=N"),
            ("formality:-10,layer=3", "formality:alpha=-10"),
            ("formality:1,5", "alpha is given twice"),
            ("formality:alfa=1", "unknown field `alfa`"),
            ("formality:mode=push", "unknown variant `push`"),
            ("../formality", "is no name"),
        ] {
            let message = short.parse::<VectorSpec>().unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
