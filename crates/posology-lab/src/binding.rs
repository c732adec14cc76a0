//! Which model an asset belongs to.

use std::fmt;
use std::fs;
use std::path::Path;

use posology_engine::{Checkpoint, Progress, TemplateMode};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::error::InFile;
use crate::store::{identity, is_sha256, sha256, write_atomically};
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Binding {
    /// The model's name when the asset was made. It is only for people: a model may be moved.
    pub model: String,
    /// Of the weights, config, tokenizer, default chat template and template mode.
    pub sha256: String,
}

impl Binding {
    /// The files' hashes are kept in `cache`, if there is one, by file identity.
    pub(crate) fn of(
        checkpoint: &Checkpoint,
        mode: TemplateMode,
        cache: Option<&Path>,
        progress: &Progress,
    ) -> Result<Self> {
        let files = checkpoint.files();
        let hash = |path: &Path| match cache {
            Some(cache) => cached_hash(path, cache, progress),
            None => hash_file(path, progress).in_file(path),
        };
        let hashes: Vec<_> = files.iter().map(|path| hash(path)).collect::<Result<_>>()?;
        let parts = serde_json::json!([hashes, checkpoint.template(mode), mode]);
        Ok(Self { model: checkpoint.name().into(), sha256: sha256(parts.to_string()) })
    }

    /// For a file that names its model and has no hash of it. No model admits such a binding.
    pub(crate) fn by_name(model: String) -> Self {
        Self { model, sha256: "unknown".into() }
    }

    /// Whether it has a hash, and not just a name.
    pub fn is_hashed(&self) -> bool {
        is_sha256(&self.sha256)
    }

    /// Refuses `what`, unless it is bound to this model.
    pub fn admit(&self, what: impl fmt::Display, theirs: &Self) -> Result<()> {
        if self.sha256 == theirs.sha256 {
            return Ok(());
        }
        Err(Error::OtherModel { what: what.to_string(), theirs: theirs.clone().into(), ours: self.clone().into() })
    }
}

impl fmt::Display for Binding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} (binding {:.12})", self.model, self.sha256)
    }
}

fn cached_hash(path: &Path, cache: &Path, progress: &Progress) -> Result<String> {
    let entry = cache.join(sha256(identity(path)?));
    if let Some(hash) = fs::read_to_string(&entry).ok().filter(|hash| is_sha256(hash)) {
        return Ok(hash);
    }
    let hash = hash_file(path, progress).in_file(path)?;
    // Without the cache, the next start is only slower.
    let _ = write_atomically(&entry, hash.as_bytes());
    Ok(hash)
}

fn hash_file(path: &Path, progress: &Progress) -> std::io::Result<String> {
    let task = format!("Hashing {}", path.file_name().unwrap_or_default().display());
    posology_engine::hash_file(Sha256::new(), path, &task, progress)
}
