//! Turning recordings into text, one at a time.

mod recording;
mod spectrogram;
mod whisper;
mod windows;

use std::sync::Arc;

use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::CancellationToken;

use self::whisper::Whisper;
use crate::work::{off_thread, reserve};
use crate::{ApiError, limits};

const MODEL_VARIABLE: &str = "POSOLOGY_WHISPER_MODEL";
const DEFAULT_MODEL: &str = "openai/whisper-base";

pub(super) struct Recognizer {
    queue: Arc<Semaphore>,
    /// Empty until a load succeeds.
    whisper: Arc<Mutex<Option<Whisper>>>,
}

impl Recognizer {
    pub(super) fn new() -> Self {
        Self { queue: Arc::new(Semaphore::new(limits::TRANSCRIPTIONS)), whisper: Arc::default() }
    }

    /// If the caller leaves, the work stops at the next token.
    pub(super) async fn transcribe(&self, wav: Vec<u8>, language: Option<String>) -> Result<String, ApiError> {
        let place = reserve(&self.queue, 1, "transcriptions")?;
        let mut slot = Arc::clone(&self.whisper).lock_owned().await;
        let abandoned = CancellationToken::new();
        let _on_leaving = abandoned.clone().drop_guard();
        let work = move || {
            let _place = place;
            let samples = recording::decode(&wav)?;
            let whisper = match &mut *slot {
                Some(whisper) => whisper,
                empty => empty.insert(load()?),
            };
            let language = language.map(|code| whisper.language(&code)).transpose()?.flatten();
            whisper.transcribe(&samples, language, &abandoned).map_err(ApiError::internal)
        };
        off_thread(work).await
    }
}

fn load() -> Result<Whisper, ApiError> {
    let model = std::env::var(MODEL_VARIABLE).ok().filter(|model| !model.is_empty());
    let model = model.as_deref().unwrap_or(DEFAULT_MODEL);
    tracing::info!("Loading {model}, which is downloaded unless it is here already");
    Whisper::load(model)
        .map_err(|error| ApiError::internal(format!("Whisper cannot be loaded (see {MODEL_VARIABLE}): {error}")))
}
