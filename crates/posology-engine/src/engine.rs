//! The handle to a running model.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::{io, thread};

use posology_compute::{Format, PAGE_TOKENS, Pool};

use crate::decoder::{Forward, guarded};
use crate::load::{HostMemory, Loaded, limit_malloc_arenas, load, release_freed_memory};
use crate::schedule::{Arrival, Scheduler};
use crate::sequence::Sequence;
use crate::{Checkpoint, Config, Event, LoadError, Options, Request, RequestError, Sampling, Stats, Tokenizer};

/// Receives a request's events, on the engine's threads. It must not block.
pub type Sink = Box<dyn FnMut(Event) + Send>;

/// Keeps a request alive. Dropping it cancels the request and frees its pages.
#[must_use = "dropping a ticket cancels its request"]
pub struct Ticket(Arc<AtomicBool>);

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// A model, running on its own thread until the last clone of this handle is dropped.
#[derive(Clone)]
pub struct Engine(Arc<Inner>);

struct Inner {
    inbox: mpsc::Sender<Arrival>,
    stats: Arc<Mutex<Stats>>,
    config: Config,
    tokenizer: Tokenizer,
    default_sampling: Sampling,
    pool: Pool,
    device: String,
    precision: Format,
    context: usize,
    weight_bytes: usize,
    kv_bytes_per_token: usize,
    sequences: usize,
}

impl Engine {
    pub fn load(checkpoint: &Checkpoint, options: &Options) -> Result<Self, LoadError> {
        limit_malloc_arenas();
        let (tokenizer, loaded) = thread::scope(|scope| {
            let loading = scope.spawn(|| load(checkpoint, options));
            let tokenizer = checkpoint.tokenizer(options.template);
            release_freed_memory();
            (tokenizer, loading.join().unwrap_or_else(|panic| resume_unwind(panic)))
        });
        let tokenizer = tokenizer?.with_thinking(options.thinking);
        let Loaded { model, device, precision, weight_bytes, kv, pages } = loaded?;
        let config = checkpoint.config().clone();
        let context = config.context.min(pages * PAGE_TOKENS);
        let pool = model.pool().clone();
        let (inbox, arrivals) = mpsc::channel();
        let scheduler = Scheduler::new(model, &config, pages, options.limits);
        let stats = scheduler.stats();
        thread::spawn(move || scheduler.run(&arrivals));
        Ok(Self(Arc::new(Inner {
            inbox,
            stats,
            context,
            config,
            tokenizer: tokenizer.with_context(context),
            default_sampling: checkpoint.default_sampling(),
            pool,
            device,
            precision,
            weight_bytes,
            kv_bytes_per_token: kv.bytes_per_token(),
            sequences: options.limits.sequences,
        })))
    }

    /// The host memory that this process may use, under its cgroup's limit and its ulimits.
    pub fn read_host_memory_limit() -> Result<usize, LoadError> {
        Ok(HostMemory::read_limits()?.get_allocatable_bytes(0))
    }

    /// Returns free heap pages to the system.
    pub fn release_freed_memory() {
        release_freed_memory();
    }

    pub fn config(&self) -> &Config {
        &self.0.config
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        &self.0.tokenizer
    }

    /// The settings that the model declares, and the usual ones for the rest.
    pub fn default_sampling(&self) -> &Sampling {
        &self.0.default_sampling
    }

    /// The threads that the model runs on, for [`crate::Device::Sharing`].
    pub fn pool(&self) -> &Pool {
        &self.0.pool
    }

    /// The device, in words.
    pub fn device(&self) -> &str {
        &self.0.device
    }

    pub fn precision(&self) -> Format {
        self.0.precision
    }

    /// The most tokens in a prompt and its reply: the model's context, or the whole KV cache if that is smaller.
    pub fn context(&self) -> usize {
        self.0.context
    }

    pub fn weight_bytes(&self) -> usize {
        self.0.weight_bytes
    }

    pub fn kv_bytes_per_token(&self) -> usize {
        self.0.kv_bytes_per_token
    }

    /// The most requests of one priority that run at once.
    pub(crate) fn sequences(&self) -> usize {
        self.0.sequences
    }

    pub fn stats(&self) -> Stats {
        *self.0.stats.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Says whether [`Engine::submit`] would accept a request.
    pub fn check(&self, request: &Request) -> Result<(), RequestError> {
        request.validate(self.config(), self.context())
    }

    /// Starts all of `requests` in the same step, or none of them.
    pub fn submit(&self, requests: impl IntoIterator<Item = (Request, Sink)>) -> Result<Vec<Ticket>, RequestError> {
        let (mut sequences, mut tickets) = (Vec::new(), Vec::new());
        for (request, sink) in requests {
            self.check(&request)?;
            let cancelled = Arc::new(AtomicBool::new(false));
            tickets.push(Ticket(Arc::clone(&cancelled)));
            sequences.push(Sequence::new(request, sink, cancelled, self.config(), self.tokenizer(), self.context()));
        }
        self.0.inbox.send(Arrival::Sequences(sequences)).map_err(|_| RequestError::Stopped)?;
        Ok(tickets)
    }

    /// Runs `call` on the model's thread, and waits for it.
    pub(crate) fn with_model<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut dyn Forward) -> io::Result<T> + Send + 'static,
    ) -> Result<T, RequestError> {
        let (sender, result) = mpsc::channel();
        let call = Arrival::Call(Box::new(move |model| _ = sender.send(guarded(|| call(model)))));
        self.0.inbox.send(call).ok().and_then(|()| result.recv().ok()).ok_or(RequestError::Stopped)?
    }
}
