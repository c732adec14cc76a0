//! Contrastive pairs.

mod audit;
mod builder;
mod fields;
mod lines;
mod merge;

use std::path::Path;

use serde::{Deserialize, Serialize};

pub use self::audit::{Audit, Repeat};
use self::builder::PairSetBuilder;
use crate::{Error, Result, TableFile, TableOptions};

const MAX_PAIRS: usize = 1_000_000;

/// Two texts that differ in one trait.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Pair {
    pub positive: Text,
    pub negative: Text,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(untagged, expecting = "a text: a string, or an object with `prompt` and `response`")]
pub enum Text {
    Plain(String),
    /// An assistant's reply to a prompt.
    Reply {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        system: Option<String>,
        prompt: String,
        response: String,
    },
    /// A prompt under a system message, which the model answers itself.
    Question {
        system: String,
        prompt: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct PairSet {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trait_name: Option<String>,
    pub pairs: Vec<Pair>,
}

impl PairSet {
    /// Reads a table, a trait file, or llama.cpp's two files, given either of them or their folder.
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_with_options(path, &TableOptions::default())
    }

    pub fn read_with_options(path: &Path, options: &TableOptions) -> Result<Self> {
        let set = match lines::files(path) {
            Some(files) => Self { trait_name: None, pairs: lines::read(&files)? },
            None => Self::parse(&TableFile::read(path)?, options)?,
        };
        if set.pairs.is_empty() { Err(Error::file(path, "it holds no pairs")) } else { Ok(set) }
    }

    pub(crate) fn parse(file: &TableFile, options: &TableOptions) -> Result<Self> {
        let mut builder = PairSetBuilder::default();
        file.for_each_record(&fields::SCHEMA, options, |record| builder.add_record(record))?;
        Ok(builder.set)
    }
}

fn check_count(pairs: usize) -> Result<(), String> {
    if pairs > MAX_PAIRS { Err(format!("a set may have up to {MAX_PAIRS} pairs")) } else { Ok(()) }
}
