//! The `steering` field: what the engine must do for it, and how its records are reported.

use std::mem::take;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use posology_engine::{Halt, Taps, TokenRecord, Tokenizer};
use posology_lab::{Applied, Budget, Controls, Lab, Mode, NamedProbe, Plan, Positions};

use super::decoding::Decoding;
use super::halts::{halt, standardisation, threshold, watched_probe};
use crate::error::require;
use crate::wire::{AlternativeReport, HaltRule, ProbeUsed, SteeringRequest, Telemetry, TokenReport};
use crate::{ApiError, limits};

/// Alternatives in `top_k` telemetry, unless the request gives a number.
const DEFAULT_ALTERNATIVES: usize = 5;

pub(super) struct Steering {
    pub(super) plans: Vec<Plan>,
    pub(super) budget: Option<Budget>,
    pub(super) applied: Arc<[Applied]>,
    /// By their labels.
    probes: IndexMap<String, NamedProbe>,
    telemetry: Vec<Telemetry>,
    rules: Vec<HaltRule>,
    pub(super) halts: Vec<Halt>,
    pub(super) taps: Taps,
}

impl Steering {
    /// It blocks while a built-in concept is extracted.
    pub(super) fn resolve(
        lab: &Lab,
        request: SteeringRequest,
        Decoding { sampling, alternatives, scores_prompt, max_tokens, .. }: &Decoding,
        thinks: Option<bool>,
        has_facts: bool,
    ) -> Result<Self, ApiError> {
        let SteeringRequest { vectors, probes, telemetry, halt: rules, budget_nats, .. } = request;
        // It is searched at every token, so each kind is kept once.
        let telemetry: Vec<_> = Telemetry::ALL.into_iter().filter(|kind| telemetry.contains(kind)).collect();
        require!(vectors.len() <= limits::VECTORS, "steering.vectors", "give at most {}", limits::VECTORS);
        require!(rules.len() <= limits::HALTS, "steering.halt", "give at most {}", limits::HALTS);
        let watched: Vec<_> = rules.iter().map(|rule| watched_probe(lab, rule)).collect::<Result<_, _>>()?;
        let thresholds: Vec<_> = rules.iter().map(threshold).collect::<Result<_, _>>()?;
        let specs: IndexSet<_> = probes.iter().chain(watched.iter().flatten()).collect();
        require!(specs.len() <= limits::PROBES, "steering.probes", "give at most {}", limits::PROBES);
        vectors.iter().try_for_each(|spec| lab.check_steerable(spec))?;
        specs.iter().filter(|spec| spec.sha256.is_none()).try_for_each(|spec| lab.check_known(&spec.name))?;

        // Only now that every name is known is any derived or extracted.
        let mut probes = IndexMap::new();
        for spec in specs {
            probes.extend(lab.probes(spec)?.into_iter().map(|probe| (probe.label.clone(), probe)));
        }
        let halt =
            |((rule, watched), threshold): ((_, &Option<_>), _)| halt(rule, watched.as_ref(), threshold, &probes);
        let halts = rules.iter().zip(&watched).zip(thresholds).map(halt).collect::<Result<_, _>>()?;
        let controls = Controls { vectors: &vectors, budget_nats, has_facts, scores_prompt: *scores_prompt };
        let (plans, budget) = lab.plan_controls(controls, sampling, thinks)?;
        let wants = |kind| telemetry.contains(&kind);
        let top_k = alternatives.filter(|&count| count > 0).or(wants(Telemetry::TopK).then_some(DEFAULT_ALTERNATIVES));
        let taps = Taps {
            softmax: alternatives.is_some() || wants(Telemetry::Logprob) || wants(Telemetry::Entropy),
            top_k: top_k.unwrap_or(0),
            probes: probes.values().map(|named| named.probe.clone()).collect(),
            norms: wants(Telemetry::Norms),
            attention_entropy: wants(Telemetry::AttentionEntropy),
            pages: wants(Telemetry::Pages),
            last_position: *max_tokens == 0 && (!probes.is_empty() || wants(Telemetry::Norms)),
            ..Taps::default()
        };
        let applied = plans.iter().map(|plan| plan.applied.clone()).collect();
        Ok(Self { plans, budget, applied, probes, telemetry, rules, halts, taps })
    }

    /// The rule of this index, and the engine's value of its signal in the rule's own unit.
    pub(super) fn halted(&self, index: usize, value: f32) -> (HaltRule, f32) {
        let grade = standardisation(&self.rules[index], self.halts[index].signal, &self.probes);
        (self.rules[index].clone(), grade.map_or(value, |grade| grade.readout(value.into()) as f32))
    }

    pub(super) fn observes(&self) -> bool {
        !self.probes.is_empty() || !self.telemetry.is_empty()
    }

    /// Whether records hold probes or norms, which a scored token takes from the pass at its own position.
    pub(super) fn reads_activations(&self) -> bool {
        !self.probes.is_empty() || self.taps.norms
    }

    /// Gives `report` the probes, readouts and norms of the forward pass of `record`.
    pub(super) fn add_activations(&self, report: TokenReport, record: &TokenRecord) -> TokenReport {
        let readout = |(probe, &cosine): (&NamedProbe, &f32)| {
            probe.grade.map(|grade| (probe.label.clone(), grade.readout(cosine.into()) as f32))
        };
        TokenReport {
            readouts: self.probes.values().zip(&record.probes).filter_map(readout).collect(),
            probes: self.probes.keys().cloned().zip(record.probes.iter().copied()).collect(),
            norms: record.norms.clone(),
            ..report
        }
    }

    pub(super) fn probes_used(&self) -> Vec<ProbeUsed> {
        let used = |NamedProbe { label, sha256, probe, .. }: &NamedProbe| ProbeUsed {
            name: label.clone(),
            sha256: sha256.clone(),
            layer: probe.layer.0,
        };
        self.probes.values().map(used).collect()
    }

    /// The report of a generated token.
    pub(super) fn report(&self, mut record: TokenRecord, tokenizer: &Tokenizer) -> TokenReport {
        let report = self.report_prediction(&mut record, tokenizer, |_| true);
        self.add_activations(report, &record)
    }

    /// The report of a prompt's token, as yet without [`Steering::add_activations`].
    pub(super) fn report_scored_token(&self, mut record: TokenRecord, tokenizer: &Tokenizer) -> TokenReport {
        record.text = tokenizer.token_text(record.id);
        self.report_prediction(&mut record, tokenizer, |applied| applied.positions == Positions::All)
    }

    /// Moves all but the probes and norms out of `record`. `is_active` selects the vectors that steered its pass.
    fn report_prediction(
        &self,
        record: &mut TokenRecord,
        tokenizer: &Tokenizer,
        is_active: fn(&Applied) -> bool,
    ) -> TokenReport {
        let wants = |kind| self.telemetry.contains(&kind);
        let (mut modulation, mut effective_alpha) = (IndexMap::new(), IndexMap::new());
        // An adaptive vector has one loop for each of its layers, and they all agree.
        let mut loops = record.modulations.as_slice();
        let has_strength = |applied: &Applied| matches!(applied.mode, Mode::Add | Mode::Adaptive | Mode::Flow);
        for applied in self.applied.iter().filter(|applied| has_strength(applied) && is_active(applied)) {
            let mut strength = applied.strength() as f32;
            if applied.mode == Mode::Adaptive {
                modulation.insert(applied.name.clone(), loops[0]);
                strength *= loops[0];
                loops = &loops[applied.layers.len()..];
            }
            if let Some(floor) = applied.ease_floor {
                let share = 1.0 - record.eased * (1.0 - floor as f32);
                modulation.insert(applied.name.clone(), share);
                strength *= share;
            }
            *effective_alpha.entry(applied.name.clone()).or_default() += strength;
        }
        let top_k = record.top_k.iter().filter(|_| wants(Telemetry::TopK));
        TokenReport {
            id: record.id,
            text: take(&mut record.text),
            logprob: record.logprob.filter(|_| wants(Telemetry::Logprob)),
            entropy: record.entropy.filter(|_| wants(Telemetry::Entropy)),
            top_k: top_k
                .map(|a| AlternativeReport { id: a.id, text: tokenizer.token_text(a.id), logprob: a.logprob })
                .collect(),
            modulation,
            effective_alpha,
            attention_entropy: take(&mut record.attention_entropy),
            pages: take(&mut record.pages),
            ..TokenReport::default()
        }
    }
}
