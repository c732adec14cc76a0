//! Decides whether a row is a header.

use super::columns::ColumnResolver;
use super::grid::Row;
use super::schema::Headerless;

/// The header is one of this many first non-empty rows. Those above it are titles.
pub(super) const MAX_HEADER_ROWS: usize = 20;
const MAX_NAME_BYTES: usize = 40;
/// Words that end a column's name, and seldom a text.
const COLUMN_NOUNS: [&str; 12] = [
    "column",
    "completion",
    "example",
    "label",
    "prompt",
    "reply",
    "response",
    "sentence",
    "style",
    "text",
    "variant",
    "version",
];

/// Returns the header's index in `rows`.
pub(super) fn find_header(rows: &[Row], resolver: &ColumnResolver) -> Option<usize> {
    if resolver.options.no_header && !resolver.options.is_shared {
        return None;
    }
    rows.iter().take(MAX_HEADER_ROWS).position(|row| is_header(row, resolver))
}

/// Whether `row` names every required field.
pub(super) fn is_header(row: &Row, resolver: &ColumnResolver) -> bool {
    resolver.find_missing_field(&list_possible_names(row, resolver)).is_none()
}

/// The cells of `row` that could be column names: "Positive" is one, and "Positive!" is a text.
pub(super) fn list_possible_names<'r>(row: &'r Row, resolver: &ColumnResolver) -> Vec<&'r str> {
    let is_validated = matches!(resolver.schema.headerless, Headerless::Validated(_));
    let is_name = |cell: &&str| {
        (cell.len() < MAX_NAME_BYTES && (is_validated || !cell.ends_with(['.', '!', '?'])))
            || resolver.is_mapped_column(cell)
    };
    row.iter_texts().filter(is_name).collect()
}

/// Whether every cell has at most `max_word_count` words and no punctuation, as `text_a` and `Column 1` do.
pub(super) fn has_only_labels(row: &Row, max_word_count: usize) -> bool {
    row.iter_texts().all(|cell| {
        // A trailing letter or digit only numbers the column.
        let label = cell.rsplit_once(' ').filter(|(_, suffix)| suffix.len() == 1).map_or(cell, |(label, _)| label);
        let is_label_character = |character: char| character.is_ascii_alphanumeric() || "_- ()".contains(character);
        label.chars().all(is_label_character) && label.split_whitespace().count() <= max_word_count
    })
}

/// Whether the first of `rows`, which does not name the required fields, still looks like a header.
pub(super) fn starts_with_unknown_header(rows: &[Row], resolver: &ColumnResolver) -> bool {
    let Some((first, others)) = rows.split_first() else { return false };
    let is_column_name = |cell: &str| {
        let mut words = cell.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty());
        let first_word = words.next().unwrap_or_default();
        let last_word = words.next_back().unwrap_or(first_word);
        // A single text that starts with a field's name, such as "Question time", is no evidence.
        (first.cells.len() > 1 && resolver.match_field(first_word).is_some())
            || COLUMN_NOUNS.iter().any(|noun| noun.eq_ignore_ascii_case(last_word))
    };
    let is_shorter_than_others = |word_count: usize, other_word_count: usize| {
        has_only_labels(first, word_count)
            && !others.is_empty()
            && !others.iter().any(|row| has_only_labels(row, other_word_count))
    };
    (has_only_labels(first, 3) && first.iter_texts().all(is_column_name))
        || is_shorter_than_others(1, 1)
        || is_shorter_than_others(2, 3)
}
