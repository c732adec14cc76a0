//! What a qualification rests on, and whether it still holds.

use std::collections::BTreeMap;

use posology_engine::{Format, Layer};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::profile::Sweep;
use crate::score::{Accuracy, Change};
use crate::store::sha256;
use crate::{Applied, Binding, Error, Estimate, Lab, Mode, Name, Positions, Result, VectorSpec};

/// It is kept in a file that is named by its hash, and the profile holds only that hash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    #[serde(flatten)]
    pub setting: Setting,
    /// In order of alpha.
    pub strengths: Vec<Strength>,
}

/// All that the strengths were measured under.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    pub format_version: u32,
    pub binding: Binding,
    pub precision: Format,
    /// Of the vector.
    pub sha256: String,
    pub layer: Layer,
    pub mode: Mode,
    pub positions: Positions,
    /// Of the sweep that found its windows.
    pub sweep_sha256: String,
    /// The hash of each guard's probe.
    pub guards: BTreeMap<Name, String>,
    pub items_sha256: String,
    pub plain: Accuracy,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Strength {
    pub alpha: f64,
    /// What that adds to the residual stream.
    pub length: f64,
    pub in_window: bool,
    pub capability: Change,
    /// How far each guard moved, in SDs.
    pub guard_shifts: BTreeMap<Name, Estimate>,
    pub guards_passed: bool,
    /// It costs the most, so it is null where another condition has already failed.
    pub contest: Option<Contest>,
    pub accepted: bool,
}

/// P_eff on held-out questions, beside that of random directions of the same length. It is null with no coherent reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contest {
    /// Empty in evidence that does not name it.
    #[serde(default)]
    pub judge: String,
    pub p_eff: Option<Estimate>,
    pub random: Vec<Option<Estimate>>,
    pub passed: bool,
}

impl Contest {
    pub fn best_random(&self) -> f64 {
        self.random.iter().flatten().fold(0.0, |best, random| random.value.max(best))
    }
}

impl Evidence {
    pub(super) const FORMAT_VERSION: u32 = 1;

    pub fn accepted(&self) -> impl Iterator<Item = &Strength> + Clone {
        self.strengths.iter().filter(|strength| strength.accepted)
    }

    /// Refuses steering that differs in any way from what was accepted.
    pub fn admit(&self, applied: &Applied) -> Result<()> {
        let Setting { sha256, layer, mode, positions, .. } = &self.setting;
        let is_as_set = (&applied.sha256, &applied.layers[..], applied.mode, applied.positions, applied.ease_floor)
            == (sha256, &[*layer][..], *mode, *positions, None);
        if is_as_set && self.accepted().any(|own| applied.alpha == Some(own.alpha) && applied.lengths == [own.length]) {
            return Ok(());
        }
        Err(self.refusal(&applied.name))
    }

    fn refusal(&self, name: &Name) -> Error {
        let alphas: Vec<_> = self.accepted().map(|strength| strength.alpha.to_string()).collect();
        Error::Unqualified(match alphas.is_empty() {
            true => format!("no strength of {name} was accepted"),
            false => format!(
                "{name} is accepted only at an alpha of {}, added to the response at layer {}",
                alphas.join(" or "),
                self.setting.layer
            ),
        })
    }

    /// Gives a request that leaves the strength open the weakest accepted one, positive if there is one. What could
    /// never be admitted is refused, before anything is measured for it.
    pub fn complete(&self, spec: &VectorSpec) -> Result<VectorSpec> {
        if spec.mode.is_some_and(|mode| mode != self.setting.mode) {
            return Err(self.refusal(&spec.name));
        }
        if spec.alpha.or(spec.scale).or(spec.dose).is_some() {
            return Ok(spec.clone());
        }
        let mut alphas = self.accepted().map(|strength| strength.alpha);
        let alpha = alphas.clone().find(|&alpha| alpha > 0.0).or(alphas.by_ref().last());
        Ok(VectorSpec { alpha: Some(alpha.ok_or_else(|| self.refusal(&spec.name))?), ..spec.clone() })
    }
}

/// Later stages add to a sweep, and leave these parts as they are.
pub(super) fn sweep_hash(sweep: &Sweep) -> String {
    let windows = [&sweep.negative, &sweep.positive].map(|window| window.as_ref().map(|w| [w.weakest, w.strongest]));
    sha256(json!([sweep.layer, sweep.points, windows]).to_string())
}

impl Lab {
    /// A vector's evidence, if it was ever put through qualification. Every file behind it is read and hashed again,
    /// and one that has changed is an error.
    pub fn qualification(&self, name: &Name) -> Result<Option<Evidence>> {
        let profile = self.store.profile()?;
        let Some(hash) = profile.qualifications.get(name) else { return Ok(None) };
        let void = |why: &str| Error::Unqualified(format!("the qualification of {name} is void: {why}"));
        let evidence: Evidence =
            self.store.evidence(hash, Evidence::FORMAT_VERSION)?.ok_or_else(|| void("its evidence has changed"))?;
        let setting = &evidence.setting;
        let sweep = profile.concepts.get(name).and_then(|calibration| calibration.sweep.as_ref());
        let unit = profile.unit_length(setting.layer).unwrap_or_default();
        let is_intact = |hash: &String| self.store.is_intact(hash).unwrap_or(false);
        let conditions = [
            (setting.binding.sha256 == self.store.binding().sha256, "the model has changed"),
            (setting.precision == self.engine.precision(), &format!("it holds only at {}", setting.precision)),
            (self.store.points_to(name, &setting.sha256) && is_intact(&setting.sha256), "the vector has changed"),
            (sweep.is_some_and(|sweep| sweep_hash(sweep) == setting.sweep_sha256), "its calibration has changed"),
            (evidence.strengths.iter().all(|own| own.alpha * unit == own.length), "the model's scale has changed"),
            (setting.guards.values().all(is_intact), "a guard's probe has changed"),
        ];
        match conditions.iter().find(|(holds, _)| !holds) {
            Some((_, why)) => Err(void(why)),
            None => Ok(Some(evidence)),
        }
    }
}
