//! The one way into the engine.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use posology_compute::{Arithmetic, Direction, EditKind, Flow};

use crate::{Config, Layer, RequestError, Sampling, Token};

/// Some tokens, and all that is to be done to them and read from them.
#[derive(Default)]
pub struct Request {
    pub tokens: Vec<Token>,
    /// How many of the last `tokens` get a record, as if the model had chosen them.
    pub scored: usize,
    /// What to write after `tokens`, if anything.
    pub generation: Option<Generation>,
    /// At each layer, these come before the interventions.
    pub flows: Vec<Flowing>,
    /// Applied in this order, where they share a layer.
    pub interventions: Vec<Intervention>,
    pub easing: Option<Easing>,
    /// What each token's record holds.
    pub taps: Taps,
    pub captures: Vec<Capture>,
    /// Lets variants of one text skip the layers that they share.
    pub start: Option<Residuals>,
    /// Only so many tokens are worth keeping in the cache, where the rest will not recur.
    pub shared_tokens: Option<usize>,
    pub arithmetic: Arithmetic,
    pub priority: Priority,
    /// Requests with the same flag are a group, such as the choices of one API request. Groups share the batch equally.
    /// While the flag is set, the group holds no batch slot and no KV page; it resumes with the same results.
    pub group_pause_flag: Option<Arc<AtomicBool>>,
}

#[derive(Default)]
pub struct Generation {
    /// The reply also ends with the context.
    pub max_tokens: usize,
    pub sampling: Sampling,
    /// The reply ends before the first of these to appear in it.
    pub stop: Vec<String>,
    pub ignore_end_tokens: bool,
    pub halts: Vec<Halt>,
    pub constraint: Option<Box<dyn Constraint>>,
    pub phrase: Option<Phrase>,
    /// The reply goes on from the prompt's own text, so a space at its start is kept.
    pub continues_text: bool,
}

/// How the reply is urged to begin: the next of `tokens` gets a bias, until one of them is passed over.
#[derive(Clone, Debug)]
pub struct Phrase {
    pub tokens: Vec<Token>,
    pub bias: f32,
}

/// A grammar that the reply must follow.
pub trait Constraint: Send {
    /// The tokens that may come next: bit `token % 32` of word `token / 32` is set for each. Missing words are zero.
    fn compute_mask(&mut self) -> Result<Vec<u32>, String>;
    fn accept(&mut self, token: Token) -> Result<(), String>;
}

/// A change to the residual stream. With an amount of zero it writes nothing.
#[derive(Clone, Debug)]
pub struct Intervention {
    pub layer: Layer,
    pub direction: Direction,
    pub kind: EditKind,
    pub amount: f32,
    pub positions: Range<usize>,
    pub feedback: Option<Feedback>,
}

/// A learned change to the residual stream. With a time of zero it writes nothing.
#[derive(Clone, Debug)]
pub struct Flowing {
    pub layer: Layer,
    pub flow: Arc<Flow>,
    pub positions: Range<usize>,
}

/// Scales an intervention's amount, token by token, by what a probe reads.
#[derive(Clone, Debug)]
pub struct Feedback {
    pub probe: Probe,
    /// The cosine that counts as no effect.
    pub baseline: f32,
    /// The cosine that counts as full effect.
    pub pole: f32,
    /// What the intervention itself adds to the cosine at its full amount, which is no effect on the text.
    pub direct: f32,
    pub sensitivity: f32,
    pub floor: f32,
    pub smoothing: f32,
}

/// Weakens interventions, token by token, while attention rests on some pages.
#[derive(Clone, Debug)]
pub struct Easing {
    /// The signal is the largest share of attention that one of these pages has.
    pub pages: Range<usize>,
    /// The signal up to which the next token has the full amounts.
    pub resting: f32,
    /// The signal from which it has the floors.
    pub reading: f32,
    /// The share of the way to the floor that the next token keeps, however low the signal.
    pub hold: f32,
    /// For each intervention, the least share of its amount. With 1 it is not eased.
    pub floors: Vec<f32>,
}

/// Reads the cosine between a layer's output and a direction.
#[derive(Clone, Debug)]
pub struct Probe {
    pub layer: Layer,
    pub direction: Direction,
}

#[derive(Clone, Debug, Default)]
pub struct Taps {
    /// The token's log-probability, and the entropy of the distribution.
    pub softmax: bool,
    pub top_k: usize,
    pub logits: bool,
    /// A row of logits for each scored token, from which its divergence is measured.
    pub reference: Option<Arc<[f32]>>,
    pub probes: Vec<Probe>,
    pub norms: bool,
    pub attention_entropy: bool,
    pub pages: bool,
    /// Without generation, adds a record of the forward pass at the last token. Its `id` repeats that token.
    pub last_position: bool,
}

/// Reads the residual stream at those of some positions that the model runs.
#[derive(Clone, Debug)]
pub struct Capture {
    pub layers: Vec<Layer>,
    pub positions: Range<usize>,
    pub pooling: Pooling,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// Every position's residual, end to end.
    Each,
    /// Every position's length.
    Norms,
    Mean,
    /// The mean of the residuals at unit length. Its projection on a direction is the mean cosine.
    MeanUnit,
}

/// One layer's output at every position, before that layer's interventions.
#[derive(Clone, Debug)]
pub struct Residuals {
    pub layer: Layer,
    pub values: Arc<[f32]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    #[default]
    Foreground,
    /// Takes only a small share of each step while foreground requests run.
    Background,
}

/// Ends a reply once a signal has been past a threshold for some tokens in a row.
#[derive(Clone, Copy, Debug)]
pub struct Halt {
    pub signal: Signal,
    pub threshold: Threshold,
    pub for_tokens: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// An index into [`Taps::probes`].
    Probe(usize),
    Entropy,
    Logprob,
    /// See [`crate::repetition`].
    Repetition,
}

#[derive(Clone, Copy, Debug)]
pub enum Threshold {
    Above(f32),
    Below(f32),
}

impl Generation {
    pub fn greedy(max_tokens: usize) -> Self {
        Self { max_tokens, sampling: Sampling { temperature: 0.0, ..Sampling::default() }, ..Self::default() }
    }
}

impl Request {
    pub fn generate(prompt: Vec<Token>, generation: Generation) -> Self {
        Self { tokens: prompt, generation: Some(generation), ..Self::default() }
    }

    /// Asks for the log-probability of each token of `reply`.
    pub fn score(prompt: &[Token], reply: &[Token]) -> Self {
        let taps = Taps { softmax: true, ..Taps::default() };
        Self { tokens: [prompt, reply].concat(), scored: reply.len(), taps, ..Self::default() }
    }

    pub fn capture(tokens: Vec<Token>, capture: Capture) -> Self {
        Self { tokens, captures: vec![capture], ..Self::default() }
    }

    /// Refuses what the model cannot run, so that nothing later has to check.
    pub(crate) fn validate(&self, config: &Config, context: usize) -> Result<(), RequestError> {
        let require =
            |holds: bool, problem: &str| holds.then_some(()).ok_or_else(|| RequestError::Invalid(problem.into()));
        let length = self.tokens.len();
        require(length > 0, "the prompt is empty")?;
        if length + usize::from(self.generation.is_some()) > context {
            return Err(RequestError::TooLong { tokens: length, context });
        }
        require(self.scored < length, "the first token of a text cannot be scored")?;
        let captures_some =
            self.captures.iter().any(|c| !c.layers.is_empty() && c.positions.start < length.min(c.positions.end));
        require(self.generation.is_some() || self.scored > 0 || captures_some, "the request asks for nothing")?;

        let biased = self.generation.iter().flat_map(|generation| &generation.sampling.logit_bias).map(|bias| &bias.0);
        let phrase = self.generation.as_ref().and_then(|generation| generation.phrase.as_ref());
        let mut named = self.tokens.iter().chain(biased).chain(phrase.iter().flat_map(|phrase| &phrase.tokens));
        if let Some(token) = named.find(|&&token| token as usize >= config.vocabulary) {
            return Err(RequestError::Invalid(format!(
                "token {token} is outside the vocabulary of {}",
                config.vocabulary
            )));
        }

        let feedbacks = || self.interventions.iter().filter_map(|intervention| intervention.feedback.as_ref());
        let probes = self.taps.probes.iter().chain(feedbacks().map(|feedback| &feedback.probe));
        let directions = (self.interventions.iter().map(|intervention| (intervention.layer, &intervention.direction)))
            .chain(probes.map(|probe| (probe.layer, &probe.direction)));
        if let Some(width) = directions.clone().map(|(_, d)| d.values().len()).find(|&width| width != config.width) {
            return Err(RequestError::Invalid(format!("a direction is {width} wide, and the model {}", config.width)));
        }
        let first_layer = self.start.as_ref().map_or(0, |start| start.layer.0);
        let captured = self.captures.iter().flat_map(|capture| capture.layers.iter().copied());
        let mut layers = directions
            .map(|(layer, _)| layer)
            .chain(captured)
            .chain(self.flows.iter().map(|flowing| flowing.layer))
            .chain([Layer(first_layer)]);
        if let Some(layer) = layers.find(|layer| !(first_layer..config.layers).contains(&layer.0)) {
            let last = config.layers - 1;
            return Err(RequestError::Invalid(format!("layer {layer} is outside the layers {first_layer} to {last}")));
        }

        let limit_is_finite = |kind| !matches!(kind, EditKind::Cap { limit } if !limit.is_finite());
        let is_finite = |i: &Intervention| i.amount.is_finite() && limit_is_finite(i.kind);
        require(self.flows.iter().all(|f| f.flow.fits(config.width)), "a controller does not fit the model")?;
        let has_times = self.flows.iter().all(|flowing| flowing.flow.time.is_finite());
        require(self.interventions.iter().all(is_finite) && has_times, "a strength is too large, or not a number")?;
        require(feedbacks().all(|f| f.pole != f.baseline && f.floor <= 1.0), "a feedback loop has no range")?;
        let eases = |e: &Easing| {
            self.generation.is_some() && e.floors.len() == self.interventions.len() && e.reading > e.resting
        };
        require(
            self.easing.as_ref().is_none_or(eases),
            "easing needs a reply, a range, and a floor for each intervention",
        )?;
        require(phrase.is_none_or(|p| (0.0..=100.0).contains(&p.bias)), "a phrase's bias must be from 0 to 100")?;
        let record_count = self.scored + usize::from(self.taps.last_position);
        let fits = |rows: &Arc<[f32]>| self.generation.is_none() && rows.len() == record_count * config.vocabulary;
        require(self.taps.reference.as_ref().is_none_or(fits), "the reference logits do not match the scored tokens")?;
        if let Some(start) = &self.start {
            require(start.values.len() == length * config.width, "the residuals do not match the tokens")?;
            let needs_lower_layers =
                self.generation.is_some() || self.taps.norms || self.taps.attention_entropy || self.taps.pages;
            require(!needs_lower_layers, "a request that starts from residuals cannot use the layers below them")?;
        }
        if let Some(generation) = &self.generation {
            require(generation.max_tokens > 0, "a reply must be allowed at least 1 token")?;
            require(generation.stop.iter().all(|stop| !stop.is_empty()), "a stop string is empty")?;
            let is_tapped =
                |halt: &Halt| !matches!(halt.signal, Signal::Probe(index) if index >= self.taps.probes.len());
            require(generation.halts.iter().all(is_tapped), "a halt rule watches a probe that is not read")?;
            generation.sampling.validate().map_err(RequestError::Invalid)?;
        }
        Ok(())
    }
}
