//! Vectors, and the names that point to them.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, PoisonError};

use serde::{Deserialize, Serialize};

use super::Store;
use super::contents::Shelf;
use super::files::{read_if_exists, write_json};
use crate::error::{InFile, NameConflict, require};
use crate::{Concept, Error, Name, Result, Vector, axis};

/// Vectors kept in memory.
const CACHED_ASSETS: usize = 256;

/// A stored vector.
#[derive(Debug)]
pub struct Asset {
    pub sha256: String,
    pub vector: Vector,
}

/// Who chose a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// It is a concept's name, which calibration may point to a better vector.
    Concept,
    User,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Pointer {
    pub(super) sha256: String,
    pub(super) origin: Origin,
}

impl Store {
    fn names_folder(&self) -> PathBuf {
        self.root.join("names").join("vectors")
    }

    fn pointer_path(&self, name: &Name) -> PathBuf {
        self.names_folder().join(format!("{name}.json"))
    }

    /// In order.
    pub fn names(&self) -> Vec<Name> {
        let files = fs::read_dir(self.names_folder()).into_iter().flatten().flatten();
        let mut names: Vec<Name> =
            files.filter_map(|file| file.file_name().to_str()?.strip_suffix(".json")?.parse().ok()).collect();
        names.sort();
        names
    }

    pub fn origin(&self, name: &Name) -> Result<Option<Origin>> {
        Ok(self.read_pointer(name)?.map(|pointer| pointer.origin))
    }

    /// The vector that a name points to now.
    pub fn get(&self, name: &Name) -> Result<Option<Arc<Asset>>> {
        self.read_pointer(name)?.map(|pointer| self.asset(name, &pointer.sha256)).transpose()
    }

    /// The vector with this hash, or with the only hash that starts so. The name is for messages.
    pub fn asset(&self, name: &Name, hash: &str) -> Result<Arc<Asset>> {
        let hash = &*self.whole_hash(hash)?;
        let cache = || self.assets.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(asset) = cache().get(hash) {
            return Ok(Arc::clone(asset));
        }
        let bytes = self.require_content(Shelf::Tensors, hash, format_args!("the vector {name}"), "make it again")?;
        let vector = Vector::from_safetensors(&bytes).in_file(&self.asset_path(hash)?)?;
        vector.check_binding(format_args!("the vector {name}"), &self.binding)?;
        let asset = Arc::new(Asset { sha256: hash.into(), vector });
        let mut cache = cache();
        if cache.len() >= CACHED_ASSETS {
            cache.clear();
        }
        cache.insert(hash.into(), Arc::clone(&asset));
        Ok(asset)
    }

    /// Refuses a name that [`Store::put`] would refuse, before any work is spent on its vector.
    pub fn check_free(&self, name: &Name, origin: Origin, force: bool) -> Result<()> {
        self.check_unused(name, origin, force)?;
        let is_built_in = Concept::built_in_names().any(|known| known == *name) || axis::built_in_with(name).is_some();
        if is_built_in && origin == Origin::User && !force {
            return Err(Error::NameTaken(NameConflict::BuiltIn(name.clone())));
        }
        Ok(())
    }

    /// As [`Store::check_free`], but accepts a built-in name: a built-in axis is derived under its own.
    pub(crate) fn check_unused(&self, name: &Name, origin: Origin, force: bool) -> Result<()> {
        // Every write needs a readable profile.
        self.profile()?;
        let is_free = force || self.origin(name)?.is_none_or(|old| (old, origin) == (Origin::Concept, Origin::Concept));
        if is_free { Ok(()) } else { Err(Error::NameTaken(NameConflict::Stored(name.clone()))) }
    }

    /// Stores a vector and points a name to it. Only a concept's own name is repointed without `force`, and a user's
    /// vector takes a built-in name only with it.
    pub fn put(&self, name: &Name, vector: &Vector, origin: Origin, force: bool) -> Result<Arc<Asset>> {
        let _lock = self.lock_bound()?;
        self.check_free(name, origin, force)?;
        self.point(name, vector, origin)
    }

    /// As [`Store::put`] for a concept's name, which keeps any vector that it was given meanwhile.
    pub(crate) fn put_unless_named(&self, name: &Name, vector: &Vector) -> Result<Arc<Asset>> {
        let _lock = self.lock_bound()?;
        self.get(name)?.map_or_else(|| self.point(name, vector, Origin::Concept), Ok)
    }

    /// Takes a name away, with what was measured under it. The vector's file stays, so that records still replay.
    pub fn remove(&self, name: &Name) -> Result<()> {
        self.move_name(name, None, false)
    }

    /// Gives a vector another name, which takes its calibration and its qualification along.
    /// `force` allows a `new` name that is in use or built in.
    pub fn rename(&self, old: &Name, new: &Name, force: bool) -> Result<()> {
        require!(!old.as_str().eq_ignore_ascii_case(new.as_str()), "the two names must differ in more than case");
        self.move_name(old, Some(new), force)
    }

    fn move_name(&self, old: &Name, new: Option<&Name>, force: bool) -> Result<()> {
        let not_found = || Error::Invalid(format!("the store has no vector named {old}; see `posology vector list`"));
        // Only existence is checked, so that a damaged name file can be removed.
        let check_exists = || if self.pointer_path(old).exists() { Ok(()) } else { Err(not_found()) };
        // Taking the lock would make a store where there is none.
        check_exists()?;
        let lock = self.lock_bound()?;
        check_exists()?;
        if let Some(new) = new {
            let sha256 = self.read_pointer(old)?.ok_or_else(not_found)?.sha256;
            require!(self.axis_of(old)?.is_none(), "{old} is an axis's vector, and has the name of its axis");
            if !self.points_to(new, &sha256) {
                self.check_free(new, Origin::User, force)?;
            }
            write_json(&self.pointer_path(new), &Pointer { sha256, origin: Origin::User })?;
        }
        self.update_locked(&lock, |profile| {
            profile.move_vector(old, new);
            Ok(())
        })?;
        // The old name goes last, so that a killed run can be repeated.
        fs::remove_file(self.pointer_path(old)).in_file(&self.pointer_path(old))
    }

    fn read_pointer(&self, name: &Name) -> Result<Option<Pointer>> {
        let path = self.pointer_path(name);
        let Some(bytes) = read_if_exists(&path)? else { return Ok(None) };
        serde_json::from_slice(&bytes).map(Some).map_err(|error| {
            Error::file(
                &path,
                format!("the name file is damaged ({error}); `posology vector remove {name}` removes it"),
            )
        })
    }

    pub(super) fn point(&self, name: &Name, vector: &Vector, origin: Origin) -> Result<Arc<Asset>> {
        vector.check_binding(format_args!("the vector {name}"), &self.binding)?;
        let pointer = Pointer { sha256: self.put_unnamed(vector)?, origin };
        write_json(&self.pointer_path(name), &pointer)?;
        self.asset(name, &pointer.sha256)
    }

    /// Stores a vector that no name points to, and returns its hash.
    pub(crate) fn put_unnamed(&self, vector: &Vector) -> Result<String> {
        self.put_content(Shelf::Tensors, &vector.to_safetensors())
    }

    pub(crate) fn points_to(&self, name: &Name, hash: &str) -> bool {
        self.read_pointer(name).ok().flatten().is_some_and(|pointer| pointer.sha256 == hash)
    }
}
