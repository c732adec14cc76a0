//! Prometheus metrics.

use posology_engine::Stats;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

pub(crate) struct Metrics {
    /// By route and status.
    pub(crate) requests: Family<Vec<(&'static str, String)>, Counter>,
    pub(crate) prompt_tokens: Counter,
    pub(crate) generated_tokens: Counter,
    pub(crate) first_token_seconds: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        let (requests, prompt_tokens, generated_tokens) = Default::default();
        let first_token_seconds = Histogram::new(exponential_buckets(0.01, 2.0, 14));
        Self { requests, prompt_tokens, generated_tokens, first_token_seconds }
    }
}

impl Metrics {
    /// In the OpenMetrics text format.
    pub(crate) fn render(&self, engine: Stats, request_memory_bytes: usize) -> Result<String, std::fmt::Error> {
        let mut registry = Registry::with_prefix("posology");
        registry.register("requests", "HTTP requests answered", self.requests.clone());
        registry.register("prompt_tokens", "Prompt tokens received", self.prompt_tokens.clone());
        registry.register("generated_tokens", "Tokens generated", self.generated_tokens.clone());
        registry.register(
            "first_token_seconds",
            "Time from the queue to the first token",
            self.first_token_seconds.clone(),
        );
        for (name, help, total) in [
            ("computed_tokens", "Positions that the model ran", engine.computed_tokens),
            ("cached_tokens", "Positions that came from the cache", engine.cached_tokens),
            ("preemptions", "Sequences set aside for lack of KV pages", engine.preemptions),
        ] {
            registry.register(name, help, ConstCounter::new(total));
        }
        for (name, help, value) in [
            ("running", "Sequences in the batch", engine.running),
            ("waiting", "Sequences waiting for their turn", engine.waiting),
            ("kv_pages", "Pages in the KV pool", engine.pages),
            ("kv_pages_in_use", "KV pages that sequences hold", engine.pages_in_use),
            ("request_memory_bytes", "Bytes of the memory budget that requests have reserved", request_memory_bytes),
        ] {
            registry.register(name, help, ConstGauge::new(value as i64));
        }
        let mut text = String::new();
        encode(&mut text, &registry)?;
        Ok(text)
    }
}
