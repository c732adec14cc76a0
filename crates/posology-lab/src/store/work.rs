//! Units of measurement, saved by their inputs so that none is done twice.

use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::files::read_json;
use super::{Store, sha256, write_atomically};
use crate::Result;
use crate::error::InFile;

/// Raised whenever the same inputs would give another result, so that older units are not used.
const WORK_VERSION: u32 = 2;

impl Store {
    /// The saved result of a unit of work with these inputs, which is done and saved if there is none.
    pub(crate) fn memo<T: Serialize + DeserializeOwned>(
        &self,
        kind: &str,
        inputs: &impl Serialize,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.unit(kind, inputs).load_or_do(work)
    }

    pub(crate) fn unit(&self, kind: &str, inputs: &impl Serialize) -> Unit {
        let key =
            sha256(serde_json::json!([WORK_VERSION, self.binding.sha256, self.engine_settings, inputs]).to_string());
        Unit(self.root.join("work").join(kind).join(format!("{key}.json")))
    }
}

/// The file of one unit of work.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Unit(pub(super) PathBuf);

impl Unit {
    /// A unit that cannot be read is simply done again.
    pub(crate) fn load<T: DeserializeOwned>(&self) -> Option<T> {
        read_json(&self.0).ok().flatten()
    }

    pub(super) fn save(&self, result: &impl Serialize) -> Result<()> {
        write_atomically(&self.0, &serde_json::to_vec(result).in_file(&self.0)?)
    }
}
