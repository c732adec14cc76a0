//! A round of training: its examples, its batches, and its checkpoints.
//!
//! A round is a pure function of its inputs, so one that is resumed ends with the bytes of an unbroken one.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use posology_engine::Layer;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::lessons::{Lessons, Prepared};
use super::network::Network;
use super::optimiser::Optimiser;
use super::{Card, Controller, Example, Losses, file};
use crate::error::{InFile, require};
use crate::store::sha256;
use crate::{Effort, Judge, Lab, Result, Subject, stats};

const DISCARD_HINT: &str = "give --discard-checkpoint to overwrite it";
/// The share of the model's depth at which a new controller works.
const DEPTH: f64 = 0.52;
const FLOW_TIMES: std::ops::Range<f32> = 0.5..2.0;
/// A batch ends at so many examples, or once it has so many tokens to predict.
const BATCH_EXAMPLES: usize = 12;
const BATCH_TOKENS: usize = 512;
/// How often in a round the losses are taken, and a checkpoint is saved.
const CHECKS: usize = 6;
/// In a long round, checks are at most so many steps apart.
const STEPS_BETWEEN_CHECKS: usize = 100;

/// What to train on, and how.
pub struct Course<'a> {
    /// It makes examples of both poles of each.
    pub subjects: &'a [Subject],
    /// The user's own.
    pub examples: Vec<Example>,
    pub effort: Effort,
    /// It picks the replies that show their pole.
    pub judge: &'a Judge,
    /// Passes over the examples. `None` leaves that to the effort.
    pub epochs: Option<usize>,
    /// Only for a new controller.
    pub layer: Option<Layer>,
    /// Starts from nothing, though the store has a controller.
    pub fresh: bool,
    pub checkpoint_policy: CheckpointPolicy,
}

/// What a training does with the checkpoint that an interrupted one left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckpointPolicy {
    /// Resumes it if there is one. The checkpoint of another training is an error, and is kept.
    ResumeIfPresent,
    /// As `ResumeIfPresent`, but a missing checkpoint is an error too.
    Require,
    /// Starts from the first step, and overwrites it.
    Discard,
}

/// Each step's examples, with their flow times.
fn batches(examples: &[Prepared], epochs: usize, seed: u64) -> Vec<Vec<(&Prepared, f32)>> {
    let (mut random, mut batches) = (ChaCha8Rng::seed_from_u64(seed), vec![Vec::new()]);
    for _ in 0..epochs {
        let mut order: Vec<_> = examples.iter().collect();
        order.shuffle(&mut random);
        for example in order {
            let has_room = |batch: &&mut Vec<(&Prepared, f32)>| {
                batch.len() < BATCH_EXAMPLES
                    && batch.iter().map(|(other, _)| other.scored).sum::<usize>() < BATCH_TOKENS
            };
            let drawn = (example, random.random_range(FLOW_TIMES));
            match batches.last_mut().filter(has_room) {
                Some(batch) => batch.push(drawn),
                None => batches.push(vec![drawn]),
            }
        }
    }
    batches
}

impl Lab {
    /// Trains the store's controller further, or a new one, and makes the result the store's. `checked` hears of the
    /// card whenever its history has grown.
    pub fn train_controller(&self, course: &Course, mut checked: impl FnMut(&Card)) -> Result<Arc<Controller>> {
        let _only_trainer = self.store.lock_training()?;
        let parent = if course.fresh { None } else { self.store.controller()? };
        let layer = parent.as_ref().map(|parent| parent.card.layer).or(course.layer).unwrap_or(self.layer_at(DEPTH));
        require!(
            course.layer.is_none_or(|wanted| wanted == layer),
            "the controller works at layer {layer}; only a fresh one can take another"
        );
        let unit = self.profile_with_scale()?.scale.as_ref().and_then(|scale| scale.median_norms.get(layer.0).copied());
        let unit = unit.ok_or_else(|| crate::Error::Invalid(format!("the model has no layer {layer}")))?;
        let checkpoint = self.load_checkpoint(course.checkpoint_policy)?;
        let examples = self.gather_examples(course, parent.as_deref())?;
        let mut descriptions = BTreeMap::new();
        examples.iter().for_each(|example| *descriptions.entry(example.description.clone()).or_insert(0) += 1);
        let lessons = self.prepare_lessons(&examples, &descriptions.keys().collect::<Vec<_>>(), layer)?;

        let (trainer, width, lines) = (self.engine.trainer(), self.engine.config().width, Example::to_lines(&examples));
        let mut network = match &parent {
            Some(parent) => parent.network.clone(),
            None => {
                Network::new(&trainer.layer_mlp(layer)?, (unit / (width as f64).sqrt()) as f32, &lessons.centre(width))
            }
        };
        let rounds = parent.as_ref().map_or(0, |parent| parent.card.rounds) + 1;
        let batches = batches(&lessons.training, course.epochs.unwrap_or(default_epochs(&lessons)), rounds as u64);
        let mut card = Card {
            format_version: file::FORMAT_VERSION,
            binding: self.store.binding().clone(),
            layer,
            shape: network.shape,
            precision: self.engine.precision(),
            descriptions,
            examples: sha256(&lines),
            parent: parent.map(|parent| parent.sha256.clone()),
            rounds,
            steps: batches.len(),
            history: Vec::new(),
        };
        let (mut optimiser, path) = (Optimiser::new(network.shape), self.store.checkpoint_path());
        if let Some((saved, [weights, means, squares])) = checkpoint {
            card.history.clone_from(&saved.history);
            let is_same = Card { binding: card.binding.clone(), ..saved } == card;
            require!(
                is_same,
                "the store has the checkpoint of another training; repeat that training's command to finish it, or {DISCARD_HINT}"
            );
            (network, optimiser) = (weights, Optimiser([means, squares]));
        } else {
            card.history.push(Losses { step: 0, training: None, validation: lessons.validation_loss(self, &network)? });
        }
        checked(&card);

        let (first, between) = (
            card.history.last().map_or(0, |losses| losses.step),
            card.steps.div_ceil(CHECKS).min(STEPS_BETWEEN_CHECKS),
        );
        let (mut gradient, mut recent) = (Network::zeros(network.shape), Vec::new());
        for (done, batch) in batches.iter().enumerate().skip(first) {
            self.progress.items("Training", done - first, card.steps - first);
            recent.push(lessons.gradient(&trainer, &network, batch, &mut gradient)?);
            let is_finite = optimiser.step(self.engine.pool(), &mut network, &gradient, [done, card.steps]);
            require!(is_finite, "training diverged at step {}; the store's controller is as it was", done + 1);
            if (done + 1) % between == 0 || done + 1 == card.steps {
                let (training, validation) =
                    (Some(stats::mean(&std::mem::take(&mut recent))), lessons.validation_loss(self, &network)?);
                card.history.push(Losses { step: done + 1, training, validation });
                crate::write_atomically(
                    &path,
                    &file::write(&card, &[&network, &optimiser.0[0], &optimiser.0[1]]).in_file(&path)?,
                )?;
                checked(&card);
            }
        }
        self.progress.items("Training", 1, 1);
        course
            .subjects
            .iter()
            .try_for_each(|subject| self.store.put_concept(&subject.concept_name, &subject.concept))?;
        self.store.put_controller(&file::write(&card, &[&network]).in_file(&path)?, &lines)
    }

    /// Returns the checkpoint's card, with its weights and the optimiser's two moments.
    fn load_checkpoint(&self, policy: CheckpointPolicy) -> Result<Option<(Card, [Network; 3])>> {
        let bytes = if policy == CheckpointPolicy::Discard { None } else { self.store.read_checkpoint()? };
        let checkpoint = bytes.map(|bytes| file::read(&bytes)).transpose();
        let checkpoint =
            checkpoint.map_err(|cause| format!("{cause}; {DISCARD_HINT}")).in_file(&self.store.checkpoint_path())?;
        // A training that was killed after it stored its controller leaves a checkpoint with nothing more in it.
        let is_stored = |card: &Card| self.store.controller().ok().flatten().is_some_and(|stored| stored.card == *card);
        let checkpoint = checkpoint.filter(|(card, _)| !is_stored(card));
        require!(
            checkpoint.is_some() || policy != CheckpointPolicy::Require,
            "there is no checkpoint to resume; leave out --resume to start"
        );
        Ok(checkpoint)
    }

    /// The parent's examples, so that it forgets nothing, then the user's, then new ones of the subjects.
    fn gather_examples(&self, course: &Course, parent: Option<&Controller>) -> Result<Vec<Example>> {
        // Faults in what the user gave are found before any work is done.
        for example in &course.examples {
            self.description_tokens(&example.description)?;
            self.example_tokens(example)?;
        }
        let mut examples = parent.map_or(Ok(Vec::new()), |parent| self.store.examples(&parent.card.examples))?;
        examples.extend(course.examples.iter().cloned());
        let round = parent.map_or(0, |parent| parent.card.rounds);
        examples.extend(self.make_examples(course.subjects, course.effort, round, course.judge)?);
        let mut seen = HashSet::new();
        examples.retain(|example| seen.insert(example.clone()));
        require!(!examples.is_empty(), "there is nothing to train on; name a concept, or give examples");
        Ok(examples)
    }
}

/// Few examples need more passes, for the optimiser to get anywhere.
fn default_epochs(lessons: &Lessons) -> usize {
    const LEAST_STEPS: usize = 40;
    (LEAST_STEPS * BATCH_EXAMPLES).div_ceil(lessons.training.len()).clamp(2, 8)
}
