//! Running requests to their ends, for callers that have no use for a stream.

mod cancellation;

use std::collections::HashMap;
use std::sync::mpsc;
use std::time::Duration;

use crate::{Completion, Engine, Event, Request, RequestError, Sink};

const CANCELLATION_POLL_INTERVAL: Duration = Duration::from_millis(100);

impl Engine {
    /// Runs one request to its end.
    pub fn run(&self, request: Request) -> Result<Completion, RequestError> {
        Ok(self.run_all([request], |_| ())?.remove(0))
    }

    /// Runs `requests` as one batch, and returns their completions in order. `progress` hears how many are done.
    pub fn run_all(
        &self,
        requests: impl IntoIterator<Item = Request>,
        mut progress: impl FnMut(usize),
    ) -> Result<Vec<Completion>, RequestError> {
        let mut completions = Vec::new();
        self.run_each(requests, |index, completion| {
            completions.push((index, completion));
            progress(completions.len());
            Ok::<_, RequestError>(())
        })?;
        completions.sort_by_key(|&(index, _)| index);
        Ok(completions.into_iter().map(|(_, completion)| completion).collect())
    }

    /// Runs any number of requests in bounded memory, and hands over each completion, with its index, as it ends.
    pub fn run_each<E: From<RequestError>>(
        &self,
        requests: impl IntoIterator<Item = Request>,
        mut done: impl FnMut(usize, Completion) -> Result<(), E>,
    ) -> Result<(), E> {
        let (sender, results) = mpsc::channel();
        let mut requests = requests.into_iter().enumerate();
        let mut tickets = HashMap::new();
        loop {
            Self::check_cancellation()?;
            let room = requests.by_ref().take(2 * self.sequences() - tickets.len());
            let (indices, batch): (Vec<_>, Vec<_>) =
                room.map(|(index, request)| (index, (request, Collector::sink(index, sender.clone())))).unzip();
            tickets.extend(indices.into_iter().zip(self.submit(batch)?));
            if tickets.is_empty() {
                return Ok(());
            }
            // `sender` is alive, so the only possible error is the timeout.
            let Ok((index, result)) = results.recv_timeout(CANCELLATION_POLL_INTERVAL) else { continue };
            tickets.remove(&index);
            done(index, result?)?;
        }
    }
}

/// Gathers one request's events, and reports once, even if the engine dies.
struct Collector {
    index: usize,
    sender: Option<mpsc::Sender<(usize, Result<Completion, RequestError>)>>,
}

impl Collector {
    fn sink(index: usize, sender: mpsc::Sender<(usize, Result<Completion, RequestError>)>) -> Sink {
        let (mut collector, mut tokens) = (Self { index, sender: Some(sender) }, Vec::new());
        Box::new(move |event| match event {
            Event::Token(record) => tokens.push(*record),
            Event::Done(result) => collector.report(result.map(|outcome| {
                let text = tokens.iter().map(|record| record.delta.as_str()).collect();
                Completion { text, tokens: std::mem::take(&mut tokens), outcome }
            })),
        })
    }

    fn report(&mut self, result: Result<Completion, RequestError>) {
        // The receiver is gone only if the caller has given up.
        let _ = self.sender.take().map(|sender| sender.send((self.index, result)));
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.report(Err(RequestError::Stopped));
    }
}
