//! The service over HTTP.

mod audio;
mod body;
mod connections;
mod exchange;
mod guard;
mod routes;

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::net::TcpListener;

use self::connections::{ClientTimeout, serve_connections};
use crate::Service;

/// A port that is open. Until it is given a service, it answers 503.
pub struct Server {
    listener: TcpListener,
    api_key: Option<String>,
    client_timeout: Duration,
}

/// Where the service is put once its model has loaded.
pub type ServiceSlot = Arc<OnceLock<Service>>;

impl Server {
    pub const DEFAULT_CLIENT_TIMEOUT: Duration = Duration::from_secs(60);

    /// Refuses to listen beyond this machine without an API key, and with an empty one.
    pub async fn bind(host: &str, port: u16, api_key: Option<String>) -> io::Result<Self> {
        let api_key = api_key.map(|key| key.trim().to_owned());
        if api_key.as_deref() == Some("") {
            return Err(io::Error::other("--api-key or POSOLOGY_API_KEY is empty; give a key, or unset it"));
        }
        let addresses: Vec<_> = tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await?.collect();
        if api_key.is_none() && addresses.iter().any(|address| !address.ip().is_loopback()) {
            return Err(io::Error::other("other machines could reach it, so it needs --api-key or POSOLOGY_API_KEY"));
        }
        let listener = TcpListener::bind(&addresses[..]).await?;
        Ok(Self { listener, api_key, client_timeout: Self::DEFAULT_CLIENT_TIMEOUT })
    }

    /// Sets how long a client may send nothing, or read nothing, before its connection is closed.
    pub fn with_client_timeout(self, client_timeout: Duration) -> Self {
        Self { client_timeout, ..self }
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Serves until `shutdown`, and then until the requests under way are answered.
    pub async fn run(
        self,
        service: ServiceSlot,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> io::Result<()> {
        let router = routes::router(service, self.api_key);
        serve_connections(self.listener, router, ClientTimeout(self.client_timeout), shutdown).await;
        Ok(())
    }
}
