//! Maps a table's columns to a schema's fields, by their names or by `--columns`.

use std::str::FromStr;

use super::schema::{FieldMatch, Schema};
use crate::text_file::plain_name;
use crate::{Error, Result};

/// Column names that an error message lists.
const MAX_LISTED_COLUMNS: usize = 8;

/// Each field that a table has, with its column index.
pub(super) type FieldIndices = Vec<(&'static str, usize)>;

/// What a user says about a table's layout.
#[derive(Clone, Debug, Default)]
pub struct TableOptions {
    pub columns: Vec<ColumnMapping>,
    /// The first row is a record.
    pub no_header: bool,
    /// The worksheet of a workbook.
    pub sheet: Option<String>,
    /// The options are shared by several files, and a file with a standard header ignores those that do not fit it.
    pub is_shared: bool,
}

/// `FIELD=COLUMN`. The column is a name or, with no header, a one-based number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnMapping {
    pub field: String,
    pub column: String,
}

impl FromStr for ColumnMapping {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once('=').map(|(field, column)| (field.trim(), column.trim())) {
            Some((field, column)) if !field.is_empty() && !column.is_empty() => {
                Ok(Self { field: field.into(), column: column.into() })
            }
            _ => Err(Error::Invalid("expected FIELD=COLUMN, as in positive=polite".into())),
        }
    }
}

pub(super) struct ColumnResolver<'a> {
    pub(super) schema: &'a Schema,
    pub(super) options: &'a TableOptions,
    /// The fields that `--columns` sets, each with its column.
    pub(super) mappings: Vec<(&'static str, &'a str)>,
}

impl<'a> ColumnResolver<'a> {
    pub(super) fn new(schema: &'a Schema, options: &'a TableOptions) -> Result<Self> {
        let mut mappings: Vec<(&'static str, &'a str)> = Vec::new();
        for ColumnMapping { field: name, column } in &options.columns {
            match (schema.find_field)(&plain_name(name)) {
                // A fallback name here, such as `prompt` for a text, is meant for another of the command's files.
                Some(FieldMatch { rank: 1.., .. }) if options.is_shared => {}
                Some(FieldMatch { field, .. }) if mappings.iter().any(|(mapped, _)| *mapped == field) => {
                    return Err(Error::Invalid(format!("--columns sets the field {field} twice")));
                }
                Some(FieldMatch { field, .. }) => mappings.push((field, column)),
                None if options.is_shared => {}
                None => {
                    let Schema { noun, field_list, .. } = schema;
                    return Err(Error::Invalid(format!(
                        "--columns: {noun} have no field {name:?}; expected {field_list}"
                    )));
                }
            }
        }
        Ok(Self { schema, options, mappings })
    }

    pub(super) fn match_field(&self, name: &str) -> Option<FieldMatch> {
        (self.schema.find_field)(&plain_name(name))
    }

    pub(super) fn is_mapped_column(&self, name: &str) -> bool {
        self.mappings.iter().any(|(_, column)| is_same_name(column, name))
    }

    /// Returns the first required field for which neither `names` nor `--columns` gives a column.
    pub(super) fn find_missing_field(&self, names: &[&str]) -> Option<&'static str> {
        let mapped = self.mappings.iter().filter(|(_, column)| names.iter().any(|name| is_same_name(column, name)));
        let matched = names.iter().filter_map(|name| self.match_field(name));
        let fields: Vec<_> = mapped.map(|(field, _)| *field).chain(matched.map(|matched| matched.field)).collect();
        self.find_field_not_in(&fields)
    }

    fn find_field_not_in(&self, fields: &[&str]) -> Option<&'static str> {
        let mut groups = self.schema.required_fields.iter();
        groups.find(|group| !group.iter().any(|field| fields.contains(field))).map(|group| group[0])
    }

    /// Resolves a header's cells or an object's keys. The indices are into `names`.
    pub(super) fn resolve_names(&self, names: &[&str]) -> Result<FieldIndices, String> {
        let mut fields = FieldIndices::new();
        if !self.options.is_shared || names.iter().any(|name| self.is_mapped_column(name)) {
            for &(field, column) in &self.mappings {
                let index = find_column(names, column)?;
                if let Some((other, _)) = fields.iter().find(|(_, other_index)| *other_index == index) {
                    return Err(format!("--columns gives the column {column:?} to both {other} and {field}"));
                }
                fields.push((field, index));
            }
        }
        self.add_known_names(fields, names)
    }

    /// Adds the fields that `fields` lacks, from the columns that it does not use.
    pub(super) fn add_known_names(&self, mut fields: FieldIndices, names: &[&str]) -> Result<FieldIndices, String> {
        let is_mapped = |field: &str, index: usize| fields.iter().any(|mapped| mapped.0 == field || mapped.1 == index);
        let mut matches: Vec<_> = (0..names.len())
            .filter_map(|index| self.match_field(names[index]).map(|matched| (matched, index)))
            .filter(|(matched, index)| !is_mapped(matched.field, *index))
            .collect();
        matches.sort_by_key(|(matched, _)| (matched.field, matched.rank));
        for candidates in matches.chunk_by(|(left, _), (right, _)| left.field == right.field) {
            let (best, best_index) = candidates[0];
            if let Some((_, index)) = candidates.get(1).filter(|(second, _)| second.rank == best.rank) {
                return Err(format!("the {} is given twice, the second time as {:?}", best.field, names[*index]));
            }
            fields.push((best.field, best_index));
        }
        Ok(fields)
    }

    /// Resolves `--columns` for a table with no header.
    pub(super) fn resolve_numbers(&self) -> Result<FieldIndices, String> {
        let parse_number = |&(field, column): &(&'static str, &str)| match column.parse::<usize>() {
            Ok(number @ 1..) => Ok((field, number - 1)),
            _ => {
                Err(format!("with --no-header, --columns takes column numbers from 1, as in {field}=1; got {column:?}"))
            }
        };
        let fields: FieldIndices = self.mappings.iter().map(parse_number).collect::<Result<_, _>>()?;
        match self.find_field_not_in(&fields.iter().map(|(field, _)| *field).collect::<Vec<_>>()) {
            Some(field) => Err(format!("with --no-header, --columns must give the number of the {field} column too")),
            None => Ok(fields),
        }
    }

    /// An example of `--columns` for this schema, such as `--columns positive=NAME,negative=NAME`.
    pub(super) fn format_columns_example(&self, placeholder: &str) -> String {
        let entries = self.schema.required_fields.iter().map(|group| format!("{}={placeholder}", group[0]));
        format!("--columns {}", entries.collect::<Vec<_>>().join(","))
    }
}

/// Ignores case and punctuation, unless the name is all punctuation.
fn is_same_name(left: &str, right: &str) -> bool {
    let normalized = plain_name(left);
    left == right || (!normalized.is_empty() && normalized == plain_name(right))
}

/// Prefers an exact match, so that `--columns` can tell `Text` from `text`.
pub(super) fn find_column(names: &[&str], column: &str) -> Result<usize, String> {
    let find_indices = |is_match: fn(&str, &str) -> bool| -> Vec<usize> {
        (0..names.len()).filter(|&index| is_match(column, names[index])).collect()
    };
    match (&find_indices(|left, right| left == right)[..], &find_indices(is_same_name)[..]) {
        ([index], _) | (_, [index]) => Ok(*index),
        (_, []) => Err(format!("--columns names {column:?}, but the columns are {}", format_names(names))),
        _ => Err(format!("--columns names {column:?}, and several columns have that name")),
    }
}

pub(super) fn format_names(names: &[&str]) -> String {
    let quoted = names.iter().take(MAX_LISTED_COLUMNS).map(|name| format!("{:?}", format!("{name:.40}")));
    quoted.chain((names.len() > MAX_LISTED_COLUMNS).then(|| "...".into())).collect::<Vec<_>>().join(", ")
}
