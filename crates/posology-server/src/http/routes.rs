//! The endpoints.

use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use posology_lab::Profile;
use utoipa::OpenApi;

use super::exchange::{Body, answer};
use super::{ServiceSlot, audio, guard};
use crate::error::ErrorBody;
use crate::wire::{self, ExtractRequest, GenerationRequest, Health, List, Model, VectorEntry, VoiceEntry};
use crate::{ApiError, Endpoint, Service, dashboard};

#[derive(OpenApi)]
#[openapi(
    info(title = "Posology", description = "OpenAI's API, with steering and a record of every token."),
    paths(
        chat,
        completions,
        models,
        model,
        vectors,
        extract,
        voices,
        calibration,
        audio::transcriptions,
        audio::speech,
        health,
        metrics
    )
)]
struct Api;

pub(super) fn router(service: ServiceSlot, api_key: Option<String>) -> Router {
    let has_key = api_key.is_some();
    Router::new()
        .route("/v1/chat/completions", post(chat))
        .route("/v1/completions", post(completions))
        .route("/v1/models", get(models))
        .route("/v1/models/{*id}", get(model))
        .route("/v1/vectors", get(vectors))
        .route("/v1/vectors/extract", post(extract))
        .route("/v1/voices", get(voices))
        .route("/v1/calibration", get(calibration))
        .route("/v1/audio/transcriptions", post(audio::transcriptions))
        .route("/v1/audio/speech", post(audio::speech))
        .route("/metrics", get(metrics))
        .route_layer(from_fn_with_state(api_key.clone(), guard::check_key))
        .route("/health", get(health).layer(Extension(api_key)))
        .route("/openapi.json", get(async || Json(Api::openapi())))
        .merge(dashboard::routes())
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "no such endpoint; see /openapi.json"))
        .method_not_allowed_fallback(async || {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "this endpoint takes another method")
        })
        .layer(from_fn_with_state(has_key, guard::check_site))
        .layer(from_fn_with_state(service.clone(), account))
        .with_state(service)
}

/// Counts and logs a request by its route alone, so that nothing a user wrote is kept.
async fn account(State(service): State<ServiceSlot>, request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_owned();
    let started = Instant::now();
    let response = next.run(request).await;
    let status = response.status().as_u16();
    if route.starts_with("/v1") {
        tracing::info!("{route} {status} {:.0?}", started.elapsed());
    }
    if let Some(service) = service.get() {
        service.metrics.requests.get_or_create(&vec![("route", route), ("status", status.to_string())]).inc();
    }
    response
}

/// A chat completion. With `stream`, its chunks come as server-sent events.
#[utoipa::path(post, path = "/v1/chat/completions", request_body = GenerationRequest,
    responses((status = 200, body = wire::Response), (status = "4XX", body = ErrorBody)))]
async fn chat(service: Service, Body(body): Body) -> Result<Response, ApiError> {
    answer(service.generate(Endpoint::Chat, body, false).await?).await
}

/// A completion of raw text or tokens.
#[utoipa::path(post, path = "/v1/completions", request_body = GenerationRequest,
    responses((status = 200, body = wire::Response), (status = "4XX", body = ErrorBody)))]
async fn completions(service: Service, Body(body): Body) -> Result<Response, ApiError> {
    answer(service.generate(Endpoint::Completions, body, false).await?).await
}

/// Any id gives the model that is served.
#[utoipa::path(get, path = "/v1/models/{id}", params(("id" = String, Path)), responses((status = 200, body = Model)))]
async fn model(service: Service) -> Json<Model> {
    Json(service.model())
}

/// The model that is served.
#[utoipa::path(get, path = "/v1/models", responses((status = 200, body = List<Model>)))]
async fn models(service: Service) -> Json<List<Model>> {
    Json(vec![service.model()].into())
}

/// The store's vectors, and the built-in concepts that are not extracted yet.
#[utoipa::path(get, path = "/v1/vectors", responses((status = 200, body = List<VectorEntry>)))]
async fn vectors(service: Service) -> Result<Json<List<VectorEntry>>, ApiError> {
    service.off_thread(|service| Ok(service.vectors())).await.map(Json)
}

/// Fits a vector to some pairs, and answers when it is stored.
#[utoipa::path(post, path = "/v1/vectors/extract", request_body = ExtractRequest,
    responses((status = 200, body = VectorEntry), (status = "4XX", body = ErrorBody)))]
async fn extract(service: Service, Body(body): Body) -> Result<Json<VectorEntry>, ApiError> {
    service.extract_cancellably(body).await.map(Json)
}

/// The voices, each with the measured shift in the use of its strings.
#[utoipa::path(get, path = "/v1/voices", responses((status = 200, body = List<VoiceEntry>)))]
async fn voices(service: Service) -> Result<Json<List<VoiceEntry>>, ApiError> {
    service.off_thread(Service::voices).await.map(Json)
}

/// The model's profile.
#[utoipa::path(get, path = "/v1/calibration", responses((status = 200, body = Profile)))]
async fn calibration(service: Service) -> Result<impl IntoResponse, ApiError> {
    service.off_thread(Service::calibration).await.map(Json)
}

/// 200 once requests can be served.
#[utoipa::path(get, path = "/health", responses((status = 200, body = Health), (status = 503, body = ErrorBody)))]
async fn health(
    service: Service,
    Extension(api_key): Extension<Option<String>>,
    headers: HeaderMap,
) -> Result<Json<Health>, ApiError> {
    service.check_health(guard::is_authorized(api_key.as_deref(), &headers)).await.map(Json)
}

/// Prometheus metrics.
#[utoipa::path(get, path = "/metrics", responses((status = 200, body = String, content_type = "application/openmetrics-text")))]
async fn metrics(service: Service) -> Result<impl IntoResponse, ApiError> {
    let (stats, request_memory_bytes) = (service.lab().engine().stats(), service.memory_budget.get_used_bytes());
    let text = service.metrics.render(stats, request_memory_bytes).map_err(ApiError::internal)?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
