//! What the parsers of users' files share.

use unicode_normalization::{UnicodeNormalization, is_nfc};

/// With its accents composed. Most text is so already, which is far quicker to see than to do.
pub(crate) fn composed(text: &str) -> String {
    if is_nfc(text) { text.into() } else { text.nfc().collect() }
}

/// Without the spaces that typing and pasting leave in a cell or a line.
pub(crate) fn tidy(text: &str) -> String {
    text.trim().replace('\u{a0}', " ")
}

/// In lower case, and with only its letters and digits.
pub(crate) fn plain_name(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

pub(crate) fn refuse_fence(text: &str) -> Result<(), String> {
    let start = text.trim_start();
    if start.starts_with("```") {
        return Err(at(line_of(text, start), "this is a Markdown code fence; remove it, and the one at the end"));
    }
    Ok(())
}

pub(crate) fn at(line: usize, cause: impl std::fmt::Display) -> String {
    format!("line {line}: {cause}")
}

/// The line on which `part`, a slice of `text`, starts.
pub(crate) fn line_of(text: &str, part: &str) -> usize {
    text[..part.as_ptr().addr() - text.as_ptr().addr()].matches('\n').count() + 1
}
