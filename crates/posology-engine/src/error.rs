//! What can go wrong, in words for the user.

use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};

use crate::Layer;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("no model \"{model}\": {reason}")]
    NotFound { model: String, reason: String },
    #[error("could not download {file} of {model}: {reason}")]
    Download { model: String, file: String, reason: String },
    #[error("{}: {reason}", path.display())]
    File { path: PathBuf, reason: String },
    #[error("this model is not supported: {0}")]
    Unsupported(String),
    #[error("{0}")]
    Device(String),
    #[error("not enough memory: {0}")]
    Memory(String),
}

impl LoadError {
    pub(crate) fn file(path: &Path, reason: impl Display) -> Self {
        Self::File { path: path.to_owned(), reason: reason.to_string() }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RequestError {
    #[error("the prompt has {tokens} tokens, and the context holds {context} with the reply; shorten it")]
    TooLong { tokens: usize, context: usize },
    #[error("a text of {bytes} bytes has more than twice the {context} tokens that the context holds; shorten it")]
    TextTooLong { bytes: usize, context: usize },
    #[error("{0}")]
    Invalid(String),
    #[error("the activations were no longer finite by layer {layer}, at position {position}; use a smaller strength")]
    NonFinite { layer: Layer, position: usize },
    #[error("the reply could not be kept to its format: {0}")]
    Constraint(String),
    #[error("the device could not run a step, and dropped the requests that were under way: {0}")]
    Step(String),
    #[error("the request met a bug in Posology: {0}")]
    Bug(String),
    #[error("the request was cancelled")]
    Cancelled,
    #[error("the engine has stopped")]
    Stopped,
}

/// Turns a panic into its message.
pub(crate) fn catch_panic<T>(run: impl FnOnce() -> T) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(run)).map_err(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("it panicked").into()
    })
}
