//! `posology serve`

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use posology_engine::{Engine, Priority};
use posology_lab::{Lab, ServedDoses};
use posology_server::http::{Server, ServiceSlot};
use posology_server::{Journal, Service, stdio};
use tokio::io::BufReader;
use tokio_util::sync::CancellationToken;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::model::ModelArgs;
use crate::terminal;

/// How long the requests under way get to finish, once the server is told to stop.
const DRAIN: Duration = Duration::from_secs(300);
/// Enough for several long conversations to take turns.
const CACHED_TOKENS: usize = 16384;
/// Bounds the address space that the stacks of blocking threads take.
const MAX_BLOCKING_THREADS: usize = 128;

/// Serve an OpenAI-compatible API, with steering
#[derive(Args)]
#[command(after_help = "Example:\n  posology serve --precision q8_0")]
pub struct Serve {
    /// Any address but loopback needs an API key
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// 0 takes a free one
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// Clients must send this as a bearer token. Prefer the variable, which other users cannot see
    #[arg(long, env = "POSOLOGY_API_KEY", hide_env_values = true)]
    api_key: Option<String>,
    /// Take JSON lines on stdin and answer on stdout, and open no port
    #[arg(long, conflicts_with_all = ["host", "port"])]
    stdio: bool,
    /// Run no control but one vector at a time, at a strength that `vector qualify` accepted
    #[arg(long)]
    qualified_only: bool,
    /// The most positions in the KV cache [default: 40% of the memory that the weights leave]
    #[arg(long, value_name = "N")]
    kv_tokens: Option<usize>,
    /// Positions of earlier prompts that stay in it for later requests [default: 16384, and all on a GPU]
    #[arg(long, value_name = "N")]
    cached_tokens: Option<usize>,
    /// The memory that all requests may take, beyond the weights and the KV cache [default: 512, and at most a quarter
    /// of the process's memory limit]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(16..))]
    request_memory: Option<u32>,
    /// Close a connection whose client sends nothing, or reads nothing, for this long
    #[arg(long, value_name = "SECONDS", default_value_t = Server::DEFAULT_CLIENT_TIMEOUT.as_secs())]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=86400))]
    client_timeout: u64,
    /// Add each request and its reply to this file, for `posology replay`
    #[arg(long, value_name = "FILE")]
    journal: Option<PathBuf>,
    #[command(flatten)]
    model: ModelArgs,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let log = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_ansi(false).with_target(false);
        // Libraries log too, and nothing vouches that they leave users' text out.
        tracing_subscriber::registry().with(log).with(Targets::new().with_target("posology", LevelFilter::INFO)).init();
        // The engine has the cores. One thread is plenty for moving its chunks.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .max_blocking_threads(MAX_BLOCKING_THREADS)
            .enable_all()
            .build()?;
        let stop = CancellationToken::new();
        let result = runtime.block_on(async {
            tokio::select! {
                biased;
                result = stop_on_signal(&stop) => result,
                result = self.serve(&stop) => result,
            }
        });
        // A read of stdin cannot be interrupted, so the runtime is not waited for.
        runtime.shutdown_background();
        result
    }

    async fn serve(&self, stop: &CancellationToken) -> Result<()> {
        if self.stdio {
            let (input, output) = (BufReader::new(tokio::io::stdin()), tokio::io::stdout());
            return Ok(stdio::serve(self.load().await?, input, output, stop.cancelled()).await?);
        }
        let server = Server::bind(&self.host, self.port, self.api_key.clone()).await;
        let server = server.with_context(|| format!("cannot listen on {}:{}", self.host, self.port))?;
        let server = server.with_client_timeout(Duration::from_secs(self.client_timeout));
        let (address, slot) = (server.address()?, ServiceSlot::default());
        let serving = async { Ok(server.run(slot.clone(), stop.clone().cancelled_owned()).await?) };
        let loading = async {
            if let Some(service) = stop.run_until_cancelled(self.load()).await.transpose()? {
                let model = slot.get_or_init(|| service).model();
                terminal::note(format_args!("Serving {} at {} on {}", model.id, model.precision, model.device));
                terminal::print(format_args!("http://{address}"))?;
            }
            Ok(())
        };
        tokio::try_join!(serving, loading).map(|((), ())| ())
    }

    async fn load(&self) -> Result<Service> {
        let (model, mut options) = (self.model.name()?, self.model.build_serving_options(ServedDoses::All)?);
        (options.priority, options.engine.kv_tokens) = (Priority::Background, self.kv_tokens);
        let limits = &mut options.engine.limits;
        limits.idle_tokens = self.cached_tokens.unwrap_or(limits.idle_tokens.max(CACHED_TOKENS));
        let journal = self.journal.as_ref().map(|path| Journal::open(path).with_context(|| path.display().to_string()));
        let journal = journal.transpose()?;
        options.rehash = self.qualified_only;
        let memory_budget = match self.request_memory {
            Some(mebibytes) => (mebibytes as usize) << 20,
            None => Service::DEFAULT_MEMORY_BUDGET_BYTES.min(Engine::read_host_memory_limit()? / 4),
        };
        let lab = tokio::task::spawn_blocking(move || Lab::open(&model, options)).await??;
        self.model.note_missing_template(&lab);
        Ok(Service::new(lab).with_memory_budget(memory_budget).qualified_only(self.qualified_only).recording(journal))
    }
}

/// The first signal asks for a stop. This returns only if the server must not wait for it any longer.
async fn stop_on_signal(stop: &CancellationToken) -> Result<()> {
    signal().await?;
    terminal::note("Stopping once the requests under way are answered; signal again to stop at once");
    stop.cancel();
    let _ = tokio::time::timeout(DRAIN, signal()).await;
    bail!("stopped with requests unanswered")
}

#[cfg(unix)]
async fn signal() -> io::Result<()> {
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        result = tokio::signal::ctrl_c() => result,
    }
}

#[cfg(not(unix))]
use tokio::signal::ctrl_c as signal;
