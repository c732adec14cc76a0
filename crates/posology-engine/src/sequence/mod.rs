//! A request in progress: which of its positions have run, and what the next step owes it.

mod attention;
mod captures;
mod flows;
mod halts;
mod keys;
mod records;
mod results;
mod steering;
mod writer;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use posology_compute::{Arithmetic, Draw, Notes, PENDING_TOKEN, Read, ReadKind, Span, Step, TokenSource};

use self::attention::Ease;
use self::captures::Captures;
use self::flows::Flows;
pub use self::halts::{REPETITION_WINDOW, repetition};
use self::records::Recorder;
use self::results::SubmittedRows;
use self::steering::Steering;
use self::writer::Writer;
use crate::schedule::PageTable;
use crate::{
    Config, Event, Finish, Layer, Outcome, Priority, Request, RequestError, Residuals, Sink, Token, Tokenizer,
};

/// What all rows of a step have in common.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Lane {
    pub(crate) arithmetic: Arithmetic,
    pub(crate) first_layer: usize,
}

pub(crate) struct Sequence {
    /// A token that a submitted step samples is a [`PENDING_TOKEN`] until that step's results arrive.
    pub(crate) tokens: Vec<Token>,
    pub(crate) lane: Lane,
    pub(crate) priority: Priority,
    pub(crate) group_pause_flag: Option<Arc<AtomicBool>>,
    /// How many layers it runs.
    pub(crate) depth: usize,
    pub(crate) table: PageTable,
    /// Positions whose keys and values are in `table`, once the submitted steps have run.
    pub(crate) computed: usize,
    /// Rows in the coming step.
    pub(crate) granted: usize,
    /// Positions that have been read. It exceeds `computed` after a preemption, and nothing is read twice.
    observed: usize,
    /// The positions that choose a token with a record.
    recorded: Range<usize>,
    cached_tokens: Option<usize>,
    /// Later positions stay out of the cache.
    shared_tokens: usize,
    start: Option<Residuals>,
    steering: Steering,
    captures: Captures,
    flows: Flows,
    recorder: Recorder,
    writer: Option<Writer>,
    /// For the coming step, if it samples a token.
    draw: Option<Draw>,
    /// The rows whose results have not arrived, oldest first.
    submitted: VecDeque<SubmittedRows>,
    sink: Sink,
    cancelled: Arc<AtomicBool>,
    ending: Option<Result<Finish, RequestError>>,
}

/// A step's readings, taken in the order in which they were planned.
struct Readings<'a>(&'a [f32]);

impl<'a> Readings<'a> {
    fn take(&mut self, count: usize) -> &'a [f32] {
        let (taken, rest) = self.0.split_at(count);
        self.0 = rest;
        taken
    }
}

/// Plans a read of one number.
fn plan_reading(step: &mut Step, layer: Layer, row: usize, kind: ReadKind) {
    step.layers[layer.0].reads.push(Read { row, kind, at: step.readings.len() });
    step.readings.push(0.0);
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

impl Sequence {
    pub(crate) fn new(
        request: Request,
        sink: Sink,
        cancelled: Arc<AtomicBool>,
        config: &Config,
        tokenizer: &Tokenizer,
        context: usize,
    ) -> Self {
        let Request {
            tokens,
            scored,
            generation,
            flows,
            interventions,
            easing,
            mut taps,
            captures,
            start,
            shared_tokens,
            arithmetic,
            priority,
            group_pause_flag,
        } = request;
        let last = tokens.len() - 1;
        let writer = generation.map(|generation| Writer::new(generation, &tokens, tokenizer, context));
        let recorded =
            last - scored..last + writer.as_ref().map_or(usize::from(taps.last_position), Writer::get_max_tokens);
        taps.softmax |= writer.as_ref().is_some_and(Writer::needs_softmax);
        let captures = Captures::new(captures, config.width);
        Self {
            lane: Lane { arithmetic, first_layer: start.as_ref().map_or(0, |s| s.layer.0 + 1) },
            priority,
            group_pause_flag,
            depth: if recorded.is_empty() { captures.depth() } else { config.layers },
            table: PageTable::default(),
            computed: 0,
            granted: 0,
            observed: 0,
            cached_tokens: None,
            shared_tokens: shared_tokens.unwrap_or(usize::MAX),
            start,
            steering: Steering::new(interventions, easing.map(|easing| Ease::new(easing, config)), &recorded),
            captures,
            recorder: Recorder::new(taps, config),
            recorded,
            tokens,
            flows: Flows(flows),
            writer,
            draw: None,
            submitted: VecDeque::new(),
            sink,
            cancelled,
            ending: None,
        }
    }

    pub(crate) fn is_over(&self) -> bool {
        self.ending.is_some() || self.cancelled.load(Ordering::Relaxed)
    }

    /// The end of the positions that anything is wanted from, as far as their tokens are known.
    fn wanted(&self) -> usize {
        let recorded = if self.recorded.is_empty() { 0 } else { self.recorded.end };
        // A reply's last token is never run.
        let captured = if self.writer.is_some() { 0 } else { self.captures.positions().end };
        recorded.max(captured).min(self.tokens.len())
    }

    /// The index of the token that a position's record reports: the next one, or its own if there is none.
    fn get_recorded_index(&self, position: usize) -> usize {
        (position + 1).min(self.tokens.len() - 1)
    }

    fn get_pending_token(&self) -> Option<Token> {
        self.tokens.last().copied().filter(|&token| token >= PENDING_TOKEN)
    }

    /// Whether its next rows can be planned only after the results of a submitted step arrive.
    pub(crate) fn needs_results(&self) -> bool {
        let has_dependency = self.steering.has_feedback()
            || self.captures.has_open_sum(self.computed)
            || self.writer.as_ref().is_some_and(Writer::needs_previous_token);
        has_dependency && !self.submitted.is_empty() && self.computed < self.wanted()
    }

    pub(crate) fn rows_ready(&self) -> usize {
        self.wanted().min(self.steering.known_positions()) - self.computed
    }

    /// How many rows it can run within a budget, and how many of those need logits.
    pub(crate) fn rows_within(&self, rows: usize, logit_rows: usize) -> (usize, usize) {
        let mut end = self.computed + self.rows_ready().min(rows);
        let recorded = overlap(&self.unobserved(end), &self.recorded);
        if recorded.len() > logit_rows {
            end = recorded.start + logit_rows;
        }
        (end - self.computed, recorded.len().min(logit_rows))
    }

    fn unobserved(&self, end: usize) -> Range<usize> {
        self.computed.max(self.observed)..end
    }

    /// What these positions start from, if not from their embeddings.
    fn residuals(&self, positions: Range<usize>) -> &[f32] {
        let values = self.start.as_ref().map_or(&[][..], |start| &start.values);
        let width = values.len() / self.tokens.len();
        &values[positions.start * width..positions.end * width]
    }

    /// Starts, or starts again, after the positions that came from the cache.
    pub(crate) fn begin(&mut self, reused: usize) {
        self.computed = reused;
        self.cached_tokens.get_or_insert(reused);
    }

    /// Creates the draw of the granted rows, if they sample a token. A grammar's mask makes this slow, so it is
    /// separate from `plan`, and sequences do it in parallel.
    pub(crate) fn prepare_draw(&mut self) {
        let (samples_token, pending_token) =
            (self.computed + self.granted == self.tokens.len(), self.get_pending_token());
        self.draw = self.writer.as_mut().filter(|_| samples_token).map(|writer| writer.create_draw(pending_token));
    }

    /// Adds the granted rows to a step, which has the number `step_id`, and counts them as computed.
    pub(crate) fn plan(&mut self, step: &mut Step, step_id: u64) {
        let positions = self.computed..self.computed + self.granted;
        let (first_reading, first_logit_row) = (step.readings.len(), step.returned_logits.len());
        let first_row = step.tokens.len();
        let row_of = |position: usize| first_row + position - positions.start;
        let unobserved = self.unobserved(positions.end);
        let recorded = overlap(&unobserved, &self.recorded);

        step.tokens.extend(&self.tokens[positions.clone()]);
        step.residuals.extend(self.residuals(positions.clone()));
        step.spans.push(Span {
            rows: first_row..step.tokens.len(),
            start: positions.start,
            pages: step.pages.len()..step.pages.len() + self.table.ids.len(),
            depth: self.depth,
            notes: if recorded.is_empty() { Notes::None } else { self.recorder.notes().max(self.steering.notes()) },
        });
        step.pages.extend(&self.table.ids);
        for position in positions.clone() {
            self.flows.plan(position, row_of(position), step);
            self.steering.plan_edits(position, row_of(position), step);
            // Whatever is not finite stays so in the residual stream, so one look at its end is enough.
            plan_reading(step, Layer(self.depth - 1), row_of(position), ReadKind::Norm);
        }
        self.captures.plan(&unobserved, row_of, step);
        if self.depth == step.layers.len() {
            let used = if self.captures.depth() == self.depth { &unobserved } else { &recorded };
            step.final_rows.extend(used.clone().map(|position| row_of(position) as u32));
        }
        for position in recorded {
            step.logit_rows.push(row_of(position) as u32);
            let token = match self.draw.take_if(|_| position + 1 == self.tokens.len()) {
                Some(draw) => {
                    let output_index = step.readings.len();
                    step.readings.push(0.0);
                    self.tokens.push(PENDING_TOKEN + step.draws.len() as Token);
                    step.draws.push(Draw { row: step.logit_rows.len() - 1, output_index, ..draw });
                    TokenSource::Reading(output_index)
                }
                None => TokenSource::Known(self.tokens[self.get_recorded_index(position)]),
            };
            self.recorder.plan(position, row_of(position), token, step);
            self.steering.plan_feedback(position, row_of(position), step);
        }
        (self.computed, self.granted, self.observed) = (positions.end, 0, self.observed.max(positions.end));
        self.submitted.push_back(SubmittedRows { step_id, positions, unobserved, first_reading, first_logit_row });
    }

    /// Ends it, with its pages lost.
    pub(crate) fn fail(&mut self, error: RequestError) {
        self.table = PageTable::default();
        // The step before the one that failed may have ended it.
        self.ending.get_or_insert(Err(error));
    }

    /// Sends the last event, unless it was cancelled.
    pub(crate) fn close(mut self) {
        if let Some(ending) = self.ending {
            let (cached_tokens, captures) = (self.cached_tokens.unwrap_or(0), self.captures.finish());
            (self.sink)(Event::Done(ending.map(|finish| Outcome { finish, cached_tokens, captures })));
        }
    }
}
