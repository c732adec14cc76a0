//! Files that are named by the hash of their content.

use std::borrow::Cow;
use std::fmt::Display;
use std::fs;
use std::path::PathBuf;

use super::files::read_if_exists;
use super::{Store, is_sha256, sha256, write_atomically};
use crate::error::require;
use crate::{Error, Result};

const SHORTEST_HASH: usize = 8;

#[derive(Clone, Copy)]
pub(super) enum Shelf {
    /// Vectors and controllers.
    Tensors,
    Examples,
    Evidence,
}

impl Store {
    pub(super) fn content_path(&self, shelf: Shelf, hash: &str) -> Result<PathBuf> {
        require!(is_sha256(hash), "{hash:?} is not a SHA-256 in lower-case hex");
        let (folder, extension) = match shelf {
            Shelf::Tensors => ("assets", "safetensors"),
            Shelf::Examples => ("assets", "jsonl"),
            Shelf::Evidence => ("evidence", "json"),
        };
        Ok(self.root.join(folder).join(format!("{hash}.{extension}")))
    }

    /// The file of the vector or the controller with this hash.
    pub fn asset_path(&self, hash: &str) -> Result<PathBuf> {
        self.content_path(Shelf::Tensors, hash)
    }

    /// Completes the start of an asset's hash, as tables print it.
    pub(super) fn whole_hash<'a>(&self, start: &'a str) -> Result<Cow<'a, str>> {
        if is_sha256(start) {
            return Ok(start.into());
        }
        let files = fs::read_dir(self.root.join("assets")).into_iter().flatten().flatten();
        let hashes = files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".safetensors")?.to_owned()));
        let mut found: Vec<_> = hashes.filter(|hash| start.len() >= SHORTEST_HASH && hash.starts_with(start)).collect();
        require!(
            found.len() == 1,
            "{start:?} is not a SHA-256, nor {SHORTEST_HASH} or more digits that start just one in the store"
        );
        Ok(found.remove(0).into())
    }

    /// Returns the hash.
    pub(super) fn put_content(&self, shelf: Shelf, bytes: &[u8]) -> Result<String> {
        let hash = sha256(bytes);
        write_atomically(&self.content_path(shelf, &hash)?, bytes)?;
        Ok(hash)
    }

    /// `None` if the file is missing or has been changed.
    pub(super) fn content(&self, shelf: Shelf, hash: &str) -> Result<Option<Vec<u8>>> {
        Ok(read_if_exists(&self.content_path(shelf, hash)?)?.filter(|bytes| sha256(bytes) == hash))
    }

    pub(super) fn require_content(&self, shelf: Shelf, hash: &str, what: impl Display, cure: &str) -> Result<Vec<u8>> {
        let path = self.content_path(shelf, hash)?;
        self.content(shelf, hash)?.ok_or_else(|| match path.exists() {
            true => Error::file(&path, format!("{what} has been damaged or changed; {cure}")),
            false => Error::Invalid(format!("the store lacks {what}, whose hash is {hash}")),
        })
    }

    /// Whether an asset's file, as it is now, has its hash. Nothing cached is trusted.
    pub(crate) fn is_intact(&self, hash: &str) -> Result<bool> {
        Ok(self.content(Shelf::Tensors, hash)?.is_some())
    }
}
