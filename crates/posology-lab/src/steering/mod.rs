//! The one place that decides what a request for steering means: each setting comes from the request, else the
//! profile, else a heuristic.

mod adaptive;
mod applied;
mod budget;
mod controls;
mod flow;
mod frozen;
mod precision;
mod probes;
mod spec;

use std::sync::Arc;

use posology_engine::{EditKind, Flowing, Intervention, Layer, Request, Sampling};

pub use self::adaptive::Adaptive;
pub use self::applied::{Applied, Source};
pub use self::budget::Budget;
pub use self::controls::Controls;
pub(crate) use self::controls::EASED_FLOOR;
pub use self::precision::ServedDoses;
pub use self::probes::{NamedProbe, ProbeSpec};
pub use self::spec::{Mode, Positions, VectorSpec};
use crate::error::require;
use crate::profile::Sweep;
use crate::{Asset, Calibration, Error, Lab, Name, Result, SamplingSettings, Vector, stats};

pub(crate) const INJECT_DEPTH: f64 = 0.6;
const PROBE_DEPTH: f64 = 0.65;
/// A probe reads at least this many layers after the injection, so that it sees more than the injection itself.
pub(crate) const PROBE_GAP: usize = 2;
const CAP_PERCENTILE: f64 = 75.0;
/// Vectors that are more alike than this get a warning when they are steered together.
const OVERLAP: f64 = 0.6;
/// An added alpha above this magnitude gets a note unless it is in a measured window: it adds over 0.8 of the median norm.
const MAX_UNNOTED_ALPHA: f64 = 4.0;

/// Steering with every setting decided.
#[derive(Clone, Debug)]
pub struct Plan {
    pub applied: Applied,
    interventions: Vec<Intervention>,
    flow: Option<Flowing>,
    /// The sampling under which its dose was measured.
    dose_sampling: Option<SamplingSettings>,
}

impl Plan {
    /// Adds its steering to a request whose prompt has this length.
    pub fn steer(&self, request: &mut Request, prompt_tokens: usize) {
        let first = match self.applied.positions {
            Positions::Response => prompt_tokens.saturating_sub(1),
            Positions::All => 0,
        };
        let interventions = self.interventions.iter().cloned();
        request.interventions.extend(interventions.map(|edit| Intervention { positions: first..usize::MAX, ..edit }));
        request.flows.extend(self.flow.clone().map(|flowing| Flowing { positions: first..usize::MAX, ..flowing }));
    }
}

/// The default strength of a swept vector. Without a positive window no default is both effective and safe.
fn get_recommended_alpha(name: &Name, sweep: &Sweep) -> Result<f64> {
    if let Some(window) = &sweep.positive {
        return Ok(window.recommended);
    }
    let hint = match &sweep.negative {
        Some(window) => format!("its negative window recommends {name}:alpha={}", window.recommended),
        None => format!("{name}:alpha=1 steers regardless"),
    };
    Err(Error::Invalid(format!(
        "calibration found no positive window, so there is no default strength; give alpha, scale or dose ({hint})"
    )))
}

impl Lab {
    pub fn plan(&self, spec: &VectorSpec) -> Result<Plan> {
        self.decide(spec).map_err(|error| match error {
            Error::Invalid(problem) => Error::Invalid(format!("steering {}: {problem}", spec.name)),
            other => other,
        })
    }

    /// Plans several vectors for one request, with notes on what bears on their doses.
    fn plan_all(&self, specs: &[VectorSpec], sampling: &Sampling, thinks: Option<bool>) -> Result<Vec<Plan>> {
        let mut plans: Vec<_> = specs.iter().map(|spec| self.plan(spec)).collect::<Result<_>>()?;
        let asset = |Plan { applied, flow, .. }: &Plan| {
            flow.is_none().then(|| self.store.asset(&applied.name, &applied.sha256))
        };
        let assets: Vec<_> = plans.iter().map(|plan| asset(plan).transpose()).collect::<Result<_>>()?;
        let has_other_window =
            sampling.repeat_penalty != 1.0 && sampling.repeat_window != self.engine.default_sampling().repeat_window;
        for (index, Plan { applied, interventions, dose_sampling, .. }) in plans.iter_mut().enumerate() {
            if dose_sampling.is_some_and(|measured| !measured.describes(sampling) || has_other_window) {
                applied.notes.push("the dose was calibrated under other sampling settings".into());
            }
            let Some(asset) = &assets[index] else { continue };
            if let Some(fitted) = asset.vector.provenance.thinking.filter(|&fitted| thinks == Some(!fitted)) {
                applied.notes.push(format!(
                    "it was made with thinking {}, unlike this request",
                    if fitted { "on" } else { "off" }
                ));
            }
            let own = &interventions[0];
            for (other, asset) in
                specs.iter().zip(&assets).enumerate().filter(|&(other, _)| other != index).map(|(_, pair)| pair)
            {
                let theirs = asset.as_ref().and_then(|asset| asset.vector.layers().get(&own.layer));
                let cosine = theirs.map_or(0.0, |at| at.direction.dot(own.direction.values()));
                if cosine.abs() > OVERLAP && other.name != applied.name {
                    applied.notes.push(format!("it overlaps {}, with a cosine of {cosine:.2}", other.name));
                }
            }
        }
        Ok(plans)
    }

    /// What calibration found, unless that was of another vector.
    pub fn calibration(&self, name: &Name, asset: &Asset) -> Result<Option<Arc<Calibration>>> {
        Ok(self.store.profile()?.concepts.get(name).filter(|calibration| calibration.sha256 == asset.sha256).cloned())
    }

    pub(crate) fn layer_at(&self, depth: f64) -> Layer {
        Layer((depth * self.engine.config().layers as f64) as usize)
    }

    /// Where a vector is steered when nothing says otherwise.
    pub fn inject_layer(&self, vector: &Vector) -> Layer {
        vector.nearest_layer(self.layer_at(INJECT_DEPTH))
    }

    /// Where steering at `inject` is read when nothing says otherwise.
    pub fn probe_layer(&self, inject: Layer) -> Layer {
        self.layer_at(PROBE_DEPTH).max(Layer(inject.0 + PROBE_GAP)).min(Layer(self.engine.config().layers - 1))
    }

    fn decide(&self, spec: &VectorSpec) -> Result<Plan> {
        if let Some(mode) = spec.mode {
            spec.validate(mode)?;
        }
        match spec.mode {
            Some(Mode::Flow) => return self.decide_flow(spec),
            None if spec.description.is_some() => {
                return self.decide(&VectorSpec { mode: Some(Mode::Flow), ..spec.clone() });
            }
            None if spec.dose.is_some() && self.store.profile()?.flows.contains_key(&spec.name) => {
                return self.decide_by_either(spec);
            }
            _ => {}
        }
        let asset =
            spec.sha256.as_ref().map_or_else(|| self.vector(&spec.name), |hash| self.store.asset(&spec.name, hash))?;
        let vector = &asset.vector;
        let mode = spec.mode.unwrap_or(if vector.provenance.ablation { Mode::Ablate } else { Mode::Add });
        spec.validate(mode)?;

        let calibration = self.calibration(&spec.name, &asset)?;
        let sweep = calibration.as_ref().and_then(|calibration| calibration.sweep.as_ref());
        let positions = spec.positions.unwrap_or_default();
        let is_added = matches!(mode, Mode::Add | Mode::Adaptive);
        // A sweep speaks only of additions at its own layer, on the reply.
        let is_as_swept = is_added && spec.scale.is_none() && positions == Positions::Response;
        let swept = sweep.filter(|sweep| is_as_swept && spec.layer.is_none_or(|layer| layer == sweep.layer));
        let (alpha, scale, source) = match (spec.alpha, spec.scale, spec.dose) {
            (_, _, Some(dose)) => {
                let calibration = calibration.as_deref().ok_or_else(|| self.no_curve(&spec.name))?;
                (Some(self.dose_alpha(&spec.name, dose, calibration, swept.is_some())?), None, Source::Profile)
            }
            (None, None, _) if vector.provenance.ablation && mode == Mode::Ablate => {
                (None, Some(1.0), Source::Heuristic)
            }
            (None, None, _) => match swept {
                Some(sweep) => (Some(get_recommended_alpha(&spec.name, sweep)?), None, Source::Profile),
                None => (Some(1.0), None, Source::Heuristic),
            },
            (alpha, scale, _) => (alpha, scale, Source::Request),
        };
        let strength = alpha.or(scale).unwrap_or_default();
        // Importing drops the precision, which every vector that is fitted here records.
        let is_imported = vector.provenance.precision.is_none();
        let layers = match spec.layer {
            Some(layer) => vec![layer],
            None if scale.is_some() || (mode == Mode::Ablate && is_imported) => {
                vector.layers().keys().copied().collect()
            }
            None => vec![sweep.map_or_else(|| self.inject_layer(vector), |sweep| sweep.layer)],
        };
        let other_precision =
            swept.and(calibration.as_ref()).map(|c| c.precision).filter(|&p| p != self.engine.precision());
        let mut applied = Applied {
            alpha,
            scale,
            in_window: swept.map(|sweep| sweep.window(strength).is_some_and(|window| window.contains(strength))),
            notes: other_precision.iter().map(|precision| format!("it was calibrated at {precision}")).collect(),
            ..Applied::new(spec, &asset.sha256, mode, layers.clone(), source)
        };
        if is_added && applied.in_window != Some(true) && alpha.is_some_and(|alpha| alpha.abs() > MAX_UNNOTED_ALPHA) {
            applied.notes.push(format!(
                "an alpha beyond ±{MAX_UNNOTED_ALPHA} usually makes the text degenerate; an intensity from 0 to 100 is a dose"
            ));
        }
        if is_added && source == Source::Heuristic && calibration.as_ref().is_some_and(|c| !c.judges[0].passed) {
            applied.notes.push("no strength is calibrated, because the judge failed its check".into());
        }
        if let (Mode::Ablate, None, [layer]) = (mode, spec.layer, &layers[..]) {
            let hint = match vector.layers().len() {
                1 => "the vector has no other layer; to ablate it everywhere, import it with a row for each layer",
                _ => "scale=1 ablates every layer of the vector",
            };
            let layer_count = self.engine.config().layers;
            applied.notes.push(format!("only layer {layer} of the model's {layer_count} is ablated: {hint}"));
        }
        let mut feedback = None;
        if mode == Mode::Adaptive {
            let probe = self.driving_probe(spec, &asset)?;
            applied.probe_sha256 = probe.as_ref().map(|probe| probe.sha256.clone());
            let (vector, calibration) =
                probe.as_ref().map_or((vector, calibration.as_deref()), |probe| (&probe.vector, None));
            let adaptive = self.adaptive(spec, vector, calibration, &mut applied)?;
            feedback = Some(adaptive.feedback(vector.at(adaptive.probe_layer)?.direction.clone()));
            applied.adaptive = Some(adaptive);
        }

        let mut interventions = Vec::new();
        for layer in layers {
            let stored = vector.at(layer)?;
            let (kind, amount) = match mode {
                Mode::Add | Mode::Adaptive => {
                    let unit =
                        if alpha.is_some() { self.alpha_unit(layer, &mut applied.notes)? } else { stored.length };
                    applied.lengths.push(strength * unit);
                    (EditKind::Add, strength * unit)
                }
                Mode::Ablate => (EditKind::Ablate, strength),
                Mode::Flow => unreachable!("a flow has no vector"),
                Mode::Cap => {
                    let percentile = spec.percentile.unwrap_or(CAP_PERCENTILE);
                    let limit = match spec.limit {
                        Some(limit) => limit,
                        None => {
                            applied.percentile = Some(percentile);
                            let neutral = self.baseline_spread(layer, &stored.direction)?;
                            stats::quantile(&neutral.projections, percentile / 100.0)
                        }
                    };
                    applied.limits.push(limit);
                    (EditKind::Cap { limit: limit as f32 }, strength)
                }
            };
            let (direction, feedback) = (stored.direction.clone(), feedback.clone());
            interventions.push(Intervention {
                layer,
                direction,
                kind,
                amount: amount as f32,
                positions: 0..0,
                feedback,
            });
        }
        Ok(Plan {
            applied,
            interventions,
            flow: None,
            dose_sampling: spec.dose.and(calibration).map(|calibration| calibration.sampling),
        })
    }

    /// The length that an alpha of 1 adds at a layer.
    pub(crate) fn alpha_unit(&self, layer: Layer, notes: &mut Vec<String>) -> Result<f64> {
        let profile = self.profile_with_scale()?;
        if let Some(scale) = profile.scale.as_ref().filter(|scale| scale.precision != self.engine.precision()) {
            notes.push(format!("the model's scale was measured at {}", scale.precision));
        }
        profile.unit_length(layer).ok_or_else(|| Error::Invalid(format!("the model has no layer {layer}")))
    }

    /// The alpha at which a vector serves a dose.
    fn dose_alpha(&self, name: &Name, dose: f64, calibration: &Calibration, is_as_swept: bool) -> Result<f64> {
        let check = &calibration.judges[0];
        require!(check.passed, "it has no doses, because the judge ({}) cannot measure it on this model", check.judge);
        let curve = calibration.dose.as_ref().ok_or_else(|| self.no_curve(name))?;
        require!(
            is_as_swept,
            "its doses hold only at the calibrated layer and on the response; leave out layer and positions"
        );
        curve.serve(dose)
    }

    fn no_curve(&self, name: &Name) -> Error {
        let has_concept = self.store.concept(name).is_ok_and(|concept| concept.is_some())
            || self.store.profile().is_ok_and(|profile| profile.concepts.contains_key(name));
        let arguments = if has_concept { name.to_string() } else { format!("CONCEPT --vector {name}") };
        Error::Invalid(format!("a dose needs a curve for this very vector; run `posology calibrate {arguments}`"))
    }
}
