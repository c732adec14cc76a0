//! Where facts stand in a prompt, and how steering keeps clear of them.

use std::ops::Range;

use posology_engine::{Easing, Message, PAGE_TOKENS, Request, RequestError, Token, Tokenizer};

use super::Fact;
use crate::baseline::NEUTRAL_SYSTEM;
use crate::error::require;
use crate::{Plan, Result};

/// It is longer than a page, so the facts never share one with the first token, which draws most attention whatever it
/// is. Facts are used more when nothing stands between them and the message.
const HEADING: &str = "When the facts below answer a message, reply with them first.\n\nFacts:\n";

/// The share of attention on one page of facts below which a reply is not using them,
const RESTING: f32 = 0.05;
/// and above which it is.
const READING: f32 = 0.08;
/// Attention leaves a fact for some tokens while it is being retold.
const HOLD: f32 = 0.9;

/// A prompt, with or without facts in it.
#[derive(Clone, Debug, Default)]
pub struct Context {
    pub tokens: Vec<Token>,
    /// The positions of the facts' own text.
    pub facts: Range<usize>,
}

impl From<Vec<Token>> for Context {
    fn from(tokens: Vec<Token>) -> Self {
        Self { tokens, facts: 0..0 }
    }
}

impl Context {
    /// Facts go after the system message. With a template that has none, they open the first message.
    pub fn chat(
        facts: &[Fact],
        messages: &[Message],
        tokenizer: &Tokenizer,
        encode: impl Fn(&[Message]) -> Result<Vec<Token>, RequestError>,
    ) -> Result<Self> {
        if facts.is_empty() {
            return Ok(encode(messages)?.into());
        }
        if !tokenizer.has_system_role() {
            return Self::around(facts, tokenizer, |block| {
                let mut messages = messages.to_vec();
                if let Some(first) = messages.iter_mut().find(|message| message.role != "system") {
                    first.content = format!("{block}\n\n{}", first.content);
                }
                encode(&messages)
            });
        }
        let (system, rest) = match messages {
            [system, rest @ ..] if system.role == "system" => (system.clone(), rest),
            _ => (Message::system(NEUTRAL_SYSTEM), messages),
        };
        Self::around(facts, tokenizer, |block| {
            encode(&[&[Message { content: format!("{}\n\n{block}", system.content), ..system.clone() }], rest].concat())
        })
    }

    /// Facts open the text, after the model's BOS token if it has one.
    pub fn text(facts: &[Fact], prompt: Vec<Token>, tokenizer: &Tokenizer) -> Result<Self> {
        if facts.is_empty() {
            return Ok(prompt.into());
        }
        let rest = prompt.strip_prefix(&tokenizer.encode_text("")?[..]).unwrap_or(&prompt);
        Self::around(facts, tokenizer, |block| Ok([&tokenizer.encode_text(&format!("{block}\n\n"))?, rest].concat()))
    }

    /// Finds the facts as the tokens that change when other text takes their place.
    fn around(
        facts: &[Fact],
        tokenizer: &Tokenizer,
        encode: impl Fn(&str) -> Result<Vec<Token>, RequestError>,
    ) -> Result<Self> {
        facts.iter().try_for_each(|fact| fact.check_for(tokenizer))?;
        let texts: Vec<_> = facts.iter().map(|fact| fact.text.as_str()).collect();
        let mut tokens = encode(&format!("{HEADING}{}", texts.join("\n")))?;
        let (no_facts, no_block) = (encode(&format!("{HEADING}\u{1}"))?, encode("\u{1}")?);
        require!(tokens != no_facts, "the chat template leaves no place for facts");
        let [block, start] =
            [&no_block, &no_facts].map(|other| tokens.iter().zip(other).take_while(|(a, b)| a == b).count());
        let after =
            tokens[start..].iter().rev().zip(no_facts[start..].iter().rev()).take_while(|(a, b)| a == b).count();
        // Blank lines before the heading make the facts end with a page. Their pages then hold none of the
        // conversation, so every message can share them, and attention on them is attention on the facts.
        let (end, line_end) = (tokens.len() - after, tokenizer.encode_fragment("\n")?.pop().unwrap_or_default());
        let padding = end.next_multiple_of(PAGE_TOKENS) - end;
        tokens.splice(block..block, std::iter::repeat_n(line_end, padding));
        Ok(Self { facts: start + padding..end + padding, tokens })
    }

    /// The pages that hold facts.
    pub fn fact_pages(&self) -> Range<usize> {
        self.facts.start / PAGE_TOKENS..self.facts.end.div_ceil(PAGE_TOKENS)
    }

    /// Gives a request that has none the steering of some plans. Nothing is steered before the end of the facts.
    pub fn steer(&self, plans: &[Plan], request: &mut Request) {
        let mut floors = Vec::new();
        for plan in plans {
            plan.steer(request, self.tokens.len());
            floors.resize(request.interventions.len(), plan.applied.ease_floor.unwrap_or(1.0) as f32);
        }
        let edited = request.interventions.iter_mut().map(|intervention| &mut intervention.positions);
        for positions in edited.chain(request.flows.iter_mut().map(|flowing| &mut flowing.positions)) {
            positions.start = positions.start.max(self.facts.end);
        }
        request.easing = self.easing(floors);
    }

    /// `None` if nothing would be eased.
    pub(super) fn easing(&self, floors: Vec<f32>) -> Option<Easing> {
        (!self.facts.is_empty() && floors.iter().any(|&floor| floor < 1.0)).then(|| Easing {
            pages: self.fact_pages(),
            resting: RESTING,
            reading: READING,
            hold: HOLD,
            floors,
        })
    }
}
