//! Turning tokens into text as they come.

use tokenizers::{DecodeOptions, DecodeStream};

use crate::{Token, Tokenizer};

/// Enough of a prompt to tell a decoder that the reply is not the start of a text.
const CONTEXT_TOKENS: usize = 4;

pub(crate) struct Detokenizer {
    tokenizer: Tokenizer,
    stream: DecodeStream,
    /// The tokens of a character that is not complete yet.
    pending: Vec<Token>,
}

impl Tokenizer {
    /// For each of `tokens`, the characters that it completes. A special token has none.
    pub fn decode_incrementally(&self, tokens: &[Token]) -> Vec<String> {
        let mut detokenizer = Detokenizer::new(self, &[]);
        tokens.iter().map(|&token| detokenizer.push(token)).collect()
    }
}

impl Detokenizer {
    pub(crate) fn new(tokenizer: &Tokenizer, before: &[Token]) -> Self {
        let mut context = before[before.len().saturating_sub(CONTEXT_TOKENS)..].to_vec();
        if tokenizer.decode(&context).ends_with(char::REPLACEMENT_CHARACTER) {
            context.clear();
        }
        let stream = tokenizer.inner.decode_stream(context, DecodeOptions::default());
        Self { tokenizer: tokenizer.clone(), stream, pending: Vec::new() }
    }

    /// The characters that `token` completes.
    pub(crate) fn push(&mut self, token: Token) -> String {
        self.pending.push(token);
        match self.stream.step(&[token]) {
            Ok(None) => String::new(),
            Ok(Some(text)) => {
                self.pending.clear();
                text
            }
            // A stray byte can change how the text before it decodes, which has been sent. Start afresh after it.
            Err(_) => {
                let text = self.flush();
                *self = Self::new(&self.tokenizer, &[token]);
                text
            }
        }
    }

    /// What is left at the end, with a replacement character for each that is incomplete.
    pub(crate) fn flush(&mut self) -> String {
        self.tokenizer.decode(&std::mem::take(&mut self.pending))
    }
}
