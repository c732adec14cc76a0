//! What bears on a request's vectors as a whole: composites, facts and a budget.

use std::sync::Arc;

use posology_engine::Sampling;

use super::{Budget, Mode, Plan, Positions, VectorSpec};
use crate::axis::COMPOSITE;
use crate::error::require;
use crate::profile::AxisRun;
use crate::{Asset, Lab, Result};

/// The least share of its strength that an eased vector keeps. Even the weakest alpha of a window loses some facts.
pub(crate) const EASED_FLOOR: f64 = 0.1;

/// All that a request says about its vectors.
#[derive(Clone, Copy, Default)]
pub struct Controls<'a> {
    pub vectors: &'a [VectorSpec],
    pub budget_nats: Option<f64>,
    pub has_facts: bool,
    /// The prompt's own tokens are scored, so by default they are steered as a response is.
    pub scores_prompt: bool,
}

impl Lab {
    pub fn plan_controls(
        &self,
        Controls { vectors, budget_nats, has_facts, scores_prompt }: Controls,
        sampling: &Sampling,
        thinks: Option<bool>,
    ) -> Result<(Vec<Plan>, Option<Budget>)> {
        let nats = budget_nats.unwrap_or_default();
        require!(nats.is_finite() && nats >= 0.0, "budget_nats must be 0 or more, not {nats}");
        let mut specs = vectors.to_vec();
        // A scored prompt takes the response's role, so windows, doses and budgets hold for it.
        for spec in specs.iter_mut().filter(|_| scores_prompt) {
            spec.positions = None;
        }
        let notes = self.take_composites(&mut specs)?;
        let mut plans = self.plan_all(&specs, sampling, thinks)?;
        notes.into_iter().for_each(|(index, note)| plans[index].applied.notes.push(note.into()));
        // A strength that the user chose is altered only by what they ask for: a budget, or easing.
        let is_chosen = |spec: &VectorSpec| spec.alpha.or(spec.scale).or(spec.dose).is_some();
        for (plan, _) in plans.iter_mut().zip(vectors).filter(|(_, spec)| has_facts && !is_chosen(spec)) {
            if let Some(limit) = self.exceeded_fact_limit(plan)? {
                self.restrengthen(
                    plan,
                    limit,
                    format!("its alpha was lowered to the limit of {limit} for recalling facts"),
                )?;
            }
        }
        let budget = budget_nats.map(|nats| self.keep_to_budget(&mut plans, nats)).transpose()?;
        for (plan, spec) in plans.iter_mut().zip(vectors).filter(|_| has_facts) {
            if plan.applied.mode == Mode::Add && spec.ease.unwrap_or(!is_chosen(spec)) {
                plan.applied.ease_floor = Some(spec.floor.unwrap_or(EASED_FLOOR));
            } else if let Some(limit) = self.exceeded_fact_limit(plan)? {
                plan.applied.notes.push(format!("it is past the limit of {limit} for recalling facts"));
            }
        }
        for (Plan { applied, .. }, spec) in plans.iter_mut().zip(vectors).filter(|_| scores_prompt) {
            applied.positions = spec.positions.unwrap_or(Positions::All);
            if applied.positions == Positions::Response {
                applied.notes.push("positions is response, so the prompt's logprobs are unsteered".into());
            }
        }
        Ok((plans, budget))
    }

    /// Gives a plan another strength, in the unit that it has.
    pub(super) fn restrengthen(&self, plan: &mut Plan, strength: f64, note: String) -> Result<()> {
        let (old, [alpha, scale]) =
            (&plan.applied, [plan.applied.alpha, plan.applied.scale].map(|old| old.and(Some(strength))));
        let mut new = self.plan(&VectorSpec { alpha, scale, ..old.pinned() })?;
        new.applied.source = old.source;
        new.applied.notes = old.notes.iter().cloned().chain([note]).collect();
        *plan = new;
        Ok(())
    }

    /// Pins axes that are steered together to their composites, if their last run has both marks. It returns notes.
    fn take_composites(&self, specs: &mut [VectorSpec]) -> Result<Vec<(usize, &'static str)>> {
        let mut axes = Vec::new();
        for (index, spec) in specs.iter().enumerate() {
            let is_added = matches!(spec.mode, None | Some(Mode::Add | Mode::Adaptive));
            if spec.sha256.is_none() && spec.dose.is_none() && is_added && spec.alpha.or(spec.scale) != Some(0.0) {
                axes.extend(self.store.axis_of(&spec.name)?.map(|axis| (index, axis.sha256)));
            }
        }
        if axes.iter().all(|(_, hash)| *hash == axes[0].1) {
            return Ok(Vec::new());
        }
        let (profile, hashes): (_, Vec<_>) = (self.store.profile()?, axes.iter().map(|(_, hash)| hash).collect());
        let note = match profile.axis_runs.iter().rev().find_map(|run| Some((run, places(&run.vectors, &hashes)?))) {
            None => "these axes were not calibrated together, so they are steered as derived",
            Some((run, _)) if !run.has_both_marks() => "these axes lack a mark, so they are steered as derived",
            Some((AxisRun { composites, .. }, places)) => {
                axes.iter()
                    .zip(places)
                    .for_each(|((index, _), place)| specs[*index].sha256 = Some(composites[place].clone()));
                "its composite is steered"
            }
        };
        Ok(axes.iter().map(|&(index, _)| (index, note)).collect())
    }

    /// The largest alpha that keeps recall, if a plan adds more than that.
    fn exceeded_fact_limit(&self, plan @ Plan { applied, .. }: &Plan) -> Result<Option<f64>> {
        let (profile, is_negative) = (self.store.profile()?, applied.strength() < 0.0);
        let mut limits = profile.fact_limits.iter();
        let own = limits
            .clone()
            .find(|limit| limit.sha256.as_ref() == Some(&applied.sha256) && limit.negative == is_negative);
        let Some(limit) = own.or_else(|| limits.find(|limit| limit.sha256.is_none())) else { return Ok(None) };
        Ok((self.alpha_equivalent(plan)? > limit.alpha * (1.0 + 1e-9)).then_some(limit.alpha))
    }

    /// The size of what an added vector adds, in alphas, summed over its layers.
    pub(super) fn alpha_equivalent(&self, Plan { applied, .. }: &Plan) -> Result<f64> {
        let layers = applied.layers.iter().zip(&applied.lengths);
        layers.map(|(&layer, length)| Ok(length.abs() / self.alpha_unit(layer, &mut Vec::new())?)).sum()
    }

    /// What an axis's feedback loop reads: its probe. `None` for a vector that is no axis's.
    pub(super) fn driving_probe(&self, spec: &VectorSpec, asset: &Asset) -> Result<Option<Arc<Asset>>> {
        let name = &spec.name;
        if let Some(hash) = &spec.probe_sha256 {
            return self.store.asset(name, hash).map(Some);
        }
        let is_composite = asset.vector.provenance.method.as_deref() == Some(COMPOSITE);
        let Some(axis) = self.store.axis_of(name)?.filter(|axis| is_composite || axis.sha256 == asset.sha256) else {
            return Ok(None);
        };
        require!(!axis.guard, "it is a guard, which only monitors, so it cannot drive the mode adaptive");
        require!(axis.probe.passed, "its probe failed and only monitors, so it cannot drive the mode adaptive");
        self.store.asset(name, &axis.probe.sha256).map(Some)
    }
}

/// Where each of `wanted` is among `hashes`, if all are there.
pub(super) fn places(hashes: &[String], wanted: &[&String]) -> Option<Vec<usize>> {
    wanted.iter().map(|&wanted| hashes.iter().position(|hash| hash == wanted)).collect()
}
