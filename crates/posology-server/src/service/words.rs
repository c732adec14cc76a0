//! The controls that act on words, not on the residual stream: facts, a voice, and a phrase.

use indexmap::IndexMap;
use posology_engine::{Engine, Phrase, Sampling};
use posology_lab::facts::Fact;
use posology_lab::{Lab, Name};

use crate::error::require;
use crate::wire::{FactUsed, SteeringRequest, VoiceUsed};
use crate::{ApiError, limits};

/// Enough to win under steering, and too little to overrule a token that the model rules out.
const PHRASE_BIAS: f32 = 20.0;

/// The request's own facts, then those that `message` recalls. Each is there once.
pub(super) fn facts(
    lab: &Lab,
    request: &SteeringRequest,
    message: impl FnOnce() -> String,
) -> Result<Vec<FactUsed>, ApiError> {
    require!(request.facts.len() <= limits::FACTS, "steering.facts", "give at most {}", limits::FACTS);
    let mut used = IndexMap::new();
    for text in &request.facts {
        let fact = Fact::new(text).map_err(|error| ApiError::field("steering.facts", error))?;
        used.insert(fact.id.clone(), FactUsed { fact, recalled: false });
    }
    for fact in request.recall.then(|| lab.store().recall(&message())).transpose()?.into_iter().flatten() {
        used.entry(fact.id.clone()).or_insert(FactUsed { fact, recalled: true });
    }
    Ok(used.into_values().collect())
}

/// Adds a voice's biases to the request's own.
pub(super) fn add_voice(lab: &Lab, name: &Name, sampling: &mut Sampling) -> Result<VoiceUsed, ApiError> {
    let voice = lab.voice(name)?;
    let biases = voice.biases(lab.engine().tokenizer())?;
    sampling.logit_bias.extend(&biases);
    Ok(VoiceUsed { sha256: voice.sha256(), name: voice.name, biases })
}

pub(super) fn phrase(request: &SteeringRequest, engine: &Engine) -> Result<Option<Phrase>, ApiError> {
    require!(request.phrase.is_some() || request.phrase_bias.is_none(), "steering.phrase_bias", "it needs a phrase");
    let Some(text) = &request.phrase else { return Ok(None) };
    require!(!text.is_empty(), "steering.phrase", "it is empty");
    let (tokens, context) = (engine.tokenizer().encode_literal(text)?, engine.context());
    require!(
        tokens.len() < context,
        "steering.phrase",
        "it has {} tokens, and the context holds {context}",
        tokens.len()
    );
    Ok(Some(Phrase { tokens, bias: request.phrase_bias.unwrap_or(PHRASE_BIAS) }))
}
