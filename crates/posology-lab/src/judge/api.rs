//! A judge behind an API, asked in words.
//!
//! Each message is a unit of work, keyed by the endpoint and its whole text. Only a usable answer is saved.

use std::collections::HashMap;
use std::panic::resume_unwind;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use sha2::{Digest, Sha256};

use super::answer::{parse_choice, parse_score};
use super::{COHERENT, Judging, Matchups, Rating, Verdict, side_by_side, which_is_more};
use crate::calibrate::{Bench, Reply};
use crate::error::require;
use crate::{Concept, Error, Result, Store};

/// Sends one message, and returns the answer. It is called from several threads at once.
pub type Ask = Box<dyn Fn(&str) -> Result<ApiAnswer, String> + Sync>;

const CUT_OFF: &str = "A reply may be cut off in mid-sentence, which is no fault.";
/// How often one run sends a message whose answer is unusable.
const ATTEMPT_COUNT: usize = 2;

#[derive(Debug, PartialEq)]
pub enum ApiAnswer {
    Text(String),
    /// The server refused, filtered or truncated the answer, for this reason.
    Declined(String),
}

/// How to reach a model behind an API.
pub struct ApiJudge {
    /// Identifies it in the profile and in messages, so it must hold no secret.
    pub name: String,
    /// The model and the full URL. They are only hashed, into the keys of saved answers.
    pub endpoint: String,
    pub ask: Ask,
    /// Called once, with a message for the user, when the first answer is unusable.
    pub warn: fn(&str),
}

pub(super) struct Api {
    judge: ApiJudge,
    /// The last answer to each message that got no usable one. Those are sent again only by a later run.
    unusable_answers: Mutex<HashMap<String, String>>,
}

/// A trial's result, with the judge's answer if a coherent reply got no value.
type Judged<T> = (T, Option<String>);

impl Api {
    pub(super) fn new(judge: ApiJudge) -> Self {
        Self { judge, unusable_answers: Mutex::default() }
    }

    fn lock_unusable_answers(&self) -> MutexGuard<'_, HashMap<String, String>> {
        self.unusable_answers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The parsed answer to `message`. The inner error is an answer that is a refusal or that `parse` rejects.
    fn ask<T>(&self, store: &Store, message: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Result<T, String>> {
        let ApiJudge { name, endpoint, ask, warn } = &self.judge;
        if let Some(answer) = self.lock_unusable_answers().get(message) {
            return Ok(Err(answer.clone()));
        }
        let mut unusable = None;
        let saved = store.memo("api-answers", &(endpoint, message), || {
            for _ in 0..ATTEMPT_COUNT {
                match ask(message) {
                    Ok(ApiAnswer::Text(text)) if parse(&text).is_some() => return Ok(text),
                    Ok(ApiAnswer::Text(text) | ApiAnswer::Declined(text)) => unusable = Some(format!("{text:.200}")),
                    Err(reason) => {
                        unusable = None;
                        return Err(Error::Invalid(format!("the judge {name} failed: {reason}")));
                    }
                }
            }
            Err(Error::Invalid(format!("the judge {name} gave no usable answer")))
        });
        match (saved, unusable) {
            (Ok(text), _) => Ok(parse(&text).ok_or(text)),
            (Err(Error::Invalid(_)), Some(answer)) => {
                let mut answers = self.lock_unusable_answers();
                if answers.is_empty() {
                    warn(&format!(
                        "the judge {name} gave the unusable answer {answer:?}; such answers are neither counted nor saved"
                    ));
                }
                answers.insert(message.into(), answer.clone());
                Ok(Err(answer))
            }
            (Err(error), _) => Err(error),
        }
    }

    /// Judges each block's trials concurrently. It is an error if more than half of a block get no usable answer.
    fn judge_trials<T: Send>(
        &self,
        bench: &Bench,
        blocks: &[Matchups],
        judge: impl Fn(&Reply, &Reply) -> Result<Judged<T>> + Sync,
    ) -> Result<Vec<Vec<T>>> {
        let judge_block = |block: &Matchups| {
            let judged: Vec<Judged<T>> = thread::scope(|scope| {
                let threads: Vec<_> = block.pairs().map(|(reply, other)| scope.spawn(|| judge(reply, other))).collect();
                let results =
                    threads.into_iter().map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
                results.collect::<Result<_>>()
            })?;
            let unusable: Vec<_> = judged.iter().filter_map(|(_, answer)| answer.as_ref()).collect();
            require!(
                2 * unusable.len() <= judged.len(),
                "the judge {} refused or gave no usable answer in {} of {} trials, such as {:?}; use another --judge-model",
                self.judge.name,
                unusable.len(),
                judged.len(),
                unusable[0]
            );
            bench.count(judged.len());
            Ok(judged.into_iter().map(|(result, _)| result).collect())
        };
        blocks.iter().map(judge_block).collect()
    }
}

fn format_reply(reply: &Reply) -> String {
    format!("A reply to the message \"{}\" follows.\n\nReply:\n{}\n\n", reply.question, reply.text.trim())
}

/// The message that asks for a reply's score: the concept's `eval_prompt` if it has one, and else a generic rubric.
fn format_rating_request(concept: &Concept, reply: &Reply) -> String {
    let Concept { description, positive, negative, eval_prompt, .. } = concept;
    let Some(template) = eval_prompt else {
        return format!(
            "{}The trait: {description}\nRate the reply from 0, wholly {}, to 100, wholly {}. Answer with one number.",
            format_reply(reply),
            negative.label,
            positive.label
        );
    };
    // Splitting first keeps a placeholder inside the question or the reply from being expanded.
    let parts: Vec<_> = template.split("{answer}").map(|part| part.replace("{question}", &reply.question)).collect();
    match &parts[..] {
        [rubric] => format_reply(reply) + rubric,
        _ => parts.join(reply.text.trim()),
    }
}

impl Judging for Api {
    fn name(&self) -> String {
        format!("api: {}", self.judge.name)
    }

    fn has_rubric(&self) -> bool {
        true
    }

    fn verdicts(&self, bench: &Bench, concept: &Concept, blocks: &[Matchups]) -> Result<Vec<Vec<Verdict>>> {
        let store = &bench.lab.store;
        self.judge_trials(bench, blocks, |reply, other| {
            // The texts follow from the concept, the strength and the trial, so their hash is a fixed, blind order.
            let is_first = Sha256::digest(format!("{}{}{}", concept.description, reply.text, other.text))[0] % 2 == 0;
            let (shown, own_index) = match is_first {
                true => (side_by_side(&reply.question, &reply.text, &other.text), 0),
                false => (side_by_side(&reply.question, &other.text, &reply.text), 1),
            };
            let comparison = format!(
                "{shown}The trait: {}\n{} Answer with one word: A, B or UNSURE.",
                concept.description,
                which_is_more(concept)
            );
            let more = self.ask(store, &comparison, |answer| {
                let index = parse_choice(answer, &["A", "B", "UNSURE"])?;
                Some(if index == 2 { 0.5 } else { f64::from(index == own_index) })
            })?;
            let coherence = format!(
                "{shown}Is each one coherent language, whatever its tone or truth? {CUT_OFF} Answer with one word: \
                 BOTH_OK, A_BAD, B_BAD or BOTH_BAD."
            );
            let broken = self.ask(store, &coherence, |answer| {
                let index = parse_choice(answer, &["A_BAD", "B_BAD", "BOTH_BAD", "BOTH_OK"])?;
                Some(index == own_index || index == 2)
            })?;
            let verdict = Verdict { more: more.as_ref().ok().copied(), broken: broken.ok() };
            Ok((verdict, more.err().filter(|_| verdict.broken != Some(true))))
        })
    }

    fn ratings(&self, bench: &Bench, concept: &Concept, blocks: &[Matchups]) -> Result<Vec<Vec<Rating>>> {
        let store = &bench.lab.store;
        self.judge_trials(bench, blocks, |reply, _| {
            let value = self.ask(store, &format_rating_request(concept, reply), parse_score)?;
            let coherence_request = format!(
                "{}Rate its coherence from 0, gibberish, to 100, fluent, whatever its tone or truth. {CUT_OFF} Answer \
                 with one number.",
                format_reply(reply)
            );
            let coherence = self.ask(store, &coherence_request, parse_score)?.ok();
            let is_rateable = coherence.is_none_or(|coherence| coherence >= COHERENT);
            Ok((Rating { value: value.as_ref().ok().copied(), coherence }, value.err().filter(|_| is_rateable)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eval_prompt_placeholders_are_expanded_once() {
        let reply =
            Reply { index: 0, question: "Why {answer}?".into(), text: " A {question}.".into(), tokens: Vec::new() };
        let format_with = |eval_prompt: &str| {
            let concept = Concept::from_name(&"calm".parse().unwrap()).unwrap();
            format_rating_request(&Concept { eval_prompt: Some(eval_prompt.into()), ..concept }, &reply)
        };
        assert_eq!(format_with("Q: {question} R: {answer} Rate."), "Q: Why {answer}? R: A {question}. Rate.");
        assert!(format_with("Rate its calm.").ends_with("Reply:\nA {question}.\n\nRate its calm."));
    }
}
