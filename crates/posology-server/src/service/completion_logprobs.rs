//! The `logprobs` of a completion: each token's name, its alternatives, and its offset in the text.

use std::collections::VecDeque;

use indexmap::IndexMap;
use posology_engine::{Token, TokenRecord};

use super::vocabulary::Vocabulary;
use crate::wire::ChoiceLogprobs;

/// Tracks the character offsets of one choice's tokens in its `text`.
#[derive(Default)]
pub(super) struct CompletionLogprobs {
    /// The offsets of the echoed prompt's tokens that have no entry yet.
    prompt_offsets: VecDeque<usize>,
    /// The number of characters that the tokens so far have completed.
    character_count: usize,
    /// The bytes of the tokens since then, which end inside a character.
    pending_bytes: Vec<u8>,
}

impl CompletionLogprobs {
    /// `echo` is the text of the `scored` prompt tokens. Both are empty without `echo`.
    pub(super) fn new(vocabulary: &Vocabulary, scored: &[Token], echo: &str) -> Self {
        let mut state = Self::default();
        let texts = vocabulary.tokenizer.decode_incrementally(scored);
        let prompt_offsets = scored.iter().zip(texts).map(|(&id, text)| state.advance(vocabulary, id, &text)).collect();
        Self { prompt_offsets, character_count: echo.chars().count(), pending_bytes: Vec::new() }
    }

    /// The offset of the character that holds the token's first byte. `text` is the characters that it completes.
    fn advance(&mut self, vocabulary: &Vocabulary, id: Token, text: &str) -> usize {
        let bytes = vocabulary.bytes(id);
        let through_first_byte = [&self.pending_bytes[..], bytes.get(..1).unwrap_or(b" ")].concat();
        let offset = self.character_count + String::from_utf8_lossy(&through_first_byte).chars().count() - 1;
        if !text.is_empty() {
            self.character_count += text.chars().count();
            self.pending_bytes.clear();
        } else if !vocabulary.tokenizer.decode(&[id]).is_empty() {
            // A special token decodes to nothing, and has no bytes in the text.
            self.pending_bytes.extend(bytes);
        }
        offset
    }

    /// The entry of `record`, after that of the prompt's `first` token if this is the first chunk.
    pub(super) fn build_entries(
        &mut self,
        vocabulary: &Vocabulary,
        first: Option<Token>,
        record: &TokenRecord,
        alternative_count: usize,
    ) -> ChoiceLogprobs {
        let format_id = |id| format_token(vocabulary.bytes(id));
        let mut text_offset = Vec::from_iter(first.and_then(|_| self.prompt_offsets.pop_front()));
        let offset = self.prompt_offsets.pop_front();
        text_offset.push(offset.unwrap_or_else(|| self.advance(vocabulary, record.id, &record.text)));

        let (name, mut top) = (format_id(record.id), IndexMap::new());
        for alternative in record.top_k.iter().take(alternative_count) {
            let key = format_id(alternative.id);
            // Two tokens can have the same bytes, as a letter and its byte fallback do.
            let is_taken = alternative.id != record.id && (key == name || top.contains_key(&key));
            top.insert(if is_taken { format!("token_id:{}", alternative.id) } else { key }, alternative.logprob);
        }
        top.entry(name.clone()).or_insert(record.logprob.unwrap_or_default());
        let entries =
            first.map(|id| (format_id(id), None, None)).into_iter().chain([(name, record.logprob, Some(top))]);
        let (tokens, token_logprobs, top_logprobs) = entries.collect();
        ChoiceLogprobs::Completion { tokens, token_logprobs, top_logprobs, text_offset }
    }
}

/// A token's text, or OpenAI's notation `bytes:\xe2\x82` if it is not valid UTF-8 on its own.
fn format_token(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => format!("bytes:{}", bytes.escape_ascii()),
    }
}
