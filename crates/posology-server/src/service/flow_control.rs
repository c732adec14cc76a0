//! Back-pressure between the engine and the consumer of one reply.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use posology_engine::Event;
use tokio::sync::OwnedSemaphorePermit;

use super::footprint::estimate_event_bytes;
use crate::limits;
use crate::work::Reservation;

/// Accounts for the events that the engine has sent and the consumer has not received, and holds the queue slots.
pub(super) struct FlowControl {
    /// The engine's pause flag for the reply's choices. Without one, generation is never paused.
    pause_flag: Option<Arc<AtomicBool>>,
    state: Mutex<State>,
}

struct State {
    buffer: Reservation,
    /// One for each unfinished choice.
    queue_slots: Option<OwnedSemaphorePermit>,
}

impl FlowControl {
    pub(super) fn new(
        pause_flag: Option<Arc<AtomicBool>>,
        buffer: Reservation,
        queue_slots: OwnedSemaphorePermit,
    ) -> Self {
        Self { pause_flag, state: Mutex::new(State { buffer, queue_slots: Some(queue_slots) }) }
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Pauses generation if the buffer or the memory budget is full. It must be called before the event is sent, so
    /// that the consumer receives at least one more event after each pause.
    pub(super) fn record_send(&self, event: &Event) {
        let mut state = self.lock_state();
        if let (Event::Done(_), Some(slots)) = (event, &mut state.queue_slots) {
            drop(slots.split(1));
        }
        let has_backlog = state.buffer.get_bytes() > limits::MIN_STREAM_BUFFER_BYTES;
        let is_within_budget = state.buffer.force_grow(estimate_event_bytes(event));
        if let Some(pause_flag) = &self.pause_flag
            && (state.buffer.get_bytes() > limits::MAX_STREAM_BUFFER_BYTES || (has_backlog && !is_within_budget))
        {
            pause_flag.store(true, Ordering::Relaxed);
            // A client that does not read must not keep others out of the queue.
            state.queue_slots = None;
        }
    }

    /// Resumes generation once the buffer is empty.
    pub(super) fn record_receive(&self, event: &Event) {
        let mut state = self.lock_state();
        let remaining_bytes = state.buffer.get_bytes() - estimate_event_bytes(event);
        state.buffer.shrink_to(remaining_bytes);
        if let Some(pause_flag) = self.pause_flag.as_ref().filter(|_| remaining_bytes == 0) {
            pause_flag.store(false, Ordering::Relaxed);
        }
    }
}
