//! Hearing and speaking, both on this machine.

#[cfg(feature = "speech")]
mod recognition;
mod synthesis;

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::wire::{SpeechRequest, TranscriptionRequest, refuse_others};
use crate::work::{Reservation, Reserved, off_thread, reserve};
use crate::{ApiError, limits};

pub(crate) struct Speech {
    syntheses: Arc<Semaphore>,
    #[cfg(feature = "speech")]
    recognizer: recognition::Recognizer,
}

impl Default for Speech {
    fn default() -> Self {
        Self {
            syntheses: Arc::new(Semaphore::new(limits::SYNTHESES)),
            #[cfg(feature = "speech")]
            recognizer: recognition::Recognizer::new(),
        }
    }
}

impl Speech {
    /// Returns a WAV file.
    pub(crate) async fn speak(
        &self,
        request: SpeechRequest,
        mut memory: Reservation,
    ) -> Result<Reserved<Vec<u8>>, ApiError> {
        let utterance = synthesis::Utterance::new(request)?;
        let place = reserve(&self.syntheses, 1, "texts to speak")?;
        let work = move || {
            let _place = place;
            Ok(Reserved { value: utterance.speak(&mut memory)?, memory })
        };
        off_thread(work).await
    }

    pub(crate) async fn transcribe(&self, request: TranscriptionRequest) -> Result<String, ApiError> {
        refuse_others(&request.others, |key, value| match (key, value.as_str().unwrap_or_default()) {
            ("temperature", value) => value.parse::<f32>() == Ok(0.0),
            ("stream", value) => value.eq_ignore_ascii_case("false"),
            ("chunking_strategy", value) => value == "auto",
            (key, _) => key == "user",
        })?;
        #[cfg(feature = "speech")]
        return self.recognizer.transcribe(request.file, request.language).await;
        #[cfg(not(feature = "speech"))]
        Err(not_installed(
            "this build has no speech recognition; in Posology's source folder, run \
             `cargo install --locked --path crates/posology --features speech`",
        ))
    }
}

fn not_installed(remedy: &str) -> ApiError {
    ApiError::new(axum::http::StatusCode::NOT_IMPLEMENTED, remedy).with_code("not_installed")
}
