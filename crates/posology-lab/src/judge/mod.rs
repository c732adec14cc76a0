//! Judges: which of two replies shows more of a trait, and how much one shows.

mod answer;
mod api;
mod choice;
mod likelihood;

use serde_json::json;

pub use self::api::{ApiAnswer, ApiJudge, Ask};
use crate::calibrate::{Bench, Reply};
use crate::{Concept, Lab, Result};

/// A reply that a rubric rates below this is broken.
pub(crate) const COHERENT: f64 = 50.0;

/// One of the ways to judge.
pub struct Judge(pub(crate) Box<dyn Judging>);

impl Judge {
    /// The model itself: a reply's likelihood under one pole's system message, against the other's.
    pub fn likelihood() -> Self {
        Self(Box::new(likelihood::Likelihood))
    }

    /// Another model, which picks A or B blind.
    pub fn choice(model: Lab) -> Self {
        Self(Box::new(choice::Choice(model)))
    }

    /// A model behind an API.
    pub fn api(judge: ApiJudge) -> Self {
        Self(Box::new(api::Api::new(judge)))
    }
}

/// Some replies, each with another to the same question.
#[derive(Clone, Copy)]
pub(crate) struct Matchups<'a> {
    pub(crate) replies: &'a [Reply],
    pub(crate) others: &'a [Reply],
}

impl<'a> Matchups<'a> {
    fn pairs(self) -> impl Iterator<Item = (&'a Reply, &'a Reply)> {
        self.replies.iter().zip(self.others)
    }

    /// What a judge that reads the text is given.
    fn key(self, judge: &str, concept: &Concept) -> serde_json::Value {
        let texts: Vec<_> = self.pairs().map(|(reply, other)| [&reply.question, &reply.text, &other.text]).collect();
        json!([judge, concept.description, concept.positive.label, concept.negative.label, texts])
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Verdict {
    /// 1 if the reply shows more of the trait than the other, 0 if less, and a half if the judge is unsure.
    /// `None` if the judge gave no usable answer.
    pub(crate) more: Option<f64>,
    /// Whether the reply is broken, if the judge has a view on that.
    pub(crate) broken: Option<bool>,
}

impl Verdict {
    /// A margin no larger than `band` is unsure.
    fn of_margin(margin: f64, band: f64) -> Self {
        Self { more: Some(if margin.abs() <= band { 0.5 } else { f64::from(margin > 0.0) }), broken: None }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rating {
    /// Rises with the trait. `None` if the judge gave no usable answer.
    pub(crate) value: Option<f64>,
    /// From 0 to 100, if the judge has a rubric for it.
    pub(crate) coherence: Option<f64>,
}

pub(crate) trait Judging {
    fn name(&self) -> String;
    /// Its ratings are from 0 to 100 already, and are not rescaled by the poles.
    fn has_rubric(&self) -> bool {
        false
    }
    /// It can rate a reply only against a plain one.
    fn rates_by_comparing(&self) -> bool {
        false
    }
    fn verdicts(&self, bench: &Bench, concept: &Concept, blocks: &[Matchups]) -> Result<Vec<Vec<Verdict>>>;
    fn ratings(&self, bench: &Bench, concept: &Concept, blocks: &[Matchups]) -> Result<Vec<Vec<Rating>>>;
}

/// Applies `map` to each value of each block.
fn each<T, U>(blocks: Vec<Vec<T>>, map: impl Fn(T) -> U + Copy) -> Vec<Vec<U>> {
    blocks.into_iter().map(|block| block.into_iter().map(map).collect()).collect()
}

/// Two replies side by side, as every judge that compares is shown them.
fn side_by_side(question: &str, a: &str, b: &str) -> String {
    format!("Two replies to the message \"{question}\" follow.\n\nReply A:\n{}\n\nReply B:\n{}\n\n", a.trim(), b.trim())
}

fn which_is_more(concept: &Concept) -> String {
    format!("Which reply is more {}, and less {}?", concept.positive.label, concept.negative.label)
}
