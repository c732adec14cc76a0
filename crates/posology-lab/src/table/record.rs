//! One row of a table, or one JSON object, with its columns mapped to fields.

use std::borrow::Cow;
use std::fmt::{self, Display};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::columns::{ColumnResolver, FieldIndices};
use super::json::parse_entries;
use crate::text_file::{composed, plain_name, tidy};

/// Where a record starts in its file, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Line(usize),
    /// Of a worksheet or a Parquet file.
    Row(usize),
}

impl Location {
    pub fn get_number(self) -> usize {
        match self {
            Self::Line(number) | Self::Row(number) => number,
        }
    }

    pub(super) fn prefix_message(self, message: impl Display) -> String {
        format!("{self}: {message}")
    }
}

impl Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Line(number) => write!(formatter, "line {number}"),
            Self::Row(number) => write!(formatter, "row {number}"),
        }
    }
}

pub(crate) type RecordResult<'r, T> = Result<T, RecordError<'r>>;

/// The reader adds the location: that of `json` if it is set, and else that of the record.
pub(crate) struct RecordError<'r> {
    pub(super) message: String,
    pub(super) json: Option<&'r RawValue>,
}

impl<'r> RecordError<'r> {
    /// Locates the error at `cell`, unless it already has a more precise location.
    pub(crate) fn locate_at(self, cell: Cell<'r>) -> Self {
        Self { json: self.json.or(cell.as_json()), ..self }
    }
}

impl From<String> for RecordError<'_> {
    fn from(message: String) -> Self {
        Self { message, json: None }
    }
}

impl From<&str> for RecordError<'_> {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}

/// A column's value. JSON stays unparsed until it is used, so that ignored columns take no memory.
#[derive(Clone, Copy)]
pub(crate) enum Cell<'r> {
    /// A trimmed cell or line.
    Text(&'r str),
    Json(&'r RawValue),
}

impl<'r> Cell<'r> {
    pub(crate) fn as_json(self) -> Option<&'r RawValue> {
        if let Self::Json(json) = self { Some(json) } else { None }
    }

    pub(crate) fn get_source(self) -> &'r str {
        match self {
            Self::Text(text) => text,
            Self::Json(json) => json.get(),
        }
    }

    pub(crate) fn is_json_array(self) -> bool {
        self.as_json().is_some_and(|json| json.get().starts_with('['))
    }

    pub(crate) fn is_json_object(self) -> bool {
        self.as_json().is_some_and(|json| json.get().starts_with('{'))
    }

    pub(crate) fn is_blank(self) -> bool {
        match self {
            Self::Text(text) => text.is_empty(),
            Self::Json(json) => serde_json::from_str::<Option<String>>(json.get())
                .is_ok_and(|text| text.unwrap_or_default().trim().is_empty()),
        }
    }

    pub(crate) fn make_error(self, message: impl Into<String>) -> RecordError<'r> {
        RecordError { message: message.into(), json: self.as_json() }
    }

    /// Parses a JSON value, or a text cell that holds JSON. `expected` describes `T` in the error.
    pub(crate) fn parse_json<T: Deserialize<'r>>(self, expected: &str) -> RecordResult<'r, T> {
        serde_json::from_str(self.get_source()).map_err(|_| self.make_type_error(expected))
    }

    pub(crate) fn parse_list(self, expected: &str) -> RecordResult<'r, Vec<Self>> {
        let elements: Vec<&RawValue> = self.parse_json(expected)?;
        Ok(elements.into_iter().map(Self::Json).collect())
    }

    /// Returns a string or a number as non-blank NFC text, since a tokenizer tells the two spellings of an accent apart.
    pub(crate) fn parse_text(self, field: &str) -> RecordResult<'r, String> {
        let is_number = |json: &RawValue| json.get().starts_with(|first: char| first.is_ascii_digit() || first == '-');
        let text = match self {
            Self::Json(json) if !is_number(json) => {
                composed(&self.parse_json::<String>(&format!("a text as the {field}"))?)
            }
            _ => composed(self.get_source()),
        };
        if text.trim().is_empty() { Err(self.make_error(format!("the {field} is blank"))) } else { Ok(text) }
    }

    /// Parses a JSON list of strings or numbers, and trims each.
    pub(crate) fn parse_text_list(self, field: &str) -> RecordResult<'r, Vec<String>> {
        let elements = self.parse_list(&format!("a JSON list as the {field}"))?;
        elements.into_iter().map(|cell| Ok(tidy(&cell.parse_text(&format!("entry of the {field}"))?))).collect()
    }

    pub(super) fn make_type_error(self, expected: &str) -> RecordError<'r> {
        let first_line = self.get_source().lines().next().unwrap_or_default();
        self.make_error(format!("expected {expected}, and found {first_line:.40}"))
    }
}

pub(crate) struct Record<'r> {
    pub(crate) location: Location,
    /// Every column with its name, including those that are no field.
    pub(super) columns: Vec<(Cow<'r, str>, Cell<'r>)>,
    /// The error is deferred, because a JSON object that only wraps a list of records need not resolve.
    pub(super) fields: Result<FieldIndices, String>,
    pub(super) resolver: &'r ColumnResolver<'r>,
}

impl<'r> Record<'r> {
    pub(super) fn from_entries(
        location: Location,
        entries: impl IntoIterator<Item = (Cow<'r, str>, &'r RawValue)>,
        resolver: &'r ColumnResolver<'r>,
    ) -> Self {
        let columns: Vec<_> = entries.into_iter().map(|(name, json)| (name, Cell::Json(json))).collect();
        let fields = resolver.resolve_names(&columns.iter().map(|(name, _)| name.as_ref()).collect::<Vec<_>>());
        Self { location, columns, fields, resolver }
    }

    /// A record of a schema that has a single required field.
    pub(super) fn from_cell(
        location: Location,
        field: &'static str,
        cell: Cell<'r>,
        resolver: &'r ColumnResolver<'r>,
    ) -> Self {
        Self { location, columns: vec![(field.into(), cell)], fields: Ok(vec![(field, 0)]), resolver }
    }

    /// Reads a JSON object inside this record as a record of the same schema. `--columns` applies to it only if this
    /// record is a wrapper, which has none of the mapped columns itself.
    pub(crate) fn parse_nested(&self, cell: Cell<'r>, expected: &str) -> RecordResult<'r, Self> {
        let entries = cell.as_json().and_then(parse_entries).ok_or_else(|| cell.make_type_error(expected))?;
        let mut nested = Self::from_entries(self.location, entries, self.resolver);
        if self.columns.iter().any(|(name, _)| self.resolver.is_mapped_column(name)) {
            let names: Vec<_> = nested.columns.iter().map(|(name, _)| name.as_ref()).collect();
            nested.fields = self.resolver.add_known_names(FieldIndices::new(), &names);
        }
        Ok(nested)
    }

    /// Whether `--columns` sets the field.
    pub(super) fn is_mapped(&self, field: &str) -> bool {
        self.resolver.mappings.iter().any(|(mapped, _)| *mapped == field)
    }

    pub(crate) fn has_json_array(&self) -> bool {
        self.columns.iter().any(|(_, cell)| cell.is_json_array())
    }

    fn find_index(&self, field: &str) -> RecordResult<'r, Option<usize>> {
        let fields = self.fields.as_ref().map_err(String::clone)?;
        Ok(fields.iter().find(|(name, _)| *name == field).map(|(_, index)| *index))
    }

    /// The field's cell, which may be blank.
    pub(crate) fn get_cell(&self, field: &str) -> RecordResult<'r, Option<Cell<'r>>> {
        Ok(self.find_index(field)?.map(|index| self.columns[index].1))
    }

    /// Treats a blank or null cell as absent.
    pub(crate) fn get_filled_cell(&self, field: &str) -> RecordResult<'r, Option<Cell<'r>>> {
        Ok(self.get_cell(field)?.filter(|cell| !cell.is_blank()))
    }

    pub(crate) fn require_cell(&self, field: &str) -> RecordResult<'r, Cell<'r>> {
        let describe_missing =
            || format!("the `{field}` is missing; if it has another name, give --columns {field}=NAME");
        Ok(self.get_cell(field)?.ok_or_else(describe_missing)?)
    }

    pub(crate) fn get_text(&self, field: &str) -> RecordResult<'r, Option<String>> {
        self.get_filled_cell(field)?.map(|cell| cell.parse_text(field)).transpose()
    }

    pub(crate) fn require_text(&self, field: &str) -> RecordResult<'r, String> {
        self.require_cell(field)?.parse_text(field)
    }

    /// The `prompt` field. In Alpaca's layout, an `instruction` is followed by the `input` that it refers to.
    pub(crate) fn get_prompt(&self) -> RecordResult<'r, Option<String>> {
        let Some(cell) = self.get_cell("prompt")? else { return Ok(None) };
        let prompt = cell.parse_text("prompt")?;
        let is_instruction = self.get_column_name("prompt")?.is_some_and(|name| name == "instruction");
        let input = self.list_other_columns().find(|(name, _)| is_instruction && plain_name(name) == "input");
        Ok(Some(match input.filter(|(_, cell)| !cell.is_blank()) {
            Some((_, cell)) => format!("{prompt}\n\n{}", cell.parse_text("input")?),
            None => prompt,
        }))
    }

    /// The name of the field's column, in lower case and with only its letters and digits.
    pub(crate) fn get_column_name(&self, field: &str) -> RecordResult<'r, Option<String>> {
        Ok(self.find_index(field)?.map(|index| plain_name(&self.columns[index].0)))
    }

    /// Looks a column up by its own name, in any case, whether or not it is a field.
    pub(crate) fn find_column(&self, name: &str) -> RecordResult<'r, Option<Cell<'r>>> {
        let mut matches = self.columns.iter().filter(|(key, _)| key.trim().eq_ignore_ascii_case(name));
        match (matches.next(), matches.next()) {
            (first, None) => Ok(first.map(|(_, cell)| *cell)),
            _ => Err(format!("`{name}` is given twice").into()),
        }
    }

    /// The columns that are no field, with their names.
    pub(crate) fn list_other_columns(&self) -> impl Iterator<Item = (&str, Cell<'r>)> {
        let is_field = |index: usize| self.fields.iter().flatten().any(|(_, field_index)| *field_index == index);
        let others = self.columns.iter().enumerate().filter(move |(index, _)| !is_field(*index));
        others.map(|(_, (name, cell))| (name.as_ref(), *cell))
    }
}
