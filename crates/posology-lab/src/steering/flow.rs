//! Steering by the controller, and choosing between it and a vector for a dose.

use super::{Applied, Mode, Plan, Positions, Source, VectorSpec};
use crate::controller::tidy_description;
use crate::error::require;
use crate::profile::Dosing;
use crate::{Concept, Error, Lab, Name, Result};

/// Later times only break the text, and far later ones overflow.
const LONGEST_TIME: f64 = 100.0;

impl Lab {
    /// The curve over a concept's flow time, unless it is stale.
    pub fn flow_dosing(&self, name: &Name) -> Result<Option<Dosing>> {
        let known = self.store.profile()?.flows.get(name).cloned();
        Ok(known.filter(|dosing| self.store.is_current(name, dosing)))
    }

    /// A dose with no mode: by the vector if that reaches it, as it costs less, and else by the controller.
    pub(super) fn decide_by_either(&self, spec: &VectorSpec) -> Result<Plan> {
        let by = |mode| self.decide(&VectorSpec { mode: Some(mode), ..spec.clone() });
        if !self.store.profile()?.concepts.contains_key(&spec.name) {
            return by(Mode::Flow);
        }
        // A missing or damaged vector is an error of the store, and no reason to serve the dose by the controller.
        if spec.sha256.is_none() {
            self.store.get(&spec.name)?.ok_or_else(|| {
                let name = &spec.name;
                Error::Invalid(format!(
                    "the profile has its calibration, but the store has no vector named {name}; run `posology \
                     calibrate {name}`, or give mode=flow"
                ))
            })?;
        }
        let vector_error = match by(Mode::Add) {
            Err(Error::Invalid(message)) => message,
            result => return result,
        };
        match by(Mode::Flow) {
            Ok(mut plan) => {
                plan.applied.notes.push(format!("the controller serves this dose; by the vector, {vector_error}"));
                Ok(plan)
            }
            Err(Error::Invalid(flow_error)) if flow_error != vector_error => {
                Err(Error::Invalid(format!("by the vector, {vector_error}; by the controller, {flow_error}")))
            }
            Err(error) => Err(error),
        }
    }

    pub(super) fn decide_flow(&self, spec: &VectorSpec) -> Result<Plan> {
        let controller = match &spec.sha256 {
            Some(hash) => self.store.controller_with(hash)?,
            None => self.store.required_controller()?,
        };
        let (name, layer, positions) = (&spec.name, controller.card.layer, spec.positions.unwrap_or_default());
        require!(spec.scale.is_none(), "a flow has no scale; give its time as alpha");
        require!(spec.layer.is_none_or(|asked| asked == layer), "the controller works only at layer {layer}");
        let dosing = self.flow_dosing(name)?.filter(|dosing| dosing.controller.as_ref() == Some(&controller.sha256));
        let curve = dosing.as_ref().and_then(|dosing| dosing.dose.as_ref());
        let is_as_calibrated = spec.description.is_none() && positions == Positions::Response;
        let (alpha, source) = match (spec.alpha, spec.dose) {
            (_, Some(dose)) => {
                require!(is_as_calibrated, "doses hold only for a concept's own descriptions, on the response");
                let is_stale = dosing.is_none() && self.store.profile()?.flows.contains_key(name);
                require!(
                    !is_stale,
                    "its curve is stale, as the controller or the concept has changed; run `posology calibrate {name} --means flow`"
                );
                let missing =
                    || Error::Invalid(format!("a dose needs a curve; run `posology calibrate {name} --means flow`"));
                (curve.ok_or_else(missing)?.serve(dose)?, Source::Profile)
            }
            (Some(alpha), _) => (alpha, Source::Request),
            (None, None) => (1.0, Source::Heuristic),
        };
        require!(alpha.abs() <= LONGEST_TIME, "a flow time may be up to {LONGEST_TIME}, not {alpha}");
        let description = match &spec.description {
            Some(description) => {
                require!(
                    alpha >= 0.0,
                    "a description has no negative pole; describe the opposite, with a positive alpha"
                );
                tidy_description(description)
            }
            None => self
                .store
                .concept(name)?
                .ok_or_else(|| name.unknown(Concept::built_in_names()))?
                .pole_description(alpha),
        };

        let covered = curve
            .filter(|_| is_as_calibrated)
            .map(|curve| curve.points[0].alpha..=curve.points[curve.points.len() - 1].alpha);
        let calibrated = covered.is_some_and(|covered| covered.contains(&alpha));
        let mut notes = Vec::new();
        if !calibrated && !controller.was_trained_on(&description) {
            notes.push("the controller was not trained on this description, so it is uncalibrated".into());
        }
        let other_precision =
            dosing.as_ref().map(|dosing| dosing.precision).filter(|&p| calibrated && p != self.engine.precision());
        notes.extend(other_precision.map(|precision| format!("it was calibrated at {precision}")));
        Ok(Plan {
            flow: Some(self.flowing(&controller, &description, alpha.abs())?),
            applied: Applied {
                alpha: Some(alpha),
                description: spec.description.as_ref().map(|_| description.clone()),
                resolved_description: Some(description),
                calibrated: Some(calibrated),
                notes,
                ..Applied::new(spec, &controller.sha256, Mode::Flow, vec![layer], source)
            },
            interventions: Vec::new(),
            dose_sampling: spec.dose.and(dosing).map(|dosing| dosing.sampling),
        })
    }
}
