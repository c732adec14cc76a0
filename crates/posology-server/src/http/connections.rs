//! Accepting connections, with timeouts and a limit on their number.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::Router;
use axum::serve::Listener;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::CancellationToken;

use crate::limits;

/// File descriptors that are kept free for the store, the journal and child processes.
const RESERVED_FILE_COUNT: usize = 256;
const CAPACITY_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// How long a client may send nothing, or read nothing. It is an extension of every request.
#[derive(Clone, Copy)]
pub(super) struct ClientTimeout(pub(super) Duration);

/// When a connection last became idle, or `None` while it has a request in flight.
#[derive(Clone)]
struct IdleSince(Arc<Mutex<Option<Instant>>>);

impl IdleSince {
    fn lock(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Marks a connection as busy until it is dropped.
struct InFlightGuard(IdleSince);

impl InFlightGuard {
    fn new(idle_since: IdleSince) -> Self {
        *idle_since.lock() = None;
        Self(idle_since)
    }
}

impl Drop for InFlightGuard {
    fn drop(&mut self) {
        *self.0.lock() = Some(Instant::now());
    }
}

struct Connection {
    task: JoinHandle<()>,
    idle_since: IdleSince,
}

/// Serves until `shutdown`, and then until the requests in flight are answered.
pub(super) async fn serve_connections(
    mut listener: TcpListener,
    router: Router,
    timeout: ClientTimeout,
    shutdown: impl Future<Output = ()>,
) {
    let file_limit = rlimit::increase_nofile_limit((limits::CONNECTIONS + RESERVED_FILE_COUNT) as u64);
    let file_limit = file_limit.map_or(RESERVED_FILE_COUNT, |limit| limit as usize);
    let max_count = file_limit.saturating_sub(RESERVED_FILE_COUNT).max(file_limit / 2).min(limits::CONNECTIONS);
    let (mut connections, draining) = (Vec::new(), CancellationToken::new());
    let accept_connections = async {
        loop {
            let (stream, _) = Listener::accept(&mut listener).await;
            ensure_capacity(&mut connections, max_count).await;
            let idle_since = IdleSince(Arc::new(Mutex::new(Some(Instant::now()))));
            let connection = serve_connection(stream, router.clone(), timeout, idle_since.clone(), draining.clone());
            connections.push(Connection { task: tokio::spawn(connection), idle_since });
        }
    };
    tokio::select! {
        () = shutdown => {}
        () = accept_connections => {}
    }
    drop(listener);
    draining.cancel();
    for connection in connections {
        // A panic in one connection has been reported by the panic hook.
        let _ = connection.task.await;
    }
}

/// Closes the connection that has been idle longest, or waits for one, until there are fewer than `max_count`.
async fn ensure_capacity(connections: &mut Vec<Connection>, max_count: usize) {
    loop {
        connections.retain(|connection| !connection.task.is_finished());
        if connections.len() < max_count {
            return;
        }
        let idle = connections.iter().zip(0..).filter_map(|(entry, index)| Some(((*entry.idle_since.lock())?, index)));
        let Some((_, index)) = idle.min() else {
            tokio::time::sleep(CAPACITY_POLL_INTERVAL).await;
            continue;
        };
        let task = connections.swap_remove(index).task;
        task.abort();
        // Its file descriptor is free only once the task has ended.
        let _ = task.await;
    }
}

async fn serve_connection(
    stream: TcpStream,
    router: Router,
    timeout: ClientTimeout,
    idle_since: IdleSince,
    draining: CancellationToken,
) {
    // Without this, each small chunk would wait for the last one's acknowledgement.
    let _ = stream.set_nodelay(true);
    // By default a socket is writable only after megabytes have drained, so a slow reader would seem to read nothing.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(4 * limits::CONNECTION_BUFFER_BYTES as u32);
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(timeout.0));

    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: hyper::Request<Incoming>| {
        request.extensions_mut().insert(timeout);
        let (guard, response) = (InFlightGuard::new(idle_since.clone()), router.call(request));
        // The closure ties the guard to the response's body.
        let hold_guard = move |error: axum::Error| {
            let _guard = &guard;
            error
        };
        async move { Ok::<_, Infallible>(response.await?.map(|body| body.map_err(hold_guard))) }
    });
    let mut builder = http1::Builder::new();
    // The header timeout also runs between the requests of a keep-alive connection.
    builder.timer(TokioTimer::new()).header_read_timeout(timeout.0).max_buf_size(limits::CONNECTION_BUFFER_BYTES);
    builder.max_header_size(limits::CONNECTION_BUFFER_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(Box::pin(stream)), service));
    // An error means that the client disconnected, timed out or sent invalid HTTP, and there is no one left to tell.
    if draining.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
