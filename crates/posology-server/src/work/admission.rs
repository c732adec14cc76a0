//! Admitting a JSON body against the memory budget, before it is parsed or tokenised.

use std::time::{Duration, Instant};

use axum::http::StatusCode;
use serde_json::Value;

use super::memory::Reserved;
use super::off_thread_if_large;
use crate::{ApiError, wire};

/// Parsing and tokenising are brief, so a burst of requests waits this long for memory before it is rejected.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(2);
const ADMISSION_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// How many copies of a body's tree can exist at once: the `Value`, the journal's, the typed request and the template's.
pub(crate) const TREE_COPY_COUNT: usize = 4;
const BASE_BYTES: usize = 16 << 10;
/// For each byte of the body: its copies, the rendered prompt, and the tokenizer's buffers at one token a byte.
const BYTES_PER_BODY_BYTE: usize = 48;
/// The smallest allocations of a list or an object.
const BYTES_PER_CONTAINER: usize = 400;
const BYTES_PER_ELEMENT: usize = 88;

/// Estimates the peak memory of the trees that `json` is parsed into, without allocating.
pub(crate) fn estimate_tree_bytes(json: &[u8]) -> usize {
    let (mut tree_bytes, mut is_in_string, mut bytes) = (0, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => _ = bytes.next(),
            b'{' | b'[' if !is_in_string => tree_bytes += BYTES_PER_CONTAINER,
            b',' | b':' if !is_in_string => tree_bytes += BYTES_PER_ELEMENT,
            _ => {}
        }
    }
    tree_bytes * TREE_COPY_COUNT
}

/// Grows the reservation of `body` to cover its preparation. Fails with a 413 if that could never fit.
pub(crate) async fn admit_body(body: &mut Reserved<Vec<u8>>) -> Result<(), ApiError> {
    let bytes = BASE_BYTES + body.value.len() * BYTES_PER_BODY_BYTE + estimate_tree_bytes(&body.value);
    let deadline = Instant::now() + ADMISSION_TIMEOUT;
    loop {
        match body.memory.grow_to(bytes, "send less text or fewer JSON values") {
            Err(error) if error.status == StatusCode::BAD_REQUEST => {
                return Err(ApiError { status: StatusCode::PAYLOAD_TOO_LARGE, ..error });
            }
            Err(_) if Instant::now() < deadline => tokio::time::sleep(ADMISSION_POLL_INTERVAL).await,
            result => return result,
        }
    }
}

/// Parses a body that [`admit_body`] has admitted.
pub(crate) async fn parse_body(body: Reserved<Vec<u8>>) -> Result<Reserved<Value>, ApiError> {
    let bytes = body.memory.get_bytes();
    off_thread_if_large(bytes, move || Ok(Reserved { value: wire::parse_json(&body.value)?, memory: body.memory }))
        .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn punctuation_counts_only_outside_strings() {
        let estimate = |json: &str| estimate_tree_bytes(json.as_bytes());
        assert_eq!(estimate(r#"["\"{[,:", "\\"]"#), estimate(r#"["abcdef", "gh"]"#));
        assert!(estimate(r#"["\\",{},{}]"#) > estimate(r#"["\\,{},{}"]"#));
    }
}
