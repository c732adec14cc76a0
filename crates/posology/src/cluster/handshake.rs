//! How the door and the gate know each other, before a byte of a request passes.
//!
//! When a job ends, anyone on its node may take its port. Each side therefore shows that it has the API key, without
//! sending it, so a stranger there gets neither the key nor a prompt.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

const PATIENCE: Duration = Duration::from_secs(10);

type Bytes = [u8; blake3::OUT_LEN];

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

#[derive(Clone, Copy)]
pub(super) struct Secret(Bytes);

impl Secret {
    pub(super) fn of(api_key: &str) -> Self {
        Self(blake3::derive_key("posology launch handshake 1", api_key.as_bytes()))
    }

    /// Hashes are compared in constant time.
    fn proof(&self, side: &str, challenge: &Bytes) -> blake3::Hash {
        blake3::keyed_hash(&self.0, &[side.as_bytes(), challenge].concat())
    }

    async fn expect(&self, side: &str, challenge: &Bytes, stream: &mut impl Stream) -> io::Result<()> {
        let is_proved = self.proof(side, challenge) == read(stream).await?;
        if is_proved { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
    }

    /// The door's side.
    pub(super) async fn knock(&self, gate: &mut impl Stream) -> io::Result<()> {
        let challenge: Bytes = rand::random();
        gate.write_all(&[challenge, self.proof("door", &challenge).into()].concat()).await?;
        self.expect("gate", &challenge, gate).await
    }

    /// The gate's side.
    pub(super) async fn answer(&self, door: &mut impl Stream) -> io::Result<()> {
        let challenge = read(door).await?;
        self.expect("door", &challenge, door).await?;
        door.write_all(self.proof("gate", &challenge).as_bytes()).await
    }
}

async fn read(stream: &mut impl Stream) -> io::Result<Bytes> {
    let mut bytes = Bytes::default();
    timeout(PATIENCE, stream.read_exact(&mut bytes)).await??;
    Ok(bytes)
}

/// Copies in both directions until the server's side closes. The server times out idle clients, and waiting for the
/// client to close too would keep both sockets open indefinitely.
pub(super) async fn relay_connection(client: &mut TcpStream, server: impl Stream) -> io::Result<()> {
    let ((mut client_reader, mut client_writer), (mut server_reader, mut server_writer)) =
        (client.split(), tokio::io::split(server));
    let mut upstream = std::pin::pin!(async {
        // On an error too, the server must see the end of the input. It may still have sent a response.
        let _ = tokio::io::copy(&mut client_reader, &mut server_writer).await;
        let _ = server_writer.shutdown().await;
    });
    let mut downstream = std::pin::pin!(async {
        tokio::io::copy(&mut server_reader, &mut client_writer).await?;
        client_writer.shutdown().await
    });
    tokio::select! {
        () = &mut upstream => downstream.await,
        result = &mut downstream => {
            // Closing with input unread would reset the connection, and discard the end of the response.
            let _ = timeout(PATIENCE, upstream).await;
            result
        }
    }
}

/// The next connection. Running out of open files passes, so no error ends the listening.
pub(super) async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await.and_then(|(stream, _)| without_delay(stream)) {
            Ok(stream) => return stream,
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}

pub(super) async fn connect(host: &str, port: u16) -> io::Result<TcpStream> {
    without_delay(timeout(PATIENCE, TcpStream::connect((host, port))).await??)
}

/// Otherwise each streamed token would wait for the last one's acknowledgement.
fn without_delay(stream: TcpStream) -> io::Result<TcpStream> {
    stream.set_nodelay(true).map(|()| stream)
}
