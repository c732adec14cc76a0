//! What can go wrong, in words for the user.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use posology_engine::{LoadError, RequestError};

use crate::{Binding, Name};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no vector or concept is named \"{name}\"; the nearest are {}", nearest.join(", "))]
    UnknownName { name: String, nearest: Vec<String> },
    #[error("{0}; choose another name, or force its replacement")]
    NameTaken(NameConflict),
    /// What was asked for cannot be done.
    #[error("{0}")]
    Invalid(String),
    /// Only what is qualified may run, and this is not.
    #[error("{0}")]
    Unqualified(String),
    #[error(
        "{what} belongs to {theirs}, and the model in use is {ours}; `posology vector import` carries a vector's file across"
    )]
    OtherModel { what: String, theirs: Box<Binding>, ours: Box<Binding> },
    #[error("{}: {reason}", path.display())]
    File { path: PathBuf, reason: String },
    /// This never leaves a calibration: the shard turns to other work, and tries again.
    #[error("another shard has claimed a unit of work that is needed")]
    Claimed,
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Request(#[from] RequestError),
}

#[derive(Debug, thiserror::Error)]
pub enum NameConflict {
    #[error("the store already has a vector named {0}")]
    Stored(Name),
    #[error("{0} is the name of a built-in concept or axis")]
    BuiltIn(Name),
}

impl Error {
    pub(crate) fn file(path: &Path, reason: impl Display) -> Self {
        Self::File { path: path.to_owned(), reason: reason.to_string() }
    }
}

/// Names the file that an error is about.
pub(crate) trait InFile<T> {
    fn in_file(self, path: &Path) -> Result<T>;
}

impl<T, E: Display> InFile<T> for Result<T, E> {
    fn in_file(self, path: &Path) -> Result<T> {
        self.map_err(|reason| Error::file(path, reason))
    }
}

/// Returns [`Error::Invalid`] with a formatted message, unless a condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        match $condition {
            true => {}
            false => return Err($crate::Error::Invalid(format!($($message)*))),
        }
    };
}
pub(crate) use require;
