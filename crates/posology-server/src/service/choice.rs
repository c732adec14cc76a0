//! Turning one choice's events into chunks.

use std::collections::VecDeque;
use std::sync::Arc;

use posology_engine::{Finish, Outcome, Phrase, Token, TokenRecord};
use posology_lab::facts::Context;

use super::completion_logprobs::CompletionLogprobs;
use super::page_map::PageMap;
use super::steering::Steering;
use super::tools::CallParser;
use super::vocabulary::Vocabulary;
use super::{Endpoint, random_id};
use crate::wire::{
    Choice, ChoiceLogprobs, FactUsed, FinishReason, Halted, Logprob, PhraseReport, ReplyMessage, SteeringReport,
    TokenLogprob, TokenReport, ToolCall,
};

/// What all choices of a request have in common.
pub(super) struct Style {
    pub(super) endpoint: Endpoint,
    /// For `logprobs`, if they are wanted.
    pub(super) alternatives: Option<usize>,
    pub(super) scores_prompt: bool,
    pub(super) steering: Steering,
    pub(super) facts: Vec<FactUsed>,
    pub(super) phrase: Option<Phrase>,
    pub(super) vocabulary: Arc<Vocabulary>,
}

pub(super) struct ChoiceWriter {
    index: usize,
    style: Arc<Style>,
    calls: Option<CallParser>,
    calls_made: usize,
    has_begun: bool,
    /// The text of an echoed prompt, until it is sent.
    echo: String,
    /// The tokens of an echoed prompt whose records are still to come.
    scored: VecDeque<Token>,
    /// The report of the last scored token, until the forward pass at its own position has run.
    pending_report: Option<TokenReport>,
    completion_logprobs: CompletionLogprobs,
    pub(super) generated: usize,
    /// How many tokens of the phrase the reply began with.
    matched: usize,
    pages: PageMap,
}

impl ChoiceWriter {
    pub(super) fn new(
        index: usize,
        style: Arc<Style>,
        calls: Option<CallParser>,
        prompt: &Context,
        echoes: bool,
    ) -> Self {
        let echoed = echoes.then_some(&prompt.tokens);
        let echo = echoed.map(|tokens| style.vocabulary.tokenizer.decode(tokens)).unwrap_or_default();
        let scored = echoed.filter(|_| style.scores_prompt).cloned().unwrap_or_default();
        let completion_logprobs = match style.alternatives {
            Some(_) => CompletionLogprobs::new(&style.vocabulary, &scored, &echo),
            None => CompletionLogprobs::default(),
        };
        Self {
            index,
            style,
            calls,
            calls_made: 0,
            has_begun: false,
            echo,
            scored: scored.into(),
            pending_report: None,
            completion_logprobs,
            generated: 0,
            matched: 0,
            pages: PageMap::new(prompt),
        }
    }

    /// The chunk for one token. Its record goes into `report`.
    pub(super) fn token(&mut self, record: TokenRecord, report: &mut SteeringReport) -> Choice {
        if !self.has_begun {
            report.probes = self.style.steering.probes_used();
            report.facts.clone_from(&self.style.facts);
        }
        // Nothing predicts the first token of a prompt.
        let first = if self.has_begun { None } else { self.scored.pop_front() };
        let is_generated = self.scored.pop_front().is_none();
        // The pass that predicts this token is the one at the previous token's position.
        if let Some(pending) = self.pending_report.take() {
            report.prompt_tokens.push(self.style.steering.add_activations(pending, &record));
        }
        if is_generated && self.style.steering.taps.last_position {
            return self.chunk("", false);
        }
        let logprobs = self.style.alternatives.map(|count| self.logprobs(first, &record, count));
        let choice = Choice { logprobs, ..self.chunk(&record.delta, false) };
        if is_generated {
            let forced = self.style.phrase.as_ref().and_then(|phrase| phrase.tokens.get(self.generated));
            self.matched += usize::from(self.matched == self.generated && forced == Some(&record.id));
            self.generated += 1;
            self.pages.add(&record.pages);
            report.tokens.push(self.style.steering.report(record, &self.style.vocabulary.tokenizer));
        } else if self.style.steering.observes() {
            let scored = self.style.steering.report_scored_token(record, &self.style.vocabulary.tokenizer);
            if self.style.steering.reads_activations() {
                self.pending_report = Some(scored);
            } else {
                report.prompt_tokens.push(scored);
            }
        }
        choice
    }

    /// The last chunk. What is known only of the whole reply goes into `report`.
    pub(super) fn finish(&mut self, outcome: &Outcome, report: &mut SteeringReport) -> Choice {
        let choice = self.chunk("", true);
        let (reason, halted) = match outcome.finish {
            Finish::Halted { rule, value } => {
                let (rule, value) = self.style.steering.halted(rule, value);
                let halted = Halted { rule, value, token: self.generated - 1 };
                (FinishReason::ContentFilter, Some(halted))
            }
            Finish::Length | Finish::Read => (FinishReason::Length, None),
            _ if self.calls_made > 0 => (FinishReason::ToolCalls, None),
            Finish::EndToken | Finish::StopString => (FinishReason::Stop, None),
        };
        report.halted = halted;
        report.pages = self.pages.report(outcome.cached_tokens);
        report.phrase = self
            .style
            .phrase
            .as_ref()
            .map(|phrase| PhraseReport { tokens: phrase.tokens.len(), matched: self.matched });
        Choice { finish_reason: Some(reason), ..choice }
    }

    fn chunk(&mut self, text: &str, is_last: bool) -> Choice {
        let role = (!std::mem::replace(&mut self.has_begun, true)).then_some("assistant");
        let choice = Choice { index: self.index, ..Choice::default() };
        if self.style.endpoint == Endpoint::Completions {
            return Choice { text: Some(std::mem::take(&mut self.echo) + text), ..choice };
        }
        let (content, calls) =
            self.calls.as_mut().map_or_else(|| (text.into(), Vec::new()), |parser| parser.push(text, is_last));
        let call = |(index, function)| ToolCall { index, id: random_id("call_"), kind: "function", function };
        let tool_calls: Vec<_> = (self.calls_made..).zip(calls).map(call).collect();
        self.calls_made += tool_calls.len();
        Choice { delta: Some(ReplyMessage { role, content: Some(content), tool_calls }), ..choice }
    }

    fn logprobs(&mut self, first: Option<Token>, record: &TokenRecord, alternatives: usize) -> ChoiceLogprobs {
        let vocabulary = &self.style.vocabulary;
        if self.style.endpoint == Endpoint::Completions {
            return self.completion_logprobs.build_entries(vocabulary, first, record, alternatives);
        }
        let entry = |id, logprob| {
            let bytes = vocabulary.bytes(id);
            Logprob { token: String::from_utf8_lossy(bytes).into_owned(), logprob, bytes: bytes.to_vec() }
        };
        let top_logprobs = record
            .top_k
            .iter()
            .take(alternatives)
            .map(|alternative| entry(alternative.id, alternative.logprob))
            .collect();
        let token = TokenLogprob { chosen: entry(record.id, record.logprob.unwrap_or_default()), top_logprobs };
        // As in OpenAI's replies, the end token is not part of the content.
        let is_end = vocabulary.tokenizer.end_tokens().contains(&record.id);
        ChoiceLogprobs::Chat { content: if is_end { Vec::new() } else { vec![token] } }
    }
}
