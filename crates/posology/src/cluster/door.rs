//! The user's side of a launch: one port on loopback, which is held from start to end.
//!
//! If ssh held it, it would be free whenever the tunnel is down, and another user could take it and collect the key.

use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::{Client, RequestBuilder, StatusCode};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;

use super::handshake::{Secret, Stream, accept, connect, relay_connection};

const PATIENCE: Duration = Duration::from_secs(10);

/// The way to a job's gate.
#[derive(Clone)]
pub(super) enum Route {
    Direct { node: String, port: u16 },
    Tunnel(PathBuf),
}

#[derive(Clone, Default)]
struct Behind {
    route: Option<Route>,
    /// Ends the job's connections, which a node that has died would leave hanging.
    job_ended: CancellationToken,
}

pub(super) struct Door {
    pub(super) url: String,
    behind: Arc<Mutex<Behind>>,
    client: Client,
    runtime: Runtime,
}

fn lock(behind: &Mutex<Behind>) -> MutexGuard<'_, Behind> {
    behind.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Door {
    pub(super) fn open(port: u16, api_key: &str) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, port)));
        let listener = listener.with_context(|| format!("cannot listen on port {port}; choose another with --port"))?;
        let (url, behind) = (format!("http://{}", listener.local_addr()?), Arc::new(Mutex::default()));
        let (shared, secret) = (Arc::clone(&behind), Secret::of(api_key));
        runtime.spawn(async move {
            loop {
                let client = accept(&listener).await;
                let Behind { route, job_ended } = lock(&shared).clone();
                tokio::spawn(job_ended.run_until_cancelled_owned(pass(client, route, secret)));
            }
        });
        // Each check takes the whole way afresh, as a new client would.
        let client =
            Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0).timeout(PATIENCE).build()?;
        Ok(Self { url, behind, client, runtime })
    }

    /// Where new connections go. With no route they are answered with 503.
    pub(super) fn lead_to(&self, route: Option<Route>) {
        lock(&self.behind).route = route;
    }

    pub(super) fn forget_job(&self) {
        std::mem::take(&mut *lock(&self.behind)).job_ended.cancel();
    }

    pub(super) fn is_healthy(&self) -> bool {
        self.status_of(self.client.get(format!("{}/health", self.url))).is_some_and(|status| status.is_success())
    }

    fn status_of(&self, request: RequestBuilder) -> Option<StatusCode> {
        let answer = self.runtime.block_on(async { request.send().await });
        Some(answer.ok()?.status())
    }
}

async fn reach(route: Option<Route>, secret: Secret) -> io::Result<Box<dyn Stream>> {
    let mut gate: Box<dyn Stream> = match route {
        Some(Route::Direct { node, port }) => Box::new(connect(&node, port).await?),
        #[cfg(unix)]
        Some(Route::Tunnel(socket)) => Box::new(tokio::net::UnixStream::connect(socket).await?),
        _ => return Err(io::ErrorKind::NotConnected.into()),
    };
    secret.knock(&mut gate).await?;
    Ok(gate)
}

async fn pass(mut client: TcpStream, route: Option<Route>, secret: Secret) -> io::Result<()> {
    if let Ok(gate) = reach(route, secret).await {
        return relay_connection(&mut client, gate).await;
    }
    let message = "the server's job is starting, or cannot be reached just now";
    let body = json!({"error": {"message": message, "type": "server_error", "param": null, "code": "unavailable"}});
    let (head, body) = ("Retry-After: 5\r\nConnection: close\r\nContent-Type: application/json", body.to_string());
    let reply = format!("HTTP/1.1 503 Service Unavailable\r\n{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    // A client takes an answer that comes before its request for a fault.
    tokio::time::timeout(PATIENCE, client.peek(&mut [0])).await??;
    client.write_all(reply.as_bytes()).await?;
    client.shutdown().await?;
    // Closing with the request unread would reset the connection, and lose the answer.
    tokio::time::timeout(PATIENCE, tokio::io::copy(&mut client, &mut tokio::io::sink())).await?.map(drop)
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[test]
    fn whoever_takes_a_dead_jobs_port_gets_no_request() {
        let stranger = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let door = Door::open(0, "sesame").unwrap();
        door.lead_to(Some(Route::Direct { node: "127.0.0.1".into(), port: stranger.local_addr().unwrap().port() }));
        let overheard = std::thread::spawn(move || {
            let (mut socket, mut knock, mut rest) = (stranger.accept().unwrap().0, [0; 64], Vec::new());
            socket.read_exact(&mut knock).unwrap();
            // The door's own proof is the best answer that it has.
            socket.write_all(&knock[32..]).unwrap();
            socket.read_to_end(&mut rest).unwrap();
            rest
        });
        assert_eq!(
            door.status_of(door.client.get(&door.url).bearer_auth("sesame")),
            Some(StatusCode::SERVICE_UNAVAILABLE)
        );
        assert_eq!(overheard.join().unwrap(), b"");
    }
}
