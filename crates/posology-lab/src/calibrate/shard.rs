//! One of several processes that divide a calibration.
//!
//! No work is handed out. Every shard runs the whole procedure, and claims the units that it finds missing. Where it
//! needs one that another has claimed, it turns to the next concept, and later runs this one again from its saved units.
//! So any one shard that lives finishes the calibration.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::time::Duration;

use crate::store::{Unit, pause};
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub struct Shard<'a> {
    /// From 0.
    pub index: usize,
    pub count: usize,
    pub report: &'a dyn Fn(ShardEvent),
}

pub enum ShardEvent<'a> {
    /// This shard has done a unit, named `KIND/SHA256`, which it claimed `took` ago.
    Saved { unit: &'a str, took: Duration },
    /// For each subject, about what share of its work this shard knows to be done, by anyone.
    Advanced(&'a [f64]),
}

/// A shard at work.
pub(crate) struct Rota<'a> {
    shard: Shard<'a>,
    /// About how many units a subject takes.
    expected_units: usize,
    /// The subject in hand, and how many shards are likely to be at it.
    subject: Cell<usize>,
    crew: Cell<usize>,
    /// The units of others that the subject in hand has run into.
    awaited: RefCell<Vec<Unit>>,
    /// For each subject, the units that were seen to be saved.
    seen: RefCell<Vec<HashSet<Unit>>>,
    shares: RefCell<Vec<f64>>,
}

impl<'a> Rota<'a> {
    pub(super) fn new(shard: Shard<'a>, subjects: usize, expected_units: usize) -> Self {
        Self {
            shard,
            expected_units,
            subject: Cell::new(0),
            crew: Cell::new(1),
            awaited: RefCell::default(),
            seen: vec![HashSet::new(); subjects].into(),
            shares: vec![0.0; subjects].into(),
        }
    }

    /// Attempts each of the first `count` subjects until it succeeds. Shards start at different ones, and so meet only when few are left.
    pub(super) fn each_subject<T>(&self, count: usize, mut attempt: impl FnMut(usize) -> Result<T>) -> Result<Vec<T>> {
        let first = self.shard.index * count / self.shard.count;
        let mut open: Vec<(usize, Vec<Unit>)> = (0..count).map(|step| ((first + step) % count, Vec::new())).collect();
        let mut results: Vec<_> = (0..count).map(|_| None).collect();
        while !open.is_empty() {
            let may_go_on = |awaited: &[Unit]| awaited.is_empty() || !awaited.iter().all(Unit::is_claimed);
            let Some(place) = open.iter().position(|(_, awaited)| may_go_on(awaited)) else {
                pause();
                continue;
            };
            let subject = open[place].0;
            self.subject.set(subject);
            self.crew.set(self.shard.count.div_ceil(open.len()));
            results[subject] = unless_claimed(attempt(subject))?;
            open[place].1 = self.awaited.take();
            open.retain(|(subject, _)| results[*subject].is_none());
        }
        Ok(results.into_iter().flatten().collect())
    }

    /// How many of a batch's missing units to take at once, so that some are left for the others.
    pub(super) fn portion(&self, missing: usize) -> usize {
        missing.div_ceil(self.crew.get())
    }

    pub(super) fn wait_for(&self, units: impl Iterator<Item = Unit>) {
        self.awaited.borrow_mut().extend(units);
    }

    pub(super) fn see(&self, unit: &Unit) {
        self.seen.borrow_mut()[self.subject.get()].insert(unit.clone());
    }

    pub(super) fn saved(&self, unit: &Unit, took: Duration) {
        (self.shard.report)(ShardEvent::Saved { unit: &unit.name(), took });
        self.see(unit);
        let seen = self.seen.borrow()[self.subject.get()].len();
        self.advance(seen as f64 / self.expected_units.max(seen + 1) as f64);
    }

    /// Reports that this share of the subject in hand is done.
    pub(super) fn advance(&self, share: f64) {
        self.shares.borrow_mut()[self.subject.get()] = share;
        (self.shard.report)(ShardEvent::Advanced(&self.shares.borrow()));
    }
}

fn unless_claimed<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Claimed) => Ok(None),
        result => result.map(Some),
    }
}

/// Two independent results. The second is worked on even while the first waits for another shard.
pub(super) fn both<A, B>(first: Result<A>, second: impl FnOnce() -> Result<B>) -> Result<(A, B)> {
    unless_claimed(first)?.zip(unless_claimed(second())?).ok_or(Error::Claimed)
}

/// All of a batch's results, or [`Error::Claimed`] while another shard has one.
pub(super) fn whole<T>(results: Vec<Option<T>>) -> Result<Vec<T>> {
    results.into_iter().collect::<Option<_>>().ok_or(Error::Claimed)
}
