//! One model's vectors and measurements on disk.
//!
//! Assets are immutable and named by content, and a name is a small file that points to one. Every write is atomic,
//! and changes to names and the profile are made under a lock, so that several processes can share a store.

mod claim;
mod concepts;
mod conduct;
mod contents;
mod controller;
mod files;
mod vectors;
mod work;

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use serde::Deserialize;

pub(crate) use self::claim::{Standing, pause};
pub(crate) use self::conduct::Listed;
pub(crate) use self::files::{Access, check_version, identity, is_sha256, is_stream_path, sha256};
use self::files::{open_lock, parse_format_version, read_if_exists, write_json};
pub use self::files::{write_atomically, write_private_file};
pub use self::vectors::{Asset, Origin};
pub(crate) use self::work::Unit;
use crate::engine_settings::EngineSettings;
use crate::error::{InFile, require};
use crate::facts::Index;
use crate::{Binding, Controller, Error, Profile, Result};

const PROFILE: &str = "model_profile.json";
/// The files and directories in a store's root that the store manages, beside the profile.
const MANAGED_ENTRIES: [&str; 10] =
    ["assets", "concepts", "evidence", "facts.json", "lock", "names", "runs", "training", "voices.json", "work"];
const DAMAGED_PROFILE_HINT: &str =
    "restore it, or delete it and calibrate again: the vectors and the saved work are in other files";

pub struct Store {
    root: PathBuf,
    binding: Binding,
    /// Of the engine that does this store's work. `None` until one is loaded.
    pub(crate) engine_settings: Option<EngineSettings>,
    assets: Mutex<HashMap<String, Arc<Asset>>>,
    /// The one that was used last.
    controller: Mutex<Option<Arc<Controller>>>,
    /// The profile as last read, with the identity of its file.
    profile: Mutex<(String, Arc<Profile>)>,
    /// Likewise, the facts as last indexed.
    pub(crate) fact_index: Mutex<Option<(String, Arc<Index>)>>,
}

impl Store {
    /// Opens a store, which is created by the first write. One that belongs to another model, or that a later release
    /// wrote, is refused. A damaged profile is an error only for the operations that read or write it.
    pub fn open(root: PathBuf, binding: Binding) -> Result<Self> {
        let profile = Mutex::new((String::new(), Arc::new(Profile::new(binding.clone()))));
        let store = Self {
            root,
            binding,
            engine_settings: None,
            assets: Mutex::default(),
            controller: Mutex::default(),
            profile,
            fact_index: Mutex::default(),
        };
        match store.profile() {
            Err(error @ Error::OtherModel { .. }) => Err(error),
            Err(_) => {
                let path = store.root.join(PROFILE);
                check_profile_version(&path, &fs::read(&path).unwrap_or_default()).map(|()| store)
            }
            Ok(_) => Ok(store),
        }
    }

    /// Opens a store with no look at its model's files. `None` if the folder holds no store.
    pub fn open_as_bound(root: PathBuf) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Bound {
            binding: Binding,
        }
        let path = root.join(PROFILE);
        let Some(bytes) = read_if_exists(&path)? else { return Ok(None) };
        let Bound { binding } = serde_json::from_slice(&bytes).map_err(|error| {
            Error::file(&path, format!("the profile is damaged ({error}), so it names no model; give --model"))
        })?;
        Self::open(root, binding).map(Some)
    }

    /// The model's folder under `home`. It is found by the binding, so that it survives a change of the model's name.
    pub(crate) fn default_root(home: &Path, binding: &Binding) -> PathBuf {
        let (stores, suffix) = (home.join("stores"), format!("-{:.12}", binding.sha256));
        let existing = fs::read_dir(&stores).into_iter().flatten().flatten().map(|entry| entry.path());
        existing.filter(|path| path.to_string_lossy().ends_with(&suffix)).min().unwrap_or_else(|| {
            let name = Path::new(&binding.model).file_name().unwrap_or("model".as_ref()).display();
            stores.join(format!("{name}{suffix}"))
        })
    }

    /// Whether anything was ever written to it.
    pub fn exists(&self) -> bool {
        self.root.join(PROFILE).exists()
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn binding(&self) -> &Binding {
        &self.binding
    }

    /// The profile as it is on disk now.
    pub fn profile(&self) -> Result<Arc<Profile>> {
        let path = self.root.join(PROFILE);
        if !path.exists() {
            return Ok(Arc::new(Profile::new(self.binding.clone())));
        }
        let identity = identity(&path)?;
        let mut cached = self.profile.lock().unwrap_or_else(PoisonError::into_inner);
        if cached.0 != identity {
            let bytes = fs::read(&path).in_file(&path)?;
            check_profile_version(&path, &bytes)?;
            let profile: Profile = serde_json::from_slice(&bytes).map_err(|error| {
                Error::file(&path, format!("the profile is damaged ({error}); {DAMAGED_PROFILE_HINT}"))
            })?;
            self.binding.admit(format_args!("the store {}", self.root.display()), &profile.binding)?;
            *cached = (identity, Arc::new(profile));
        }
        Ok(Arc::clone(&cached.1))
    }

    /// The profile without what is stale: calibrations and axes of vectors that their names no longer point to.
    pub fn current_profile(&self) -> Result<Profile> {
        Ok(self.without_stale(Profile::clone(&*self.profile()?)))
    }

    pub(crate) fn without_stale(&self, mut profile: Profile) -> Profile {
        profile.concepts.retain(|name, calibration| self.points_to(name, &calibration.sha256));
        profile.axes.retain(|_, axis| self.points_to(&axis.vector, &axis.sha256));
        profile.flows.retain(|name, dosing| self.is_current(name, dosing));
        profile.prompts.retain(|name, dosing| self.is_current(name, dosing));
        profile.prune_orthogonality();
        profile
    }

    pub(crate) fn update_profile(&self, change: impl FnOnce(&mut Profile)) -> Result<Arc<Profile>> {
        self.try_update_profile(|profile| {
            change(profile);
            Ok(())
        })
    }

    /// Nothing is written if `change` fails.
    pub(crate) fn try_update_profile(&self, change: impl FnOnce(&mut Profile) -> Result<()>) -> Result<Arc<Profile>> {
        self.update_locked(&self.lock_bound()?, change)
    }

    /// For a change of which the profile is only a part, so that its caller holds the lock.
    fn update_locked(&self, _lock: &File, change: impl FnOnce(&mut Profile) -> Result<()>) -> Result<Arc<Profile>> {
        let mut profile = Profile::clone(&*self.profile()?);
        change(&mut profile)?;
        write_json(&self.root.join(PROFILE), &profile)?;
        Ok(Arc::new(profile))
    }

    /// The right to change names, lists and the profile, until it is dropped or the process dies. A new store is bound
    /// to its model here, and one that another model has taken since it was opened is refused.
    fn lock_bound(&self) -> Result<File> {
        require!(self.binding.is_hashed(), "nothing is stored for {}", self.binding.model);
        let (path, profile_path) = (self.root.join("lock"), self.root.join(PROFILE));
        let file = open_lock(&path)?;
        file.lock().in_file(&path)?;
        claim::refresh(&self.root);
        let profile = self.profile()?;
        if !profile_path.exists() {
            write_json(&profile_path, &*profile)?;
        }
        Ok(file)
    }
}

/// Rejects a profile that a later release wrote. A damaged one, with no readable version, passes.
fn check_profile_version(path: &Path, bytes: &[u8]) -> Result<()> {
    match parse_format_version(bytes) {
        Ok(Some(version)) => check_version(Some(version), Profile::FORMAT_VERSION).in_file(path),
        Ok(None) | Err(_) => Ok(()),
    }
}

/// Returns the root of the store that manages `path`, which must be absolute and need not exist.
pub(crate) fn find_owning_store(path: &Path) -> Option<PathBuf> {
    path.ancestors().find_map(|entry| {
        let (root, name) = (entry.parent()?, entry.file_name()?);
        // A case-insensitive file system takes any spelling for the same file.
        let is_managed = MANAGED_ENTRIES.iter().any(|managed| name.eq_ignore_ascii_case(managed));
        (name.eq_ignore_ascii_case(PROFILE) || (is_managed && root.join(PROFILE).exists())).then(|| root.to_owned())
    })
}
