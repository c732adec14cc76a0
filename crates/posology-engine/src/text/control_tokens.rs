//! Keeps users' text from being tokenized as control tokens.
//!
//! Before a template is rendered, [`SEPARATOR`] is inserted into each control token that occurs in its inputs. The
//! rendered prompt is tokenized in pieces that end at those separators, so only the template's own control tokens match.

use std::borrow::Cow;

use aho_corasick::{AhoCorasick, BuildError};
use serde_json::{Map, Value};

/// A Unicode noncharacter. Where it occurs in an input, it is doubled.
pub(super) const SEPARATOR: char = '\u{FDD0}';

pub(super) struct ControlTokens(AhoCorasick);

impl ControlTokens {
    /// A token of one character is ignored: it cannot be split, so it has no other encoding.
    pub(super) fn new(texts: impl Iterator<Item = String>) -> Result<Self, BuildError> {
        AhoCorasick::new(texts.filter(|text| text.chars().nth(1).is_some())).map(Self)
    }

    pub(super) fn occur_in(&self, text: &str) -> bool {
        self.0.is_match(text)
    }

    pub(super) fn occur_at_start(&self, text: &str) -> bool {
        self.0.find(text).is_some_and(|found| found.start() == 0)
    }

    pub(super) fn escape_text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut starts: Vec<_> = self.0.find_overlapping_iter(text).map(|found| found.start()).collect();
        starts.extend(text.match_indices(SEPARATOR).map(|(index, _)| index));
        if starts.is_empty() {
            return text.into();
        }
        starts.sort_unstable();
        starts.dedup();
        let (mut escaped, mut copied_bytes) = (String::new(), 0);
        for start in starts {
            let second_character = text.ceil_char_boundary(start + 1);
            escaped.push_str(&text[copied_bytes..second_character]);
            escaped.push(SEPARATOR);
            copied_bytes = second_character;
        }
        (escaped + &text[copied_bytes..]).into()
    }

    /// Escapes every key and string.
    pub(super) fn escape_fields(&self, fields: &Map<String, Value>) -> Map<String, Value> {
        fields.iter().map(|(key, value)| (self.escape_text(key).into(), self.escape_value(value))).collect()
    }

    fn escape_value(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.escape_text(text).into(),
            Value::Array(items) => items.iter().map(|item| self.escape_value(item)).collect(),
            Value::Object(fields) => self.escape_fields(fields).into(),
            scalar => scalar.clone(),
        }
    }
}

/// Splits escaped text at each single separator, and restores the doubled ones.
pub(super) fn split_escaped(text: &str) -> impl Iterator<Item = String> {
    let mut parts = text.split(SEPARATOR).peekable();
    std::iter::from_fn(move || {
        let mut piece = String::from(parts.next()?);
        // An empty part lies between the two halves of a doubled separator.
        while parts.next_if(|part| part.is_empty()).is_some() {
            let Some(rest) = parts.next() else { break };
            piece.push(SEPARATOR);
            piece.push_str(rest);
        }
        Some(piece)
    })
}
