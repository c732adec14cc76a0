//! Estimates of the memory that an admitted request takes.

use posology_engine::{Config, Event, PAGE_TOKENS, Request, TokenRecord};

use super::choice::Style;
use crate::ApiError;
use crate::wire::{GenerationRequest, TokenReport};
use crate::work::{Reservation, estimate_tree_bytes};

const REPLY_HINT: &str = "lower `n` or `max_tokens`, request fewer probes, or set `stream`";
/// A reply that may end at any token is admitted for this many, and reserves more as it grows.
const MIN_EXPECTED_TOKENS: usize = 16;
/// A recorded reply is cloned, and converted to JSON text and to a JSON tree twice.
const JOURNAL_COPY_COUNT: usize = 6;

// Each of these covers a value in memory and in the response's JSON.
const MAP_ENTRY_BYTES: usize = 128;
const FLOAT_BYTES: usize = 24;
const ALTERNATIVE_BYTES: usize = 192;
const LOGPROB_BYTES: usize = 320;
const TOKEN_REPORT_BYTES: usize = size_of::<TokenReport>() + 128;
const METADATA_ENTRY_BYTES: usize = 512;

/// The arguments of earlier tool calls are JSON inside strings, which is parsed for the chat template.
pub(super) fn estimate_tool_argument_bytes(request: &GenerationRequest) -> usize {
    let calls = request.messages.iter().flatten().filter_map(|message| message.others.get("tool_calls")?.as_array());
    let arguments = calls.flatten().filter_map(|call| call["function"]["arguments"].as_str());
    arguments.map(|json| estimate_tree_bytes(json.as_bytes())).sum()
}

/// What the engine and a [`super::choice::ChoiceWriter`] hold for one choice.
pub(super) fn estimate_choice_bytes(request: &Request) -> usize {
    let generation_bytes = request.generation.as_ref().map_or(0, |generation| {
        let penalty_bytes = if generation.sampling.repeat_penalty == 1.0 { 0 } else { request.tokens.len() * 48 };
        let phrase_bytes = generation.phrase.as_ref().map_or(0, |phrase| size_of_val(&phrase.tokens[..]));
        let stop_bytes: usize = generation.stop.iter().map(String::len).sum();
        penalty_bytes + phrase_bytes + stop_bytes + size_of_val(&generation.sampling.logit_bias[..])
    });
    let hook_count = request.taps.probes.len() + request.interventions.len();
    (8 << 10) + request.tokens.len() * 16 + hook_count * 128 + generation_bytes
}

/// What an event takes in a reply's buffer.
pub(super) fn estimate_event_bytes(event: &Event) -> usize {
    let Event::Token(record) = event else { return size_of::<Event>() };
    let TokenRecord { top_k, probes, modulations, norms, attention_entropy, pages, .. } = &**record;
    let float_count: usize = [probes, modulations, norms, attention_entropy, pages].map(Vec::len).iter().sum();
    size_of::<Event>() + size_of::<TokenRecord>() + 128 + size_of_val(&top_k[..]) + float_count * size_of::<f32>()
}

/// The reservation of a running request, which grows with the part of its reply that is kept.
pub(super) struct ReplyMemory {
    reservation: Reservation,
    /// What is in use now. The reservation also covers the tokens that are expected.
    used_bytes: usize,
    /// For each token, without its page masses.
    report_bytes: usize,
    logprob_bytes: usize,
    /// How many times each kept byte is counted; 0 for a stream that is not kept.
    copy_count: f64,
}

/// How much of a reply stays in memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Retention {
    /// Each chunk is dropped once it is sent.
    None,
    Whole,
    /// The whole reply, which is also written to the journal.
    Recorded,
}

impl ReplyMemory {
    /// Reserves the smallest reply that `requests` can be expected to give, so that one that cannot fit never starts.
    pub(super) fn reserve<'a>(
        mut reservation: Reservation,
        requests: impl ExactSizeIterator<Item = &'a Request>,
        style: &Style,
        config: &Config,
        context: usize,
        retention: Retention,
    ) -> Result<Self, ApiError> {
        let (steering, taps, choice_count) = (&style.steering, &style.steering.taps, requests.len());
        let probes = steering.probes_used();
        let labels = probes.iter().map(|probe| probe.name.len());
        let labels = labels.chain(steering.applied.iter().map(|applied| 2 * applied.name.to_string().len()));
        let float_count = config.layers * (usize::from(taps.norms) + usize::from(taps.attention_entropy));
        let report_bytes = TOKEN_REPORT_BYTES
            + labels.map(|length| MAP_ENTRY_BYTES + 2 * length).sum::<usize>()
            + float_count * FLOAT_BYTES
            + taps.top_k * ALTERNATIVE_BYTES;
        let logprob_bytes = style.alternatives.map_or(0, |count| LOGPROB_BYTES + count * ALTERNATIVE_BYTES);
        // With several choices, the response repeats the first one's records.
        let response_copy_count = if choice_count > 1 { 1.0 + 1.0 / choice_count as f64 } else { 1.0 };
        let copy_count = match retention {
            Retention::None => 0.0,
            Retention::Whole => response_copy_count,
            Retention::Recorded => response_copy_count * JOURNAL_COPY_COUNT as f64,
        };

        let fact_bytes: usize = style.facts.iter().map(|used| METADATA_ENTRY_BYTES + 2 * used.fact.text.len()).sum();
        let metadata_bytes = fact_bytes + (probes.len() + steering.applied.len()) * METADATA_ENTRY_BYTES;
        let estimate_token_bytes = |request: &Request| {
            let generated_count = request.generation.as_ref().map_or(0, |generation| {
                let max_count = generation.max_tokens.min(context.saturating_sub(request.tokens.len()));
                if generation.ignore_end_tokens { max_count } else { max_count.min(MIN_EXPECTED_TOKENS) }
            });
            let report_count = generated_count + if steering.observes() { request.scored } else { 0 };
            let mean_position = (request.tokens.len() + generated_count).saturating_sub(report_count / 2);
            let page_count = if taps.pages { mean_position / PAGE_TOKENS } else { 0 };
            report_count * (report_bytes + page_count * FLOAT_BYTES)
                + (generated_count + request.scored) * logprob_bytes
        };
        let token_bytes: usize = requests.map(estimate_token_bytes).sum();

        let scale = |bytes: usize| (bytes as f64 * copy_count) as usize;
        let used_bytes = reservation.get_bytes() + metadata_bytes + scale(choice_count * metadata_bytes);
        reservation.grow_to(used_bytes + scale(token_bytes), REPLY_HINT)?;
        Ok(Self { reservation, used_bytes, report_bytes, logprob_bytes, copy_count })
    }

    /// Accounts for keeping one chunk, which has these token records.
    pub(super) fn keep_chunk<'a>(&mut self, reports: impl Iterator<Item = &'a TokenReport>) -> Result<(), ApiError> {
        let report_bytes: usize = reports.map(|report| self.report_bytes + report.pages.len() * FLOAT_BYTES).sum();
        self.used_bytes += ((report_bytes + self.logprob_bytes) as f64 * self.copy_count) as usize;
        self.reservation.grow_to(self.used_bytes, REPLY_HINT)
    }

    /// Gives up the reservation, for the response that is made from the reply.
    pub(super) fn take_reservation(&mut self) -> Reservation {
        let empty = self.reservation.create_sibling();
        std::mem::replace(&mut self.reservation, empty)
    }
}
