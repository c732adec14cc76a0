//! The description of one kind of table.

pub(crate) struct Schema {
    /// What the records are, in the plural, for error messages.
    pub(crate) noun: &'static str,
    /// The fields that error messages list for `--columns`.
    pub(crate) field_list: &'static str,
    /// Maps a column name, in lower case and with only its letters and digits, to a field.
    pub(crate) find_field: fn(&str) -> Option<FieldMatch>,
    /// A header names one field of each group.
    pub(crate) required_fields: &'static [&'static [&'static str]],
    pub(crate) headerless: Headerless,
    pub(crate) max_row_count: usize,
}

/// How a table with no header is read.
#[derive(Clone, Copy)]
pub(crate) enum Headerless {
    /// Each line, or the only column, is this field.
    Lines(&'static str),
    /// The non-empty columns are these fields, in order. Any text is a valid value, so a header that has unknown names
    /// can be detected only by its appearance.
    FreeText(&'static [&'static str]),
    /// The function gives the fields of a row with so many columns. A header fails validation as a record.
    Validated(fn(usize) -> Vec<&'static str>),
}

#[derive(Clone, Copy)]
pub(crate) struct FieldMatch {
    pub(crate) field: &'static str,
    /// Of several columns that match a field, the one of the lowest rank is read. A tie is an error.
    pub(crate) rank: usize,
}

impl FieldMatch {
    /// Matches `name` against each field's aliases. The first alias is the field itself, and the index is the rank.
    pub(crate) fn from_aliases(name: &str, aliases_by_field: &[&'static [&'static str]]) -> Option<Self> {
        aliases_by_field.iter().find_map(|aliases| {
            aliases.iter().position(|alias| *alias == name).map(|rank| Self { field: aliases[0], rank })
        })
    }
}

impl Schema {
    pub(crate) fn check_row_count(&self, row_count: usize) -> Result<(), String> {
        if row_count > self.max_row_count {
            return Err(format!("a file may have up to {} {}", self.max_row_count, self.noun));
        }
        Ok(())
    }

    pub(super) fn get_positional_fields(&self, column_count: usize) -> Vec<&'static str> {
        match self.headerless {
            Headerless::Lines(field) => vec![field],
            Headerless::FreeText(fields) => fields.to_vec(),
            Headerless::Validated(get_fields) => get_fields(column_count),
        }
    }
}

/// The fields that [`super::Record::get_prompt`] reads.
pub(crate) fn find_prompt_field(name: &str) -> Option<FieldMatch> {
    match name {
        "prompt" | "question" => Some(FieldMatch { field: "prompt", rank: 0 }),
        "instruction" => Some(FieldMatch { field: "prompt", rank: 1 }),
        _ => None,
    }
}
