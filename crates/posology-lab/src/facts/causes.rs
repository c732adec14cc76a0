//! Which part of steering loses a fact: the query that chooses a token, or the keys and values that it leaves behind.

use posology_engine::{Intervention, Request, Token};
use serde::Serialize;

use super::trials::Trials;
use super::{Context, Uptake};
use crate::Result;
use crate::baseline::REPLY_TOKENS;

const TASK: &str = "Telling queries from keys and values";

#[derive(Clone, Debug, Serialize)]
pub struct Causes {
    /// Each token is chosen by a steered pass, over the unsteered keys and values of the reply so far.
    pub queries: Uptake,
    /// Each token is chosen by an unsteered pass, over steered keys and values.
    pub keys_and_values: Uptake,
}

impl Trials<'_> {
    /// A position is steered while it is the last, or once it no longer is, so every token is a request of its own.
    pub(super) fn causes(&self, contexts: &[Context], alpha: f64) -> Result<Causes> {
        let (engine, count) = (&self.lab.engine, contexts.len());
        // The first half steers queries.
        let mut replies: Vec<Vec<Token>> = vec![Vec::new(); 2 * count];
        for step in 0..REPLY_TOKENS {
            self.lab.progress.items(TASK, step, REPLY_TOKENS);
            let has_ended =
                |reply: &[Token]| reply.last().is_some_and(|last| engine.tokenizer().end_tokens().contains(last));
            let open: Vec<_> = (0..2 * count).filter(|&index| !has_ended(&replies[index])).collect();
            let request = |&index: &usize| {
                let (item, prompt) = (index % count, &contexts[index % count].tokens);
                let last = prompt.len() + step - 1;
                let positions = if index < count { last..last + 1 } else { prompt.len() - 1..last };
                let interventions =
                    vec![Intervention { positions, ..self.units[item].times(alpha).after(prompt.len()) }];
                let generation = self.generation(1, item * REPLY_TOKENS + step);
                Request { interventions, ..Request::generate([&prompt[..], &replies[index]].concat(), generation) }
            };
            let chosen = engine.run_all(open.iter().map(request), |_| ())?;
            open.into_iter().zip(chosen).for_each(|(index, chosen)| replies[index].push(chosen.tokens[0].id));
        }
        self.lab.progress.items(TASK, REPLY_TOKENS, REPLY_TOKENS);
        let uptake = |half: &[Vec<Token>]| {
            self.uptake(half.iter().map(|reply| engine.tokenizer().decode(reply)).collect(), alpha)
        };
        Ok(Causes { queries: uptake(&replies[..count]), keys_and_values: uptake(&replies[count..]) })
    }
}
