//! Dividing a batch of units with whatever other processes need the same ones.

use std::collections::{BTreeMap, HashSet};
use std::time::Instant;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Bench;
use super::shard::whole;
use crate::Result;
use crate::error::require;
use crate::store::{Standing, Unit, pause};

/// Takes a unit's index and its result, and saves that.
type Save<'a, T> = &'a mut dyn FnMut(usize, T) -> Result<()>;

impl Bench<'_> {
    /// The result of each unit. `work` is given up to `most` claimed ones at a time, and saves each as it finishes.
    ///
    /// A process on its own waits for the units that others have claimed. A shard gets `None` for them. A unit that is
    /// given twice is done once, as its own claim keeps the repeat waiting.
    pub(super) fn divide<T: Serialize + DeserializeOwned>(
        &self,
        units: &[Unit],
        most: usize,
        mut work: impl FnMut(&[usize], Save<T>) -> Result<()>,
    ) -> Result<Vec<Option<T>>> {
        let mut results: Vec<Option<T>> = units.iter().map(Unit::load).collect();
        units.iter().zip(&results).filter(|(_, result)| result.is_some()).for_each(|(unit, _)| self.inherit(unit));
        let missing = units.iter().zip(&results).filter_map(|(unit, result)| result.is_none().then_some(unit));
        let missing = missing.collect::<HashSet<_>>().len();
        let most = self.rota.as_ref().map_or(most, |rota| rota.portion(missing).min(most));
        loop {
            let (mut ours, mut theirs) = (BTreeMap::new(), Vec::new());
            for (index, (unit, result)) in units.iter().zip(&mut results).enumerate() {
                if result.is_none() && ours.len() < most {
                    match unit.try_claim()? {
                        Standing::Saved(saved) => {
                            *result = Some(saved);
                            self.inherit(unit);
                        }
                        Standing::Ours(claim) => _ = ours.insert(index, claim),
                        Standing::Theirs => theirs.push(unit),
                    }
                }
            }
            if !ours.is_empty() {
                let (claimed, since) = (ours.keys().copied().collect::<Vec<_>>(), Instant::now());
                work(&claimed, &mut |index, result| {
                    ours.remove(&index).expect("only a claimed unit is saved").finish(&result)?;
                    results[index] = Some(result);
                    self.record(&units[index], since.elapsed());
                    Ok(())
                })?;
                require!(ours.is_empty(), "a unit of work had nothing to do");
            } else if theirs.is_empty() {
                return Ok(results);
            } else if let Some(rota) = &self.rota {
                rota.wait_for(theirs.into_iter().cloned());
                return Ok(results);
            } else {
                pause();
            }
        }
    }

    /// The result of each unit, for work that is done a unit at a time.
    pub(crate) fn one_by_one<T: Serialize + DeserializeOwned>(
        &self,
        kind: &str,
        keys: &[impl Serialize],
        work: impl Fn(usize) -> Result<T>,
    ) -> Result<Vec<T>> {
        let units: Vec<_> = keys.iter().map(|key| self.lab.store.unit(kind, key)).collect();
        whole(self.divide(&units, 1, |claimed, save| save(claimed[0], work(claimed[0])?))?)
    }
}
