//! The interference probe: what a vector and a fact each bring, and what they do together.

use posology_engine::Direction;
use serde::Serialize;

use super::trials::{Strength, Trials};
use super::{Causes, FactItem, Index, Uptake};
use crate::baseline::PROMPTS;
use crate::error::require;
use crate::fit::linear;
use crate::profile::FactLimit;
use crate::push::Push;
use crate::steering::{EASED_FLOOR, INJECT_DEPTH};
use crate::{Applied, Error, Estimate, Lab, Mode, Positions, Result, VectorSpec};

/// Recall is kept while it is at least this share of the fact's alone.
const KEPT: f64 = 0.9;
const MAX_STEPS: usize = 64;

pub struct FactProbe {
    pub items: Vec<FactItem>,
    /// `None` steers each question with a vector of its own fact, at an alpha of 1.
    pub vector: Option<VectorSpec>,
    /// The sizes of the sweep's alphas, besides the vector's own.
    pub alphas: Vec<f64>,
    pub temperature: f32,
    pub causes: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Conditions {
    pub plain: Uptake,
    pub vector: Uptake,
    pub fact: Uptake,
    pub both: Uptake,
    pub both_eased: Uptake,
}

#[derive(Clone, Debug, Serialize)]
pub struct SweepStep {
    pub alpha: f64,
    pub constant: Uptake,
    pub eased: Uptake,
}

#[derive(Clone, Debug, Serialize)]
pub struct Interference {
    /// Null for the facts' own vectors.
    pub applied: Option<Applied>,
    pub alpha: f64,
    pub conditions: Conditions,
    /// From the weakest, each with the fact.
    pub sweep: Vec<SweepStep>,
    /// The size of the largest alpha up to which constant steering keeps recall. Null if the facts alone have none.
    pub limit: Option<f64>,
    /// The mean alpha under easing, where the fact is there and the message is about something else.
    pub unrelated_mean_alpha: f64,
    /// The share of questions that recall their own fact, with all of the facts stored.
    pub retrieval: Estimate,
    pub causes: Option<Causes>,
}

impl Lab {
    /// The limit that it finds goes into the profile.
    pub fn probe_facts(&self, probe: &FactProbe) -> Result<Interference> {
        let FactProbe { items, vector, alphas, .. } = probe;
        require!(
            alphas.len() <= MAX_STEPS && alphas.iter().all(|&alpha| alpha.is_finite() && alpha > 0.0),
            "give up to {MAX_STEPS} alphas, each above 0; the vector gives their sign"
        );
        let applied = vector.as_ref().map(|spec| self.plan(spec)).transpose()?.map(|plan| plan.applied);
        let (alpha, units) = match &applied {
            None => (1.0, self.own_vectors(items)?),
            Some(applied) => {
                let is_plain = applied.mode == Mode::Add && applied.positions == Positions::Response;
                require!(
                    is_plain && applied.alpha.is_some_and(|alpha| alpha != 0.0),
                    "the probe takes a vector that is added to the response, by an alpha or a dose other than 0"
                );
                let vector = &self.store.asset(&applied.name, &applied.sha256)?.vector;
                (applied.strength(), vec![self.push(vector, applied.layers[0], 1.0)?; items.len()])
            }
        };
        let floor = vector.as_ref().and_then(|spec| spec.floor).unwrap_or(EASED_FLOOR);
        let mut steps: Vec<f64> = alphas.iter().chain([&alpha]).map(|size| size.copysign(alpha)).collect();
        steps.sort_by(|a, b| a.abs().total_cmp(&b.abs()));
        steps.dedup();
        let mut strengths = vec![Strength(0.0, 1.0)];
        for &step in &steps {
            strengths.extend([Strength(step, 1.0), Strength(step, floor)]);
        }

        let trials = Trials { lab: self, items, units, temperature: probe.temperature };
        let questions = || items.iter().map(|item| item.question.as_str());
        let (bare, informed) = (trials.contexts(false, questions())?, trials.contexts(true, questions())?);
        let mut without = trials.ask("Asking without the facts", &bare, &[Strength(0.0, 1.0), Strength(alpha, 1.0)])?;
        let mut with = trials.ask("Asking with the facts", &informed, &strengths)?;
        let unrelated = trials.ask(
            "Asking about other things",
            &trials.contexts(true, PROMPTS.into_iter())?,
            &[Strength(alpha, floor)],
        )?;
        let fact = with.remove(0);
        let step =
            |(&alpha, pair): (&f64, &[Uptake])| SweepStep { alpha, constant: pair[0].clone(), eased: pair[1].clone() };
        let sweep: Vec<_> = steps.iter().zip(with.chunks(2)).map(step).collect();
        let SweepStep { constant: both, eased: both_eased, .. } =
            sweep[steps.partition_point(|step| step.abs() < alpha.abs())].clone();

        let kept = sweep.iter().take_while(|step| step.constant.exact.value >= KEPT * fact.exact.value - 1e-9);
        let limit = (fact.exact.value > 0.0).then(|| kept.last().map_or(0.0, |step| step.alpha.abs()));
        let index = Index::new(items.iter().map(|item| item.fact.clone()).collect());
        let is_found = |item: &FactItem| index.recall(&item.question).contains(&item.fact);
        let causes = probe.causes.then(|| trials.causes(&informed, alpha)).transpose()?;
        if let Some(limit) = limit {
            let sha256 = applied.as_ref().map(|applied| applied.sha256.clone());
            let new = FactLimit { sha256, negative: alpha < 0.0, alpha: limit, facts: items.len() };
            self.store.update_profile(|profile| {
                profile.fact_limits.retain(|old| (&old.sha256, old.negative) != (&new.sha256, new.negative));
                profile.fact_limits.push(new);
            })?;
        }
        Ok(Interference {
            applied,
            alpha,
            conditions: Conditions { plain: without.remove(0), vector: without.remove(0), fact, both, both_eased },
            sweep,
            limit,
            unrelated_mean_alpha: unrelated[0].mean_alpha,
            retrieval: Estimate::share(items.iter().map(|item| f64::from(is_found(item)))),
            causes,
        })
    }

    /// How each fact differs from the neutral texts, all read as replies: the best that a vector can do to carry it.
    fn own_vectors(&self, items: &[FactItem]) -> Result<Vec<Push>> {
        let (layer, neutral) = (self.layer_at(INJECT_DEPTH), crate::axis::neutral_texts());
        let texts: Vec<_> = items.iter().map(|item| item.fact.text.clone()).chain(neutral).collect();
        let read = self.mean_units(&self.encode_replies_of(&texts)?, &[layer])?;
        let rows = linear::matrix(&read.iter().map(|layers| &*layers[0]).collect::<Vec<_>>());
        let (rest, length) = (linear::mean_row(rows.get(items.len().., ..)), self.alpha_unit(layer, &mut Vec::new())?);
        let push = |item: usize| {
            let difference: Vec<f64> = (rows.row(item).transpose() - &rest).iter().copied().collect();
            let (direction, _) = Direction::normalise(&difference)
                .ok_or_else(|| Error::Invalid(format!("fact {} has no direction", item + 1)))?;
            Ok(Push { layer, direction, length })
        };
        (0..items.len()).map(push).collect()
    }
}
