//! A running request, as a stream of chunks.

use std::sync::Arc;
use std::time::Instant;

use posology_engine::{Event, RequestError, Sink, Ticket};
use posology_lab::Lab;
use tokio::sync::mpsc;

use super::choice::ChoiceWriter;
use super::flow_control::FlowControl;
use super::footprint::ReplyMemory;
use super::{Job, Service};
use crate::metrics::Metrics;
use crate::wire::{Choice, Response, SteeringReport};
use crate::work::{Reserved, off_thread, off_thread_if_large};
use crate::{ApiError, Journal, Record};

/// Dropping it cancels what is still running.
pub struct Reply {
    /// Whether the request asked for chunks.
    pub stream: bool,
    head: Response,
    writers: Vec<ChoiceWriter>,
    /// Each choice so far.
    whole: Vec<Choice>,
    choices_per_prompt: usize,
    unfinished: usize,
    usage_chunk: bool,
    /// The engine must not block on it, so `flow_control` bounds it by pausing generation.
    events: mpsc::UnboundedReceiver<(usize, Event)>,
    tickets: Vec<Ticket>,
    metrics: Arc<Metrics>,
    /// Until the first token.
    started: Option<Instant>,
    pub(super) recording: Option<Recording>,
    flow_control: Arc<FlowControl>,
    memory: ReplyMemory,
}

/// What it takes to record a reply at its end.
pub(super) struct Recording {
    pub(super) journal: Arc<Journal>,
    pub(super) lab: Arc<Lab>,
    pub(super) body: serde_json::Value,
}

impl Service {
    /// Starts jobs in the same step.
    pub fn start(&self, jobs: Vec<Job>) -> Result<Vec<Reply>, ApiError> {
        let (mut requests, mut replies) = (Vec::new(), Vec::new());
        for Job { head, choices, choices_per_prompt, stream, usage_chunk, flow_control, memory } in jobs {
            let (sender, events) = mpsc::unbounded_channel();
            let mut writers = Vec::new();
            for (index, (request, writer)) in choices.into_iter().enumerate() {
                let (sender, flow_control) = (sender.clone(), Arc::clone(&flow_control));
                let sink = move |event| {
                    flow_control.record_send(&event);
                    // The receiver is gone only when the request is being cancelled.
                    let _ = sender.send((index, event));
                };
                requests.push((request, Box::new(sink) as Sink));
                writers.push(writer);
            }
            self.metrics.prompt_tokens.inc_by(head.usage.unwrap_or_default().prompt_tokens as u64);
            replies.push(Reply {
                stream,
                head,
                whole: (0..writers.len()).map(|index| Choice { index, ..Choice::default() }).collect(),
                choices_per_prompt,
                unfinished: writers.len(),
                writers,
                usage_chunk,
                events,
                tickets: Vec::new(),
                metrics: Arc::clone(&self.metrics),
                started: Some(Instant::now()),
                recording: None,
                flow_control,
                memory,
            });
        }
        let mut tickets = self.lab.engine().submit(requests)?.into_iter();
        for reply in &mut replies {
            reply.tickets.extend(tickets.by_ref().take(reply.unfinished));
        }
        Ok(replies)
    }
}

impl Reply {
    /// The next chunk, or `None` at the end. After an error, the reply is over.
    pub async fn next(&mut self) -> Result<Option<Response>, ApiError> {
        let chunk = self.next_chunk().await?;
        if let Some(Response { choices, steering, .. }) = &chunk {
            self.memory.keep_chunk(steering.tokens.iter().chain(&steering.prompt_tokens))?;
            choices.iter().for_each(|choice| self.whole[choice.index].absorb(choice, steering));
        }
        // Before the last chunk, since a client may leave as soon as it has that.
        if let Some(Recording { journal, lab, body }) = self.recording.take_if(|_| self.unfinished == 0) {
            let response = assemble(self.head.clone(), self.whole.clone());
            let unrecorded = |error| ApiError::internal(format!("the reply could not be recorded: {error}"));
            off_thread(move || journal.add(&Record::new(&lab, body, &response)?).map_err(unrecorded)).await?;
        }
        Ok(chunk)
    }

    /// As [`Reply::next`], for a caller that will never ask for the whole reply, which then takes no memory.
    pub(crate) async fn next_unkept(&mut self) -> Result<Option<Response>, ApiError> {
        if self.recording.is_some() { self.next().await } else { self.next_chunk().await }
    }

    async fn next_chunk(&mut self) -> Result<Option<Response>, ApiError> {
        if self.unfinished == 0 {
            return Ok(std::mem::take(&mut self.usage_chunk).then(|| self.chunk()));
        }
        let (index, event) = self.events.recv().await.ok_or(RequestError::Stopped)?;
        self.flow_control.record_receive(&event);
        if let Some(started) = self.started.take() {
            self.metrics.first_token_seconds.observe(started.elapsed().as_secs_f64());
        }
        let mut chunk = Response { usage: None, ..self.chunk() };
        let (writer, steering) = (&mut self.writers[index], &mut chunk.steering);
        let choice = match event {
            Event::Token(record) => {
                let choice = writer.token(*record, steering);
                self.metrics.generated_tokens.inc_by(steering.tokens.len() as u64);
                choice
            }
            Event::Done(outcome) => {
                let outcome = outcome?;
                let usage = self.head.usage.get_or_insert_default();
                usage.completion_tokens += writer.generated;
                usage.total_tokens = usage.prompt_tokens + usage.completion_tokens;
                // A prompt is counted once, however many choices it has.
                if index.is_multiple_of(self.choices_per_prompt) {
                    usage.prompt_tokens_details.cached_tokens += outcome.cached_tokens;
                }
                self.unfinished -= 1;
                writer.finish(&outcome, steering)
            }
        };
        Ok(Some(Response { choices: vec![choice], ..chunk }))
    }

    fn chunk(&self) -> Response {
        let object = if self.head.object == "chat.completion" { "chat.completion.chunk" } else { self.head.object };
        Response { object, ..self.head.clone() }
    }

    /// Waits for the end, and returns the whole reply.
    pub async fn finish(mut self) -> Result<Response, ApiError> {
        while self.next().await?.is_some() {}
        Ok(assemble(self.head, self.whole))
    }

    /// As [`Reply::finish`], serialised, with the reservation that covers the text until it is sent.
    pub(crate) async fn finish_as_json(mut self) -> Result<Reserved<String>, ApiError> {
        while self.next().await?.is_some() {}
        let memory = self.memory.take_reservation();
        off_thread_if_large(memory.get_bytes(), move || {
            let value = serde_json::to_string(&assemble(self.head, self.whole)).map_err(ApiError::internal)?;
            Ok(Reserved { value, memory })
        })
        .await
    }
}

fn assemble(head: Response, mut choices: Vec<Choice>) -> Response {
    let steering: Option<SteeringReport> = match &mut choices[..] {
        [only] => only.steering.take(),
        several => several[0].steering.clone(),
    };
    Response { choices, steering: steering.unwrap_or(head.steering), ..head }
}
