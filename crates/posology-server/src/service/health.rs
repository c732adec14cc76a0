//! The health check, which must answer quickly whatever state the store is in.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::Mutex;

use super::Service;
use crate::ApiError;
use crate::wire::Health;

/// After this long, the check reports the counts that it last read.
const STORE_READ_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct StoreCounts {
    /// Held during a read, so that a stalled file system blocks only one thread.
    read_lock: Arc<Mutex<()>>,
    vector_count: AtomicUsize,
    calibration_count: AtomicUsize,
}

impl Service {
    /// The model's name can be a path, so it is reported only if `is_authorized`.
    pub(crate) async fn check_health(&self, is_authorized: bool) -> Result<Health, ApiError> {
        let (engine, counts) = (self.lab.engine(), &self.store_counts);
        // Submitting nothing fails only if the engine has stopped.
        engine.submit([])?;
        tokio::time::timeout(STORE_READ_TIMEOUT, self.refresh_store_counts()).await.unwrap_or(Ok(()))?;
        let stats = engine.stats();
        Ok(Health {
            status: "ok",
            model: is_authorized.then(|| self.lab.checkpoint().name().into()),
            running: stats.running,
            waiting: stats.waiting,
            kv_pages: stats.pages,
            kv_pages_in_use: stats.pages_in_use,
            vectors: counts.vector_count.load(Ordering::Relaxed),
            calibrated: counts.calibration_count.load(Ordering::Relaxed),
        })
    }

    async fn refresh_store_counts(&self) -> Result<(), ApiError> {
        let guard = Arc::clone(&self.store_counts.read_lock).lock_owned().await;
        let read_counts = move |service: &Self| {
            let (_guard, counts) = (guard, &service.store_counts);
            counts.vector_count.store(service.lab.store().names().len(), Ordering::Relaxed);
            // Unsteered requests can be served with a damaged profile.
            let calibration_count = service.calibration().map_or(0, |profile| profile.concepts.len());
            counts.calibration_count.store(calibration_count, Ordering::Relaxed);
            Ok(())
        };
        self.off_thread(read_counts).await
    }
}
