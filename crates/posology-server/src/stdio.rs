//! The service over a pair of streams, one JSON object a line.

use std::collections::HashMap;
use std::io;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::work::{Reservation, Reserved, admit_body, parse_body};
use crate::{ApiError, Endpoint, Service, limits, wire};

/// Lines that may wait for a slow reader before their requests do.
const OUTBOX: usize = 256;
/// The longest `id` that is echoed for a line that the memory budget rejects.
const MAX_REJECTED_ID_BYTES: usize = 1024;

#[derive(Deserialize)]
struct Call {
    method: Method,
    #[serde(default = "no_params")]
    params: Value,
}

fn no_params() -> Value {
    json!({})
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Method {
    Chat,
    Complete,
    Models,
    Vectors,
    Extract,
    Voices,
    Calibration,
    Health,
    Cancel,
}

#[derive(Clone)]
struct Session {
    service: Service,
    outbox: mpsc::Sender<Reserved<String>>,
    /// By id, as JSON text.
    running: Arc<Mutex<HashMap<String, CancellationToken>>>,
}

/// Serves until the input ends or `shutdown` comes, and then until the requests under way are answered.
pub async fn serve(
    service: Service,
    mut input: impl AsyncBufRead + Unpin,
    output: impl AsyncWrite + Unpin,
    shutdown: impl Future<Output = ()>,
) -> io::Result<()> {
    let (outbox, mut lines) = mpsc::channel::<Reserved<String>>(OUTBOX);
    let read = async move {
        let (session, mut shutdown) = (Session { service, outbox, running: Arc::default() }, pin!(shutdown));
        while let Some(line) = tokio::select! { line = read_line(&mut input) => line?, () = &mut shutdown => None } {
            match line {
                Ok(line) if line.trim_ascii().is_empty() => {}
                Ok(line) => session.admit_line(line).await,
                Err(error) => session.conclude(&Value::Null, Err(error)).await,
            }
        }
        Ok(())
    };
    // It ends when the reader and every request have dropped their senders.
    let write = async move {
        let (mut output, mut batch) = (BufWriter::with_capacity(limits::CONNECTION_BUFFER_BYTES, output), Vec::new());
        while lines.recv_many(&mut batch, OUTBOX).await > 0 {
            for line in batch.drain(..) {
                output.write_all(line.value.as_bytes()).await?;
            }
            output.flush().await?;
        }
        Ok(())
    };
    tokio::try_join!(read, write).map(|((), ())| ())
}

/// `None` at the end of the input. A line that is too long is passed over without being kept.
async fn read_line(input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Option<Result<Vec<u8>, ApiError>>> {
    let (mut line, mut is_too_long) = (Vec::new(), false);
    while input.take(limits::BODY_BYTES as u64).read_until(b'\n', &mut line).await? == limits::BODY_BYTES
        && !line.ends_with(b"\n")
    {
        is_too_long = true;
        line.clear();
    }
    Ok(if is_too_long { Some(Err(ApiError::too_large())) } else { (!line.is_empty()).then_some(Ok(line)) })
}

impl Session {
    fn running(&self) -> MutexGuard<'_, HashMap<String, CancellationToken>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Accounts for output that is already allocated. `OUTBOX` bounds the number of such lines.
    fn track_output(&self, value: String) -> Reserved<String> {
        let mut memory = self.service.create_reservation();
        memory.force_grow(value.len());
        Reserved { value, memory }
    }

    fn serialize_output(&self, value: impl Serialize) -> Result<Reserved<String>, ApiError> {
        Ok(self.track_output(serde_json::to_string(&value).map_err(ApiError::internal)?))
    }

    async fn send(&self, id: &Value, key: &str, mut body: Reserved<String>) {
        body.value.insert_str(0, &format!("{{\"id\":{id},\"{key}\":"));
        body.value += "}\n";
        // The writer is gone only if the output has closed, which ends the session.
        let _ = self.outbox.send(body).await;
    }

    async fn conclude(&self, id: &Value, result: Result<Reserved<String>, ApiError>) {
        match result {
            Ok(result) => self.send(id, "result", result).await,
            Err(error) => self.send(id, "error", self.track_output(json!(error).to_string())).await,
        }
    }

    async fn admit_line(&self, line: Vec<u8>) {
        let mut line = Reserved { value: line, memory: self.service.create_reservation() };
        if let Err(error) = admit_body(&mut line).await {
            return self.conclude(&read_id(&line.value).unwrap_or_default(), Err(error)).await;
        }
        match parse_body(line).await {
            Ok(line) => self.accept(line).await,
            Err(error) => self.conclude(&Value::Null, Err(error)).await,
        }
    }

    /// Starts what a line asks for, without waiting for it.
    async fn accept(&self, Reserved { value: line, memory }: Reserved<Value>) {
        let id = line["id"].clone();
        let call: Call = match wire::parse(line) {
            Ok(call) => call,
            Err(error) => return self.conclude(&id, Err(error)).await,
        };
        if call.method == Method::Cancel {
            let target = self.running().get(&call.params.get("id").unwrap_or(&id).to_string()).cloned();
            let cancelled = target.inspect(CancellationToken::cancel).is_some();
            // Without `params.id` it names its target by its own id, and that request's end is the one answer.
            if call.params.get("id").is_some() || !cancelled {
                self.conclude(&id, self.serialize_output(json!({"cancelled": cancelled}))).await;
            }
            return;
        }
        let cancellation = CancellationToken::new();
        let is_new = *self.running().entry(id.to_string()).or_insert_with(|| cancellation.clone()) == cancellation;
        if !is_new && !id.is_null() {
            return self.conclude(&id, Err(ApiError::field("id", "a request with this id is still running"))).await;
        }
        let session = self.clone();
        tokio::spawn(async move {
            let result = cancellation.run_until_cancelled(session.answer(&id, call, memory)).await;
            session.running().remove(&id.to_string());
            let cancelled = || Err(ApiError::invalid("the request was cancelled").with_code("cancelled"));
            session.conclude(&id, result.unwrap_or_else(cancelled)).await;
        });
    }

    async fn answer(&self, id: &Value, call: Call, memory: Reservation) -> Result<Reserved<String>, ApiError> {
        let (service, params) = (&self.service, Reserved { value: call.params, memory });
        let endpoint = match call.method {
            Method::Chat => Endpoint::Chat,
            Method::Complete => Endpoint::Completions,
            Method::Models => return self.serialize_output(wire::List::from(vec![service.model()])),
            Method::Vectors => {
                return self.serialize_output(service.off_thread(|service| Ok(service.vectors())).await?);
            }
            Method::Extract => return self.serialize_output(service.extract_cancellably(params).await?),
            Method::Voices => return self.serialize_output(service.off_thread(Service::voices).await?),
            Method::Calibration => return self.serialize_output(service.off_thread(Service::calibration).await?),
            Method::Health | Method::Cancel => return self.serialize_output(service.check_health(true).await?),
        };
        let mut reply = service.generate(endpoint, params, true).await?;
        while reply.stream
            && let Some(chunk) = reply.next().await?
        {
            self.send(id, "chunk", self.serialize_output(chunk)?).await;
        }
        reply.finish_as_json().await
    }
}

/// Reads a line's `id`, and allocates nothing for its other fields.
fn read_id(line: &[u8]) -> Option<Value> {
    #[derive(Deserialize)]
    struct Envelope<'a> {
        #[serde(borrow)]
        id: &'a RawValue,
    }
    let id = serde_json::from_slice::<Envelope>(line).ok()?.id.get();
    if id.len() <= MAX_REJECTED_ID_BYTES { serde_json::from_str(id).ok() } else { None }
}
