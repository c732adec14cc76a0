//! Calibrating axes together: how they move the probes, and what they cost.

use std::collections::BTreeSet;

use super::composite::orthogonalise;
use super::{COMPOSITE, curvature, neutral_texts, shift};
use crate::encoding::Encoded;
use crate::error::require;
use crate::profile::{Axis, AxisEstimates, AxisRun, PushCheck};
use crate::push::Push;
use crate::variants::{Effect, Effects, Variant, divergence};
use crate::{Error, Lab, Measured, Name, Provenance, Result, Vector, VectorLayer};

/// The variants grow with the square of this.
const MAX_AXES: usize = 64;

#[derive(Clone, Debug)]
pub struct AxisCalibration {
    pub axes: Vec<Name>,
    /// Read, and not steered.
    pub guards: Vec<Name>,
    /// `None` is the built-in texts.
    pub neutral: Option<Vec<String>>,
    pub scale: f64,
    /// The perplexity ratio that an axis must stay under.
    pub surgical: f64,
    /// Further pushes to test K on, each with a scale for each axis.
    pub checks: Vec<Vec<f64>>,
    /// Shrinks them first, as a request's budget would.
    pub budget_nats: Option<f64>,
}

impl AxisCalibration {
    fn validate(&self) -> Result<()> {
        let (count, mut seen) = (self.axes.len(), BTreeSet::new());
        require!((1..=MAX_AXES).contains(&count), "give from 1 to {MAX_AXES} axes");
        for name in self.axes.iter().chain(&self.guards) {
            require!(seen.insert(name), "{name} is given twice among the axes and guards");
        }
        let numbers =
            [("scale", self.scale), ("surgical ratio", self.surgical), ("budget", self.budget_nats.unwrap_or(1.0))];
        for (what, value) in numbers {
            require!(value.is_finite() && value > 0.0, "the {what} must be above 0, not {value}");
        }
        let fits = |push: &Vec<f64>| {
            push.len() == count && push.iter().all(|d| d.is_finite()) && push.iter().any(|&d| d != 0.0)
        };
        require!(
            self.checks.iter().all(fits),
            "a push to check needs {count} scales, one for each axis, and not all 0"
        );
        Ok(())
    }
}

fn each_alone(pushes: &[Push], scale: f64) -> Vec<Variant> {
    pushes.iter().map(|push| vec![push.times(scale)]).collect()
}

fn perplexity_ratio(plain: &[Effect], steered: &[Effect]) -> f64 {
    let sum = |effects: &[Effect], of: fn(&Effect) -> f64| effects.iter().map(of).sum::<f64>();
    ((sum(steered, |e| e.surprise) - sum(plain, |e| e.surprise)) / sum(plain, |e| e.tokens)).exp().min(f64::MAX)
}

impl Lab {
    /// Measures, and adds the run to the profile whether or not its conditions pass.
    pub fn calibrate_axes(&self, settings: &AxisCalibration) -> Result<AxisRun> {
        settings.validate()?;
        let (count, scale, names) = (settings.axes.len(), settings.scale, settings.axes.iter().chain(&settings.guards));
        names.clone().try_for_each(|name| self.check_axis(name))?;
        let texts = self.encode_replies_of(&settings.neutral.clone().unwrap_or_else(neutral_texts))?;
        let axes: Vec<_> = names.map(|name| self.axis(name)).collect::<Result<_>>()?;
        let probes: Vec<_> = axes.iter().map(|axis| self.axis_probe(axis)).collect::<Result<_>>()?;
        let unit = |axis: &Axis| {
            Ok(Push::scaled(axis.layer, self.store.asset(&axis.vector, &axis.sha256)?.vector.at(axis.layer)?, 1.0))
        };
        let raw: Vec<_> = axes[..count].iter().map(unit).collect::<Result<_>>()?;
        let composites = orthogonalise(&raw)?;

        let [of_raw, of_composites] = [&raw, &composites].map(|pushes| curvature::variants(&each_alone(pushes, scale)));
        let variants = [&of_raw[..], &of_composites, &each_alone(&raw, 2.0 * scale)].concat();
        let Effects { plain, steered } = self.effects("Calibrating axes", &texts, &variants, &probes)?;
        let (once, twice) = (&steered[..count], &steered[2 * of_raw.len()..]);
        let row = |(probe, axis)| once.iter().map(|steered| shift(axis, probe, [&plain, steered], scale)).collect();
        let estimates = AxisEstimates {
            response: axes.iter().enumerate().map(row).collect(),
            curvature: curvature::estimate(&steered[of_raw.len()..], count, scale),
            raw_curvature: curvature::estimate(&steered, count, scale),
        };
        let growth = |(once, twice): (&Vec<Effect>, &Vec<Effect>)| divergence(twice).value / divergence(once).value;
        let dose_response: Vec<f64> = once.iter().zip(twice).map(growth).collect();
        require!(
            dose_response.iter().all(|ratio| ratio.is_finite()),
            "a scale of {scale} changes nothing; give a larger one"
        );
        let keep = |(axis, (composite, raw)): (&Axis, (&Push, &Push))| match composite.direction == raw.direction {
            true => Ok(axis.sha256.clone()),
            false => self.put_composite(axis, composite),
        };
        let mut run = AxisRun {
            axes: settings.axes.clone(),
            guards: settings.guards.clone(),
            precision: self.engine.precision(),
            scale,
            surgical: settings.surgical,
            texts: texts.len(),
            vectors: axes[..count].iter().map(|axis| axis.sha256.clone()).collect(),
            composites: axes.iter().zip(composites.iter().zip(&raw)).map(keep).collect::<Result<_>>()?,
            probes: axes.iter().map(|axis| axis.probe.clone()).collect(),
            response: curvature::values(&estimates.response),
            curvature: curvature::values(&estimates.curvature),
            raw_curvature: curvature::values(&estimates.raw_curvature),
            dose_response,
            perplexity: once.iter().map(|steered| perplexity_ratio(&plain, steered)).collect(),
            perplexity_at_twice: twice.iter().map(|steered| perplexity_ratio(&plain, steered)).collect(),
            dominant: false,
            orthogonal: false,
            estimates,
            checks: Vec::new(),
            conditions: Vec::new(),
        };
        // The marks decide what is served, and so what is checked.
        run.mark();
        if !settings.checks.is_empty() {
            run.checks = self.check_pushes(&run, settings, &texts, [&raw, &composites])?;
            run.mark();
        }
        self.store.update_profile(|profile| profile.axis_runs.push(run.clone()))?;
        Ok(run)
    }

    fn put_composite(&self, axis: &Axis, push: &Push) -> Result<String> {
        let own = self.store.asset(&axis.vector, &axis.sha256)?.vector.provenance.clone();
        let at = VectorLayer { direction: push.direction.clone(), length: push.length, measured: Measured::default() };
        let vector = Vector::new([(push.layer, at)].into(), Provenance { method: Some(COMPOSITE.into()), ..own });
        self.store.put_unnamed(&vector.map_err(Error::Invalid)?)
    }

    fn check_pushes(
        &self,
        run: &AxisRun,
        settings: &AxisCalibration,
        texts: &[Encoded],
        [raw, composites]: [&[Push]; 2],
    ) -> Result<Vec<PushCheck>> {
        let as_served = |asked: &Vec<f64>| {
            let is_composite = run.has_both_marks() && asked.iter().filter(|&&scale| scale != 0.0).count() > 1;
            let (units, k) = if is_composite { (composites, &run.curvature) } else { (raw, &run.raw_curvature) };
            let factor = curvature::shrinkage(curvature::cost(k, asked), settings.budget_nats.unwrap_or(f64::INFINITY));
            let push: Vec<f64> = asked.iter().map(|scale| scale * factor).collect();
            let variant: Variant = units.iter().zip(&push).map(|(unit, &scale)| unit.times(scale)).collect();
            (variant, (curvature::cost(k, &push), push))
        };
        let (variants, pushes): (Vec<_>, Vec<_>) = settings.checks.iter().map(as_served).unzip();
        let measured = self.divergences("Checking predictions", texts, &variants)?;
        let own = self.divergences("Checking them on the model's replies", &self.baseline()?.replies(), &variants)?;
        let check =
            |((predicted, push), (measured, on_own_replies))| PushCheck { push, predicted, measured, on_own_replies };
        Ok(pushes.into_iter().zip(measured.into_iter().zip(own)).map(check).collect())
    }
}
