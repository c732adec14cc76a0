//! The edits that each position of a sequence gets.

use std::ops::Range;

use posology_compute::{Edit, EditKind, Notes, ReadKind, Step};
use sha2::{Digest, Sha256};

use super::attention::Ease;
use super::{Readings, plan_reading};
use crate::{Feedback, Intervention, TokenRecord};

pub(super) struct Steering {
    interventions: Vec<(Intervention, Option<Loop>)>,
    ease: Option<Ease>,
    /// The first position whose probes feed back.
    first_recorded: usize,
}

/// The state of a feedback loop.
struct Loop {
    feedback: Feedback,
    effect: f32,
    /// For each position from the first recorded one. They are kept, so that a preempted sequence repeats them.
    modulations: Vec<f32>,
}

impl Steering {
    pub(super) fn new(interventions: Vec<Intervention>, ease: Option<Ease>, recorded: &Range<usize>) -> Self {
        let with_loop = |mut intervention: Intervention| {
            let feedback = intervention.feedback.take().filter(|_| !recorded.is_empty());
            (intervention, feedback.map(|feedback| Loop { feedback, effect: 0.0, modulations: vec![1.0] }))
        };
        Self { interventions: interventions.into_iter().map(with_loop).collect(), ease, first_recorded: recorded.start }
    }

    fn loops(&self) -> impl Iterator<Item = &Loop> {
        self.interventions.iter().filter_map(|(_, state)| state.as_ref())
    }

    /// The end of the positions whose strengths are known.
    pub(super) fn known_positions(&self) -> usize {
        let looped = self.loops().next().map(|state| state.modulations.len());
        looped
            .or(self.ease.as_ref().map(|ease| ease.depths.len()))
            .map_or(usize::MAX, |known| self.first_recorded + known)
    }

    /// Whether a position's strengths depend on what was read at the position before it.
    pub(super) fn has_feedback(&self) -> bool {
        self.known_positions() != usize::MAX
    }

    pub(super) fn notes(&self) -> Notes {
        if self.ease.is_some() { Notes::Pages } else { Notes::None }
    }

    /// The interventions that write at a position, with their amounts there.
    fn at(&self, position: usize) -> impl Iterator<Item = (&Intervention, f32)> {
        let index = position.saturating_sub(self.first_recorded);
        let active = self.interventions.iter().enumerate().filter(move |(_, (i, _))| i.positions.contains(&position));
        let with_amount = active.map(move |(which, (intervention, state))| {
            let modulation = state.as_ref().map_or(1.0, |state| state.modulations[index]);
            let share = self.ease.as_ref().map_or(1.0, |ease| ease.share(which, index));
            (intervention, intervention.amount * modulation * share)
        });
        with_amount.filter(|&(_, amount)| amount != 0.0)
    }

    /// Feeds a hash with all that is done to a position.
    pub(super) fn hash(&self, position: usize, hash: &mut Sha256) {
        for (intervention, amount) in self.at(position) {
            let (tag, limit) = match intervention.kind {
                EditKind::Add => (1, 0.0),
                EditKind::Ablate => (2, 0.0),
                EditKind::Cap { limit } => (3, limit),
            };
            hash.update([tag]);
            hash.update((intervention.layer.0 as u64).to_le_bytes());
            hash.update(intervention.direction.digest());
            hash.update([amount, limit].map(f32::to_le_bytes).as_flattened());
        }
        hash.update([0]);
    }

    pub(super) fn plan_edits(&self, position: usize, row: usize, step: &mut Step) {
        for (Intervention { layer, direction, kind, .. }, amount) in self.at(position) {
            step.layers[layer.0].edits.push(Edit { row, direction: direction.clone(), kind: *kind, amount });
        }
    }

    pub(super) fn plan_feedback(&self, position: usize, row: usize, step: &mut Step) {
        self.ease.iter().for_each(|ease| ease.tap.plan(position, row, step));
        for Loop { feedback: Feedback { probe, .. }, .. } in self.loops() {
            plan_reading(step, probe.layer, row, ReadKind::Cosine(probe.direction.clone()));
        }
    }

    /// Sets the next position's strengths, and records the ones that this position had.
    pub(super) fn collect_feedback(&mut self, position: usize, readings: &mut Readings, record: &mut TokenRecord) {
        record.eased = self.ease.as_mut().map_or(0.0, |ease| ease.collect(position, readings));
        let advance = |Loop { feedback, effect, modulations }: &mut Loop| {
            let direct = feedback.direct * modulations[modulations.len() - 1];
            let z = (readings.take(1)[0] - direct - feedback.baseline) / (feedback.pole - feedback.baseline);
            *effect = feedback.smoothing * *effect + (1.0 - feedback.smoothing) * z;
            modulations.push((1.0 - feedback.sensitivity * *effect).clamp(feedback.floor, 1.0));
            modulations[modulations.len() - 2]
        };
        record.modulations =
            self.interventions.iter_mut().filter_map(|(_, state)| state.as_mut()).map(advance).collect();
    }
}
