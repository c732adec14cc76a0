//! How a lab is opened, and where its store is.

use std::fs;
use std::path::PathBuf;

use posology_engine::{Checkpoint, Options, Priority, Progress, TemplateMode};

use crate::{Binding, Error, Result, ServedDoses, Store};

#[derive(Clone)]
pub struct LabOptions {
    pub revision: Option<String>,
    pub engine: Options,
    /// `None` is the model's own folder under `home`.
    pub store: Option<PathBuf>,
    /// `None` is `POSOLOGY_HOME`, or else the platform's data folder.
    pub home: Option<PathBuf>,
    /// Hashes the model's files again, whatever is cached.
    pub rehash: bool,
    /// Of the lab's own requests. A server runs them in the background.
    pub priority: Priority,
    pub progress: Progress,
    /// If `engine.precision` is `None`, the model is loaded at the precision at which these were calibrated.
    pub doses: ServedDoses,
}

impl Default for LabOptions {
    fn default() -> Self {
        let (revision, engine, store, home, rehash, priority) = Default::default();
        Self { revision, engine, store, home, rehash, priority, progress: Progress::silent(), doses: ServedDoses::None }
    }
}

impl LabOptions {
    /// Finds a model and its store, without loading the weights.
    pub fn open_store(&self, model: &str) -> Result<(Checkpoint, Store)> {
        let checkpoint = Checkpoint::open(model, self.revision.as_deref(), &self.progress)?;
        let home = self.home()?;
        let cache = (!self.rehash).then(|| home.join("hashes"));
        let binding = Binding::of(&checkpoint, self.engine.template, cache.as_deref(), &self.progress)?;
        let root = self.store.clone().unwrap_or_else(|| Store::default_root(&home, &binding));
        Ok((checkpoint, Store::open(root, binding)?))
    }

    /// A model's store, for work that adds nothing to it. A model that is not on this machine is not downloaded: its
    /// store is found by its name, and is empty if there is none.
    pub fn find_store(&self, model: &str) -> Result<Store> {
        if !Checkpoint::is_absent(model, self.revision.as_deref()) {
            return Ok(self.open_store(model)?.1);
        }
        let home = self.home()?;
        let mut named = self.stores()?;
        named.retain(|store| store.binding().model == model);
        let nameless = Binding::by_name(model.into());
        match named.len() {
            0 => Store::open(self.store.clone().unwrap_or_else(|| Store::default_root(&home, &nameless)), nameless),
            1 if self.revision.is_none() && self.engine.template == TemplateMode::Auto => Ok(named.remove(0)),
            // Only the model's files can tell its revisions and template modes apart.
            _ => Ok(self.open_store(model)?.1),
        }
    }

    /// The store that was given, or else all those under the home, in order. Those that cannot be opened are left out.
    pub fn stores(&self) -> Result<Vec<Store>> {
        let all = fs::read_dir(self.home()?.join("stores")).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut roots: Vec<_> = self.store.clone().map_or_else(|| all.collect(), |root| vec![root]);
        roots.sort();
        Ok(roots.into_iter().filter_map(|root| Store::open_as_bound(root).ok().flatten()).collect())
    }

    fn home(&self) -> Result<PathBuf> {
        (self.home.clone())
            .or_else(|| std::env::var_os("POSOLOGY_HOME").filter(|home| !home.is_empty()).map(PathBuf::from))
            .or_else(|| Some(dirs::data_local_dir()?.join("posology")))
            .ok_or_else(|| Error::Invalid("this system has no data folder; set POSOLOGY_HOME".into()))
    }
}
