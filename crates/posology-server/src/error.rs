//! Errors, in OpenAI's shape.

use axum::http::StatusCode;
use posology_engine::RequestError;
use serde::Serialize;

#[derive(Clone, Debug, thiserror::Error, Serialize, utoipa::ToSchema)]
#[error("{message}")]
pub struct ApiError {
    #[serde(skip)]
    pub status: StatusCode,
    pub message: String,
    #[serde(rename = "type")]
    pub kind: &'static str,
    /// The field at fault.
    pub param: Option<String>,
    pub code: Option<&'static str>,
}

#[derive(Serialize, utoipa::ToSchema)]
pub(crate) struct ErrorBody {
    pub(crate) error: ApiError,
}

impl ApiError {
    pub(crate) fn new(status: StatusCode, message: impl ToString) -> Self {
        let kind = match status {
            StatusCode::UNAUTHORIZED => "authentication_error",
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            _ if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        Self { status, message: message.to_string(), kind, param: None, code: None }
    }

    pub(crate) fn invalid(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// A fault in one field, which the message then starts with.
    pub(crate) fn field(param: &str, problem: impl std::fmt::Display) -> Self {
        Self { param: Some(param.into()), ..Self::invalid(format!("{param}: {problem}")) }
    }

    pub(crate) fn too_large() -> Self {
        Self::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("a request may have up to {} MiB", crate::limits::BODY_BYTES >> 20),
        )
    }

    pub(crate) fn internal(message: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    pub(crate) fn with_code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }
}

impl From<RequestError> for ApiError {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::TooLong { .. } | RequestError::TextTooLong { .. } => {
                Self::invalid(error).with_code("context_length_exceeded")
            }
            RequestError::NonFinite { .. } => Self::invalid(error).with_code("non_finite_activations"),
            RequestError::Invalid(_) | RequestError::Constraint(_) => Self::invalid(error),
            RequestError::Cancelled => Self::invalid(error).with_code("cancelled"),
            RequestError::Bug(_) => Self::internal(error),
            RequestError::Step(_) | RequestError::Stopped => Self::new(StatusCode::SERVICE_UNAVAILABLE, error),
        }
    }
}

impl From<posology_lab::Error> for ApiError {
    fn from(error: posology_lab::Error) -> Self {
        use posology_lab::Error;
        match error {
            Error::Request(error) => error.into(),
            Error::UnknownName { .. } => Self::invalid(error).with_code("unknown_vector"),
            Error::Unqualified(_) => Self::invalid(error).with_code("not_qualified"),
            Error::NameTaken(_) => Self::new(StatusCode::CONFLICT, error).with_code("name_taken"),
            Error::Invalid(_) | Error::OtherModel { .. } => Self::invalid(error),
            Error::File { .. } | Error::Load(_) | Error::Claimed => Self::internal(error),
        }
    }
}

/// Returns a fault in a field, unless a condition holds.
macro_rules! require {
    ($condition:expr, $param:expr, $($problem:tt)*) => {
        match $condition {
            true => {}
            false => return Err($crate::ApiError::field($param, format_args!($($problem)*))),
        }
    };
}
pub(crate) use require;
