//! How a request's replies are chosen and ended, whatever steers them.

use posology_engine::{Generation, Phrase, Request, Sampling, Token};
use posology_lab::Lab;

use super::tools::{self, ToolUse};
use super::{Endpoint, words};
use crate::error::require;
use crate::wire::{GenerationRequest, Logprobs, Stop, VoiceUsed};
use crate::{ApiError, limits};

/// OpenAI's default for a completion. A chat reply may fill the context.
const COMPLETION_TOKENS: usize = 16;

pub(super) struct Decoding {
    /// With the voice's biases, and the first choice's seed.
    pub(super) sampling: Sampling,
    pub(super) voice: Option<VoiceUsed>,
    pub(super) phrase: Option<Phrase>,
    /// How many each token's `logprobs` has, if they are wanted.
    pub(super) alternatives: Option<usize>,
    pub(super) scores_prompt: bool,
    /// 0 if the prompt is only scored.
    pub(super) max_tokens: usize,
    stop: Vec<String>,
    ignore_end_tokens: bool,
    continues_text: bool,
}

impl Decoding {
    pub(super) fn of(
        lab: &Lab,
        endpoint: Endpoint,
        request: &mut GenerationRequest,
        tool_use: &ToolUse,
    ) -> Result<Self, ApiError> {
        let (alternatives, continues_text) = (alternatives(request)?, endpoint == Endpoint::Completions);
        let is_observed = !request.steering.probes.is_empty() || !request.steering.telemetry.is_empty();
        let scores_prompt = request.echo && (alternatives.is_some() || is_observed);
        let (param, max_tokens) = match (request.max_completion_tokens, request.max_tokens) {
            (Some(most), _) => ("max_completion_tokens", most),
            (None, most) => ("max_tokens", most.unwrap_or(if continues_text { COMPLETION_TOKENS } else { usize::MAX })),
        };
        require!(max_tokens > 0 || scores_prompt, param, "it must be at least 1");
        let mut sampling = sampling(request, lab.engine().default_sampling())?;
        Ok(Self {
            stop: stops(request, tool_use)?,
            voice: request
                .steering
                .voice
                .as_ref()
                .map(|name| words::add_voice(lab, name, &mut sampling))
                .transpose()?,
            phrase: words::phrase(&request.steering, lab.engine())?,
            sampling,
            alternatives,
            scores_prompt,
            max_tokens,
            ignore_end_tokens: request.ignore_eos,
            continues_text,
        })
    }

    /// The unsteered request for a prompt's choice of this index.
    pub(super) fn request(&self, prompt: &[Token], index: usize) -> Request {
        Request {
            tokens: prompt.to_vec(),
            scored: if self.scores_prompt { prompt.len().saturating_sub(1) } else { 0 },
            generation: (self.max_tokens > 0).then(|| Generation {
                max_tokens: self.max_tokens,
                sampling: Sampling { seed: self.sampling.seed.wrapping_add(index as u64), ..self.sampling.clone() },
                stop: self.stop.clone(),
                phrase: self.phrase.clone(),
                ignore_end_tokens: self.ignore_end_tokens,
                continues_text: self.continues_text,
                ..Generation::default()
            }),
            ..Request::default()
        }
    }
}

fn alternatives(request: &GenerationRequest) -> Result<Option<usize>, ApiError> {
    let (param, count) = match request.logprobs {
        Some(Logprobs::Alternatives(count)) => ("logprobs", Some(count)),
        Some(Logprobs::Switch(true)) => ("top_logprobs", Some(request.top_logprobs.unwrap_or(0))),
        Some(Logprobs::Switch(false)) | None => ("top_logprobs", request.top_logprobs.filter(|&count| count > 0)),
    };
    require!(count.unwrap_or(0) <= limits::ALTERNATIVES, param, "give at most {}", limits::ALTERNATIVES);
    Ok(count)
}

fn sampling(request: &GenerationRequest, defaults: &Sampling) -> Result<Sampling, ApiError> {
    let bias = |(token, &bias): (&String, &f32)| match token.parse() {
        Ok(token) => Ok((token, bias)),
        Err(_) => Err(ApiError::field("logit_bias", format!("{token:?} is not a token id"))),
    };
    require!(request.top_k.is_none_or(|k| k >= -1), "top_k", "it cannot be negative");
    require!(request.repeat_last_n.is_none_or(|n| n >= -1), "repeat_last_n", "it must be -1 or more");
    Ok(Sampling {
        temperature: request.temperature.unwrap_or(defaults.temperature),
        top_k: request.top_k.map_or(defaults.top_k, |k| k.max(0) as usize),
        top_p: request.top_p.unwrap_or(defaults.top_p),
        min_p: request.min_p.unwrap_or(defaults.min_p),
        repeat_penalty: request.repeat_penalty.unwrap_or(defaults.repeat_penalty),
        repeat_window: request.repeat_last_n.map_or(defaults.repeat_window, |window| window.try_into().ok()),
        presence_penalty: request.presence_penalty,
        frequency_penalty: request.frequency_penalty,
        logit_bias: request.logit_bias.iter().map(bias).collect::<Result<_, _>>()?,
        // A drawn seed is small enough for JavaScript to send back unchanged.
        seed: match &request.seed {
            None => rand::random::<u32>().into(),
            Some(seed) => seed.as_i128().ok_or_else(|| ApiError::field("seed", "it must be a whole number"))? as u64,
        },
    })
}

fn stops(request: &mut GenerationRequest, tool_use: &ToolUse) -> Result<Vec<String>, ApiError> {
    let mut stops = match request.stop.take() {
        None => Vec::new(),
        Some(Stop::One(stop)) => vec![stop],
        Some(Stop::Many(stops)) => stops,
    };
    let fits = stops.len() <= limits::STOPS && stops.iter().all(|stop| stop.len() <= limits::STOP_BYTES);
    require!(fits, "stop", "give at most {} strings of {} bytes", limits::STOPS, limits::STOP_BYTES);
    stops.retain(|stop| !stop.is_empty());
    if matches!(tool_use, ToolUse::Optional { .. }) && request.parallel_tool_calls == Some(false) {
        stops.push(tools::CLOSE.into());
    }
    Ok(stops)
}
