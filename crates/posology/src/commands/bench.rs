//! `posology bench`

use std::panic::resume_unwind;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum, value_parser};
use futures_executor::block_on;
use futures_util::TryStreamExt;
use posology_engine::PAGE_TOKENS;
use posology_lab::{CheckpointPolicy, Concept, Course, Effort, Example, Judge, Lab, Name, Origin};
use posology_server::wire::Telemetry;
use posology_server::{Endpoint, Reply, Service};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::Serialize;
use serde_json::{Value, json};

use super::{interleave, keyword};
use crate::model::ModelArgs;
use crate::terminal;

/// Read with `--telemetry`.
const PROBES: usize = 24;
/// With `--steer flow`: both poles of seven traits.
const DESCRIPTIONS: usize = 14;
/// Long enough for the rest of a step's tokens to arrive.
const STEP_TAIL: Duration = Duration::from_millis(2);
const MIN_STREAMS_PER_READER: usize = 32;

/// Measure throughput, along the path of a user's requests
///
/// Prompts are distinct random tokens, sampling is on, and end tokens are ignored. Prefill is the time until every
/// stream has its first token, and decode is the rest. It works in a store of its own, whatever --store says.
#[derive(Args)]
#[command(after_help = "Example:\n  posology bench --precision q8_0 --batch 32 --steer distinct")]
pub struct Bench {
    /// Streams at once
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u16).range(1..=1024))]
    batch: u16,
    /// The length of each prompt
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u32).range(1..=1 << 20))]
    prompt_tokens: u32,
    /// Tokens before each prompt that all streams share, and that are in the cache before the clock starts
    #[arg(long, default_value_t = 0, value_parser = value_parser!(u32).range(..=1 << 20))]
    shared_tokens: u32,
    /// The length of each reply
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u32).range(2..))]
    new_tokens: u32,
    /// Whether the streams are steered, and alike or each in its own way
    #[arg(long, value_enum, default_value_t)]
    steer: Steer,
    /// Read 24 probes and this telemetry [default: all of it]
    #[arg(long, value_name = "LIST", num_args = 0..=1, value_delimiter = ',', value_parser = keyword::<Telemetry>)]
    telemetry: Option<Vec<Telemetry>>,
    /// The figures are medians over this many runs
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u16).range(1..))]
    runs: u16,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
enum Steer {
    #[default]
    None,
    /// One vector for all streams
    Same,
    /// Another vector and strength for each stream
    Distinct,
    /// The controller, with 14 descriptions and another time for each stream
    Flow,
}

#[derive(Serialize)]
struct Rates {
    prefill_tokens_per_second: f64,
    decode_tokens_per_second: f64,
    seconds: f64,
    /// Of the time that decoding takes: sampling, and filling in the tokens' records.
    sampling_share: f64,
}

impl Bench {
    pub fn run(mut self) -> Result<()> {
        // Its random vectors do not belong in the user's store.
        let store = tempfile::tempdir()?;
        self.model.store = Some(store.path().into());
        let mut options = self.model.options()?;
        options.engine.limits.sequences = options.engine.limits.sequences.max(self.batch.into());
        // Its prompts never recur, so later runs reuse the first one's memory, as a server that has warmed up does.
        options.engine.limits.idle_tokens = 0;
        let service = Service::new(Lab::open(&self.model.name()?, options)?);
        let (lab, engine, batch) = (service.lab(), service.lab().engine(), usize::from(self.batch));
        let steered = [(Steer::Same, 1), (Steer::Distinct, batch)].into_iter().find(|kind| kind.0 == self.steer);
        let count = steered.map_or(0, |kind| kind.1).max(if self.telemetry.is_some() { PROBES } else { 0 });
        let names: Vec<Name> = (0..count).map(|index| format!("random-{index}").parse()).collect::<Result<_, _>>()?;
        for (seed, name) in (0..).zip(&names) {
            lab.store().put(name, &lab.random_vector(seed)?, Origin::User, false)?;
        }

        if self.steer == Steer::Flow {
            train_briefly(lab)?;
        }

        let (mut random, progress, mut runs) = (ChaCha8Rng::seed_from_u64(0), terminal::progress(), Vec::new());
        let mut tokens =
            |count| -> Vec<_> { (0..count).map(|_| random.random_range(0..engine.config().vocabulary)).collect() };
        let shared = tokens(self.shared_tokens);
        let prompt = [shared.clone(), tokens(3)].concat();
        let warm_up = service.prepare(Endpoint::Completions, json!({"prompt": prompt, "max_tokens": 4}))?;
        block_on(service.start(vec![warm_up])?.remove(0).finish())?;
        for run in 0..self.runs.into() {
            progress.items("Measuring", run, self.runs.into());
            let body = |stream| {
                let prompt = [shared.clone(), tokens(self.prompt_tokens)].concat();
                json!({
                    "prompt": prompt,
                    "max_tokens": self.new_tokens,
                    "ignore_eos": true,
                    "seed": stream,
                    "steering": self.steering(stream, &names, engine.config().layers / 2),
                })
            };
            runs.push(self.measure(&service, (0..batch).map(body).collect())?);
        }
        progress.items("Measuring", 1, 1);

        let median = |rate: fn(&Rates) -> f64| posology_lab::median(&runs.iter().map(rate).collect::<Vec<_>>());
        let (prefill, decode) =
            (median(|run| run.prefill_tokens_per_second), median(|run| run.decode_tokens_per_second));
        let model = service.model();
        if !self.json {
            terminal::print(format_args!("{} at {} on {}, batch {batch}", model.id, model.precision, model.device))?;
            return Ok(terminal::print(format_args!("prefill {prefill:8.1} tokens/s\ndecode  {decode:8.1} tokens/s"))?);
        }
        Ok(terminal::print_json(&json!({
            "model": model.id,
            "precision": model.precision,
            "device": model.device,
            "batch": batch,
            "shared_tokens": self.shared_tokens,
            "prompt_tokens": self.prompt_tokens,
            "new_tokens": self.new_tokens,
            "steer": self.steer,
            "telemetry": self.telemetry.is_some(),
            "prefill_tokens_per_second": prefill,
            "decode_tokens_per_second": decode,
            "weight_bytes": engine.weight_bytes(),
            "kv_bytes_per_token": engine.kv_bytes_per_token(),
            "peak_kv_bytes": engine.stats().peak_pages_in_use * PAGE_TOKENS * engine.kv_bytes_per_token(),
            "runs": runs,
        }))?)
    }

    fn steering(&self, stream: usize, names: &[Name], layer: usize) -> Value {
        let vectors = match self.steer {
            Steer::None => json!([]),
            Steer::Flow => {
                json!([{"name": "flow", "description": description(stream), "alpha": 1.0 + stream as f64 / 1024.0}])
            }
            Steer::Same => json!([{"name": names[0], "scale": 10.0, "layer": layer}]),
            Steer::Distinct => json!([{"name": names[stream], "scale": 10.0 + stream as f64 / 8.0, "layer": layer}]),
        };
        match self.telemetry.as_deref() {
            None => json!({"vectors": vectors}),
            Some(kinds) => {
                json!({"vectors": vectors, "probes": names[..PROBES], "telemetry": if kinds.is_empty() { &Telemetry::ALL } else { kinds }})
            }
        }
    }

    fn measure(&self, service: &Service, bodies: Vec<Value>) -> Result<Rates> {
        let started = Instant::now();
        let jobs = bodies.into_iter().map(|body| service.prepare(Endpoint::Completions, body));
        let mut replies = service.start(jobs.collect::<Result<_, _>>()?)?;
        let get_sampling_time = || service.lab().engine().stats().sampling_time;
        let (begun_count, prefill_end) = (AtomicUsize::new(0), OnceLock::new());
        // Early streams decode while later ones prefill. Those tokens count for neither figure.
        let tail = if self.batch > 1 { STEP_TAIL } else { Duration::ZERO };
        let count_decoded = |replies: &mut [Reply]| -> Result<usize> {
            let (mut has_begun, mut decoded_count) = (vec![false; replies.len()], 0);
            let mut chunks = interleave(replies);
            while let Some((stream, chunk)) = block_on(chunks.try_next())? {
                if prefill_end.get().is_some_and(|&(prefill, _)| started.elapsed() >= prefill + tail) {
                    decoded_count += chunk.steering.tokens.len();
                }
                let is_first = !std::mem::replace(&mut has_begun[stream], true);
                if is_first && begun_count.fetch_add(1, Ordering::Relaxed) + 1 == usize::from(self.batch) {
                    prefill_end.get_or_init(|| (started.elapsed(), get_sampling_time()));
                }
            }
            Ok(decoded_count)
        };
        // As in the server, several threads turn events into chunks.
        let max_readers = (thread::available_parallelism()?.get() / 2).max(1);
        let streams_per_reader = replies.len().div_ceil(max_readers).max(MIN_STREAMS_PER_READER);
        let decoded_count = thread::scope(|scope| {
            let readers: Vec<_> =
                replies.chunks_mut(streams_per_reader).map(|replies| scope.spawn(|| count_decoded(replies))).collect();
            readers
                .into_iter()
                .map(|reader| reader.join().unwrap_or_else(|panic| resume_unwind(panic)))
                .sum::<Result<usize>>()
        })?;
        let total = started.elapsed();
        let &(prefill, prefill_sampling_time) = prefill_end.get().context("a stream ended without a token")?;
        Ok(Rates {
            prefill_tokens_per_second: f64::from(self.batch) * f64::from(self.prompt_tokens) / prefill.as_secs_f64(),
            decode_tokens_per_second: decoded_count as f64 / (total - prefill).as_secs_f64(),
            sampling_share: (get_sampling_time() - prefill_sampling_time).div_duration_f64(total - prefill),
            seconds: total.as_secs_f64(),
        })
    }
}

fn description(stream: usize) -> Option<String> {
    let concept = Concept::built_in(&Concept::built_in_names().nth(stream % DESCRIPTIONS / 2)?)?;
    Some(concept.pole_description(if stream.is_multiple_of(2) { 1.0 } else { -1.0 }))
}

/// What a controller costs does not depend on what it has learned.
fn train_briefly(lab: &Lab) -> Result<()> {
    let example =
        |prompt: &str| Example { description: "brief".into(), prompt: prompt.into(), response: "Yes.".into() };
    let (examples, effort, judge) = (vec![example("One?"), example("Two?")], Effort::Quick, &Judge::likelihood());
    let course = Course {
        subjects: &[],
        examples,
        effort,
        judge,
        epochs: Some(1),
        layer: None,
        fresh: true,
        checkpoint_policy: CheckpointPolicy::ResumeIfPresent,
    };
    Ok(lab.train_controller(&course, |_| ()).map(drop)?)
}
