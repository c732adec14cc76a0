//! Asking about facts under steering, and counting the replies that take them up.

use posology_engine::{Generation, Message, Request, Sampling};
use serde::Serialize;

use super::{Context, FactItem};
use crate::baseline::REPLY_TOKENS;
use crate::push::Push;
use crate::{Estimate, Lab, Result, stats};

#[derive(Clone, Debug, Serialize)]
pub struct Uptake {
    /// The share of replies that have the target as a whole word.
    pub exact: Estimate,
    /// The share that have it, or a word of its domain.
    pub domain: Estimate,
    /// The mean over their tokens.
    pub mean_alpha: f64,
    pub replies: Vec<String>,
}

/// The items, ready to be asked.
pub(super) struct Trials<'a> {
    pub(super) lab: &'a Lab,
    pub(super) items: &'a [FactItem],
    /// Each item's push at an alpha of 1.
    pub(super) units: Vec<Push>,
    pub(super) temperature: f32,
}

/// An alpha, and the least share of it that easing leaves.
#[derive(Clone, Copy)]
pub(super) struct Strength(pub(super) f64, pub(super) f64);

impl Trials<'_> {
    pub(super) fn contexts<'q>(
        &self,
        has_fact: bool,
        questions: impl Iterator<Item = &'q str>,
    ) -> Result<Vec<Context>> {
        let tokenizer = self.lab.engine.tokenizer();
        let context = |(item, question): (&FactItem, &str)| {
            let facts = if has_fact { std::slice::from_ref(&item.fact) } else { &[] };
            Context::chat(facts, &[Message::user(question)], tokenizer, |messages| tokenizer.encode_chat(messages))
        };
        self.items.iter().zip(questions).map(context).collect()
    }

    pub(super) fn generation(&self, max_tokens: usize, seed: usize) -> Generation {
        let sampling =
            Sampling { temperature: self.temperature, seed: seed as u64, ..self.lab.engine.default_sampling().clone() };
        Generation { max_tokens, sampling, ..Generation::default() }
    }

    pub(super) fn uptake(&self, replies: Vec<String>, mean_alpha: f64) -> Uptake {
        let share = |holds: fn(&FactItem, &str) -> bool| {
            Estimate::share(self.items.iter().zip(&replies).map(|(item, reply)| f64::from(holds(item, reply))))
        };
        Uptake { exact: share(FactItem::is_taken_up), domain: share(FactItem::is_in_domain), mean_alpha, replies }
    }

    /// An item's strengths run side by side, so that they share its prompt.
    pub(super) fn ask(&self, task: &str, contexts: &[Context], strengths: &[Strength]) -> Result<Vec<Uptake>> {
        let request = |item: usize, Strength(alpha, floor)| Request {
            interventions: vec![self.units[item].times(alpha).after(contexts[item].tokens.len())],
            easing: contexts[item].easing(vec![floor as f32]),
            ..Request::generate(contexts[item].tokens.clone(), self.generation(REPLY_TOKENS, item))
        };
        let requests =
            (0..contexts.len()).flat_map(|item| strengths.iter().map(move |&strength| request(item, strength)));
        let replies = self.lab.run_all(task, requests.collect())?;
        let uptake = |(index, &Strength(alpha, floor)): (usize, &Strength)| {
            let own = || replies.iter().skip(index).step_by(strengths.len());
            let eased: Vec<f64> = own().flat_map(|reply| &reply.tokens).map(|token| token.eased.into()).collect();
            self.uptake(
                own().map(|reply| reply.text.clone()).collect(),
                alpha * (1.0 - stats::mean(&eased) * (1.0 - floor)),
            )
        };
        Ok(strengths.iter().enumerate().map(uptake).collect())
    }
}
