//! What a calibration is asked to measure, and whether it may.

use std::ops::RangeInclusive;

use posology_engine::Format;

use super::Subject;
use crate::error::require;
use crate::profile::{JudgeCheck, MAX_ALPHA, Means};
use crate::{Effort, Judge, Result, Stage, Store};

const REPLY_LENGTHS: RangeInclusive<usize> = 8..=4096;
const MAX_ALPHAS: RangeInclusive<f64> = MAX_ALPHA..=16.0;

/// What a calibration measures, and how.
#[derive(Clone, Copy)]
pub struct Protocol<'a> {
    pub stage: Stage,
    pub effort: Effort,
    /// With none, the vector is measured, and the flow of each concept that the controller has learned.
    pub means: &'a [Means],
    /// The first decides.
    pub judges: &'a [Judge],
    /// The longest reply that is judged. `None` is what the last calibration had, or else the usual one.
    pub reply_tokens: Option<usize>,
    /// Where a vector's sweep ends if the text still holds. `None` is as for `reply_tokens`.
    pub max_alpha: Option<f64>,
    /// Lets a lesser run, with another precision, judge, concept or length of reply, take the place of a greater one.
    pub replace: bool,
}

impl Protocol<'_> {
    /// Refuses a length of reply or an alpha that a protocol cannot have.
    pub fn check_reach(reply_tokens: Option<usize>, max_alpha: Option<f64>) -> Result<()> {
        let ((shortest, longest), (least, most)) = (REPLY_LENGTHS.into_inner(), MAX_ALPHAS.into_inner());
        require!(
            reply_tokens.is_none_or(|n| REPLY_LENGTHS.contains(&n)),
            "replies may have {shortest} to {longest} tokens"
        );
        require!(
            max_alpha.is_none_or(|alpha| MAX_ALPHAS.contains(&alpha)),
            "a sweep may end at an alpha from {least} to {most}"
        );
        Ok(())
    }

    /// Refuses a run that would cost a fuller one its place, since the profile holds one measurement of each thing.
    ///
    /// It needs no loaded model. With no `judges` yet, any judge counts as the same.
    pub fn check(&self, store: &Store, subjects: &[Subject], precision: Format) -> Result<()> {
        let Self { stage, judges, reply_tokens, max_alpha, replace, .. } = *self;
        Self::check_reach(reply_tokens, max_alpha)?;
        let known = store.current_profile()?;
        let check = |subject: &Subject, concept: &str, (held, tokens), judge: &JudgeCheck, old: (Stage, Effort)| {
            let is_same = held == precision
                && reply_tokens.is_none_or(|asked| asked == tokens)
                && concept == subject.concept.sha256()
                && (stage == Stage::Intrinsic || judges.first().is_none_or(|first| judge.judge == first.0.name()));
            require!(
                replace || is_same || !judge.passed || self.is_as_full_as(old),
                "{} has a fuller calibration, at {held} on replies of {tokens} tokens and judged by {}, and this run has \
                 another precision, length, judge or concept; ask for as much --stage and --effort, or --replace it",
                subject.name,
                judge.judge
            );
            Ok(())
        };
        for subject in self.vectors(subjects) {
            let Some(old) = known.concepts.get(&subject.name) else { continue };
            let setting = (old.precision, old.reply_tokens);
            check(subject, &old.concept_sha256, setting, &old.judges[0], (old.stage, old.effort))?;
        }
        for (subject, means) in self.other_means(store, subjects)? {
            let curves = if means == Means::Flow { &known.flows } else { &known.prompts };
            let Some(old) = curves.get(&subject.name) else { continue };
            let setting = (old.precision, old.reply_tokens);
            check(subject, &old.concept_sha256, setting, &old.judge, (Stage::Dose, old.effort))?;
        }
        Ok(())
    }

    pub(super) fn is_as_full_as(&self, (stage, effort): (Stage, Effort)) -> bool {
        stage <= self.stage && effort <= self.effort
    }

    /// The subjects whose vectors are measured.
    pub(super) fn vectors<'a>(&self, subjects: &'a [Subject]) -> &'a [Subject] {
        if self.means.is_empty() || self.means.contains(&Means::Vector) { subjects } else { &[] }
    }

    /// The curves that are wanted besides the vectors'.
    pub(super) fn other_means<'a>(&self, store: &Store, subjects: &'a [Subject]) -> Result<Vec<(&'a Subject, Means)>> {
        let (Self { stage, means, .. }, mut others) = (*self, Vec::new());
        for subject in subjects.iter().filter(|subject| stage == Stage::Dose && subject.name == subject.concept_name) {
            let flows =
                if means.is_empty() { store.has_learned(&subject.concept)? } else { means.contains(&Means::Flow) };
            others.extend(flows.then_some((subject, Means::Flow)));
            others.extend(means.contains(&Means::Prompt).then_some((subject, Means::Prompt)));
        }
        Ok(others)
    }
}
