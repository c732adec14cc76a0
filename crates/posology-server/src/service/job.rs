//! Checking a request, and turning it into requests for the engine.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use posology_engine::Request;
use posology_lab::Mode;
use serde_json::Value;

use super::choice::{ChoiceWriter, Style};
use super::compatibility::{is_no_op, normalize_request};
use super::decoding::Decoding;
use super::flow_control::FlowControl;
use super::footprint::{ReplyMemory, Retention, estimate_choice_bytes, estimate_tool_argument_bytes};
use super::grammar::Grammar;
use super::steering::Steering;
use super::tools::ToolUse;
use super::{Endpoint, Service, prompt, qualified, random_id, unix_time};
use crate::error::require;
use crate::wire::{self, GenerationRequest, Prompt, Response, SteeringReport, Usage};
use crate::work::{Reservation, Reserved, TREE_COPY_COUNT, reserve};
use crate::{ApiError, limits};

/// A request that is checked and resolved, with its places in the queue.
pub struct Job {
    /// The reply with no choices yet, and with the usage of the prompts.
    pub(super) head: Response,
    pub(super) choices: Vec<(Request, ChoiceWriter)>,
    pub(super) choices_per_prompt: usize,
    pub(super) stream: bool,
    pub(super) usage_chunk: bool,
    pub(super) flow_control: Arc<FlowControl>,
    pub(super) memory: ReplyMemory,
}

impl Service {
    /// It blocks while a built-in concept is extracted on its first use.
    pub fn prepare(&self, endpoint: Endpoint, body: Value) -> Result<Job, ApiError> {
        let body = Reserved { value: body, memory: Reservation::unlimited() };
        self.prepare_within_budget(endpoint, body, Retention::Whole, None)
    }

    /// As [`Service::prepare`]. With a `pause_flag`, the choices get a fair share of the batch, and are paused while their
    /// events go unread.
    pub(super) fn prepare_within_budget(
        &self,
        endpoint: Endpoint,
        Reserved { value: body, mut memory }: Reserved<Value>,
        retention: Retention,
        pause_flag: Option<Arc<AtomicBool>>,
    ) -> Result<Job, ApiError> {
        let body_bytes = memory.get_bytes();
        let mut request: GenerationRequest = wire::parse(body)?;
        refuse_unsupported(&request, endpoint)?;
        let n = choices_per_prompt(&request)?;
        let (engine, tokenizer) = (self.lab.engine(), self.lab.engine().tokenizer());
        normalize_request(&mut request, tokenizer);
        memory.grow(estimate_tool_argument_bytes(&request), "send smaller `arguments` in `tool_calls`")?;
        let tool_use = ToolUse::of(&request, tokenizer.get_tool_template())?;
        let thinks = tokenizer.thinks_with(&request.chat_template_kwargs).filter(|_| endpoint == Endpoint::Chat);
        let evidence =
            self.is_qualified_only.then(|| qualified::screen(&self.lab, &mut request)).transpose()?.flatten();
        // A record derives the template's time from the response's, so both come from one reading of the clock.
        let created = unix_time();
        let (prompts, facts) = prompt::contexts(&self.lab, endpoint, &mut request, &tool_use, created)?;
        let decoding = Decoding::of(&self.lab, endpoint, &mut request, &tool_use)?;

        // All that is quick is checked before any concept is extracted.
        for prompt in &prompts {
            let has_work = decoding.max_tokens > 0 || prompt.tokens.len() != 1;
            require!(has_work, "prompt", "it is one token, and the first token of a text cannot be scored");
            engine.check(&decoding.request(&prompt.tokens, 0))?;
        }
        let places = reserve(&self.queue, n * prompts.len(), "requests")?;
        let grammar = Grammar::of(&self.vocabulary, request.response_format.take(), &tool_use, &mut memory)?;
        let can_end = grammar.is_none() || !request.ignore_eos;
        require!(can_end, "ignore_eos", "a reply that has a format must be able to end");
        if decoding.alternatives.is_some() {
            self.vocabulary.table()?;
        }
        let steering = Steering::resolve(&self.lab, request.steering, &decoding, thinks, !facts.is_empty())?;
        evidence.iter().try_for_each(|evidence| evidence.admit(&steering.applied[0]))?;
        let is_adaptive = steering.applied.iter().any(|applied| applied.mode == Mode::Adaptive);
        require!(!(is_adaptive && decoding.scores_prompt), "echo", "a prompt cannot be scored under adaptive steering");

        let prompt_tokens = prompts.iter().map(|prompt| prompt.tokens.len()).sum();
        let head = self.head(endpoint, created, prompt_tokens, &decoding, &steering);
        let (alternatives, phrase) = (decoding.alternatives, decoding.phrase.clone());
        let vocabulary = Arc::clone(&self.vocabulary);
        let style = Arc::new(Style {
            endpoint,
            alternatives,
            scores_prompt: decoding.scores_prompt,
            steering,
            facts,
            phrase,
            vocabulary,
        });
        // Tokenising and compiling are over. Of the body, only the journal's copy outlives this function.
        memory.shrink_to(if retention == Retention::Recorded { body_bytes / TREE_COPY_COUNT } else { 0 });
        let grammar_bytes = grammar.as_ref().map_or(0, |grammar| grammar.heap_bytes);
        let mut choices = Vec::new();
        for (index, prompt) in prompts.iter().flat_map(|prompt| std::iter::repeat_n(prompt, n)).enumerate() {
            let taps = style.steering.taps.clone();
            let mut steered =
                Request { taps, group_pause_flag: pause_flag.clone(), ..decoding.request(&prompt.tokens, index % n) };
            prompt.steer(&style.steering.plans, &mut steered);
            memory.grow(estimate_choice_bytes(&steered) + grammar_bytes, "lower `n`, or send fewer prompts")?;
            if let Some(generation) = &mut steered.generation {
                generation.halts.clone_from(&style.steering.halts);
                generation.constraint = grammar.as_ref().map(Grammar::instance);
            }
            engine.check(&steered)?;
            choices
                .push((steered, ChoiceWriter::new(index, Arc::clone(&style), tool_use.parser(), prompt, request.echo)));
        }
        let usage_chunk = request.stream_options.include_usage.unwrap_or(false);
        let flow_control = Arc::new(FlowControl::new(pause_flag, memory.create_sibling(), places));
        let requests = choices.iter().map(|(request, _)| request);
        let memory = ReplyMemory::reserve(memory, requests, &style, engine.config(), engine.context(), retention)?;
        Ok(Job { head, choices, choices_per_prompt: n, stream: request.stream, usage_chunk, flow_control, memory })
    }

    fn head(
        &self,
        endpoint: Endpoint,
        created: u64,
        prompt_tokens: usize,
        decoding: &Decoding,
        steering: &Steering,
    ) -> Response {
        let (prefix, object) = match endpoint {
            Endpoint::Chat => ("chatcmpl-", "chat.completion"),
            Endpoint::Completions => ("cmpl-", "text_completion"),
        };
        Response {
            id: random_id(prefix),
            object,
            created,
            model: self.lab.checkpoint().name().into(),
            system_fingerprint: format!("{:.12}-{}", self.lab.store().binding().sha256, self.lab.engine().precision()),
            choices: Vec::new(),
            usage: Some(Usage { prompt_tokens, ..Usage::default() }),
            steering: SteeringReport {
                applied: Arc::clone(&steering.applied),
                budget: steering.budget,
                voice: decoding.voice.clone(),
                seed: decoding.sampling.seed,
                ..SteeringReport::default()
            },
        }
    }
}

/// Prompts are counted before any is tokenised, since each of them gets its own copy of the facts.
fn choices_per_prompt(request: &GenerationRequest) -> Result<usize, ApiError> {
    let prompts = match &request.prompt {
        Some(Prompt::Texts(texts)) => texts.len(),
        Some(Prompt::TokenLists(lists)) => lists.len(),
        Some(Prompt::Text(_) | Prompt::Tokens(_)) | None => 1,
    };
    let (n, most) = (request.n.unwrap_or(1), limits::CHOICES);
    let param = if prompts > most { "prompt" } else { "n" };
    require!((1..=most).contains(&n.saturating_mul(prompts)), param, "a request may have from 1 to {most} choices");
    Ok(n)
}

fn refuse_unsupported(request: &GenerationRequest, endpoint: Endpoint) -> Result<(), ApiError> {
    wire::refuse_others(&request.others, |key, value| is_no_op(key, value, request))?;
    for (param, is_given, only) in [
        ("messages", request.messages.is_some(), Endpoint::Chat),
        ("tools", !request.tools.is_empty(), Endpoint::Chat),
        ("chat_template_kwargs", !request.chat_template_kwargs.is_empty(), Endpoint::Chat),
        ("prompt", request.prompt.is_some(), Endpoint::Completions),
        ("echo", request.echo, Endpoint::Completions),
    ] {
        require!(!is_given || endpoint == only, param, "this endpoint does not take it");
    }
    Ok(())
}
