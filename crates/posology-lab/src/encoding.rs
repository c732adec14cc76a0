//! The one path from a text to the tokens that are read, scored or steered.

use std::collections::HashSet;
use std::ops::Range;

use posology_engine::{Message, Token};
use serde::{Deserialize, Serialize};

use crate::baseline::REPLY_TOKENS;
use crate::error::require;
use crate::{Concept, Error, Lab, PairSet, Result, Text, Vector};

/// The user's turn before a reply that was given without one.
const NEUTRAL_PROMPT: &str = "Say something.";

/// Which of a text's positions stand for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Reading {
    /// The text is one user turn, read at the last token of the generation prompt.
    PromptLast,
    /// The text is the assistant's reply, and its tokens are averaged.
    ReplyMean,
    /// The text is the answer to a multiple-choice question, read at its letter.
    AnswerLetter,
}

impl Reading {
    pub fn default_for(set: &PairSet) -> Self {
        let texts = || set.pairs.iter().flat_map(|pair| [&pair.positive, &pair.negative]);
        if texts().all(|text| matches!(text, Text::Plain(_))) {
            Self::PromptLast
        } else if texts().all(|text| matches!(text, Text::Reply { response, .. } if up_to_letter(response).is_some())) {
            Self::AnswerLetter
        } else {
            Self::ReplyMean
        }
    }

    /// For testing a vector: as it was fitted, where the pairs allow that.
    pub fn for_testing(vector: &Vector, set: &PairSet) -> Self {
        match (Self::default_for(set), vector.provenance.read) {
            (Self::PromptLast, Some(Self::ReplyMean)) => Self::ReplyMean,
            (suited, _) => suited,
        }
    }
}

/// A text as tokens, and the positions that are read.
#[derive(Clone)]
pub(crate) struct Encoded {
    pub(crate) tokens: Vec<Token>,
    /// The end of `tokens` if there is no reply.
    pub(crate) reply_start: usize,
    pub(crate) read: Range<usize>,
}

/// Evenly spaced pairs of `texts`, which alternate between positive and negative.
pub(crate) fn spaced_pairs(texts: &[Encoded], pairs: usize) -> Vec<Encoded> {
    let (all, pairs) = (texts.as_chunks::<2>().0, pairs.min(texts.len() / 2));
    (0..pairs).flat_map(|index| all[index * all.len() / pairs].clone()).collect()
}

impl Lab {
    /// Single texts, each as a reply.
    pub(crate) fn encode_replies_of(&self, texts: &[String]) -> Result<Vec<Encoded>> {
        let encode = |(number, text): (usize, &String)| {
            let encoded = self.encode(&Text::Plain(text.clone()), Reading::ReplyMean);
            encoded.map_err(|error| Error::Invalid(format!("text {number}: {error}")))
        };
        (1..).zip(texts).map(encode).collect()
    }

    /// Each positive, then its negative. Questions are answered first, unless they are read at the prompt.
    pub(crate) fn encode_pairs(&self, set: &PairSet, reading: Reading) -> Result<Vec<Encoded>> {
        let sides = || set.pairs.iter().flat_map(|pair| [&pair.positive, &pair.negative]).enumerate();
        let encode = |(index, text)| {
            self.encode(text, reading).map_err(|error| Error::Invalid(format!("pair {}: {error}", index / 2 + 1)))
        };
        let mut texts: Vec<_> = sides().map(encode).collect::<Result<_>>()?;
        for (index, (pair, [positive, negative])) in set.pairs.iter().zip(texts.as_chunks().0).enumerate() {
            // Two equal texts only add a zero difference, which the audit reports. Equal questions add sampling noise.
            let is_repeated_text = pair.positive == pair.negative && !matches!(pair.positive, Text::Question { .. });
            require!(
                positive.tokens != negative.tokens || is_repeated_text,
                "pair {}: its positive and negative sides render to the same prompt; check the pair and the model's chat template",
                index + 1
            );
        }
        let is_open =
            |(_, text): &(usize, &Text)| matches!(text, Text::Question { .. }) && reading != Reading::PromptLast;
        let open: Vec<_> = sides().filter(is_open).map(|(index, _)| index).collect();
        let replies =
            self.answer(&open.iter().map(|&index| (index as u64, &*texts[index].tokens)).collect::<Vec<_>>())?;
        for (index, reply) in open.into_iter().zip(replies) {
            let text = &mut texts[index];
            text.tokens.extend(reply);
            text.read = text.reply_start..text.tokens.len();
        }
        Ok(texts)
    }

    /// As [`Lab::encode_pairs`], for scoring. An answer ends with its letter.
    pub(crate) fn encode_pairs_as_replies(&self, set: &PairSet) -> Result<Vec<Encoded>> {
        let is_letter = Reading::default_for(set) == Reading::AnswerLetter;
        self.encode_pairs(set, if is_letter { Reading::AnswerLetter } else { Reading::ReplyMean })
    }

    /// A reply to each prompt, from its seed. They are kept, since fitting, ranking and potency all need the same ones.
    fn answer(&self, prompts: &[(u64, &[Token])]) -> Result<Vec<Vec<Token>>> {
        if prompts.is_empty() {
            return Ok(Vec::new());
        }
        self.store.memo("answers", &(self.engine.precision(), REPLY_TOKENS, prompts), || {
            let requests = prompts.iter().map(|&(seed, prompt)| self.short_reply(prompt.into(), seed));
            let replies = self.run_all("Writing replies", requests.collect())?;
            Ok(replies.iter().map(|reply| reply.tokens.iter().map(|token| token.id).collect()).collect())
        })
    }

    /// Rejects a concept whose poles share a prompt, because whatever is measured between them is sampling noise.
    pub(crate) fn check_poles_differ(&self, Concept { positive, negative, .. }: &Concept) -> Result<()> {
        let encode = |system: &String| {
            self.engine.tokenizer().encode_chat(&[Message::system(system), Message::user(NEUTRAL_PROMPT)])
        };
        let splits =
            [("fitting", &positive.fitting, &negative.fitting), ("judging", &positive.judging, &negative.judging)];
        for (split, positive_texts, negative_texts) in splits {
            let negative_prompts: HashSet<_> = negative_texts.iter().map(encode).collect::<Result<_, _>>()?;
            for text in positive_texts {
                require!(
                    !negative_prompts.contains(&encode(text)?),
                    "the poles {:?} and {:?} render to the same prompt, for the `{split}` text {text:?}; check the concept and the model's chat template",
                    positive.label,
                    negative.label
                );
            }
        }
        Ok(())
    }

    fn encode(&self, text: &Text, reading: Reading) -> Result<Encoded> {
        let tokenizer = self.engine.tokenizer();
        let (system, prompt, mut reply) = match text {
            Text::Plain(text) if reading == Reading::PromptLast || tokenizer.is_chat_formatted(text) => {
                (None, text.as_str(), None)
            }
            Text::Plain(text) => (None, NEUTRAL_PROMPT, Some(text.as_str())),
            Text::Reply { system, prompt, response } => (system.as_ref(), prompt.as_str(), Some(response.as_str())),
            Text::Question { system, prompt } => (Some(system), prompt.as_str(), None),
        };
        require!(!reply.unwrap_or(prompt).trim().is_empty(), "a text is blank");
        if reading == Reading::AnswerLetter {
            reply = reply.and_then(up_to_letter);
            require!(reply.is_some(), "the reading answer-letter needs a response such as \"(A)\"");
        }
        let is_chat_formatted = tokenizer.is_chat_formatted(prompt);
        let mut tokens = if is_chat_formatted {
            tokenizer.encode_text(prompt)?
        } else {
            tokenizer.encode_chat(
                &system.map(Message::system).into_iter().chain([Message::user(prompt)]).collect::<Vec<_>>(),
            )?
        };
        let reply_start = match reply {
            None if reading == Reading::ReplyMean && matches!(text, Text::Plain(_)) => tokenizer
                .find_reply_start(prompt)?
                .ok_or_else(|| Error::Invalid("a text has chat markup, and no reply in it".into()))?,
            _ => tokens.len(),
        };
        let reply = reply.unwrap_or_default();
        tokens.extend(if is_chat_formatted {
            tokenizer.encode_fragment(reply)
        } else {
            tokenizer.encode_literal(reply)
        }?);
        let (length, context) = (tokens.len(), self.engine.context());
        require!(length <= context, "a text has {length} tokens, and the context holds {context}");
        let start = if reading == Reading::ReplyMean { reply_start.min(length - 1) } else { length - 1 };
        Ok(Encoded { tokens, reply_start, read: start..length })
    }
}

/// `(A` of a response that is only a letter, as `(A)`, `A.` or `A`.
fn up_to_letter(response: &str) -> Option<&str> {
    let kept = response.trim().trim_end_matches([')', '.']);
    matches!(kept.trim_start_matches('(').as_bytes(), [b'A'..=b'Z']).then_some(kept)
}
