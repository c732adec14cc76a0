//! A model together with its store.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use posology_engine::{
    Checkpoint, Completion, Engine, Layer, Options, Pool, Priority, Progress, Request, TemplateMode,
};

use crate::baseline::Baseline;
use crate::{Asset, Concept, Error, LabOptions, Mode, Name, Provenance, Result, Store, VectorSpec, axis};

pub struct Lab {
    pub(crate) engine: Engine,
    pub(crate) store: Store,
    pub(crate) progress: Progress,
    checkpoint: Checkpoint,
    template: TemplateMode,
    pub(crate) priority: Priority,
    pub(crate) baseline: Mutex<Option<Arc<Baseline>>>,
    /// So that work which several requests need at once is done once.
    turns: Mutex<HashMap<String, Arc<Mutex<()>>>>,
}

impl Lab {
    pub fn open(model: &str, mut options: LabOptions) -> Result<Self> {
        let (checkpoint, mut store) = options.open_store(model)?;
        options.engine.precision = options.engine.precision.or_else(|| options.doses.find_precision(&store));
        let engine = Engine::load(&checkpoint, &options.engine)?;
        store.engine_settings = Some((&engine).into());
        let LabOptions { progress, priority, engine: Options { template, .. }, .. } = options;
        Ok(Self {
            engine,
            store,
            progress,
            checkpoint,
            template,
            priority,
            baseline: Mutex::default(),
            turns: Mutex::default(),
        })
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    /// Refuses a name that is neither in the store nor built in, at once.
    pub fn check_known(&self, name: &Name) -> Result<()> {
        let is_known = Concept::built_in_names().any(|known| known == *name)
            || axis::built_in_with(name).is_some()
            || self.store.origin(name)?.is_some();
        if is_known { Ok(()) } else { Err(self.unknown(name)) }
    }

    /// As [`Lab::check_known`], for steering: a hash or a description needs no name, and a flow no vector.
    pub fn check_steerable(&self, spec: &VectorSpec) -> Result<()> {
        let may_flow =
            (spec.mode == Some(Mode::Flow) || spec.dose.is_some()) && self.store.concept(&spec.name)?.is_some();
        if may_flow || spec.sha256.is_some() || spec.description.is_some() {
            Ok(())
        } else {
            self.check_known(&spec.name)
        }
    }

    fn unknown(&self, name: &Name) -> Error {
        name.unknown(self.store.names().into_iter().chain(Concept::built_in_names()))
    }

    /// The vector of this name. A built-in concept or axis that the store lacks is extracted first, and kept.
    pub fn vector(&self, name: &Name) -> Result<Arc<Asset>> {
        if let Some(asset) = self.store.get(name)? {
            return Ok(asset);
        }
        if let Some(axis) = axis::built_in_with(name) {
            return self.store.asset(name, &self.axis(&axis)?.sha256);
        }
        let concept = Concept::built_in(name).ok_or_else(|| self.unknown(name))?;
        self.in_turn(&format!("concept {name}"), || match self.store.get(name)? {
            Some(asset) => Ok(asset),
            None => self.store.put_unless_named(name, &self.extract_concept(name, &concept)?),
        })
    }

    pub fn all_layers(&self) -> Vec<Layer> {
        (0..self.engine.config().layers).map(Layer).collect()
    }

    /// What every vector made with this model has in common.
    pub fn provenance(&self) -> Provenance {
        Provenance {
            binding: Some(self.store.binding().clone()),
            model_revision: self.checkpoint.revision().map(String::from),
            precision: Some(self.engine.precision()),
            chat_template: Some(self.template),
            thinking: self.engine.tokenizer().thinks(),
            ..Provenance::default()
        }
    }

    /// Maps on threads of its own, so that the engine's are not kept from a server's requests.
    pub(crate) fn in_parallel<T: Sync, U: Send>(
        &self,
        items: &[T],
        map: impl Fn(&T) -> Result<U> + Sync,
    ) -> Result<Vec<U>> {
        let mut results: Vec<_> = items.iter().map(|_| None).collect();
        Pool::new(self.engine.pool().threads())
            .for_chunks(&mut results, 1, |index, result| result[0] = Some(map(&items[index])));
        results.into_iter().flatten().collect()
    }

    /// Waits for others who are doing the work of this name.
    pub(crate) fn in_turn<T>(&self, work: &str, run: impl FnOnce() -> T) -> T {
        let turn =
            Arc::clone(self.turns.lock().unwrap_or_else(PoisonError::into_inner).entry(work.into()).or_default());
        let _turn = turn.lock().unwrap_or_else(PoisonError::into_inner);
        run()
    }

    /// Runs the lab's own requests with a progress report, and hands over each completion as it ends.
    pub(crate) fn run_each(
        &self,
        task: &str,
        requests: impl ExactSizeIterator<Item = Request>,
        mut done: impl FnMut(usize, Completion) -> Result<()>,
    ) -> Result<()> {
        let (total, mut finished) = (requests.len(), 0);
        self.progress.items(task, 0, total);
        self.engine.run_each(
            requests.map(|request| Request { priority: self.priority, ..request }),
            |index, completion| {
                finished += 1;
                self.progress.items(task, finished, total);
                done(index, completion)
            },
        )
    }

    /// As [`Lab::run_each`], with the completions in order.
    pub(crate) fn run_all(&self, task: &str, requests: Vec<Request>) -> Result<Vec<Completion>> {
        let mut completions = vec![None; requests.len()];
        self.run_each(task, requests.into_iter(), |index, completion| {
            completions[index] = Some(completion);
            Ok(())
        })?;
        Ok(completions.into_iter().flatten().collect())
    }
}
