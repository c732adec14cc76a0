//! SLURM's commands, run here or on a login node.

use std::fmt;
use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::JobScript;
use super::script::{literal_pattern, quote};
use super::ssh::{self, MARK, Ssh};

/// What a job writes, and what SLURM says about it, in the job's folder.
pub(super) const LOG: &str = "job.log";
/// The states from which a job does not come back.
const ENDED: [&str; 10] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "REVOKED",
    "TIMEOUT",
];

/// Runs before every script. The unset variables would filter the queue, prompt for confirmation, block sbatch,
/// or turn a server into a job array.
const PRELUDE: &str = r#"unset "${!SQUEUE_@}" "${!SCANCEL_@}" SBATCH_WAIT SBATCH_ARRAY_INX
cluster=${SBATCH_CLUSTERS:-${SLURM_CLUSTERS:-}}"#;
/// Only sbatch reads `SBATCH_CLUSTERS`, so every command is given the cluster explicitly.
const CLUSTER_OPTION: &str = r#"${cluster:+"--clusters=$cluster"}"#;

/// The error of a command that may not have got through.
#[derive(Debug, thiserror::Error)]
#[error("the connection was lost")]
pub(super) struct Lost;

/// This user's jobs of one name. No other job is ever looked at or cancelled.
pub(super) struct Slurm {
    pub(super) ssh: Option<Ssh>,
    pub(super) name: String,
}

/// A job, or one task of an array.
pub(super) struct Task {
    /// What sbatch answered.
    pub(super) job: u64,
    pub(super) state: String,
    pub(super) node: String,
    reason: String,
}

impl Task {
    fn parse(line: &str) -> Option<Self> {
        let [job, state, node, reason] = line.splitn(4, '|').collect::<Vec<_>>()[..] else { return None };
        Some(Self { job: job.parse().ok()?, state: state.into(), node: node.into(), reason: reason.into() })
    }

    pub(super) fn has_ended(&self) -> bool {
        ENDED.contains(&self.state.as_str())
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.state.as_str(), self.reason.as_str()) {
            ("PENDING", "None") => f.write_str("pending"),
            ("PENDING", reason) => write!(f, "pending ({reason})"),
            ("TIMEOUT", _) => f.write_str("out of time"),
            (state, _) => f.write_str(&state.to_lowercase().replace('_', " ")),
        }
    }
}

impl Slurm {
    /// Runs a bash script, and returns what it printed.
    pub(super) fn shell(&self, script: &str) -> Result<String> {
        let mut command = self.ssh.as_ref().map_or_else(|| Command::new("bash"), Ssh::shell);
        // Out of the reach of Ctrl-C, so that a job is not submitted just after we have tried to cancel it.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.spawn().context("cannot run bash")?;
        // The brackets keep half a script from running.
        let whole =
            format!("(\nprintf '\\n%s\\n' '{MARK}'; echo '{MARK}' >&2\n{PRELUDE}\nset -e\n{script}\n) < /dev/null\n");
        // If the shell has gone, its exit code says why.
        let _ = process.stdin.take().expect("it is piped").write_all(whole.as_bytes());
        let output = process.wait_with_output()?;
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| {
            let text = String::from_utf8_lossy(&bytes);
            text.split_once(&format!("{MARK}\n")).map_or(&*text, |(_, own)| own).trim_end().to_owned()
        });
        ensure!(self.ssh.is_none() || output.status.code().is_some_and(|code| code != ssh::FAILED), Lost);
        ensure!(output.status.success(), "{}", stderr.lines().collect::<Vec<_>>().join("; "));
        Ok(stdout)
    }

    pub(super) fn check_present(&self) -> Result<()> {
        let found = self.shell("command -v sbatch || true")?;
        let place = self.ssh.as_ref().map_or("this machine", Ssh::host);
        ensure!(!found.is_empty(), "{place} has no sbatch; run this on a SLURM login node, or name one with --ssh");
        let cluster = self.shell(r#"printf %s "$cluster""#)?;
        ensure!(
            cluster != "all" && !cluster.contains(','),
            "SBATCH_CLUSTERS or SLURM_CLUSTERS is {cluster:?} on {place}; expected the name of one cluster"
        );
        Ok(())
    }

    /// The options of squeue and scancel that pick our jobs.
    fn ours(&self) -> Result<String> {
        Ok(format!(r#"{CLUSTER_OPTION} --user="$(id -u)" --name={}"#, quote([&self.name])?))
    }

    /// Saves the script in `folder`, and submits it.
    pub(super) fn submit(&self, script: &JobScript, folder: &str) -> Result<u64> {
        let (path, log) = (format!("{folder}/job.sh"), literal_pattern(&format!("{folder}/{LOG}")));
        // The options are given again, because SBATCH_ variables override the script's, but not these.
        let own = [format!("--job-name={}", self.name), format!("--output={log}"), format!("--error={log}")];
        let arguments = quote(script.options.iter().chain(&own).map(String::as_str).chain([&*path, folder]))?;
        let (text, path) = (quote([script.to_string()])?, quote([path])?);
        let answer =
            self.shell(&format!("printf '%s\\n' {text} > {path}\nsbatch {CLUSTER_OPTION} --parsable {arguments}"))?;
        let job = answer.lines().last().and_then(|line| line.split(';').next()?.trim().parse().ok());
        job.with_context(|| format!("sbatch answered {answer:?}, which is no job's number"))
    }

    /// Those that have ended are listed for some minutes more.
    pub(super) fn tasks(&self) -> Result<Vec<Task>> {
        let query = format!("squeue {} --all --states=all --array --noheader --format='%F|%T|%N|%r'", self.ours()?);
        Ok(self.shell(&query)?.lines().filter_map(Task::parse).collect())
    }

    pub(super) fn cancel(&self) -> Result<()> {
        self.shell(&format!("scancel {}", self.ours()?)).map(drop)
    }

    /// The address by which the rest of the cluster reaches a node. Its name need not be one.
    pub(super) fn address(&self, node: &str) -> Result<String> {
        let facts = self.shell(&format!("scontrol {CLUSTER_OPTION} --all show node {}", quote([node])?))?;
        Ok(facts.split_whitespace().find_map(|fact| fact.strip_prefix("NodeAddr=")).unwrap_or(node).into())
    }

    /// The end of each of these files that exists.
    pub(super) fn tails(&self, paths: &[String], lines: usize) -> Result<String> {
        self.shell(&format!("tail -n {lines} -- {} 2> /dev/null || true", quote(paths)?))
    }
}
