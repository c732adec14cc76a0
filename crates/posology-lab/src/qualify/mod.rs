//! Qualification: the exact strengths at which a vector does what it says, and nothing else that is watched.

mod evidence;

use std::collections::BTreeMap;

use self::evidence::sweep_hash;
pub use self::evidence::{Contest, Evidence, Setting, Strength};
use crate::axis::{self, neutral_texts};
use crate::calibrate::{BLOCK, Bench, Condition, Panel, p_eff};
use crate::error::require;
use crate::fit::random_direction;
use crate::profile::Sweep;
use crate::push::Push;
use crate::score::Item;
use crate::store::sha256;
use crate::{Error, Estimate, Judge, Lab, Mode, Name, Positions, Result, VectorSpec};

/// How far a guard may move, in SDs.
const GUARD_LIMIT: f64 = 0.5;
const RANDOM_DIRECTIONS: u64 = 8;
/// The blocks of pole replies that the judge is checked on.
const POLE_BLOCKS: usize = 2;
/// A reply is written, scored for fluency, and scored under each pole.
const REQUESTS_PER_TRIAL: usize = 4;
const MAX_STRENGTHS: usize = 64;

pub struct Qualifying {
    /// With none, the weakest and the recommended alpha of each window, and the one halfway between.
    pub alphas: Vec<f64>,
    pub guards: Vec<Name>,
    pub items: Vec<Item>,
    /// For the vector, and for each random direction.
    pub trials: usize,
    pub judge: Judge,
}

fn usual_alphas(sweep: &Sweep) -> Vec<f64> {
    let windows = [&sweep.negative, &sweep.positive].into_iter().flatten();
    let alphas: Vec<_> = windows
        .flat_map(|w| [w.weakest, (50.0 * (w.weakest + w.recommended)).round() / 100.0, w.recommended])
        .collect();
    // Nothing can be accepted without a window, but the other conditions still say something.
    if alphas.is_empty() { vec![1.0] } else { alphas }
}

impl Lab {
    /// Measures some strengths, and keeps the evidence. Strengths from an earlier run in the same setting stay.
    pub fn qualify(&self, name: &Name, qualifying: &Qualifying) -> Result<Evidence> {
        self.check_known(name)?;
        let uncalibrated =
            || Error::Invalid(format!("{name} has no sweep; run `posology calibrate {name} --stage sweep` first"));
        let asset = self.store.get(name)?.ok_or_else(uncalibrated)?;
        let calibration = self.calibration(name, &asset)?.ok_or_else(uncalibrated)?;
        let sweep = calibration.sweep.as_ref().ok_or_else(uncalibrated)?;
        let precision = self.engine.precision();
        require!(
            calibration.precision == precision,
            "{name} was calibrated at {0}; use --precision {0}, or calibrate it at {precision}",
            calibration.precision
        );
        require!(qualifying.trials > 0, "it takes at least one trial");
        require!(qualifying.alphas.len() <= MAX_STRENGTHS, "give at most {MAX_STRENGTHS} alphas");
        require!(qualifying.alphas.iter().all(|alpha| alpha.is_normal()), "an alpha must be finite, and not 0");
        qualifying.guards.iter().try_for_each(|guard| self.check_axis(guard))?;
        let mut alphas = if qualifying.alphas.is_empty() { usual_alphas(sweep) } else { qualifying.alphas.clone() };
        alphas.sort_by(f64::total_cmp);
        alphas.dedup();

        let plan = |&alpha: &f64| {
            self.plan(&VectorSpec { alpha: Some(alpha), mode: Some(Mode::Add), ..VectorSpec::named(name.clone()) })
        };
        let plans: Vec<_> = alphas.iter().map(plan).collect::<Result<_>>()?;
        let pushes: Vec<_> =
            alphas.iter().map(|&alpha| self.push(&asset.vector, sweep.layer, alpha)).collect::<Result<_>>()?;
        let tasks = self.score_tasks(&qualifying.items, &plans.iter().map(std::slice::from_ref).collect::<Vec<_>>())?;
        let (guards, shifts) = self.guard_shifts(&qualifying.guards, &pushes)?;
        let mut strengths = Vec::new();
        for (index, guard_shifts) in shifts.into_iter().enumerate() {
            let (alpha, capability) = (alphas[index], tasks.changes[index]);
            let in_window = plans[index].applied.in_window == Some(true);
            let guards_passed = guard_shifts.values().all(|shift| shift.value.abs() <= GUARD_LIMIT);
            let contest = (in_window && capability.passed && guards_passed)
                .then(|| self.contest(&calibration.concept, &pushes[index], alpha, qualifying))
                .transpose()?;
            let (length, accepted) = (pushes[index].length, contest.as_ref().is_some_and(|contest| contest.passed));
            strengths.push(Strength {
                alpha,
                length,
                in_window,
                capability,
                guard_shifts,
                guards_passed,
                contest,
                accepted,
            });
        }

        let setting = Setting {
            format_version: Evidence::FORMAT_VERSION,
            binding: self.store.binding().clone(),
            precision,
            sha256: asset.sha256.clone(),
            layer: sweep.layer,
            mode: Mode::Add,
            positions: Positions::Response,
            sweep_sha256: sweep_hash(sweep),
            guards,
            items_sha256: sha256(serde_json::json!(qualifying.items).to_string()),
            plain: tasks.plain,
        };
        let earlier = self.qualification(name).ok().flatten().filter(|earlier| earlier.setting == setting);
        strengths.extend(
            earlier.into_iter().flat_map(|earlier| earlier.strengths).filter(|old| !alphas.contains(&old.alpha)),
        );
        strengths.sort_by(|a, b| a.alpha.total_cmp(&b.alpha));
        let evidence = Evidence { setting, strengths };
        let hash = self.store.put_evidence(&evidence)?;
        self.store.update_profile(|profile| _ = profile.qualifications.insert(name.clone(), hash))?;
        Ok(evidence)
    }

    /// The hash of each guard's probe, and how far each push moves each guard on the neutral texts.
    fn guard_shifts(&self, names: &[Name], pushes: &[Push]) -> Result<(BTreeMap<Name, String>, Vec<GuardShifts>)> {
        let guards: Vec<_> = names.iter().map(|name| self.axis(name)).collect::<Result<_>>()?;
        let probes: Vec<_> = guards.iter().map(|guard| self.axis_probe(guard)).collect::<Result<_>>()?;
        let variants: Vec<_> = pushes.iter().map(|push| vec![push.clone()]).collect();
        let effects =
            self.effects("Reading the guards", &self.encode_replies_of(&neutral_texts())?, &variants, &probes)?;
        let shifts = |steered: &Vec<_>| {
            let shift = |(probe, guard)| axis::shift(guard, probe, [&effects.plain, steered], 1.0);
            names.iter().cloned().zip(guards.iter().enumerate().map(shift)).collect()
        };
        let hashes = names.iter().cloned().zip(guards.iter().map(|guard| guard.probe.sha256.clone())).collect();
        Ok((hashes, effects.steered.iter().map(shifts).collect()))
    }

    fn contest(
        &self,
        concept: &Name,
        push: &Push,
        alpha: f64,
        Qualifying { trials, judge, .. }: &Qualifying,
    ) -> Result<Contest> {
        let written =
            self.store.concept(concept)?.ok_or_else(|| Error::Invalid(format!("the concept {concept} is missing")))?;
        let (bench, blocks) = (Bench::new(self, None)?, trials.div_ceil(BLOCK));
        let panel = Panel::new(&bench, &written, &*judge.0, POLE_BLOCKS);
        let random =
            |seed| Push { direction: random_direction(seed, push.layer, self.engine.config().width), ..push.clone() };
        let pushes = [push.clone()].into_iter().chain((0..RANDOM_DIRECTIONS).map(random));
        let conditions: Vec<_> =
            pushes.map(|push| Condition::steered(&written.questions.held_out, push, "qualify")).collect();
        let requests = ((conditions.len() + 1) * blocks + 2 * POLE_BLOCKS) * BLOCK * REQUESTS_PER_TRIAL;
        bench.begin(format!("Setting alpha {alpha} against random directions"), requests);
        let trials = bench.part(requests, || {
            require!(panel.check()?.passed, "the judge ({}) cannot measure {concept} on this model", judge.0.name());
            panel.compare(&conditions.iter().map(|condition| (condition, 0..blocks)).collect::<Vec<_>>())
        })?;
        let mut random: Vec<_> = trials.iter().map(|trials| p_eff(trials, alpha)).collect();
        let contest = Contest { judge: judge.0.name(), p_eff: random.remove(0), random, passed: false };
        Ok(Contest { passed: contest.p_eff.is_some_and(|own| own.value > contest.best_random()), ..contest })
    }
}

type GuardShifts = BTreeMap<Name, Estimate>;
