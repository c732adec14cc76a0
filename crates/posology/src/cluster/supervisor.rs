//! Keeping a server behind the door: submitting it, reaching it, and doing both again whenever it is lost.

use std::convert::Infallible;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use tempfile::NamedTempFile;

use super::door::{Door, Route};
use super::gate::{KEY, port_file};
use super::script::quote;
use super::slurm::{LOG, Lost, Slurm, Task};
use super::ssh::{LoginLimitReached, Ssh};
use super::waiting::{Backoff, Bulletin, Stop, Stopped};
use super::{JobScript, Settings};
use crate::terminal;

const HEALTH_EVERY: Duration = Duration::from_secs(2);
/// A job that served for so long was sound, however it ended.
const SOUND: Duration = Duration::from_secs(60);
/// A job is given up when it has failed more than so many checks in a row, which takes a few minutes.
const MISSED_CHECKS: u32 = 12;
const LOG_LINES: usize = 30;

pub struct Options<'a> {
    pub port: u16,
    pub key_file: Option<&'a Path>,
    /// How many jobs may fail in a row.
    pub attempts: u32,
}

struct Supervisor {
    slurm: Slurm,
    door: Door,
    stop: Stop,
    /// On the cluster.
    folder: String,
    bulletin: Bulletin,
    has_printed_url: bool,
}

/// How a job stands.
enum Sight {
    /// In the queue, or loading.
    Waiting(String),
    /// On this node.
    Serving(String),
    /// It was ready, and does not answer.
    Silent,
    /// `None` if SLURM has forgotten it.
    Ended(Option<Task>),
}

struct Ending {
    what: String,
    is_failure: bool,
    was_sound: bool,
}

/// Serves until a signal comes, or jobs keep failing. Either way no job is left.
pub fn launch(settings: &Settings, script: &JobScript, options: &Options) -> Result<()> {
    let key = format!("posology-{}", blake3::Hash::from_bytes(rand::random()));
    let (door, stop) = (Door::open(options.port, &key)?, Stop::on_signals()?);
    let key_file = save_key(&key, options.key_file)?;
    let ssh = settings.ssh.as_deref().map(|host| Ssh::connect(host, settings.ssh_config.as_deref())).transpose()?;
    let slurm = Slurm { ssh, name: format!("posology-serve-{:016x}", rand::random::<u64>()) };
    slurm.check_present()?;
    // The key travels on the shell's stdin, and printf is built in, so it is on no command line.
    let folder = slurm.shell(&format!(
        r#"home=${{POSOLOGY_HOME:-${{XDG_DATA_HOME:-$HOME/.local/share}}/posology}}
mkdir -p -- "$home/launches"
umask 077
CDPATH= cd -- "$(mktemp -d -- "$home/launches/XXXXXXXX")"
printf %s {key} > {KEY}
pwd"#
    ))?;
    terminal::note(format_args!("The API key is in {}", key_file.path().display()));

    let mut supervisor =
        Supervisor { slurm, door, stop, folder, bulletin: Bulletin::default(), has_printed_url: false };
    let Err(error) = supervisor.keep_serving(script, options.attempts);
    let was_stopped = error.is::<Stopped>();
    let cleared = supervisor.clear_up(was_stopped);
    if was_stopped {
        return cleared;
    }
    cleared.unwrap_or_else(|error| terminal::note(format_args!("note: {error:#}")));
    Err(error)
}

/// A file that only this user can read, and that goes when it is dropped.
fn save_key(key: &str, path: Option<&Path>) -> Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    let mut file = match path {
        None => builder.prefix("posology-").suffix(".key").tempfile()?,
        Some(path) => {
            let path = std::path::absolute(path)?;
            let (folder, name) = path.parent().zip(path.file_name()).context("--key-file must name a file")?;
            let file = builder.prefix(name).rand_bytes(0).tempfile_in(folder);
            file.map_err(|error| anyhow!("cannot make the key file {}: {}", path.display(), error.kind()))?
        }
    };
    file.write_all(key.as_bytes())?;
    Ok(file)
}

/// Whether an error ends the launch, where any other is retried.
fn is_fatal(error: &anyhow::Error) -> bool {
    error.is::<Stopped>() || error.is::<LoginLimitReached>()
}

impl Supervisor {
    fn keep_serving(&mut self, script: &JobScript, attempts: u32) -> Result<Infallible> {
        let (mut failures, mut backoff, mut is_first) = (0, Backoff::for_retries(), true);
        loop {
            self.stop.sleep(Duration::ZERO)?;
            // A submission whose answer was lost may have left a job.
            let ending = match self.ask(|slurm, folder| slurm.cancel().and_then(|()| slurm.submit(script, folder))) {
                Ok(job) => self.follow(job)?,
                Err(error) if is_first || is_fatal(&error) => return Err(error),
                Err(error) => Ending { what: format!("No job was taken: {error}"), is_failure: true, was_sound: false },
            };
            self.door.forget_job();
            if ending.was_sound {
                (failures, backoff) = (0, Backoff::for_retries());
            }
            (failures, is_first) = (failures + u32::from(ending.is_failure), false);
            if failures >= attempts {
                let log = format!("{}/{LOG}", self.folder);
                let end = self.ask(|slurm, _| slurm.tails(std::slice::from_ref(&log), LOG_LINES))?;
                terminal::note(format_args!("{}. Its log ends:\n{end}", ending.what));
                bail!("the job kept failing, so no more are submitted after {failures}; its log is {log}");
            }
            let wait = backoff.step();
            terminal::note(format_args!("{}; submitting again in {} s", ending.what, wait.as_secs()));
            self.stop.sleep(wait)?;
        }
    }

    /// Watches one job until it is of no more use. While it is healthy, SLURM is not asked anything.
    fn follow(&mut self, job: u64) -> Result<Ending> {
        let (mut backoff, mut missed, mut served) = (Backoff::for_the_queue(), 0, Duration::ZERO);
        let (what, state) = loop {
            match self.look(job) {
                Ok(Sight::Ended(None)) => break (format!("Job {job} has left the queue"), String::new()),
                Ok(Sight::Ended(Some(task))) => break (format!("Job {job} has ended: {task}"), task.state),
                Ok(Sight::Waiting(state)) => self.bulletin.say(format!("Job {job} is {state}")),
                Ok(Sight::Silent) if missed == MISSED_CHECKS => {
                    let what = format!("Job {job} does not answer, or the login node cannot reach its port");
                    break (what, String::new());
                }
                Ok(Sight::Silent) => missed += 1,
                Ok(Sight::Serving(node)) => {
                    let since = Instant::now();
                    self.watch_health(job, &node)?;
                    served += since.elapsed();
                    (backoff, missed) = (Backoff::for_the_queue(), 0);
                }
                Err(error) if is_fatal(&error) => return Err(error),
                // A controller that is restarting does not end its jobs.
                Err(error) => self.bulletin.say(format!("Cannot see job {job} just now: {error:#}")),
            }
            self.stop.sleep(backoff.step())?;
        };
        let was_sound = served >= SOUND || (state == "TIMEOUT" && !served.is_zero());
        Ok(Ending { what, was_sound, is_failure: !was_sound && !["PREEMPTED", "NODE_FAIL"].contains(&&*state) })
    }

    /// Finds how the job stands, and leads the door to it if it is ready.
    fn look(&mut self, job: u64) -> Result<Sight> {
        let task = self.ask(|slurm, _| slurm.tasks())?.into_iter().find(|task| task.job == job);
        let task = match task {
            Some(task) if task.state == "RUNNING" => task,
            Some(task) if task.state == "COMPLETING" => return Ok(Sight::Silent),
            Some(task) if !task.has_ended() => return Ok(Sight::Waiting(task.to_string())),
            task => return Ok(Sight::Ended(task)),
        };
        // Listing the folder makes NFS look again.
        let news = self.ask(|slurm, folder| {
            let (folder, port) = (quote([folder])?, port_file(job));
            slurm.shell(&format!("cd {folder}; ls > /dev/null; cat {port} || :; echo; tail -n 1 {LOG} || :"))
        })?;
        let (port, last_words) = news.split_once('\n').unwrap_or((&news, "loading the model"));
        let Ok(port) = port.parse() else {
            return Ok(Sight::Waiting(format!("running on {}: {last_words}", task.node)));
        };
        let route = self.ask(|slurm, _| {
            let node = slurm.address(&task.node)?;
            Ok(match &mut slurm.ssh {
                Some(ssh) => Route::Tunnel(ssh.forward(&node, port)?),
                None => Route::Direct { node, port },
            })
        })?;
        self.door.lead_to(Some(route));
        Ok(if self.door.is_healthy() { Sight::Serving(task.node) } else { Sight::Silent })
    }

    /// Returns when a check of health fails.
    fn watch_health(&mut self, job: u64, node: &str) -> Result<()> {
        self.bulletin.say(format!("Job {job} is serving on {node}; Ctrl-C cancels it"));
        if !std::mem::replace(&mut self.has_printed_url, true) {
            terminal::print(&self.door.url)?;
        }
        while self.door.is_healthy() {
            self.stop.sleep(HEALTH_EVERY)?;
        }
        self.bulletin.say(format!("Job {job} has stopped answering"));
        Ok(())
    }

    /// Asks the cluster something, and reconnects until it gets an answer or reaches the login limit.
    fn ask<T>(&mut self, question: impl Fn(&mut Slurm, &str) -> Result<T>) -> Result<T> {
        let mut backoff = Backoff::for_retries();
        loop {
            match (question(&mut self.slurm, &self.folder), &mut self.slurm.ssh) {
                (Err(error), Some(ssh)) if error.is::<Lost>() => {
                    self.bulletin.say(format!("Reconnecting to {}", ssh.host()));
                    self.stop.sleep(backoff.step())?;
                    // After any other failure, ssh has printed the cause and the next iteration retries.
                    if let Err(error) = ssh.reconnect()
                        && is_fatal(&error)
                    {
                        return Err(error);
                    }
                }
                (answer, _) => return answer,
            }
        }
    }

    /// Cancels the job and removes the key. The log stays if there was a failure for it to explain.
    fn clear_up(&mut self, remove_log: bool) -> Result<()> {
        self.door.forget_job();
        let folder = quote([&self.folder])?;
        let remove = format!("rm -f {folder}/{KEY}; if {remove_log}; then rm -rf {folder} || :; fi");
        let cancelled = self.slurm.ssh.iter_mut().try_for_each(Ssh::reconnect).and_then(|()| self.slurm.cancel());
        let removed = self.slurm.shell(&remove);
        cancelled
            .with_context(|| format!("a job may be left; run `scancel --name={}` on the cluster", self.slurm.name))?;
        if remove_log {
            terminal::note("Cancelled the job");
        }
        removed.map(drop)
    }
}
