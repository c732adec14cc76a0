//! Downloads one file into the cache. It becomes a blob only after its size and hash are verified.

use std::fs::{self, File, TryLockError};
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use super::cache::{RepositoryCache, open_or_create};
use super::client::{Client, FileMetadata, HubError, MAX_ATTEMPTS, RETRY_DELAY};
use super::integrity::{mark_verified, matches_etag, verify_blob};
use crate::Progress;

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Download<'a> {
    pub(super) client: &'a Client,
    pub(super) cache: &'a RepositoryCache,
    pub(super) commit: &'a str,
    pub(super) file: &'a str,
    pub(super) metadata: FileMetadata,
    pub(super) progress: &'a Progress,
}

impl Download<'_> {
    /// Adds the file to the commit's snapshot. A valid blob is reused, and a corrupt one is replaced.
    pub(super) fn run(&self) -> Result<(), HubError> {
        let FileMetadata { etag, size, .. } = &self.metadata;
        let blob_path = self.cache.get_blob_path(etag);
        let _lock = self.acquire_lock()?;
        let has_size = fs::metadata(&blob_path).is_ok_and(|blob| size.is_none_or(|size| size == blob.len()));
        if !(has_size && verify_blob(&blob_path, etag, self.file, self.progress)?) {
            self.download_verified(&self.get_partial_path())?;
            fs::rename(self.get_partial_path(), &blob_path)?;
            mark_verified(&blob_path, etag);
        }
        Ok(self.cache.link_blob(self.commit, self.file, etag)?)
    }

    fn get_partial_path(&self) -> PathBuf {
        self.cache.get_blob_path(&self.metadata.etag).with_extension("incomplete")
    }

    /// Waits for as long as another process downloads the same blob. Its lock is released when it exits.
    fn acquire_lock(&self) -> Result<File, HubError> {
        let lock_file = self.cache.open_lock_file(&self.metadata.etag)?;
        let task = format!("Waiting for another process to download {}", self.file);
        let (total_bytes, mut has_waited) = (self.metadata.size.unwrap_or(0).max(1), false);
        // Any other error means that the file system has no locks. The hash check still protects the blob.
        while let Err(TryLockError::WouldBlock) = lock_file.try_lock() {
            self.progress.bytes(&task, get_file_size(&self.get_partial_path()).min(total_bytes - 1), total_bytes);
            has_waited = true;
            thread::sleep(LOCK_POLL_INTERVAL);
        }
        if has_waited {
            self.progress.bytes(&task, total_bytes, total_bytes);
        }
        Ok(lock_file)
    }

    fn download_verified(&self, partial_path: &Path) -> Result<(), HubError> {
        // Bytes from an earlier response may be the corrupt ones, so a resumed download gets a second attempt from 0.
        for _ in 0..2 {
            let was_resumed = self.download_with_retries(partial_path)?;
            if matches_etag(partial_path, &self.metadata.etag, self.file, self.progress)? {
                return Ok(());
            }
            fs::remove_file(partial_path)?;
            if !was_resumed {
                break;
            }
        }
        Err(HubError::Permanent(format!("the received data does not have the declared hash {}", self.metadata.etag)))
    }

    /// Returns whether the file holds bytes from more than one response.
    fn download_with_retries(&self, partial_path: &Path) -> Result<bool, HubError> {
        let (mut max_size, mut failure_count) = (get_file_size(partial_path), 0);
        loop {
            let error = match self.download_remainder(partial_path) {
                Err(error @ (HubError::Transient(_) | HubError::Unreachable(_))) => error,
                result => return result.map(|offset| offset > 0),
            };
            let size = get_file_size(partial_path);
            failure_count = if size > max_size { 0 } else { failure_count + 1 };
            max_size = max_size.max(size);
            if failure_count == MAX_ATTEMPTS {
                return Err(error);
            }
            thread::sleep(RETRY_DELAY * failure_count);
        }
    }

    /// Sends one request for the bytes that the partial file lacks. Returns the offset at which the response began.
    fn download_remainder(&self, partial_path: &Path) -> Result<u64, HubError> {
        let (partial_size, expected_size) = (get_file_size(partial_path), self.metadata.size);
        if partial_size > 0 && expected_size == Some(partial_size) {
            return Ok(partial_size);
        }
        let mut body = self.client.start_download(self.commit, self.file, partial_size)?;
        let check_size = |size: u64| match expected_size {
            Some(expected) if expected != size => {
                Err(HubError::Transient(format!("the hub sent a file of {size} bytes; expected {expected}")))
            }
            _ => Ok(()),
        };
        let declared_end = body.get_declared_end();
        declared_end.map_or(Ok(()), check_size)?;
        let mut writer = open_or_create(partial_path)?;
        writer.set_len(body.offset)?;
        let mut size = writer.seek(SeekFrom::Start(body.offset))?;
        let (task, total_bytes) = (format!("Downloading {}", self.file), expected_size.or(declared_end));
        while let Some(chunk) = body.read_chunk()? {
            size += chunk.as_ref().len() as u64;
            if expected_size.is_some_and(|expected| size > expected) {
                break;
            }
            writer.write_all(chunk.as_ref())?;
            self.progress.bytes(&task, size, total_bytes.unwrap_or(size + 1));
        }
        check_size(size)?;
        writer.sync_all()?;
        if total_bytes.is_none() {
            self.progress.bytes(&task, size, size);
        }
        Ok(body.offset)
    }
}

/// 0 if the file does not exist.
fn get_file_size(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |metadata| metadata.len())
}
