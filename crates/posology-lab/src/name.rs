//! The names that users give to vectors and concepts.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::require;
use crate::{Error, Result};

const MAX_LENGTH: usize = 64;

/// A name that is safe as a file name on every system, so that it cannot lead out of the store.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(try_from = "String")]
#[schema(example = "formality")]
pub struct Name(String);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether one slip of the hand turns either into the other. Short words differ that little anyway.
    pub(crate) fn is_slip_for(&self, other: &Self) -> bool {
        self.0.len() > 4 && strsim::damerau_levenshtein(&self.0, &other.0) == 1
    }

    /// The error for a name that is none of `known`.
    pub fn unknown(&self, known: impl IntoIterator<Item = Self>) -> Error {
        if let Some(error) = mistaken_for_a_file(&self.0) {
            return error;
        }
        let likeness = |other: &String| strsim::jaro_winkler(&self.0.to_lowercase(), &other.to_lowercase());
        let mut nearest: Vec<String> = known.into_iter().map(|name| name.0).collect();
        nearest.sort_by(|a, b| likeness(b).total_cmp(&likeness(a)).then(a.cmp(b)));
        nearest.dedup();
        nearest.truncate(3);
        Error::UnknownName { name: self.0.clone(), nearest }
    }
}

/// Steering takes names, and people give it files.
fn mistaken_for_a_file(name: &str) -> Option<Error> {
    let command = match name.rsplit_once('.')?.1 {
        "toml" => "calibrate",
        "gguf" | "safetensors" | "npy" | "pt" => "vector import",
        _ => return None,
    };
    Some(Error::Invalid(format!(
        "{name:?} is no name, but looks like a file; `posology {command}` gives a file a name"
    )))
}

impl TryFrom<String> for Name {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if let Some(error) = mistaken_for_a_file(&name).filter(|_| !is_plain) {
            return Err(error);
        }
        require!(
            is_plain && name.len() <= MAX_LENGTH && name.starts_with(|c: char| c.is_ascii_alphanumeric()),
            "{name:?} is no name: a name has up to {MAX_LENGTH} ASCII letters, digits, '-', '_' and '.', and starts with \
             a letter or a digit"
        );
        Ok(Self(name))
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}
