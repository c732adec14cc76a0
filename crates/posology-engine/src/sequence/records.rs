//! Filling a token's record from the taps that were asked for.

use posology_compute::{LogitReduction, Notes, ReadKind, Step, TokenSource, logits};

use super::attention::PageTap;
use super::{Readings, plan_reading};
use crate::{Alternative, Config, Layer, Taps, Token, TokenRecord};

pub(super) struct Recorder {
    taps: Taps,
    norm_layers: usize,
    entropy_layers: usize,
    pages: Option<PageTap>,
}

impl Recorder {
    pub(super) fn new(mut taps: Taps, config: &Config) -> Self {
        taps.top_k = taps.top_k.min(config.vocabulary);
        let layers_if = |tapped| if tapped { config.layers } else { 0 };
        Self {
            norm_layers: layers_if(taps.norms),
            entropy_layers: layers_if(taps.attention_entropy),
            pages: taps.pages.then(|| PageTap::new(config)),
            taps,
        }
    }

    pub(super) fn notes(&self) -> Notes {
        match (self.taps.pages, self.taps.attention_entropy) {
            (true, _) => Notes::Pages,
            (false, true) => Notes::Entropy,
            (false, false) => Notes::None,
        }
    }

    fn needs_reduction(&self) -> bool {
        self.taps.softmax || self.taps.top_k > 0
    }

    fn needs_logits(&self) -> bool {
        self.taps.logits || self.taps.reference.is_some()
    }

    /// `row` is the last of the step's `logit_rows`, and `token` is the one that follows it.
    pub(super) fn plan(&self, position: usize, row: usize, token: TokenSource, step: &mut Step) {
        for probe in &self.taps.probes {
            plan_reading(step, probe.layer, row, ReadKind::Cosine(probe.direction.clone()));
        }
        (0..self.norm_layers).for_each(|layer| plan_reading(step, Layer(layer), row, ReadKind::Norm));
        (0..self.entropy_layers).for_each(|layer| plan_reading(step, Layer(layer), row, ReadKind::AttentionEntropy));
        self.pages.iter().for_each(|tap| tap.plan(position, row, step));
        let logit_row = step.logit_rows.len() - 1;
        if self.needs_reduction() {
            let (output_index, top_k) = (step.readings.len(), self.taps.top_k);
            step.reductions.push(LogitReduction { row: logit_row, output_index, token, top_k });
            step.readings.resize(output_index + LogitReduction::output_count(top_k), 0.0);
        }
        if self.needs_logits() {
            step.returned_logits.push(logit_row as u32);
        }
    }

    /// `index` counts the records before this one.
    pub(super) fn record<'a>(
        &self,
        index: usize,
        position: usize,
        id: Token,
        returned_logits: &mut impl Iterator<Item = &'a [f32]>,
        readings: &mut Readings,
    ) -> Box<TokenRecord> {
        let logits = self.needs_logits().then(|| returned_logits.next()).flatten().unwrap_or_default();
        let mut record = Box::new(TokenRecord {
            id,
            probes: readings.take(self.taps.probes.len()).to_vec(),
            norms: readings.take(self.norm_layers).to_vec(),
            attention_entropy: readings.take(self.entropy_layers).to_vec(),
            pages: self.pages.as_ref().map(|tap| tap.collect(position, readings)).unwrap_or_default(),
            logits: if self.taps.logits { logits.to_vec() } else { Vec::new() },
            divergence: (self.taps.reference.as_ref())
                .map(|rows| logits::kl_divergence(&rows[index * logits.len()..][..logits.len()], logits)),
            ..TokenRecord::default()
        });
        if self.needs_reduction() {
            let outputs = readings.take(LogitReduction::output_count(self.taps.top_k));
            (record.logprob, record.entropy) = (Some(outputs[0]), Some(outputs[1]));
            let alternatives = outputs[2..].as_chunks().0.iter().take_while(|[id, _]| *id >= 0.0);
            record.top_k = alternatives.map(|&[id, logprob]| Alternative { id: id as Token, logprob }).collect();
        }
        record
    }
}
