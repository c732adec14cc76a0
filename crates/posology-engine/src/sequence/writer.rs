//! Writing a reply: choosing each token, turning it into text, and deciding when to end.

use posology_compute::Draw;

use super::halts::Halts;
use crate::error::catch_panic;
use crate::sampling::Sampler;
use crate::text::{Detokenizer, StopFilter};
use crate::{Constraint, Finish, Generation, Phrase, RequestError, Token, TokenRecord, Tokenizer};

pub(super) struct Writer {
    reply: Vec<Token>,
    max_tokens: usize,
    end_tokens: Vec<Token>,
    sampler: Sampler,
    constraint: Option<Box<dyn Constraint>>,
    /// From the constraint's last mask. The rows that were scheduled with it still run, so it is raised afterwards.
    mask_error: Option<RequestError>,
    /// Until a token of it is passed over.
    phrase: Option<Phrase>,
    detokenizer: Detokenizer,
    stops: StopFilter,
    halts: Halts,
}

impl Writer {
    pub(super) fn new(generation: Generation, prompt: &[Token], tokenizer: &Tokenizer, context: usize) -> Self {
        Self {
            reply: Vec::new(),
            max_tokens: generation.max_tokens.min(context - prompt.len()),
            end_tokens: if generation.ignore_end_tokens { Vec::new() } else { tokenizer.end_tokens().to_vec() },
            sampler: Sampler::new(generation.sampling, prompt),
            constraint: generation.constraint,
            mask_error: None,
            phrase: generation.phrase,
            detokenizer: Detokenizer::new(tokenizer, if generation.continues_text { prompt } else { &[] }),
            stops: StopFilter::new(generation.stop),
            halts: Halts::new(generation.halts),
        }
    }

    pub(super) fn needs_softmax(&self) -> bool {
        self.halts.need_softmax()
    }

    pub(super) fn get_max_tokens(&self) -> usize {
        self.max_tokens
    }

    /// Whether the host must know the previous token to create the next draw.
    pub(super) fn needs_previous_token(&self) -> bool {
        self.constraint.is_some() || self.get_phrase_bias().is_some()
    }

    fn get_phrase_bias(&self) -> Option<(Token, f32)> {
        let phrase = self.phrase.as_ref()?;
        Some((*phrase.tokens.get(self.reply.len())?, phrase.bias))
    }

    /// As [`Sampler::create_draw`], with the phrase's bias and the constraint's mask.
    pub(super) fn create_draw(&mut self, pending_token: Option<Token>) -> Draw {
        let mut draw = self.sampler.create_draw(pending_token);
        draw.adjustments.initial_bias = self.get_phrase_bias();
        if let Some(constraint) = &mut self.constraint {
            let mask = catch_panic(|| constraint.compute_mask().map_err(RequestError::Constraint));
            match mask.map_err(RequestError::Bug).flatten() {
                Ok(mask) => draw.adjustments.mask = Some(mask),
                Err(error) => self.mask_error = Some(error),
            }
        }
        draw
    }

    /// Takes the token that the oldest unanswered draw gave.
    pub(super) fn accept_token(&mut self, token: Token) -> Result<(), RequestError> {
        self.mask_error.take().map_or(Ok(()), Err)?;
        self.sampler.accept_token(token);
        match &mut self.constraint {
            Some(constraint) if !self.end_tokens.contains(&token) => {
                constraint.accept(token).map_err(RequestError::Constraint)
            }
            _ => Ok(()),
        }
    }

    /// Gives the chosen token's record its text, and says whether the reply ends with it.
    pub(super) fn write(&mut self, record: &mut TokenRecord) -> Option<Finish> {
        self.phrase.take_if(|phrase| phrase.tokens.get(self.reply.len()) != Some(&record.id));
        self.reply.push(record.id);
        let finish = if self.end_tokens.contains(&record.id) {
            Some(Finish::EndToken)
        } else {
            record.text = self.detokenizer.push(record.id);
            self.halts.check(record, &self.reply).or((self.reply.len() == self.max_tokens).then_some(Finish::Length))
        };
        if finish.is_some() {
            record.text += &self.detokenizer.flush();
        }
        let stopped = self.stops.push(&record.text, &mut record.delta);
        match finish {
            Some(Finish::Halted { .. }) if stopped => finish,
            _ if stopped => Some(Finish::StopString),
            Some(_) => {
                record.delta += &self.stops.flush();
                finish
            }
            None => None,
        }
    }
}
