//! The store's one controller, the examples that it learned from, and the checkpoint of a training under way.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;
use std::sync::{Arc, PoisonError};

use super::contents::Shelf;
use super::files::{open_lock, read_if_exists, read_json, write_json};
use super::vectors::Pointer;
use super::{Origin, Store};
use crate::error::InFile;
use crate::profile::Dosing;
use crate::{Concept, Controller, Error, Example, Name, Result};

const CURE: &str = "train one with --fresh";

impl Store {
    fn controller_pointer(&self) -> PathBuf {
        self.root.join("names").join("controller.json")
    }

    fn controller_hash(&self) -> Result<Option<String>> {
        Ok(read_json::<Pointer>(&self.controller_pointer())?.map(|pointer| pointer.sha256))
    }

    /// Whether a curve is of the concept that a name means now, and of the store's controller if it is of any.
    pub(crate) fn is_current(&self, name: &Name, dosing: &Dosing) -> bool {
        self.concept(name).is_ok_and(|concept| concept.is_some_and(|concept| concept.sha256() == dosing.concept_sha256))
            && (dosing.controller.is_none() || self.controller_hash().is_ok_and(|hash| hash == dosing.controller))
    }

    /// The one that was trained last.
    pub fn controller(&self) -> Result<Option<Arc<Controller>>> {
        self.controller_hash()?.map(|hash| self.controller_with(&hash)).transpose()
    }

    /// As [`Store::controller`], for what cannot do without one.
    pub fn required_controller(&self) -> Result<Arc<Controller>> {
        self.controller()?
            .ok_or_else(|| Error::Invalid("the store has no controller; run `posology controller train`".into()))
    }

    /// Whether the controller has learned a pole of the concept.
    pub fn has_learned(&self, concept: &Concept) -> Result<bool> {
        let poles = [-1.0, 1.0].map(|sign| concept.pole_description(sign));
        Ok(self.controller()?.is_some_and(|controller| poles.iter().any(|pole| controller.was_trained_on(pole))))
    }

    pub(crate) fn controller_with(&self, hash: &str) -> Result<Arc<Controller>> {
        let hash = &*self.whole_hash(hash)?;
        // Held while it is read, so that the requests of a batch share one.
        let mut cached = self.controller.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(controller) = cached.as_ref().filter(|controller| controller.sha256 == hash) {
            return Ok(Arc::clone(controller));
        }
        let bytes = self.require_content(Shelf::Tensors, hash, "the controller", CURE)?;
        let controller = Controller::from_bytes(hash.into(), &bytes).in_file(&self.asset_path(hash)?)?;
        self.binding.admit("the controller", &controller.card.binding)?;
        Ok(Arc::clone(cached.insert(Arc::new(controller))))
    }

    pub(crate) fn examples(&self, hash: &str) -> Result<Vec<Example>> {
        let path = self.content_path(Shelf::Examples, hash)?;
        let bytes = self.require_content(Shelf::Examples, hash, "the controller's file of examples", CURE)?;
        serde_json::Deserializer::from_slice(&bytes).into_iter().collect::<Result<_, _>>().in_file(&path)
    }

    /// Makes a trained controller the store's, and drops its checkpoint.
    pub(crate) fn put_controller(&self, bytes: &[u8], examples: &str) -> Result<Arc<Controller>> {
        let _lock = self.lock_bound()?;
        self.put_content(Shelf::Examples, examples.as_bytes())?;
        let pointer = Pointer { sha256: self.put_content(Shelf::Tensors, bytes)?, origin: Origin::User };
        write_json(&self.controller_pointer(), &pointer)?;
        fs::remove_file(self.checkpoint_path()).in_file(&self.checkpoint_path())?;
        self.controller_with(&pointer.sha256)
    }

    pub(crate) fn checkpoint_path(&self) -> PathBuf {
        self.root.join("training").join("checkpoint.safetensors")
    }

    pub(crate) fn read_checkpoint(&self) -> Result<Option<Vec<u8>>> {
        read_if_exists(&self.checkpoint_path())
    }

    /// Of two trainings at once, the later to end would undo the other. It is held until it is dropped.
    pub(crate) fn lock_training(&self) -> Result<File> {
        let path = self.root.join("training").join("lock");
        let file = open_lock(&path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                Err(Error::Invalid("another process is training this store's controller".into()))
            }
            locked => locked.map(|()| file).in_file(&path),
        }
    }
}
