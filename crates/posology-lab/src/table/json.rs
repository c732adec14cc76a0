//! Records in JSON and JSON Lines.

use std::borrow::Cow;
use std::fmt;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use super::columns::ColumnResolver;
use super::schema::Headerless;
use super::{Cell, Location, Record, RecordCallback, RecordError};
use crate::text_file::line_of;

type Entries<'r> = Vec<(Cow<'r, str>, &'r RawValue)>;

/// Whether a file with no JSON extension holds JSON records.
pub(super) fn starts_with_record(text: &str, resolver: &ColumnResolver) -> bool {
    let start = text.trim_start();
    let first_value = start.strip_prefix('[').unwrap_or(start).trim_start();
    // A text in a table may start with a placeholder, such as {name}.
    if !first_value.strip_prefix('{').is_some_and(|object| object.trim_start().starts_with('"')) {
        return false;
    }
    let Headerless::Lines(_) = resolver.schema.headerless else { return true };
    // A plain line may itself be JSON, so the object must have the required field.
    let entries = serde_json::Deserializer::from_str(first_value).deserialize_map(EntriesVisitor).unwrap_or_default();
    resolver.find_missing_field(&entries.iter().map(|(key, _)| key.as_ref()).collect::<Vec<_>>()).is_none()
}

/// Visits each top-level value, or each element of a top-level array.
pub(super) fn visit_records(
    text: &str,
    resolver: &ColumnResolver,
    callback: &mut RecordCallback,
) -> Result<(), String> {
    // Lines are counted from the previous record on, so that the total time is linear.
    let (mut remaining_text, mut line) = (text, 1);
    for document in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let document = document.map_err(|error| describe_syntax_error(text, &error))?;
        let values = match document.get().starts_with('[') {
            true => serde_json::from_str(document.get()).map_err(|error| error.to_string())?,
            false => vec![document],
        };
        for json in values {
            line += line_of(remaining_text, json.get()) - 1;
            remaining_text = &text[json.get().as_ptr().addr() - text.as_ptr().addr()..];
            let location = Location::Line(line);
            let result = match (parse_entries(json), resolver.schema.headerless) {
                (Some(entries), _) => callback(&Record::from_entries(location, entries, resolver)),
                (None, Headerless::Lines(field)) => {
                    callback(&Record::from_cell(location, field, Cell::Json(json), resolver))
                }
                (None, _) => Err(Cell::Json(json).make_type_error("an object")),
            };
            result.map_err(|RecordError { message, json }| {
                json.map_or(location, |json| Location::Line(line_of(text, json.get()))).prefix_message(message)
            })?;
        }
    }
    Ok(())
}

/// Returns `None` if `json` is no object. Unlike a map, the result keeps both entries of a repeated key.
pub(super) fn parse_entries(json: &RawValue) -> Option<Entries<'_>> {
    serde_json::Deserializer::from_str(json.get()).deserialize_map(EntriesVisitor).ok()
}

struct EntriesVisitor;

impl<'r> Visitor<'r> for EntriesVisitor {
    type Value = Entries<'r>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'r>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = map.next_entry()? {
            entries.push(entry);
        }
        Ok(entries)
    }
}

fn describe_syntax_error(text: &str, error: &serde_json::Error) -> String {
    let line_start: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let (before, after) = text.split_at(text.floor_char_boundary(line_start + error.column().saturating_sub(1)));
    let starts_with_closer = |rest: &str| rest.trim_start_matches(' ').starts_with([']', '}', '\n']);
    let has_trailing_comma = after.strip_prefix(',').is_some_and(starts_with_closer)
        || (before.trim_end().ends_with(',') && starts_with_closer(after));
    let message = error.to_string();
    let cause = if error.is_eof() {
        "it ends in the middle of a value"
    } else if after.starts_with(['/', '#']) {
        "it has a comment"
    } else if has_trailing_comma {
        "it has a trailing comma"
    } else {
        message.split(" at line ").next().unwrap_or_default()
    };
    Location::Line(error.line())
        .prefix_message(format_args!("this is not valid JSON at column {}: {cause}", error.column()))
}
