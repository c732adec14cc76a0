//! One vector's calibration, from finding it to saving what was measured.

use std::collections::BTreeMap;

use posology_engine::{Layer, Probe};

use super::effort::{Plan, QUICK};
use super::side_effects::Gauge;
use super::{Bench, Panel, Protocol, SIGNS, Subject, intrinsic, sweep, window};
use crate::baseline::REPLY_TOKENS;
use crate::error::require;
use crate::profile::{Intrinsic, JudgeCheck, MAX_ALPHA, Orthogonality, Sweep};
use crate::steering::INJECT_DEPTH;
use crate::store::sha256;
use crate::{Calibration, Judge, Lab, Name, Origin, Profile, Result, Stage, Vector};

/// One vector under one judge.
pub(super) struct Study<'a> {
    pub(super) name: &'a Name,
    pub(super) vector: &'a Vector,
    pub(super) intrinsic: &'a Intrinsic,
    pub(super) panel: Panel<'a>,
    pub(super) plan: &'static Plan,
    /// The sizes that the sweep tries.
    pub(super) alphas: Vec<f64>,
    /// Where it is injected.
    pub(super) layer: Layer,
}

impl<'a> Study<'a> {
    pub(super) fn lab(&self) -> &'a Lab {
        self.panel.bench.lab
    }
}

/// A vector, with what is known of it before any steering.
pub(super) struct Opening {
    vector: Vector,
    calibration: Calibration,
}

impl Opening {
    fn last_stage(&self) -> Stage {
        if self.calibration.judges[0].passed { self.calibration.stage } else { Stage::Intrinsic }
    }

    /// About how many requests the rest takes.
    pub(super) fn requests(&self) -> usize {
        Plan::of(self.calibration.effort).requests(self.last_stage())
    }
}

impl Lab {
    /// Finds the vector, grades it, and checks the judges.
    pub(super) fn open_study(&self, bench: &Bench, subject: &Subject, protocol: &Protocol) -> Result<Opening> {
        let Protocol { stage, effort, judges, reply_tokens, max_alpha, replace, .. } = *protocol;
        let (name, concept) = (&subject.name, &subject.concept);
        bench.begin(format!("Screening {name}"), QUICK.opening_requests());
        // Screening always uses the default judge at one effort, so that the vector depends on neither.
        let likelihood = Judge::likelihood();
        let screened = bench.part(QUICK.opening_requests(), || {
            intrinsic::screen(&Panel::new(bench, concept, &*likelihood.0, QUICK.pole_blocks))
        })?;
        let (vector, intrinsic) = intrinsic::find(bench, subject, screened, self.layer_at(QUICK.depths[0]))?;
        let old = self.store.profile()?.concepts.get(name).cloned();
        let mut calibration = Calibration {
            sha256: subject.stored_hash().map_or_else(|| sha256(vector.to_safetensors()), String::from),
            concept: subject.concept_name.clone(),
            concept_sha256: concept.sha256(),
            description: concept.description.clone(),
            poles: [concept.negative.label.clone(), concept.positive.label.clone()],
            precision: self.engine.precision(),
            sampling: self.engine.default_sampling().into(),
            reply_tokens: reply_tokens.or(old.as_ref().map(|old| old.reply_tokens)).unwrap_or(REPLY_TOKENS),
            max_alpha: max_alpha.or(old.as_ref().map(|old| old.max_alpha)).unwrap_or(MAX_ALPHA),
            effort,
            stage,
            intrinsic,
            judges: Vec::new(),
            sweep: None,
            dose: None,
        };
        // Only now can it be told that the same concept gave another vector, as it does with thinking switched.
        if let Some(old) = old.as_ref().filter(|old| old.sha256 != calibration.sha256 && !replace && !subject.force) {
            require!(
                !self.store.points_to(name, &old.sha256)
                    || old.sweep.is_none()
                    || protocol.is_as_full_as((old.stage, old.effort)),
                "{name} has a fuller calibration, and this run fitted another vector; ask for as much --stage and \
                 --effort, or --replace it"
            );
        }
        // Asking for less than is known of the same things does not throw the rest away.
        if let Some(old) = old
            && old.is_of_same(&calibration)
            && old.judges[0].judge == judges[0].0.name()
            && stage > Stage::Intrinsic
        {
            (calibration.stage, calibration.effort) = (stage.max(old.stage), effort.max(old.effort));
        }
        let plan = Plan::of(calibration.effort);
        bench.begin(format!("Checking the judges of {name}"), judges.len() * plan.opening_requests());
        for judge in judges {
            let panel =
                Panel::new(bench, concept, &*judge.0, plan.pole_blocks).with_reply_tokens(calibration.reply_tokens);
            calibration.judges.push(bench.part(plan.opening_requests(), || panel.check())?);
        }
        Ok(Opening { vector, calibration })
    }

    /// The gauge of every concept that is calibrated, or about to be.
    pub(super) fn gauges(
        &self,
        subjects: &[Subject],
        opened: &[Opening],
        judge: &Judge,
    ) -> Result<BTreeMap<Name, Gauge>> {
        let known = self.calibrated(&self.store.current_profile()?)?;
        let known = known.iter().map(|(name, asset, calibration)| (name, &asset.vector, &**calibration));
        let found = subjects.iter().zip(opened).map(|(subject, new)| (&subject.name, &new.vector, &new.calibration));
        let mut gauges = BTreeMap::new();
        for (name, vector, calibration) in known.chain(found).filter(|(name, _, c)| **name == c.concept) {
            let Intrinsic { probe_layer: layer, pole_cosines: [negative, positive], .. } = calibration.intrinsic;
            let probe = Probe { layer, direction: vector.at(layer)?.direction.clone() };
            let given = subjects.iter().find(|subject| subject.name == *name).map(|subject| subject.concept.clone());
            // A concept that cannot be read now is no reason to leave another uncalibrated.
            let concept = given.or_else(|| self.store.concept(name).ok().flatten());
            let has_passed = calibration.judges.iter().any(|check| check.passed && check.judge == judge.0.name());
            let judged = concept.filter(|concept| has_passed && concept.sha256() == calibration.concept_sha256);
            gauges.insert(name.clone(), Gauge { probe, distance: positive - negative, judged });
        }
        Ok(gauges)
    }

    /// Runs the later stages, if the judge passed, and saves the result.
    pub(super) fn finish_study(
        &self,
        bench: &Bench,
        subject: &Subject,
        opening @ Opening { vector, calibration }: &Opening,
        judges: &[Judge],
        gauges: &BTreeMap<Name, Gauge>,
    ) -> Result<Calibration> {
        let mut calibration = calibration.clone();
        bench.part(opening.requests(), || match opening.last_stage() {
            Stage::Intrinsic => Ok(()),
            _ => self.study(bench, subject, vector, &mut calibration, judges, gauges),
        })?;
        self.save_calibration(subject, vector, &calibration)?;
        Ok(calibration)
    }

    fn study(
        &self,
        bench: &Bench,
        subject: &Subject,
        vector: &Vector,
        calibration: &mut Calibration,
        judges: &[Judge],
        gauges: &BTreeMap<Name, Gauge>,
    ) -> Result<()> {
        let (plan, reply_tokens) = (Plan::of(calibration.effort), calibration.reply_tokens);
        let panel = |index: usize| {
            Panel::new(bench, &subject.concept, &*judges[index].0, plan.pole_blocks).with_reply_tokens(reply_tokens)
        };
        let mut study = Study {
            name: &subject.name,
            vector,
            intrinsic: &calibration.intrinsic,
            panel: panel(0),
            plan,
            alphas: plan.alphas_up_to(calibration.max_alpha),
            layer: Layer(0),
        };
        let layers_tried = study.choose_layer()?;
        let arms = study.sweep()?;
        let [mut negative, mut positive] = [0, 1].map(|side| window::window(&arms[side], SIGNS[side]));
        for window in negative.iter_mut().chain(&mut positive) {
            study.add_controls(window)?;
            study.add_side_effects(window, gauges)?;
        }
        let adaptive = study.tune_adaptive()?;
        let mut sweep =
            Sweep { layer: study.layer, layers_tried, points: sweep::points(&arms), negative, positive, adaptive };
        for (index, check) in calibration.judges.iter_mut().enumerate().skip(1) {
            check.agreement = study.agreement(&panel(index))?;
        }
        if calibration.stage == Stage::Dose
            && let Some(doses) = study.dose(&sweep)?
        {
            sweep.adaptive.trials = study.try_adaptive(&sweep, &doses)?;
            calibration.dose = Some(doses);
        }
        calibration.sweep = Some(sweep);
        Ok(())
    }

    fn save_calibration(&self, subject: &Subject, vector: &Vector, calibration: &Calibration) -> Result<()> {
        // A failed judge check measured nothing, so it replaces neither a sweep in another setting, nor the vector and
        // the concept that this sweep depends on.
        let has_failed = calibration.stage > Stage::Intrinsic && !calibration.judges[0].passed;
        if has_failed
            && let Some(old) = self.store.current_profile()?.concepts.get(&subject.name)
            && old.sweep.is_some()
            && !old.is_of_same(calibration)
        {
            return Ok(());
        }
        if subject.stored_hash().is_none() {
            self.store.put(&subject.name, vector, Origin::Concept, subject.force)?;
        }
        self.store.put_concept(&subject.concept_name, &subject.concept)?;
        self.store.try_update_profile(|profile| {
            let old =
                profile.concepts.get(&subject.name).filter(|old| old.is_of_same(calibration) && old.sweep.is_some());
            // A run that swept nothing, by request or because its judge failed, does not throw an earlier sweep away.
            let merged = match old.filter(|_| calibration.sweep.is_none()) {
                Some(old) => {
                    let mut merged = Calibration::clone(old);
                    let is_new = |check: &&JudgeCheck| old.judges.iter().all(|known| known.judge != check.judge);
                    merged.judges.extend(calibration.judges.iter().filter(is_new).cloned());
                    merged
                }
                None => calibration.clone(),
            };
            profile.concepts.insert(subject.name.clone(), merged.into());
            // Under the lock, so that the last process to write has seen every vector.
            profile.orthogonality = Some(self.orthogonality(&self.store.without_stale(profile.clone()))?);
            Ok(())
        })?;
        Ok(())
    }

    fn orthogonality(&self, current: &Profile) -> Result<Orthogonality> {
        let (known, layer) = (self.calibrated(current)?, self.layer_at(INJECT_DEPTH));
        let directions: Vec<_> = known
            .iter()
            .filter_map(|(name, asset, _)| Some((name, &asset.vector.layers().get(&layer)?.direction)))
            .collect();
        let cosines =
            directions.iter().map(|(_, a)| directions.iter().map(|(_, b)| a.dot(b.values())).collect()).collect();
        let names = directions.iter().map(|&(name, _)| name.clone()).collect();
        Ok(Orthogonality { layer, names, cosines })
    }
}
