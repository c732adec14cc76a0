//! From an HTTP request to what the service takes, and from what it gives to a response.

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use futures_util::stream;
use serde_json::Value;

use super::ServiceSlot;
use super::body::{build_response, read_body};
use crate::error::ErrorBody;
use crate::work::{Reserved, admit_body, parse_body};
use crate::{ApiError, Reply, Service, limits};

fn get_service(slot: &ServiceSlot) -> Result<&Service, ApiError> {
    slot.get().ok_or_else(|| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the model is still loading"))
}

impl FromRequestParts<ServiceSlot> for Service {
    type Rejection = ApiError;

    async fn from_request_parts(_: &mut Parts, slot: &ServiceSlot) -> Result<Self, ApiError> {
        get_service(slot).cloned()
    }
}

/// A JSON body of any content type, since `curl -d` sends its own.
pub(super) struct Body(pub(super) Reserved<Value>);

impl FromRequest<ServiceSlot> for Body {
    type Rejection = ApiError;

    async fn from_request(request: Request, slot: &ServiceSlot) -> Result<Self, ApiError> {
        let memory = get_service(slot)?.create_reservation();
        let mut body = read_body(request, memory, limits::BODY_BYTES, ApiError::too_large).await?;
        admit_body(&mut body).await?;
        parse_body(body).await.map(Self)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(ErrorBody { error: self })).into_response();
        if matches!(response.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(1));
        }
        response
    }
}

pub(super) async fn answer(reply: Reply) -> Result<Response, ApiError> {
    if !reply.stream {
        let Reserved { value, memory } = reply.finish_as_json().await?;
        return Ok(build_response("application/json", Reserved { value: value.into_bytes(), memory }));
    }
    let events = stream::unfold(Some(reply), async |reply| {
        let mut reply = reply?;
        Some(match reply.next_unkept().await {
            Ok(Some(chunk)) => (Event::default().json_data(chunk), Some(reply)),
            Ok(None) => (Ok(Event::default().data("[DONE]")), None),
            Err(error) => (Event::default().json_data(ErrorBody { error }), None),
        })
    });
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}
