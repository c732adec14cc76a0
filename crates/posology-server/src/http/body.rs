//! Request and response bodies, within the memory budget.

use std::convert::Infallible;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};

use super::connections::ClientTimeout;
use crate::work::{Reservation, Reserved};
use crate::{ApiError, limits};

/// Reads a body, and reserves memory as its bytes arrive. Past `max_bytes` it fails with `too_large`.
pub(super) async fn read_body(
    request: Request,
    memory: Reservation,
    max_bytes: usize,
    too_large: impl FnOnce() -> ApiError,
) -> Result<Reserved<Vec<u8>>, ApiError> {
    let &ClientTimeout(timeout) = request.extensions().get().expect("every request has a timeout");
    let timed_out = |_| {
        let message = format!("no part of the request's body arrived for {} s", timeout.as_secs());
        ApiError::new(StatusCode::REQUEST_TIMEOUT, message)
    };
    let mut chunks = request.into_body().into_data_stream();
    let (mut body, mut length) = (Ok(Reserved { value: Vec::new(), memory }), 0);
    while let Some(chunk) = tokio::time::timeout(timeout, chunks.next()).await.map_err(timed_out)? {
        let chunk = chunk.map_err(|error| ApiError::invalid(format!("the request's body cannot be read: {error}")))?;
        length += chunk.len();
        if length > max_bytes {
            return Err(too_large());
        }
        // The rest of a rejected body is read and discarded, as most clients read no response until they have sent it.
        body = body.and_then(|mut body| {
            let capacity = length.next_power_of_two().min(max_bytes);
            // The smaller buffers that it has outgrown add up to `capacity` again, and can stay resident.
            body.memory.grow_to(2 * capacity, "send a smaller body")?;
            body.value.reserve_exact(capacity - body.value.len());
            body.value.extend_from_slice(&chunk);
            Ok(body)
        });
    }
    body
}

/// A response whose reservation is held, and whose connection is busy, until the client has read nearly all of it.
pub(super) fn build_response(
    content_type: &'static str,
    Reserved { value, mut memory }: Reserved<Vec<u8>>,
) -> Response {
    let bytes = Bytes::from(value.into_boxed_slice());
    memory.shrink_to(bytes.len());
    let headers =
        [(header::CONTENT_TYPE, HeaderValue::from_static(content_type)), (header::CONTENT_LENGTH, bytes.len().into())];
    let chunks = stream::unfold(Reserved { value: bytes, memory }, async |mut remaining| {
        let chunk = remaining.value.split_to(remaining.value.len().min(limits::CONNECTION_BUFFER_BYTES));
        (!chunk.is_empty()).then_some((Ok::<_, Infallible>(chunk), remaining))
    });
    (headers, Body::from_stream(chunks)).into_response()
}
