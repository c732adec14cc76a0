//! Doses by other means than a vector: the controller's flow time, and plain prompting as a control.

use super::dose::{Design, Dial};
use super::replies::{Condition, Steer};
use super::trials::Panel;
use super::{Bench, Plan, Protocol, SIGNS, Subject};
use crate::baseline::{NEUTRAL_SYSTEM, REPLY_TOKENS};
use crate::profile::{DoseCurve, Dosing, Ordering};
use crate::{Concept, Controller, Effort, Estimate, Judge, Lab, Result};

/// For each two neighbouring doses, the blocks of held-out replies that a further judge is shown.
const ORDER_BLOCKS: usize = 2;

/// The system messages of each rung of prompting, from the negative pole to the positive.
fn ladder(concept: &Concept) -> Vec<Vec<String>> {
    let [mut negative, positive] = SIGNS.map(|sign| {
        let pole = concept.pole(sign);
        let asking = |degree| vec![format!("{NEUTRAL_SYSTEM} Make your reply {degree} {}.", pole.label)];
        vec![asking("slightly"), asking("very"), pole.fitting.clone()]
    });
    negative.reverse();
    [negative, vec![Vec::new()], positive].concat()
}

impl Lab {
    /// Measures a concept's curve by the controller or by prompting, and saves it in the profile.
    pub(super) fn calibrate_means(
        &self,
        bench: &Bench,
        Subject { concept, concept_name, .. }: &Subject,
        controller: Option<&Controller>,
        &Protocol { effort, judges, reply_tokens, .. }: &Protocol,
    ) -> Result<Dosing> {
        let profile = self.store.profile()?;
        let old = if controller.is_some() { &profile.flows } else { &profile.prompts }.get(concept_name);
        let reply_tokens = reply_tokens.or(old.map(|old| old.reply_tokens)).unwrap_or(REPLY_TOKENS);
        let dosing = bench.part(Plan::of(effort).dosing_requests(), || {
            self.dose_by(bench, concept, controller, effort, reply_tokens, judges)
        })?;
        // A failed judge check measured nothing, so it replaces neither a curve nor the concept that this depends on.
        if !dosing.judge.passed && old.is_some_and(|old| old.dose.is_some() && self.store.is_current(concept_name, old))
        {
            return Ok(dosing);
        }
        self.store.put_concept(concept_name, concept)?;
        self.store.update_profile(|profile| {
            let known = if controller.is_some() { &mut profile.flows } else { &mut profile.prompts };
            // A lesser run does not throw a greater one away.
            if !known.get(concept_name).is_some_and(|old| old.is_of_same(&dosing) && old.effort > effort) {
                known.insert(concept_name.clone(), dosing.clone());
            }
        })?;
        Ok(dosing)
    }

    /// By the controller, or with none by prompting.
    fn dose_by(
        &self,
        bench: &Bench,
        concept: &Concept,
        controller: Option<&Controller>,
        effort: Effort,
        reply_tokens: usize,
        judges: &[Judge],
    ) -> Result<Dosing> {
        let (plan, questions, ladder) = (Plan::of(effort), &concept.questions.calibration, ladder(concept));
        let panels: Vec<_> = judges
            .iter()
            .map(|judge| Panel::new(bench, concept, &*judge.0, plan.pole_blocks).with_reply_tokens(reply_tokens))
            .collect();
        let top_rung = (ladder.len() / 2) as f64;
        let at = |alpha: f64| {
            let plain = Condition { purpose: "dose", ..Condition::plain(questions) };
            Ok(match controller.filter(|_| alpha != 0.0) {
                None => Condition { systems: &ladder[(alpha + top_rung) as usize], ..plain },
                Some(controller) => {
                    let flowing = self.flowing(controller, &concept.pole_description(alpha), alpha.abs())?;
                    Condition { steer: Some(Steer::Flow(flowing)), ..plain }
                }
            })
        };
        let sizes = if controller.is_some() { plan.alphas.into() } else { vec![1.0, 2.0, top_rung] };
        let alphas = sizes.iter().rev().map(|size| -size).chain([0.0]).chain(sizes.iter().copied());
        let design: Design = alphas.map(|alpha| (alpha, plan.sweep_blocks)).collect();
        let (check, dial) =
            (panels[0].check()?, Dial { panel: &panels[0], plan, at: &at, has_rungs: controller.is_none() });
        let dose = if check.passed { dial.dose(design)? } else { None };
        let others = judges.iter().zip(&panels).skip(1);
        let order = others.map(|(judge, panel)| {
            Ok(order(&dial, panel, dose.as_ref())?.map(|share| Ordering { judge: judge.0.name(), share }))
        });
        Ok(Dosing {
            controller: controller.map(|controller| controller.sha256.clone()),
            concept_sha256: concept.sha256(),
            precision: self.engine.precision(),
            sampling: self.engine.default_sampling().into(),
            reply_tokens,
            effort,
            judge: check,
            order: order.filter_map(Result::transpose).collect::<Result<_>>()?,
            dose,
        })
    }
}

/// How often a panel finds that the held-out reply of the higher of two neighbouring doses shows more of the trait.
fn order(dial: &Dial, panel: &Panel, curve: Option<&DoseCurve>) -> Result<Option<Estimate>> {
    let mut alphas: Vec<f64> =
        curve.iter().flat_map(|curve| &curve.held_out).filter_map(|target| target.alpha).collect();
    alphas.dedup();
    let mut verdicts = Vec::new();
    for pair in alphas.windows(2) {
        verdicts.extend(panel.rank([&dial.held_out(pair[1])?, &dial.held_out(pair[0])?], ORDER_BLOCKS)?);
    }
    // A verdict of a half is no verdict.
    verdicts.retain(|&more| more != 0.5);
    Ok((!verdicts.is_empty()).then(|| Estimate::share(verdicts)))
}
