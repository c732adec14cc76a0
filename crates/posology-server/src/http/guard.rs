//! Who may use the server.
//!
//! A web page can make a browser send requests to a local port, from another origin or under a domain name that it has
//! pointed here. So the Origin must be the server's own, and without an API key the Host must be a loopback name.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use subtle::ConstantTimeEq;

use crate::ApiError;

fn text<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let address = authority.host().trim_matches(['[', ']']).parse::<IpAddr>();
    authority.host().eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}

pub(super) async fn check_site(
    State(has_key): State<bool>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let host = text(request.headers(), &header::HOST).unwrap_or_default();
    if !has_key && !is_loopback(host) {
        let message = "the Host is not localhost or a loopback address; another name needs an API key";
        return Err(ApiError::new(StatusCode::FORBIDDEN, message).with_code("host_not_allowed"));
    }
    let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, site)| site.eq_ignore_ascii_case(host));
    if !text(request.headers(), &header::ORIGIN).is_none_or(is_own) {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "pages of another origin may not call this server")
            .with_code("origin_not_allowed"));
    }
    Ok(next.run(request).await)
}

/// Whether the request has the server's API key, or the server has none.
pub(super) fn is_authorized(key: Option<&str>, headers: &HeaderMap) -> bool {
    let credentials = text(headers, &header::AUTHORIZATION).and_then(|value| value.split_once(' '));
    let given = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, token)| token);
    key.is_none_or(|key| key.as_bytes().ct_eq(given.trim().as_bytes()).into())
}

pub(super) async fn check_key(
    State(key): State<Option<String>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    if !is_authorized(key.as_deref(), request.headers()) {
        let message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`";
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, message).with_code("invalid_api_key"));
    }
    Ok(next.run(request).await)
}
