//! Halt rules, as the engine takes them.

use indexmap::IndexMap;
use posology_engine::{Halt, Signal, Threshold};
use posology_lab::profile::ProbeGrade;
use posology_lab::{Lab, Name, NamedProbe, ProbeSpec, axis};

use crate::ApiError;
use crate::error::require;
use crate::wire::HaltRule;

const FIELD: &str = "steering.halt";
pub(crate) const READOUT: &str = "readout:";

/// The probe that must be read for a rule. A readout names an axis.
pub(crate) fn watched_probe(lab: &Lab, HaltRule { signal, .. }: &HaltRule) -> Result<Option<ProbeSpec>, ApiError> {
    if let Some(name) = signal.strip_prefix(READOUT) {
        let exact = name.parse().ok().filter(|exact| lab.check_axis(exact).is_ok());
        let name: Name = exact.map_or_else(|| name.strip_suffix("-axis").unwrap_or(name).parse(), Ok)?;
        lab.check_axis(&name)?;
        return Ok(Some(axis::vector_name(&name)?.into()));
    }
    let probe = signal.strip_prefix("probe:").map(str::parse).transpose()?;
    require!(
        probe.is_some() || plain_signal(signal).is_some(),
        FIELD,
        "the signal {signal:?} is not probe:NAME, readout:NAME, entropy, logprob or repetition"
    );
    Ok(probe)
}

fn plain_signal(name: &str) -> Option<Signal> {
    match name {
        "entropy" => Some(Signal::Entropy),
        "logprob" => Some(Signal::Logprob),
        "repetition" => Some(Signal::Repetition),
        _ => None,
    }
}

/// In the rule's own unit.
pub(super) fn threshold(rule: &HaltRule) -> Result<Threshold, ApiError> {
    require!(rule.for_tokens != Some(0), FIELD, "for_tokens must be at least 1");
    // Outside its signal's range a limit is in the wrong unit, and the rule would never or always be met.
    let (range, unit) = match plain_signal(&rule.signal) {
        Some(Signal::Entropy) => (0.0..=f32::INFINITY, "nats, from 0 up"),
        Some(Signal::Logprob) => (f32::NEG_INFINITY..=0.0, "a log-probability, from 0 down"),
        Some(Signal::Repetition) => (0.0..=1.0, "a share, from 0 to 1"),
        _ if rule.signal.starts_with(READOUT) => (f32::NEG_INFINITY..=f32::INFINITY, "standard deviations"),
        _ => (-1.0..=1.0, "a cosine, from -1 to 1"),
    };
    let is_in_range = rule.above.iter().chain(&rule.below).all(|limit| range.contains(limit));
    require!(is_in_range, FIELD, "the limit is outside the range of {}, which is {unit}", rule.signal);
    match (rule.above, rule.below) {
        (Some(value), None) => Ok(Threshold::Above(value)),
        (None, Some(value)) => Ok(Threshold::Below(value)),
        _ => Err(ApiError::field(FIELD, "a rule takes one of above and below")),
    }
}

pub(super) fn halt(
    rule: &HaltRule,
    watched: Option<&ProbeSpec>,
    mut threshold: Threshold,
    probes: &IndexMap<String, NamedProbe>,
) -> Result<Halt, ApiError> {
    let probe = watched.and_then(|spec| probes.get_index_of(&spec.to_string())).map(Signal::Probe);
    let signal = probe.or(plain_signal(&rule.signal));
    let signal = signal.ok_or_else(|| ApiError::field(FIELD, "a rule watches one layer, as in probe:NAME@8"))?;
    // The engine watches cosines.
    match standardisation(rule, signal, probes) {
        Some(grade) => {
            let (Threshold::Above(limit) | Threshold::Below(limit)) = &mut threshold;
            *limit = grade.cosine((*limit).into()) as f32;
        }
        None => require!(!rule.signal.starts_with(READOUT), FIELD, "{} names a vector that is no axis's", rule.signal),
    }
    Ok(Halt { signal, threshold, for_tokens: rule.for_tokens.unwrap_or(1) })
}

/// The standardisation of a rule that watches a readout.
pub(super) fn standardisation(
    rule: &HaltRule,
    signal: Signal,
    probes: &IndexMap<String, NamedProbe>,
) -> Option<ProbeGrade> {
    match signal {
        Signal::Probe(index) if rule.signal.starts_with(READOUT) => probes[index].grade,
        _ => None,
    }
}
