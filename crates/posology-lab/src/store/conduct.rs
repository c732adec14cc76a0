//! The store's axes, evidence, voices and facts.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::contents::Shelf;
use super::files::{Access, read_if_exists, read_versioned, write_json_with_access};
use super::{Origin, Store};
use crate::error::InFile;
use crate::profile::Axis;
use crate::{Name, Result, Vector};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Listing<T> {
    format_version: u32,
    entries: Vec<T>,
}

/// A list that is kept in a file of its own.
pub(crate) trait Listed: Serialize + DeserializeOwned {
    const FILE: &str;
    const ACCESS: Access = Access::Inherited;
}

impl Store {
    /// An axis, unless its vector's name now points to another.
    pub fn axis(&self, name: &Name) -> Result<Option<Axis>> {
        Ok(self.profile()?.axes.get(name).filter(|axis| self.points_to(&axis.vector, &axis.sha256)).cloned())
    }

    /// Stores an axis, and names its vector. Only with `force` does it take a name that is in use.
    pub(crate) fn put_axis(&self, name: &Name, axis: &Axis, vector: &Vector, force: bool) -> Result<()> {
        let lock = self.lock_bound()?;
        self.check_unused(&axis.vector, Origin::User, force)?;
        self.update_locked(&lock, |profile| {
            profile.axes.insert(name.clone(), axis.clone());
            Ok(())
        })?;
        // The name comes last. Until it points to the vector the axis does not count, and can be derived again.
        self.point(&axis.vector, vector, Origin::User).map(drop)
    }

    /// The axis whose vector has this name.
    pub(crate) fn axis_of(&self, vector: &Name) -> Result<Option<Axis>> {
        let profile = self.profile()?;
        let axis = profile.axes.values().find(|axis| axis.vector == *vector && self.points_to(vector, &axis.sha256));
        Ok(axis.cloned())
    }

    pub(crate) fn put_evidence(&self, evidence: &impl Serialize) -> Result<String> {
        let text = serde_json::to_string_pretty(evidence).in_file(&self.root)? + "\n";
        self.put_content(Shelf::Evidence, text.as_bytes())
    }

    /// `None` if it is missing or has been changed.
    pub(crate) fn evidence<T: DeserializeOwned>(&self, hash: &str, known_version: u32) -> Result<Option<T>> {
        let path = self.content_path(Shelf::Evidence, hash)?;
        self.content(Shelf::Evidence, hash)?.map(|bytes| read_versioned(&path, &bytes, known_version)).transpose()
    }

    pub(crate) fn list<T: Listed>(&self) -> Result<Vec<T>> {
        let path = self.root.join(T::FILE);
        let Some(bytes) = read_if_exists(&path)? else { return Ok(Vec::new()) };
        Ok(read_versioned::<Listing<T>>(&path, &bytes, FORMAT_VERSION)?.entries)
    }

    /// Text that changes whenever a list does.
    pub(crate) fn list_identity<T: Listed>(&self) -> Result<String> {
        let path = self.root.join(T::FILE);
        if path.try_exists().in_file(&path)? { super::identity(&path) } else { Ok(String::new()) }
    }

    /// Nothing is written if `change` fails.
    pub(crate) fn update_list<T: Listed, U>(&self, change: impl FnOnce(&mut Vec<T>) -> Result<U>) -> Result<U> {
        let _lock = self.lock_bound()?;
        let mut entries = self.list()?;
        let result = change(&mut entries)?;
        write_json_with_access(
            &self.root.join(T::FILE),
            &Listing { format_version: FORMAT_VERSION, entries },
            T::ACCESS,
        )?;
        Ok(result)
    }
}
