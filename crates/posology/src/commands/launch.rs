//! `posology launch`

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::parser::ValueSource;
use clap::{Args, Command};

use super::serve::Serve;
use crate::cluster::{ClusterArgs, Forwarded, JobScript, gate, supervisor};
use crate::model::ModelArgs;
use crate::terminal;

/// The flags of `serve` that a launch decides.
const DECIDED: [&str; 4] = ["host", "port", "api_key", "stdio"];
const MAX_OPEN_FILES: u64 = 16384;

/// Serve from a SLURM cluster, at one local URL
///
/// It submits the job, waits for the model and prints the URL. It reconnects when the connection drops, and submits
/// again when the job ends. Ctrl-C cancels the job.
#[derive(Args)]
#[command(after_help = "Example:\n  \
    posology launch --ssh login.example.edu --partition gpu --gpus 1 --device cuda --time 4:00:00")]
pub struct Launch {
    /// The local port; 0 takes a free one
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// A new file for the fresh API key. Only you can read it, and it is removed at the end [default: a temporary one]
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Stop when so many jobs in a row have failed
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    attempts: u32,
    /// Further flags of `posology serve`, such as --kv-tokens
    #[arg(last = true, value_name = "SERVE_FLAG")]
    serve: Vec<String>,
    /// Be the job, whose folder this is
    #[arg(long, hide = true)]
    gate: Option<PathBuf>,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    model: Forwarded<ModelArgs>,
}

impl Launch {
    pub fn run(self) -> Result<()> {
        // The proxies take two file descriptors for each connection. On failure, the soft limit stays in force.
        let _ = rlimit::increase_nofile_limit(MAX_OPEN_FILES);
        if let Some(folder) = &self.gate {
            return gate::keep(folder, &self.serve);
        }
        let settings = self.cluster.settings()?;
        let script = JobScript::server(&settings, &self.serve_flags()?)?;
        if self.cluster.dry_run {
            return Ok(terminal::print(script)?);
        }
        let options =
            supervisor::Options { port: self.port, key_file: self.key_file.as_deref(), attempts: self.attempts };
        supervisor::launch(&settings, &script, &options)
    }

    /// They are checked here, so that a slip is not found only after a wait in the queue.
    fn serve_flags(&self) -> Result<Vec<String>> {
        let flags = [self.model.words(&[]), self.serve.clone()].concat();
        let given = Serve::augment_args(Command::new("serve").no_binary_name(true)).try_get_matches_from(&flags);
        let given = given.map_err(|error| {
            let cause = error.to_string();
            anyhow!(
                "among the flags of serve: {}",
                cause.lines().next().unwrap_or_default().trim_start_matches("error: ")
            )
        })?;
        for flag in DECIDED {
            let is_given = given.value_source(flag) == Some(ValueSource::CommandLine);
            ensure!(!is_given, "serve's --{} cannot be given; launch decides it", flag.replace('_', "-"));
        }
        Ok(flags)
    }
}
