//! The endpoints that hear and speak.

use axum::Json;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use multer::Multipart;
use serde_json::{Map, Value};

use super::body::{build_response, read_body};
use super::exchange::Body;
use crate::error::{ErrorBody, require};
use crate::wire::{self, SpeechRequest, Transcription, TranscriptionFormat, TranscriptionRequest};
use crate::work::Reserved;
use crate::{ApiError, Service, limits};

/// For each byte of an upload: the form, the file, and its samples as f32 before and after mixing.
const BYTES_PER_UPLOAD_BYTE: usize = 6;

/// The words in a recording. It is a 501 unless the server was built with the `speech` feature.
#[utoipa::path(post, path = "/v1/audio/transcriptions",
    request_body(content = TranscriptionRequest, content_type = "multipart/form-data"),
    responses((status = 200, content((Transcription = "application/json"), (String = "text/plain"))),
        (status = "4XX", body = ErrorBody), (status = 501, body = ErrorBody)))]
pub(super) async fn transcriptions(service: Service, request: Request) -> Result<Response, ApiError> {
    let Reserved { value: form, memory: _memory } = read_form(&service, request).await?;
    let format = form.response_format;
    let text = service.speech.transcribe(form).await?;
    Ok(match format {
        TranscriptionFormat::Json => Json(Transcription { text }).into_response(),
        TranscriptionFormat::Text => text.into_response(),
    })
}

/// A text, spoken. It is a 501 unless espeak-ng is installed.
#[utoipa::path(post, path = "/v1/audio/speech", request_body = SpeechRequest,
    responses((status = 200, description = "A WAV file", content_type = "audio/wav"),
        (status = "4XX", body = ErrorBody), (status = 501, body = ErrorBody)))]
pub(super) async fn speech(service: Service, Body(body): Body) -> Result<impl IntoResponse, ApiError> {
    let wav = service.speech.speak(wire::parse(body.value)?, body.memory).await?;
    Ok(build_response("audio/wav", wav))
}

async fn read_form(service: &Service, request: Request) -> Result<Reserved<TranscriptionRequest>, ApiError> {
    let content_type = request.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let boundary = multer::parse_boundary(content_type.unwrap_or_default())
        .map_err(|_| ApiError::invalid("the body must be multipart/form-data, as `curl -F file=@a.wav` sends"))?;
    let too_large = || {
        let message = format!("a recording may have up to {} MiB", limits::UPLOAD_BYTES >> 20);
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    };
    let Reserved { value: body, mut memory } =
        read_body(request, service.create_reservation(), limits::UPLOAD_BYTES, too_large).await?;
    memory.grow_to(body.len() * BYTES_PER_UPLOAD_BYTE, "send a shorter recording")?;
    let mut parts = Multipart::new(stream::iter([Ok::<_, std::convert::Infallible>(body)]), boundary);
    let (mut file, mut fields) = (Vec::new(), Map::new());
    while let Some(part) = parts.next_field().await.map_err(explain)? {
        let name = part.name().unwrap_or_default().trim_end_matches("[]").to_owned();
        if name == "file" {
            require!(file.is_empty(), "file", "a request takes one file");
            file = part.bytes().await.map_err(explain)?.into();
        } else {
            // A form has no null, so a field that is left blank is absent.
            let text = part.text().await.map_err(explain)?;
            fields.extend((!text.is_empty()).then(|| (name, text.into())));
        }
    }
    require!(!file.is_empty(), "file", "it is missing or empty");
    Ok(Reserved { value: TranscriptionRequest { file, ..wire::parse(Value::Object(fields))? }, memory })
}

fn explain(error: multer::Error) -> ApiError {
    ApiError::invalid(format!("the form cannot be read: {error}"))
}
