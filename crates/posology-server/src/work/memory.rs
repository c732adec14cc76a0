//! The memory budget that all requests share. Sizes are estimates, which are reserved before the memory is allocated.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::http::StatusCode;

use crate::ApiError;

const MIB: usize = 1 << 20;
/// Only reservations up to this size may use the last eighth of the budget, so large requests cannot starve small ones.
const MAX_SMALL_RESERVATION_BYTES: usize = 2 * MIB;
/// Releasing this much at once also returns the freed heap to the system. Each thread's arena would otherwise keep its peak.
const MIN_TRIM_BYTES: usize = 16 * MIB;

pub(crate) struct MemoryBudget {
    capacity: usize,
    used: AtomicUsize,
}

/// A part of a [`MemoryBudget`], which is released on drop.
pub(crate) struct Reservation {
    budget: Arc<MemoryBudget>,
    bytes: usize,
}

/// A value, and the reservation that covers it.
pub(crate) struct Reserved<T> {
    pub(crate) value: T,
    pub(crate) memory: Reservation,
}

impl MemoryBudget {
    pub(crate) fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, used: AtomicUsize::new(0) })
    }

    pub(crate) fn get_used_bytes(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }

    /// The total use up to which a reservation of `bytes` is granted.
    fn get_limit(&self, bytes: usize) -> usize {
        if bytes <= MAX_SMALL_RESERVATION_BYTES { self.capacity } else { self.capacity - self.capacity / 8 }
    }
}

impl Reservation {
    pub(crate) fn new(budget: &Arc<MemoryBudget>) -> Self {
        Self { budget: Arc::clone(budget), bytes: 0 }
    }

    /// For work that the process's own user asked for, which no budget limits.
    pub(crate) fn unlimited() -> Self {
        Self::new(&MemoryBudget::new(usize::MAX))
    }

    /// An empty reservation on the same budget.
    pub(crate) fn create_sibling(&self) -> Self {
        Self::new(&self.budget)
    }

    pub(crate) fn get_bytes(&self) -> usize {
        self.bytes
    }

    /// Fails with a 400 if the request could never fit, and with a 429 if other requests hold the memory. The 400 ends
    /// with `hint`, which says how to make the request smaller.
    pub(crate) fn grow(&mut self, additional_bytes: usize, hint: &str) -> Result<(), ApiError> {
        let bytes = self.bytes.saturating_add(additional_bytes);
        let limit = self.budget.get_limit(bytes);
        if bytes > limit {
            let (required, allowed) = (bytes.div_ceil(MIB), limit / MIB);
            let message = format!(
                "the request needs at least {required} MiB of memory, and this server allows {allowed} MiB for one \
                 request (see `serve --request-memory`); {hint}"
            );
            return Err(ApiError::invalid(message).with_code("memory_limit_exceeded"));
        }
        let add = |used: usize| used.checked_add(additional_bytes).filter(|&total| total <= limit);
        if additional_bytes > 0 && self.budget.used.try_update(Ordering::Relaxed, Ordering::Relaxed, add).is_err() {
            let message = "other requests are using the server's memory budget; try again shortly";
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, message).with_code("memory_budget_in_use"));
        }
        self.bytes = bytes;
        Ok(())
    }

    /// As [`Reservation::grow`], up to a total of `bytes`.
    pub(crate) fn grow_to(&mut self, bytes: usize, hint: &str) -> Result<(), ApiError> {
        self.grow(bytes.saturating_sub(self.bytes), hint)
    }

    /// Accounts for memory that is already allocated. Returns whether it is within the budget.
    pub(crate) fn force_grow(&mut self, additional_bytes: usize) -> bool {
        self.bytes += additional_bytes;
        let used = self.budget.used.fetch_add(additional_bytes, Ordering::Relaxed) + additional_bytes;
        used <= self.budget.get_limit(self.bytes)
    }

    pub(crate) fn shrink_to(&mut self, bytes: usize) {
        let released = self.bytes.saturating_sub(bytes);
        if released >= MIN_TRIM_BYTES {
            posology_engine::Engine::release_freed_memory();
        }
        self.bytes -= released;
        self.budget.used.fetch_sub(released, Ordering::Relaxed);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_reservations_leave_an_eighth_for_small_ones() {
        let budget = MemoryBudget::new(32 * MIB);
        let get_status = |bytes| Reservation::new(&budget).grow(bytes, "").map_err(|error| error.status.as_u16());
        assert_eq!(get_status(28 * MIB + 1), Err(400));
        let mut large = Reservation::new(&budget);
        large.grow(28 * MIB, "").unwrap();
        assert_eq!([get_status(3 * MIB), get_status(2 * MIB)], [Err(429), Ok(())]);
        large.shrink_to(25 * MIB);
        assert_eq!(get_status(3 * MIB), Ok(()));
        drop(large);
        assert_eq!(budget.get_used_bytes(), 0);
    }
}
