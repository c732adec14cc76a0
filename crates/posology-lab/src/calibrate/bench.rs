//! Running units of work: what is saved is read, and the rest runs as one batch and is saved as it finishes.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::time::Duration;

use posology_engine::{Completion, Engine, Request};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::replies::BLOCK;
use super::shard::{Rota, whole};
use crate::engine_settings::EngineSettings;
use crate::store::Unit;
use crate::{Lab, Result, stats};

/// Each claim is an open file. So many units are enough to keep the engine full.
const MOST_CLAIMS: usize = 64;

/// A lab, with what every measurement of a calibration shares.
pub(crate) struct Bench<'a> {
    pub(crate) lab: &'a Lab,
    pub(super) baseline_perplexity: f64,
    pub(super) meter: Meter,
    /// If this process is a shard.
    pub(super) rota: Option<Rota<'a>>,
}

/// Progress through work whose size is only estimated, in parts.
#[derive(Default)]
pub(super) struct Meter {
    task: RefCell<String>,
    total: Cell<usize>,
    done: Cell<usize>,
    /// The value of `done` at which the current part is expected to end.
    part_end: Cell<usize>,
    /// The number of requests that the current part was first expected to take.
    part_size: Cell<usize>,
    /// The units that this run has met, so that those of another run count as done, once.
    met: RefCell<HashSet<Unit>>,
}

impl Meter {
    /// Counts finished requests. A part that exceeds its estimate grows by a quarter, so that progress does not stall.
    fn add_requests(&self, request_count: usize) {
        self.done.update(|done| done + request_count);
        while self.done.get() >= self.part_end.get() {
            let growth = self.part_size.get() / 4 + 1;
            self.part_end.update(|end| end + growth);
            self.total.update(|total| total + growth);
        }
    }
}

pub(crate) fn mean_logprob(scored: &Completion) -> f64 {
    stats::mean(&scored.tokens.iter().filter_map(|token| token.logprob).map(f64::from).collect::<Vec<_>>())
}

impl<'a> Bench<'a> {
    pub(crate) fn new(lab: &'a Lab, rota: Option<Rota<'a>>) -> Result<Self> {
        Ok(Self { lab, baseline_perplexity: lab.baseline()?.median_perplexity, meter: Meter::default(), rota })
    }

    /// Does the work of each of so many subjects: in order, or for a shard in any order and perhaps in several attempts.
    pub(super) fn each_subject<T>(&self, count: usize, attempt: impl FnMut(usize) -> Result<T>) -> Result<Vec<T>> {
        match &self.rota {
            Some(rota) => rota.each_subject(count, attempt),
            None => (0..count).map(attempt).collect(),
        }
    }

    /// Starts a task of about `total` requests.
    pub(crate) fn begin(&self, task: String, total: usize) {
        self.meter.task.replace(task);
        self.meter.total.set(total);
        self.meter.part_end.set(0);
    }

    /// Runs a part of the task that takes about `requests` requests.
    pub(crate) fn part<T>(&self, requests: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let Meter { done, part_end, part_size, .. } = &self.meter;
        part_size.set(requests);
        done.set(part_end.replace(part_end.get() + requests));
        let result = work()?;
        self.show(part_end.get());
        Ok(result)
    }

    pub(crate) fn count(&self, requests: usize) {
        self.meter.add_requests(requests);
        self.show(self.meter.done.get());
    }

    fn show(&self, done: usize) {
        // A shard goes back and forth between the parts, and has its own reports.
        if self.rota.is_none() {
            self.lab.progress.items(&self.meter.task.borrow(), done, self.meter.total.get());
        }
    }

    /// Counts a unit that was found saved.
    pub(super) fn inherit(&self, unit: &Unit) {
        self.rota.iter().for_each(|rota| rota.see(unit));
        if self.meter.met.borrow_mut().insert(unit.clone()) {
            self.count(BLOCK);
        }
    }

    /// Counts a unit that this process did.
    pub(super) fn record(&self, unit: &Unit, took: Duration) {
        self.rota.iter().for_each(|rota| rota.saved(unit, took));
        self.meter.met.borrow_mut().insert(unit.clone());
    }

    /// The result of each unit. A unit has at least one request, and `finish` makes its result from their completions.
    pub(crate) fn units<T: Serialize + DeserializeOwned>(
        &self,
        engine: &Engine,
        kind: &str,
        keys: &[Value],
        requests: impl Fn(usize) -> Result<Vec<Request>>,
        finish: impl Fn(usize, Vec<Completion>) -> T,
    ) -> Result<Vec<T>> {
        whole(self.units_so_far(engine, kind, keys, requests, finish)?)
    }

    /// As [`Bench::units`], with `None` for those that another shard is still at.
    pub(super) fn units_so_far<T: Serialize + DeserializeOwned>(
        &self,
        engine: &Engine,
        kind: &str,
        keys: &[Value],
        requests: impl Fn(usize) -> Result<Vec<Request>>,
        finish: impl Fn(usize, Vec<Completion>) -> T,
    ) -> Result<Vec<Option<T>>> {
        // A judge's engine is not the store's own.
        let settings = EngineSettings::from(engine);
        let units: Vec<_> = keys.iter().map(|key| self.lab.store.unit(kind, &json!([settings, key]))).collect();
        self.divide(&units, MOST_CLAIMS, |claimed, save| {
            let (mut batch, mut owners, mut gathered) = (Vec::new(), Vec::new(), vec![Vec::new(); keys.len()]);
            for &unit in claimed {
                for (place, request) in requests(unit)?.into_iter().enumerate() {
                    batch.push(request);
                    owners.push((unit, place));
                    gathered[unit].push(None);
                }
            }
            engine.run_each(batch, |index, completion| {
                let (unit, place) = owners[index];
                gathered[unit][place] = Some(completion);
                self.count(1);
                if gathered[unit].iter().all(Option::is_some) {
                    save(unit, finish(unit, gathered[unit].drain(..).flatten().collect()))?;
                }
                Ok(())
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn meter_keeps_advancing_when_a_part_exceeds_its_estimate() {
        let meter = Meter { total: 200.into(), part_end: 100.into(), part_size: 100.into(), ..Meter::default() };
        meter.add_requests(99);
        assert_eq!((meter.done.get(), meter.total.get()), (99, 200));
        meter.add_requests(31);
        assert_eq!((meter.done.get(), meter.part_end.get(), meter.total.get()), (130, 152, 252));
    }
}
