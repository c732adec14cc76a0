//! Trials: replies set against plain ones, and judged.

use std::ops::Range;

use super::replies::{Block, Condition};
use super::shard::{both, whole};
use super::{Bench, Reply};
use crate::baseline::REPLY_TOKENS;
use crate::error::require;
use crate::judge::{COHERENT, Judging, Matchups, Rating};
use crate::profile::JudgeCheck;
use crate::{Concept, Error, Estimate, Result, stats};

/// The share of pole replies that a judge must put in the right order.
const JUDGE_PASS: f64 = 0.85;

/// One judge of one concept.
pub(crate) struct Panel<'a> {
    pub(super) bench: &'a Bench<'a>,
    pub(super) concept: &'a Concept,
    judge: &'a dyn Judging,
    /// The blocks of pole replies that the judge is checked and scaled on.
    pole_blocks: usize,
    reply_tokens: usize,
}

#[derive(Clone)]
pub(crate) struct Trial {
    pub(super) reply: Reply,
    pub(super) broken: bool,
    /// A verdict's `more`, or a score from 0 to 100.
    pub(super) value: Option<f64>,
    pub(super) coherence: f64,
}

impl Trial {
    /// Broken text scores as extreme, so it never counts.
    pub(super) fn coherent_value(&self) -> Option<f64> {
        self.value.filter(|_| !self.broken)
    }
}

/// The share of coherent trials that went the way of `sign`.
pub(crate) fn p_eff(trials: &[Trial], sign: f64) -> Option<Estimate> {
    let wins: Vec<_> = trials
        .iter()
        .filter_map(Trial::coherent_value)
        .map(|more| if sign < 0.0 { 1.0 - more } else { more })
        .collect();
    (!wins.is_empty()).then(|| Estimate::share(wins))
}

pub(super) fn p_deg(trials: &[Trial]) -> Estimate {
    Estimate::share(trials.iter().map(|trial| f64::from(trial.broken)))
}

/// The mean of the coherent scores, with each question's replies kept together.
pub(super) fn mean_score(trials: &[Trial]) -> Option<Estimate> {
    stats::mean_by_group(trials.iter().filter_map(|trial| Some((trial.reply.index, trial.coherent_value()?))))
}

impl<'a> Panel<'a> {
    pub(crate) fn new(bench: &'a Bench, concept: &'a Concept, judge: &'a dyn Judging, pole_blocks: usize) -> Self {
        Self { bench, concept, judge, pole_blocks, reply_tokens: REPLY_TOKENS }
    }

    pub(super) fn with_reply_tokens(self, reply_tokens: usize) -> Self {
        Self { reply_tokens, ..self }
    }

    /// The same judge, asked about another concept.
    pub(super) fn about(&self, concept: &'a Concept) -> Self {
        Self { concept, ..*self }
    }

    pub(super) fn write(&self, wanted: &[(&Condition, Range<usize>)]) -> Result<Vec<Block>> {
        whole(self.bench.write_so_far(wanted, self.reply_tokens)?)
    }

    pub(super) fn pole(&self, sign: f64) -> Condition<'a> {
        let pole = self.concept.pole(sign);
        Condition { questions: &self.concept.questions.calibration, systems: &pole.fitting, ..Condition::default() }
    }

    /// For each question of so many blocks, whether its reply under the first condition shows more of the trait.
    /// Questions on which the judge gave no verdict are left out.
    pub(super) fn rank(&self, conditions: [&Condition; 2], blocks: usize) -> Result<Vec<f64>> {
        let written = self.write(&conditions.map(|condition| (condition, 0..blocks)))?;
        let verdicts =
            self.judge.verdicts(self.bench, self.concept, &matchups(&written[..blocks], &written[blocks..]))?;
        Ok(verdicts.iter().flatten().filter_map(|verdict| verdict.more).collect())
    }

    pub(crate) fn check(&self) -> Result<JudgeCheck> {
        self.bench.lab.check_poles_differ(self.concept)?;
        let verdicts = self.rank([&self.pole(1.0), &self.pole(-1.0)], self.pole_blocks)?;
        require!(
            !verdicts.is_empty(),
            "the judge ({}) gave no verdict on any of the poles' replies",
            self.judge.name()
        );
        let accuracy = Estimate::share(verdicts);
        Ok(JudgeCheck { judge: self.judge.name(), accuracy, passed: accuracy.value >= JUDGE_PASS, agreement: None })
    }

    /// Writes the blocks, each set against a plain one or else against itself, and has `read` go over them.
    ///
    /// While other shards are still writing some, it reads those that are ready, so judging runs beside generation.
    fn write_and_read<T>(
        &self,
        wanted: &[(&Condition, Range<usize>)],
        against_plain: bool,
        read: impl FnOnce(&[Block], &[Matchups]) -> Result<T>,
    ) -> Result<T> {
        let plain: Vec<_> = wanted.iter().map(|(condition, _)| Condition::plain(condition.questions)).collect();
        let others = plain.iter().zip(wanted).map(|(plain, (_, blocks))| (plain, blocks.clone()));
        let all: Vec<_> = wanted.iter().cloned().chain(others.filter(|_| against_plain)).collect();
        let written = self.bench.write_so_far(&all, self.reply_tokens)?;
        let count: usize = wanted.iter().map(|(_, blocks)| blocks.len()).sum();
        let pairs = written[..count].iter().zip(&written[written.len() - count..]);
        let (blocks, others): (Vec<_>, Vec<_>) = pairs.filter_map(|(a, b)| a.clone().zip(b.clone())).unzip();
        let result = read(&blocks, &matchups(&blocks, &others))?;
        if blocks.len() == count { Ok(result) } else { Err(Error::Claimed) }
    }

    /// For each condition, whether each reply shows more of the trait than a plain one.
    pub(crate) fn compare(&self, wanted: &[(&Condition, Range<usize>)]) -> Result<Vec<Vec<Trial>>> {
        let (verdicts, replies) = self.write_and_read(wanted, true, |blocks, matchups| {
            both(self.judge.verdicts(self.bench, self.concept, matchups), || self.with_broken(blocks))
        })?;
        Ok(trials(wanted, replies, verdicts.iter().flatten().map(|verdict| (verdict.more, verdict.broken, None))))
    }

    /// For each condition, each reply's score from 0 to 100.
    pub(super) fn score(&self, wanted: &[(&Condition, Range<usize>)]) -> Result<Vec<Vec<Trial>>> {
        let rated = self.write_and_read(wanted, self.judge.rates_by_comparing(), |blocks, matchups| {
            both(self.judge.ratings(self.bench, self.concept, matchups), || self.with_broken(blocks))
        });
        let ((ratings, replies), [low, high]) = both(rated, || self.anchors())?;
        let rescale = |value: f64| (100.0 * (value - low) / (high - low)).clamp(0.0, 100.0);
        let judged =
            ratings.iter().flatten().map(|r| (r.value.map(rescale), r.coherence.map(|c| c < COHERENT), r.coherence));
        Ok(trials(wanted, replies, judged))
    }

    /// The ratings that count as 0 and as 100.
    fn anchors(&self) -> Result<[f64; 2]> {
        if self.judge.has_rubric() {
            return Ok([0.0, 100.0]);
        }
        let poles = [(&self.pole(-1.0), 0..self.pole_blocks), (&self.pole(1.0), 0..self.pole_blocks)];
        let ratings = self.write_and_read(&poles, self.judge.rates_by_comparing(), |_, matchups| {
            self.judge.ratings(self.bench, self.concept, matchups)
        })?;
        let mean =
            |blocks: &[Vec<Rating>]| stats::mean(&blocks.iter().flatten().filter_map(|r| r.value).collect::<Vec<_>>());
        Ok([mean(&ratings[..self.pole_blocks]), mean(&ratings[self.pole_blocks..])])
    }

    /// Each reply, with whether it is broken by the rule.
    fn with_broken(&self, blocks: &[Block]) -> Result<Vec<(Reply, bool)>> {
        let by_rule = self.bench.broken(&blocks.iter().collect::<Vec<_>>())?.concat();
        Ok(blocks.iter().flatten().cloned().zip(by_rule).collect())
    }
}

/// Joins replies with their value, and the judge's view of whether they are broken and how coherent.
fn trials(
    wanted: &[(&Condition, Range<usize>)],
    replies: Vec<(Reply, bool)>,
    judged: impl Iterator<Item = (Option<f64>, Option<bool>, Option<f64>)>,
) -> Vec<Vec<Trial>> {
    let mut trials = replies.into_iter().zip(judged).map(|((reply, by_rule), (value, by_judge, coherence))| {
        let broken = by_judge.unwrap_or(by_rule);
        Trial { reply, broken, value, coherence: coherence.unwrap_or(if broken { 0.0 } else { 100.0 }) }
    });
    wanted.iter().map(|(_, blocks)| trials.by_ref().take(blocks.len() * super::replies::BLOCK).collect()).collect()
}

fn matchups<'a>(blocks: &'a [Block], others: &'a [Block]) -> Vec<Matchups<'a>> {
    blocks.iter().zip(others).map(|(replies, others)| Matchups { replies, others }).collect()
}
