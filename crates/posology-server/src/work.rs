//! Taking on work: memory, a place in a queue, and a thread that may block.

mod admission;
mod memory;

use std::sync::Arc;

use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) use self::admission::{TREE_COPY_COUNT, admit_body, estimate_tree_bytes, parse_body};
pub(crate) use self::memory::{MemoryBudget, Reservation, Reserved};
use crate::ApiError;

/// Work on less memory than this is too brief to justify another thread.
const MIN_OFF_THREAD_BYTES: usize = 2 << 20;

/// Takes places in a queue, or refuses at once.
pub(crate) fn reserve(queue: &Arc<Semaphore>, places: usize, what: &str) -> Result<OwnedSemaphorePermit, ApiError> {
    let busy = |_| ApiError::new(StatusCode::TOO_MANY_REQUESTS, format!("too many {what} at once; try again shortly"));
    Arc::clone(queue).try_acquire_many_owned(places as u32).map_err(busy)
}

/// Runs something that blocks without holding up the async runtime. It goes on even if the caller leaves.
pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(work).await.map_err(ApiError::internal)?
}

/// Runs a computation on `bytes` of memory, with [`off_thread`] if it could stall the async runtime.
pub(crate) async fn off_thread_if_large<T: Send + 'static>(
    bytes: usize,
    compute: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    if bytes < MIN_OFF_THREAD_BYTES { compute() } else { off_thread(compute).await }
}
