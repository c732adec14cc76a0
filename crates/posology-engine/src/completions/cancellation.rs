//! Cancelling a blocking computation that runs engine requests.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Engine, RequestError};

thread_local! {
    static CANCELLATION_FLAG: RefCell<Option<Arc<AtomicBool>>> = const { RefCell::new(None) };
}

/// Restores the enclosing scope's flag, also on a panic.
struct ScopeGuard(Option<Arc<AtomicBool>>);

impl Drop for ScopeGuard {
    fn drop(&mut self) {
        CANCELLATION_FLAG.set(self.0.take());
    }
}

impl Engine {
    /// Calls `compute`. Once `is_cancelled` is set, the [`Engine::run_each`] calls that it makes on this thread drop
    /// their requests and fail with [`RequestError::Cancelled`].
    pub fn run_cancellable<T>(is_cancelled: Arc<AtomicBool>, compute: impl FnOnce() -> T) -> T {
        let _guard = ScopeGuard(CANCELLATION_FLAG.replace(Some(is_cancelled)));
        compute()
    }

    /// Fails if this thread is inside an [`Engine::run_cancellable`] that has been cancelled.
    pub fn check_cancellation() -> Result<(), RequestError> {
        let is_set = |flag: &Arc<AtomicBool>| flag.load(Ordering::Relaxed);
        let is_cancelled = CANCELLATION_FLAG.with_borrow(|flag| flag.as_ref().is_some_and(is_set));
        if is_cancelled { Err(RequestError::Cancelled) } else { Ok(()) }
    }
}
