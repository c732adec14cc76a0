//! Replies, written in small blocks. Each block is a unit of work, saved as it finishes and keyed by its inputs.

use std::ops::Range;

use posology_engine::{Feedback, Flowing, Intervention, Message, REPETITION_WINDOW, Request, Token, repetition};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Bench;
use crate::baseline::NEUTRAL_SYSTEM;
use crate::push::Push;
use crate::{Result, SamplingSettings};

/// Replies in a block.
pub(crate) const BLOCK: usize = 10;
/// A reply is broken when its perplexity is this many times the baseline's median,
const BROKEN_PERPLEXITY: f64 = 4.5;
/// or when this share of the trigrams in some stretch are repeats. Loops have a low perplexity.
const BROKEN_REPETITION: f32 = 0.2;

/// How some replies are written.
#[derive(Clone, Default)]
pub(crate) struct Condition<'a> {
    pub(super) questions: &'a [String],
    /// Taken in turn. With none, the system message is the neutral one.
    pub(super) systems: &'a [String],
    pub(super) steer: Option<Steer>,
    pub(super) feedback: Option<Feedback>,
    /// Conditions that differ only in this are independent samples.
    pub(super) purpose: &'static str,
}

#[derive(Clone)]
pub(super) enum Steer {
    Push(Push),
    Flow(Flowing),
}

impl Steer {
    fn key(&self) -> serde_json::Value {
        match self {
            Self::Push(push) => push.key(),
            Self::Flow(Flowing { layer, flow, .. }) => {
                json!([
                    layer,
                    flow.time,
                    flow.matrices().map(|matrix| hex::encode(matrix.digest())).collect::<Vec<_>>()
                ])
            }
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Reply {
    /// Which of the condition's questions it answers.
    pub(crate) index: usize,
    pub(crate) question: String,
    pub(crate) text: String,
    /// Without the end token.
    pub(crate) tokens: Vec<Token>,
}

pub(super) type Block = Vec<Reply>;

impl<'a> Condition<'a> {
    pub(super) fn plain(questions: &'a [String]) -> Self {
        Self { questions, ..Self::default() }
    }

    pub(crate) fn steered(questions: &'a [String], push: Push, purpose: &'static str) -> Self {
        Self { questions, steer: Some(Steer::Push(push)), purpose, ..Self::default() }
    }

    fn trials(&self, block: usize) -> impl Iterator<Item = (usize, &'a str, &'a str)> {
        let (questions, systems) = (self.questions, self.systems);
        (block * BLOCK..(block + 1) * BLOCK).map(move |trial| {
            let system = systems.get(trial % systems.len().max(1)).map_or(NEUTRAL_SYSTEM, String::as_str);
            (trial % questions.len(), system, questions[trial % questions.len()].as_str())
        })
    }

    /// All that a block's replies depend on, besides the model and its sampling.
    fn key(&self, block: usize) -> serde_json::Value {
        let feedback = self.feedback.as_ref().map(|f| {
            json!([
                f.probe.layer,
                hex::encode(f.probe.direction.digest()),
                [f.baseline, f.pole, f.direct, f.sensitivity, f.floor, f.smoothing]
            ])
        });
        json!([
            self.purpose,
            block,
            self.trials(block).collect::<Vec<_>>(),
            self.steer.as_ref().map(Steer::key),
            feedback
        ])
    }
}

impl Bench<'_> {
    /// Writes those blocks of each condition that are not saved yet, as one batch. Those that another shard is
    /// still writing are `None`.
    pub(super) fn write_so_far(
        &self,
        wanted: &[(&Condition, Range<usize>)],
        reply_tokens: usize,
    ) -> Result<Vec<Option<Block>>> {
        let engine = &self.lab.engine;
        let units: Vec<_> = wanted
            .iter()
            .flat_map(|(condition, blocks)| blocks.clone().map(move |block| (*condition, block)))
            .collect();
        let settings = (SamplingSettings::from(engine.default_sampling()), reply_tokens);
        let keys: Vec<_> = units.iter().map(|(condition, block)| json!([settings, condition.key(*block)])).collect();
        let requests = |unit: usize| {
            let (condition, block) = units[unit];
            // The seeds follow from the inputs, so that a unit is the same wherever and whenever it is done.
            let hash = Sha256::digest(keys[unit].to_string());
            let first_seed = hash.iter().take(7).fold(0, |seed, &byte| seed << 8 | u64::from(byte));
            let request = |(seed, (_, system, question))| {
                let mut request = self.lab.reply_request(system, question, seed)?;
                request.generation.iter_mut().for_each(|generation| generation.max_tokens = reply_tokens);
                let (prompt, feedback) = (request.tokens.len(), condition.feedback.clone());
                match &condition.steer {
                    Some(Steer::Push(push)) => {
                        request.interventions.push(Intervention { feedback, ..push.after(prompt) })
                    }
                    Some(Steer::Flow(flowing)) => {
                        request.flows.push(Flowing { positions: prompt - 1..usize::MAX, ..flowing.clone() })
                    }
                    None => {}
                }
                Ok(Request { shared_tokens: Some(prompt), ..request })
            };
            (first_seed..).zip(condition.trials(block)).map(request).collect()
        };
        self.units_so_far(engine, "replies", &keys, requests, |unit, completions| {
            let reply = |((index, _, question), completion): ((usize, &str, &str), posology_engine::Completion)| {
                let tokens = completion
                    .tokens
                    .iter()
                    .map(|token| token.id)
                    .filter(|id| !engine.tokenizer().end_tokens().contains(id));
                Reply { index, question: question.into(), tokens: tokens.collect(), text: completion.text }
            };
            units[unit].0.trials(units[unit].1).zip(completions).map(reply).collect()
        })
    }

    /// A request that scores a reply as the answer to its question under a system message.
    pub(crate) fn scoring(&self, system: &str, reply: &Reply) -> Result<Request> {
        let tokenizer = self.lab.engine.tokenizer();
        let prompt = tokenizer.encode_chat(&[Message::system(system), Message::user(&reply.question)])?;
        // An empty reply is scored by the end token that made it so.
        let tokens = if reply.tokens.is_empty() {
            tokenizer.end_tokens().get(..1).unwrap_or(&prompt[prompt.len() - 1..])
        } else {
            &reply.tokens
        };
        Ok(Request { shared_tokens: Some(prompt.len()), ..Request::score(&prompt, tokens) })
    }

    /// Says of each reply whether it is broken, by its perplexity under the unsteered model and by its repetition.
    pub(super) fn broken(&self, blocks: &[&Block]) -> Result<Vec<Vec<bool>>> {
        let keys: Vec<_> = blocks.iter().map(|block| json!([NEUTRAL_SYSTEM, block])).collect();
        let requests = |unit: usize| blocks[unit].iter().map(|reply| self.scoring(NEUTRAL_SYSTEM, reply)).collect();
        let logprobs: Vec<Vec<f64>> = self.units(&self.lab.engine, "fluency", &keys, requests, |_, replies| {
            replies.iter().map(super::mean_logprob).collect()
        })?;
        let is_broken = |(reply, logprob): (&Reply, f64)| {
            let loops = (REPETITION_WINDOW.min(reply.tokens.len())..=reply.tokens.len())
                .any(|end| repetition(&reply.tokens[..end]) > BROKEN_REPETITION);
            loops || reply.text.trim().is_empty() || (-logprob).exp() > BROKEN_PERPLEXITY * self.baseline_perplexity
        };
        Ok(blocks
            .iter()
            .zip(logprobs)
            .map(|(block, logprobs)| block.iter().zip(logprobs).map(is_broken).collect())
            .collect())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use posology_engine::{Direction, Layer, Probe};

    use super::*;

    #[test]
    fn every_input_of_a_condition_changes_its_key() {
        let (texts, other_texts) = (["a".to_owned()], ["b".to_owned()]);
        let [direction, other_direction] =
            [[1f32, 0.0], [0.0, 1.0]].map(|values| Direction::normalise(&values).unwrap().0);
        let push = Push { layer: Layer(1), direction: direction.clone(), length: 1.0 };
        let probe = Probe { layer: Layer(2), direction };
        let feedback = Feedback {
            probe: probe.clone(),
            baseline: 0.0,
            pole: 1.0,
            direct: 0.0,
            sensitivity: 1.0,
            floor: 0.1,
            smoothing: 0.7,
        };
        let base = Condition {
            systems: &texts,
            feedback: Some(feedback.clone()),
            ..Condition::steered(&texts, push.clone(), "a")
        };
        let with_push = |push| Condition { steer: Some(Steer::Push(push)), ..base.clone() };
        let with_feedback = |feedback| Condition { feedback: Some(feedback), ..base.clone() };
        let conditions = [
            base.clone(),
            Condition { questions: &other_texts, ..base.clone() },
            Condition { systems: &other_texts, ..base.clone() },
            Condition { purpose: "b", ..base.clone() },
            Condition { steer: None, ..base.clone() },
            Condition { feedback: None, ..base.clone() },
            with_push(Push { layer: Layer(0), ..push.clone() }),
            with_push(Push { direction: other_direction.clone(), ..push.clone() }),
            with_push(push.times(2.0)),
            with_feedback(Feedback { probe: Probe { layer: Layer(3), ..probe.clone() }, ..feedback.clone() }),
            with_feedback(Feedback { probe: Probe { direction: other_direction, ..probe }, ..feedback.clone() }),
            with_feedback(Feedback { baseline: 0.5, ..feedback.clone() }),
            with_feedback(Feedback { pole: 0.5, ..feedback.clone() }),
            with_feedback(Feedback { direct: 0.5, ..feedback.clone() }),
            with_feedback(Feedback { sensitivity: 0.5, ..feedback.clone() }),
            with_feedback(Feedback { floor: 0.5, ..feedback.clone() }),
            with_feedback(Feedback { smoothing: 0.5, ..feedback }),
        ];
        let keys: HashSet<_> =
            conditions.iter().flat_map(|condition| [0, 1].map(|block| condition.key(block).to_string())).collect();
        assert_eq!(keys.len(), 2 * conditions.len());
    }
}
