//! Checks a file against the hash that the hub declares as its ETag.

use std::path::{Path, PathBuf};
use std::{fs, io};

use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::cache::{is_hex_digest, open_or_create};
use crate::{Progress, hash_file};

/// Whether a file of a snapshot matches the name of the blob that it links to. A regular file has no declared hash.
pub(super) fn verify_snapshot_file(path: &Path, file: &str, progress: &Progress) -> io::Result<bool> {
    let Ok(blob_path) = fs::read_link(path) else { return Ok(true) };
    verify_blob(path, &blob_path.file_name().unwrap_or_default().to_string_lossy(), file, progress)
}

/// As [`matches_etag`], but a blob is hashed only once while it is unmodified.
pub(super) fn verify_blob(path: &Path, etag: &str, file: &str, progress: &Progress) -> io::Result<bool> {
    if find_stamp_path(path, etag)?.exists() {
        return Ok(true);
    }
    let is_valid = matches_etag(path, etag, file, progress)?;
    if is_valid {
        mark_verified(path, etag);
    }
    Ok(is_valid)
}

/// A failure is ignored, since it only means that the next start hashes the blob again.
pub(super) fn mark_verified(path: &Path, etag: &str) {
    let _ = find_stamp_path(path, etag).and_then(|stamp_path| open_or_create(&stamp_path));
}

/// An empty file that is named by the identity of a verified blob. It is in the user's own cache directory, because the
/// hub's cache can be shared and read-only.
fn find_stamp_path(path: &Path, etag: &str) -> io::Result<PathBuf> {
    let metadata = fs::metadata(path)?;
    let identity = format!("{:?}", (fs::canonicalize(path)?, etag, metadata.len(), metadata.modified()?));
    let directory = dirs::cache_dir().unwrap_or_else(std::env::temp_dir).join("posology/verified");
    Ok(directory.join(hex::encode(Sha256::digest(identity))))
}

/// True also if `etag` is not a hash, as on some mirrors. `file` is the name in progress reports.
pub(super) fn matches_etag(path: &Path, etag: &str, file: &str, progress: &Progress) -> io::Result<bool> {
    let task = format!("Verifying {file}");
    if is_hex_digest(etag, 64) {
        Ok(hash_file(Sha256::new(), path, &task, progress)? == etag)
    } else if is_hex_digest(etag, 40) {
        let git_header = format!("blob {}\0", fs::metadata(path)?.len());
        Ok(hash_file(Sha1::new_with_prefix(git_header), path, &task, progress)? == etag)
    } else {
        Ok(true)
    }
}
