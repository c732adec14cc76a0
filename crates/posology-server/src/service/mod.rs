//! The one service behind every interface.

mod catalog;
mod choice;
mod compatibility;
mod completion_logprobs;
mod decoding;
mod flow_control;
mod footprint;
mod grammar;
pub(crate) mod halts;
mod health;
mod job;
mod page_map;
mod prompt;
mod qualified;
mod reply;
mod schema_cost;
mod steering;
mod tools;
mod vocabulary;
mod words;

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use posology_lab::Lab;
use serde_json::Value;
use tokio::sync::Semaphore;

use self::footprint::Retention;
use self::health::StoreCounts;
pub use self::job::Job;
use self::reply::Recording;
pub use self::reply::Reply;
use self::vocabulary::Vocabulary;
use crate::metrics::Metrics;
use crate::speech::Speech;
use crate::work::{MemoryBudget, Reservation, Reserved, off_thread};
use crate::{ApiError, Journal, limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Chat,
    Completions,
}

/// Clones share one model and one queue.
#[derive(Clone)]
pub struct Service {
    lab: Arc<Lab>,
    vocabulary: Arc<Vocabulary>,
    queue: Arc<Semaphore>,
    extractions: Arc<Semaphore>,
    pub(crate) memory_budget: Arc<MemoryBudget>,
    store_counts: Arc<StoreCounts>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) speech: Arc<Speech>,
    started: u64,
    is_qualified_only: bool,
    journal: Option<Arc<Journal>>,
}

impl Service {
    pub const DEFAULT_MEMORY_BUDGET_BYTES: usize = 512 << 20;

    pub fn new(lab: Lab) -> Self {
        Self {
            vocabulary: Arc::new(Vocabulary::new(&lab)),
            lab: Arc::new(lab),
            queue: Arc::new(Semaphore::new(limits::QUEUE)),
            extractions: Arc::new(Semaphore::new(limits::EXTRACTIONS)),
            memory_budget: MemoryBudget::new(Self::DEFAULT_MEMORY_BUDGET_BYTES),
            store_counts: Arc::default(),
            metrics: Arc::default(),
            speech: Arc::default(),
            started: unix_time(),
            is_qualified_only: false,
            journal: None,
        }
    }

    /// Refuses every control but a vector at a strength that qualification accepted.
    pub fn qualified_only(self, is_qualified_only: bool) -> Self {
        Self { is_qualified_only, ..self }
    }

    /// Records each request that comes over HTTP or stdio, once it is answered.
    pub fn recording(self, journal: Option<Journal>) -> Self {
        Self { journal: journal.map(Arc::new), ..self }
    }

    /// Sets the memory that the requests over HTTP or stdio may take together, beyond the weights and the KV cache.
    pub fn with_memory_budget(self, bytes: usize) -> Self {
        Self { memory_budget: MemoryBudget::new(bytes), ..self }
    }

    pub(crate) fn create_reservation(&self) -> Reservation {
        Reservation::new(&self.memory_budget)
    }

    pub fn lab(&self) -> &Lab {
        &self.lab
    }

    /// Runs one of the service's blocking methods.
    pub(crate) async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let service = self.clone();
        off_thread(move || work(&service)).await
    }

    /// Prepares and starts a client's request. If the caller leaves meanwhile, nothing is generated. `keeps_stream` is
    /// whether the caller also asks for the whole of a reply that it streams.
    pub(crate) async fn generate(
        &self,
        endpoint: Endpoint,
        body: Reserved<Value>,
        keeps_stream: bool,
    ) -> Result<Reply, ApiError> {
        let retention = match &self.journal {
            Some(_) => Retention::Recorded,
            None if keeps_stream || body.value["stream"] != true => Retention::Whole,
            None => Retention::None,
        };
        let prepare = move |service: &Self| {
            let record = |journal| Recording { journal, lab: Arc::clone(&service.lab), body: body.value.clone() };
            let recording = service.journal.clone().map(record);
            Ok((service.prepare_within_budget(endpoint, body, retention, Some(Arc::default()))?, recording))
        };
        let (job, recording) = self.off_thread(prepare).await?;
        let mut reply = self.start(vec![job])?.remove(0);
        reply.recording = recording;
        Ok(reply)
    }
}

fn unix_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs())
}

fn random_id(prefix: &str) -> String {
    format!("{prefix}{:024x}", rand::random::<u128>() >> 32)
}
