//! The way to a login node: the system's `ssh`, with the user's own config.
//!
//! Commands and the tunnel share one master connection, so a password or a second factor is asked for once.

use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStderr, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use super::script::{program, quote};
use super::{Settings, private_folder};

/// The exit code of ssh itself, when it fails.
pub(super) const FAILED: i32 = 255;
/// Scripts come on stdin, so neither the user's own shell, whichever it is, nor `ps` sees them. It is a login shell
/// because that is where sites put SLURM on the PATH.
const SHELL: &str = "bash -l";
/// A script prints this first, to part its output from a login's greetings.
pub(super) const MARK: &str = "--- posology ---";
const KEEP_ALIVE: [&str; 3] = ["-oServerAliveInterval=10", "-oServerAliveCountMax=3", "-oConnectTimeout=30"];
const MISSING: &str = "cannot run ssh; is OpenSSH installed?";

/// Each attempt may send a second-factor prompt, and sites lock an account after several unanswered ones.
const MAX_FAILED_LOGINS: u32 = 3;
/// ssh's messages for a connection that failed before any host could ask for authentication.
const CONNECT_ERRORS: [&str; 2] = ["ssh: connect to host", "ssh: Could not resolve hostname"];
/// These also precede authentication, except behind a proxy, whose own failed login ends in the same messages.
const HANDSHAKE_ERRORS: [&str; 2] = ["kex_exchange_identification", "banner exchange"];

/// No further login will be attempted.
#[derive(Debug, thiserror::Error)]
#[error("{MAX_FAILED_LOGINS} logins to {0} failed in a row; no more are attempted, so that the account is not locked")]
pub(super) struct LoginLimitReached(String);

pub(super) struct Ssh {
    host: String,
    config: Option<PathBuf>,
    /// Holds the sockets.
    folder: TempDir,
    /// The socket of a master that the user already had open. Ours is used if there is none.
    borrowed: Option<String>,
    /// The `-L` that is in force.
    forwarding: Option<String>,
    /// Whether the config has a `ProxyJump` or a `ProxyCommand` for the host.
    has_proxy: bool,
    /// Consecutive logins that reached a host and failed. An unreachable host does not count.
    failed_login_count: u32,
}

/// What a config sets for interactive logins would get in the way.
fn ssh(config: Option<&Path>) -> Command {
    let mut command = Command::new("ssh");
    command.args(config.iter().flat_map(|config| [Path::new("-F"), config]));
    command.args(["-T", "-oRemoteCommand=none", "-oClearAllForwardings=yes"]);
    command
}

/// Copies ssh's stderr to ours, line by line, and to the returned channel.
fn tee_stderr(stderr: ChildStderr) -> mpsc::Receiver<String> {
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        for line in BufReader::new(stderr).split(b'\n').map_while(Result::ok) {
            let _ = io::stderr().write_all(&[&line[..], b"\n"].concat());
            // After a successful login the receiver is dropped, and a proxy may still write.
            let _ = sender.send(String::from_utf8_lossy(&line).into_owned());
        }
    });
    lines
}

impl Ssh {
    pub(super) fn connect(host: &str, config: Option<&Path>) -> Result<Self> {
        // A socket's path must be short, and ssh would read `%` and `:` in it, so TMPDIR will not do.
        let folder = private_folder(Path::new("/tmp")).context("cannot make a folder in /tmp")?;
        let resolved = ssh(config).args(["-G", "--", host]).output().context(MISSING)?;
        let resolved = String::from_utf8_lossy(&resolved.stdout);
        let mut ssh = Self {
            host: host.into(),
            config: config.map(Path::to_owned),
            folder,
            borrowed: resolved.lines().find_map(|line| Some(line.strip_prefix("controlpath ")?.replace('%', "%%"))),
            forwarding: None,
            has_proxy: resolved.lines().any(|line| line.starts_with("proxyjump ") || line.starts_with("proxycommand ")),
            failed_login_count: 0,
        };
        ssh.reconnect()?;
        Ok(ssh)
    }

    pub(super) fn host(&self) -> &str {
        &self.host
    }

    fn master(&self) -> String {
        self.borrowed.clone().unwrap_or_else(|| self.folder.path().join("master").display().to_string())
    }

    /// Asks something of the master. No config is read, as its forwardings would be asked for too.
    fn control(&self, request: &[&str]) -> Result<()> {
        let mut command = Command::new("ssh");
        let output =
            command.args(["-F", "/dev/null", "-S", &self.master(), "-O"]).args(request).arg("master").output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(())
    }

    /// Opens a master, unless one is alive. Fails with [`LoginLimitReached`] after too many failed logins.
    pub(super) fn reconnect(&mut self) -> Result<()> {
        if self.control(&["check"]).is_ok() {
            return Ok(());
        }
        ensure!(self.failed_login_count < MAX_FAILED_LOGINS, LoginLimitReached(self.host.clone()));
        (self.borrowed, self.forwarding) = (None, None);
        // A master that was killed leaves its socket.
        let _ = std::fs::remove_file(self.master());
        // It logs in at the terminal and then leaves it, so Ctrl-C does not cut the line that must cancel the job. If
        // this process is killed, it ends by itself.
        let mut process = ssh(self.config.as_deref())
            .args(KEEP_ALIVE)
            .args(["-oControlMaster=yes", "-oControlPersist=120", "-S", &self.master(), "--", &self.host, "true"])
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .context(MISSING)?;
        let stderr_lines = tee_stderr(process.stderr.take().expect("it is piped"));
        if process.wait()?.success() {
            self.failed_login_count = 0;
            return Ok(());
        }
        // A proxy process can outlive ssh and keep the pipe open.
        let stderr: String = std::iter::from_fn(|| stderr_lines.recv_timeout(Duration::from_secs(1)).ok()).collect();
        let has_any = |messages: [&str; 2]| messages.iter().any(|message| stderr.contains(message));
        let is_unreachable = has_any(CONNECT_ERRORS) || (!self.has_proxy && has_any(HANDSHAKE_ERRORS));
        self.failed_login_count += u32::from(!is_unreachable);
        bail!("ssh could not log in to {}", self.host)
    }

    /// A shell that reads its script from stdin. With the master gone it fails, and does not log in on its own.
    pub(super) fn shell(&self) -> Command {
        let mut command = ssh(self.config.as_deref());
        command.args(["-oControlMaster=no", "-oProxyCommand=false", "-S", &self.master(), "--", &self.host, SHELL]);
        command
    }

    /// Opens a tunnel in place of the last one. Its near end is a socket that only this user can reach.
    pub(super) fn forward(&mut self, node: &str, port: u16) -> Result<PathBuf> {
        let socket = self.folder.path().join("tunnel");
        self.cancel_forwarding();
        let _ = std::fs::remove_file(&socket);
        let forwarding = format!("{}:[{node}]:{port}", socket.display());
        self.control(&["forward", "-L", &forwarding]).context("ssh could not open the tunnel")?;
        self.forwarding = Some(forwarding);
        Ok(socket)
    }

    fn cancel_forwarding(&mut self) {
        if let Some(forwarding) = self.forwarding.take() {
            let _ = self.control(&["cancel", "-L", &forwarding]);
        }
    }
}

impl Drop for Ssh {
    fn drop(&mut self) {
        self.cancel_forwarding();
        if self.borrowed.is_none() {
            let _ = self.control(&["exit"]);
        }
    }
}

/// Runs Posology on the login node with these arguments, passes its output on, and returns its exit code. Its input
/// ends when this process does. `secret` names a variable that it is given too.
pub fn run_there(host: &str, settings: &Settings, arguments: &[String], secret: &str) -> Result<i32> {
    let export = std::env::var(secret).ok().map(|value| quote([format!("{secret}={value}")])).transpose()?;
    let script = format!(
        "{{\n{}\n{{ :\n{}\n}} < /dev/null\necho; echo '{MARK}'\nexec -- {} {}\n}}\n",
        export.map(|assignment| format!("export {assignment}")).unwrap_or_default(),
        settings.setup.as_deref().unwrap_or_default(),
        program(settings)?,
        quote(arguments)?
    );
    let mut command = ssh(settings.ssh_config.as_deref());
    command.args(KEEP_ALIVE).args(["--", host, SHELL]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut process = command.spawn().context(MISSING)?;
    let (mut input, output) = process.stdin.take().zip(process.stdout.take()).expect("both are piped");
    // If ssh has failed already, its exit code says so.
    let _ = input.write_all(script.as_bytes());
    let mut output = BufReader::new(output);
    let _ = (&mut output).split(b'\n').map_while(Result::ok).find(|line| line == MARK.as_bytes());
    io::copy(&mut output, &mut io::stdout())?;
    let code = process.wait()?.code().unwrap_or(FAILED);
    ensure!(code != FAILED, "ssh could not reach {host}, or lost it; jobs that were submitted go on");
    ensure!(code <= 3, "Posology did not run on {host}; install it there, or give its path with --program");
    Ok(code)
}
