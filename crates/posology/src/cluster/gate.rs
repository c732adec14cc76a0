//! The job's side of a launch. The server listens only on its node's loopback, and the gate lets the launcher through.

use std::fs;
use std::io::{self, BufRead, BufReader};
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use posology_lab::write_atomically;
use tokio::net::{TcpListener, TcpStream};

use super::handshake::{Secret, accept, connect, relay_connection};
use super::waiting::Stop;

/// The API key, in the job's folder.
pub(super) const KEY: &str = "key";
const LOOPBACK: &str = "127.0.0.1";
const TICK: Duration = Duration::from_millis(50);

/// The file in which a job gives its port, once the model is loaded.
pub(super) fn port_file(job: impl std::fmt::Display) -> String {
    format!("{job}.port")
}

/// Runs a server with these flags of `serve`, until it ends.
pub fn keep(folder: &Path, flags: &[String]) -> Result<()> {
    let job = std::env::var("SLURM_JOB_ID").context("--gate is for the job that `posology launch` submits")?;
    let key = fs::read_to_string(folder.join(KEY))
        .with_context(|| format!("cannot read the key in {}, which the nodes must share", folder.display()))?;
    let stop = Stop::on_signals()?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["serve", "--host", LOOPBACK, "--port=0"]).args(flags).env("POSOLOGY_API_KEY", &key);
    let mut server = command.stdout(Stdio::piped()).spawn()?;
    let url = BufReader::new(server.stdout.as_mut().expect("it is piped")).lines().next().transpose()?;
    if let Some(port) = url.and_then(|url| url.rsplit(':').next()?.parse().ok()) {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0)).await?;
            write_atomically(&folder.join(port_file(job)), listener.local_addr()?.port().to_string().as_bytes())?;
            // SLURM signals the server too, which gives up its port and finishes the requests that it has.
            tokio::select! {
                () = admit(listener, Secret::of(&key), port) => {}
                result = outlive(&mut server, || stop.is_asked()) => result?,
            }
            anyhow::Ok(outlive(&mut server, || false).await?)
        })?;
    }
    let status = server.wait()?;
    ensure!(status.success(), "the server ended with {status}");
    Ok(())
}

/// Waits until the server has ended, or it is `enough`.
async fn outlive(server: &mut Child, enough: impl Fn() -> bool) -> io::Result<()> {
    while server.try_wait()?.is_none() && !enough() {
        tokio::time::sleep(TICK).await;
    }
    Ok(())
}

async fn admit(listener: TcpListener, secret: Secret, port: u16) {
    loop {
        tokio::spawn(pass(accept(&listener).await, secret, port));
    }
}

async fn pass(mut door: TcpStream, secret: Secret, port: u16) -> io::Result<()> {
    secret.answer(&mut door).await?;
    relay_connection(&mut door, connect(LOOPBACK, port).await?).await
}
