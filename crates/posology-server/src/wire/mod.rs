//! The JSON that goes in and comes out.

mod audio;
mod catalog;
mod request;
mod response;
mod steering;
mod type_errors;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub use self::audio::*;
pub use self::catalog::*;
pub use self::request::*;
pub use self::response::*;
pub use self::steering::*;
use crate::ApiError;
use crate::error::require;

pub(crate) fn parse_json(bytes: &[u8]) -> Result<Value, ApiError> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    serde_json::from_slice(bytes).map_err(|error| ApiError::invalid(format!("the request is not JSON: {error}")))
}

/// Reads a body, naming the field at fault. A field that is null is taken as absent, as OpenAI takes it.
pub(crate) fn parse<T: DeserializeOwned>(body: Value) -> Result<T, ApiError> {
    let Value::Object(mut fields) = body else { return Err(ApiError::invalid("the body must be a JSON object")) };
    fields.retain(|_, value| !value.is_null());
    serde_path_to_error::deserialize(Value::Object(fields)).map_err(|error| {
        let problem = type_errors::describe_in_json_terms(&error.inner().to_string());
        match error.path().iter().next() {
            Some(_) => ApiError::field(&error.path().to_string(), problem),
            None => ApiError::invalid(problem),
        }
    })
}

/// Refuses the first of a body's unknown fields that could change the answer.
pub(crate) fn refuse_others(
    others: &Map<String, Value>,
    changes_nothing: impl Fn(&str, &Value) -> bool,
) -> Result<(), ApiError> {
    for (key, value) in others {
        require!(changes_nothing(key, value), key, "this parameter is not supported");
    }
    Ok(())
}
