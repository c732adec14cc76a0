//! The engine's part in training a flow: the loss on a batch of replies, and its gradient. The model stays frozen.

use std::ops::Range;
use std::sync::Arc;

use posology_compute::{Dense, Flow};

use crate::{Engine, Layer, RequestError, Token};

/// A reply that a flow should make likely.
#[derive(Clone)]
pub struct Lesson {
    /// The prompt, then the reply.
    pub tokens: Vec<Token>,
    /// How many of them are the reply.
    pub scored: usize,
    /// The output of the flow's layer at each position, unsteered.
    pub residuals: Arc<[f32]>,
    pub flow: Arc<Flow>,
}

impl Lesson {
    /// The positions that choose the reply's tokens.
    pub fn steered(&self) -> Range<usize> {
        self.tokens.len() - self.scored - 1..self.tokens.len() - 1
    }
}

/// Lessons whose flows share one MLP.
pub struct Batch {
    pub layer: Layer,
    pub lessons: Vec<Lesson>,
    /// The loss is the mean cross-entropy of the replies' tokens, plus this share of the overlap.
    pub overlap_weight: f32,
}

/// A cue, with the gradients of its keys and its values.
type CueGradient = (Arc<[Dense; 2]>, [Vec<f32>; 2]);

/// Each gradient has the layout of its matrix.
pub struct Gradient {
    pub cross_entropy: f64,
    /// The mean cosine between the mean velocities of lessons with different cues.
    pub overlap: f64,
    /// One for each lesson.
    pub clocks: Vec<Vec<f32>>,
    /// One for each distinct cue.
    pub cues: Vec<CueGradient>,
    pub mlp: [Vec<f32>; 3],
}

/// Holds the memory that training needs, until it is dropped. Requests go on meanwhile, between its batches.
pub struct Trainer<'a>(&'a Engine);

impl Engine {
    pub fn trainer(&self) -> Trainer<'_> {
        Trainer(self)
    }
}

impl Trainer<'_> {
    /// A layer's own gate, up and down matrices, for input that is normalised with no gains.
    pub fn layer_mlp(&self, layer: Layer) -> Result<[Dense; 3], RequestError> {
        self.require(layer, true)?;
        self.0.with_model(move |model| Ok(model.layer_mlp(layer)))
    }

    pub fn gradient(&self, batch: Batch) -> Result<Gradient, RequestError> {
        let config = self.0.config();
        let fits = |Lesson { tokens, scored, residuals, flow }: &Lesson| {
            (1..tokens.len()).contains(scored)
                && tokens.iter().all(|&token| (token as usize) < config.vocabulary)
                && residuals.len() == tokens.len() * config.width
                && flow.fits(config.width)
                && Arc::ptr_eq(&flow.mlp, &batch.lessons[0].flow.mlp)
        };
        self.require(batch.layer, !batch.lessons.is_empty() && batch.lessons.iter().all(fits))?;
        self.0.with_model(move |model| model.gradient(&batch))
    }

    fn require(&self, layer: Layer, fits: bool) -> Result<(), RequestError> {
        let problem = || RequestError::Invalid(format!("this model cannot learn these lessons at layer {layer}"));
        (fits && layer.0 < self.0.config().layers).then_some(()).ok_or_else(problem)
    }
}

impl Drop for Trainer<'_> {
    fn drop(&mut self) {
        // An engine that has stopped holds no memory.
        let _ = self.0.with_model(|model| {
            model.end_training();
            Ok(())
        });
    }
}

/// The overlap, and the gradient of its share of the loss at each lesson's velocity.
pub(crate) fn overlap(batch: &Batch, velocities: &[Vec<f32>]) -> (f64, Vec<Vec<f32>>) {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>();
    let lengths: Vec<f64> = velocities.iter().map(|velocity| dot(velocity, velocity).sqrt().max(1e-12)).collect();
    let differ = |&(a, b): &(usize, usize)| !Arc::ptr_eq(&batch.lessons[a].flow.cue, &batch.lessons[b].flow.cue);
    let count = velocities.len();
    let pairs: Vec<_> = (0..count).flat_map(|a| (0..count).map(move |b| (a, b))).filter(differ).collect();
    let (mut mean, mut slopes) = (0.0, vec![vec![0.0; velocities[0].len()]; count]);
    for &(a, b) in &pairs {
        let cosine = dot(&velocities[a], &velocities[b]) / lengths[a] / lengths[b];
        mean += cosine / pairs.len() as f64;
        // Each pair comes in both orders, and here moves only its first.
        let factor = 2.0 * f64::from(batch.overlap_weight) / pairs.len() as f64 / lengths[a];
        for ((slope, &own), &other) in slopes[a].iter_mut().zip(&velocities[a]).zip(&velocities[b]) {
            *slope += (factor * (f64::from(other) / lengths[b] - cosine * f64::from(own) / lengths[a])) as f32;
        }
    }
    (mean, slopes)
}
