//! What a controller learns from: replies that show a trait.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::table::{FieldMatch, Headerless, Record, RecordResult, Schema, find_prompt_field};
use crate::text_file::composed;
use crate::{Concept, Name, Result, Store, TableFile, TableOptions};

const SCHEMA: Schema = Schema {
    noun: "examples",
    field_list: "prompt, response, description, concept or pole",
    find_field: |name| match name {
        "question" => Some(FieldMatch { field: "prompt", rank: 2 }),
        _ => find_prompt_field(name).or(FieldMatch::from_aliases(
            name,
            &[&["response", "completion", "output"], &["description"], &["concept"], &["pole"]],
        )),
    },
    required_fields: &[&["description", "concept"], &["prompt"], &["response"]],
    headerless: Headerless::FreeText(&["description", "prompt", "response"]),
    max_row_count: 100_000,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Example {
    /// Of the trait that the response shows.
    pub description: String,
    pub prompt: String,
    pub response: String,
}

impl Concept {
    /// How a controller is told of the pole that an alpha of this sign leads to.
    pub fn pole_description(&self, sign: f64) -> String {
        let pole = self.pole(sign);
        tidy_description(&format!("{}. {}", pole.label, pole.fitting[0]))
    }
}

/// Descriptions that look alike are one trait, however they were typed.
pub(crate) fn tidy_description(text: &str) -> String {
    composed(text).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The record's own description, or that of its concept's pole.
fn parse_description<'r>(record: &Record<'r>, store: &Store) -> RecordResult<'r, String> {
    match (record.get_text("description")?, record.get_text("concept")?, record.get_text("pole")?) {
        (Some(description), None, None) => Ok(tidy_description(&description)),
        (None, Some(name), Some(pole)) => {
            let sign = match pole.trim().to_lowercase().as_str() {
                "positive" => 1.0,
                "negative" => -1.0,
                _ => return Err(format!("the pole is {pole:?}; expected positive or negative").into()),
            };
            let concept = name
                .trim()
                .parse()
                .and_then(|name: Name| store.concept(&name)?.ok_or_else(|| name.unknown(Concept::built_in_names())));
            Ok(concept.map_err(|error| error.to_string())?.pole_description(sign))
        }
        _ => Err("give either a description, or a concept and its pole".into()),
    }
}

impl Example {
    pub fn read(path: &Path, options: &TableOptions, store: &Store) -> Result<Vec<Self>> {
        TableFile::read(path)?.parse_records(&SCHEMA, options, |record| {
            record.require_cell("prompt")?;
            let (prompt, response) = (record.get_prompt()?.unwrap_or_default(), record.require_text("response")?);
            Ok(Self { description: parse_description(record, store)?, prompt, response })
        })
    }

    pub(crate) fn to_lines(examples: &[Self]) -> String {
        examples.iter().map(|example| format!("{}\n", serde_json::json!(example))).collect()
    }
}
