//! Given replies under several variants of steering, as one batch.
//!
//! The layers below the first that is steered or read are run once for each text, and every variant starts from there.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use posology_engine::{Arithmetic, Capture, Completion, Layer, Pooling, Probe, Request, Residuals, Taps};

use crate::encoding::Encoded;
use crate::push::Push;
use crate::{Error, Estimate, Lab, Result};

/// Reply tokens whose plain logits are in memory at once,
const REFERENCE_TOKENS: usize = 512;
/// and tokens whose residuals are.
const RESIDUAL_TOKENS: usize = 8192;

/// Pushes that are applied together.
pub(crate) type Variant = Vec<Push>;

/// What one variant does to one reply.
#[derive(Clone, Default)]
pub(crate) struct Effect {
    pub(crate) tokens: f64,
    /// KL(plain ‖ steered) in nats, summed over the tokens; as is `surprise`, the negative log-probability.
    pub(crate) divergence: f64,
    pub(crate) surprise: f64,
    /// Each probe's mean cosine.
    pub(crate) cosines: Vec<f64>,
}

/// An effect for each text.
pub(crate) struct Effects {
    pub(crate) plain: Vec<Effect>,
    pub(crate) steered: Vec<Vec<Effect>>,
}

/// The mean KL a token.
pub(crate) fn divergence(effects: &[Effect]) -> Estimate {
    Estimate::ratio(&effects.iter().map(|effect| (effect.divergence, effect.tokens)).collect::<Vec<_>>())
}

/// For each key, the index of the first that equals it.
fn first_equal<K: Eq + Hash>(keys: impl Iterator<Item = K>) -> Vec<usize> {
    let mut first = HashMap::new();
    keys.enumerate().map(|(index, key)| *first.entry(key).or_insert(index)).collect()
}

impl Effect {
    fn of(completion: &Completion, probes: &[Probe]) -> Self {
        let (tokens, captures) = (&completion.tokens, &completion.outcome.captures);
        Self {
            tokens: tokens.len() as f64,
            divergence: tokens.iter().filter_map(|token| token.divergence).sum(),
            surprise: -tokens.iter().filter_map(|token| token.logprob).map(f64::from).sum::<f64>(),
            cosines: probes.iter().zip(captures).map(|(probe, read)| probe.direction.dot(&read.layers[0])).collect(),
        }
    }
}

impl Lab {
    /// Each text is steered as it would be served. Activations are f32, since rounding would drown a small KL.
    pub(crate) fn effects(
        &self,
        task: &str,
        texts: &[Encoded],
        variants: &[Variant],
        probes: &[Probe],
    ) -> Result<Effects> {
        let touched = variants.iter().flatten().map(|push| push.layer).chain(probes.iter().map(|probe| probe.layer));
        let first_layer = touched.min().unwrap_or(Layer(0));
        let first_alike = first_equal(variants.iter().map(|pushes| pushes.iter().map(Push::key).collect::<Vec<_>>()));
        let distinct: Vec<_> = (0..variants.len()).filter(|&variant| first_alike[variant] == variant).collect();

        let longest = |length: fn(&Encoded) -> usize| texts.iter().map(length).max().unwrap_or(1).max(1);
        let group_size = (REFERENCE_TOKENS / longest(|text| text.tokens.len() - text.reply_start))
            .min(RESIDUAL_TOKENS / longest(|text| text.tokens.len()))
            .max(1);
        let (mut plain, mut steered) = (Vec::new(), vec![vec![Effect::default(); texts.len()]; variants.len()]);
        let (mut done, total) = (0, texts.len() * distinct.len());
        for group in texts.chunks(group_size) {
            self.progress.items(task, done, total);
            let starts = self.residuals(group, first_layer)?;
            let request = |index: usize, pushes: &[Push], taps: Taps| {
                let (text, prompt) = (&group[index], group[index].reply_start);
                let read = |probe: &Probe| Capture {
                    layers: vec![probe.layer],
                    positions: text.read.clone(),
                    pooling: Pooling::MeanUnit,
                };
                Request {
                    scored: text.tokens.len() - prompt,
                    interventions: pushes.iter().map(|push| push.after(prompt)).collect(),
                    taps: Taps { softmax: true, ..taps },
                    captures: probes.iter().map(read).collect(),
                    start: Some(starts[index].clone()),
                    ..self.exact(text, prompt)
                }
            };
            let with_logits = |index| request(index, &[], Taps { logits: true, ..Taps::default() });
            let (first, mut references) = (plain.len(), Vec::<Arc<[f32]>>::new());
            for completion in self.engine.run_all((0..group.len()).map(with_logits), |_| ())? {
                plain.push(Effect::of(&completion, probes));
                references.push(completion.tokens.into_iter().flat_map(|token| token.logits).collect());
            }
            let locate = |index: usize| (index / distinct.len(), distinct[index % distinct.len()]);
            let against_plain = |(text, variant): (usize, usize)| {
                request(
                    text,
                    &variants[variant],
                    Taps { reference: Some(Arc::clone(&references[text])), ..Taps::default() },
                )
            };
            let requests = (0..group.len() * distinct.len()).map(locate).map(against_plain);
            self.engine.run_each(requests, |index, completion| {
                let (text, variant) = locate(index);
                steered[variant][first + text] = Effect::of(&completion, probes);
                done += 1;
                self.progress.items(task, done, total);
                Ok::<_, Error>(())
            })?;
        }
        Ok(Effects { plain, steered: first_alike.into_iter().map(|variant| steered[variant].clone()).collect() })
    }

    /// For each variant, the mean KL from the plain model.
    pub(crate) fn divergences(&self, task: &str, texts: &[Encoded], variants: &[Variant]) -> Result<Vec<Estimate>> {
        Ok(self.effects(task, texts, variants, &[])?.steered.iter().map(|effects| divergence(effects)).collect())
    }

    fn exact(&self, text: &Encoded, shared_tokens: usize) -> Request {
        let (arithmetic, priority) = (Arithmetic::F32, self.priority);
        Request {
            tokens: text.tokens.clone(),
            shared_tokens: Some(shared_tokens),
            arithmetic,
            priority,
            ..Request::default()
        }
    }

    /// One layer's output over each whole text. A prompt that several have is read once.
    fn residuals(&self, texts: &[Encoded], layer: Layer) -> Result<Vec<Residuals>> {
        let readers = first_equal(texts.iter().map(|text| &text.tokens[..text.reply_start]));
        let request = |(index, text): (usize, &Encoded)| {
            let positions = if readers[index] == index { 0 } else { text.reply_start }..text.tokens.len();
            let captures = vec![Capture { layers: vec![layer], positions, pooling: Pooling::Each }];
            Request { captures, ..self.exact(text, text.reply_start) }
        };
        let read = self.engine.run_all(texts.iter().enumerate().map(request), |_| ())?;
        let values = |index: usize| &read[index].outcome.captures[0].layers[0];
        let whole = |index: usize| {
            let missing = texts[index].tokens.len() * self.engine.config().width - values(index).len();
            Residuals { layer, values: [&values(readers[index])[..missing], values(index)].concat().into() }
        };
        Ok((0..texts.len()).map(whole).collect())
    }
}
