//! One repository's directory in the Hugging Face cache, in the layout of Python's `huggingface_hub`.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::client::read_variable;

pub(super) struct RepositoryCache {
    directory: PathBuf,
    lock_directory: PathBuf,
}

impl RepositoryCache {
    pub(super) fn new(model: &str) -> Self {
        let root = read_variable("HF_HUB_CACHE").or_else(|| read_variable("HUGGINGFACE_HUB_CACHE"));
        let root = root.map_or_else(|| find_hub_home().join("hub"), PathBuf::from);
        let name = format!("models--{}", model.replace('/', "--"));
        Self { directory: root.join(&name), lock_directory: root.join(".locks").join(name) }
    }

    /// The commit that a branch or tag pointed to when it was last downloaded.
    pub(super) fn read_ref(&self, revision: &str) -> Option<String> {
        let text = fs::read_to_string(self.directory.join("refs").join(revision)).ok()?;
        Some(text.trim().to_owned()).filter(|commit| is_hex_digest(commit, 40))
    }

    pub(super) fn write_ref(&self, revision: &str, commit: &str) -> io::Result<()> {
        self.replace_atomically(&self.directory.join("refs").join(revision), |path| fs::write(path, commit))
    }

    pub(super) fn get_snapshot_path(&self, commit: &str) -> PathBuf {
        self.directory.join("snapshots").join(commit)
    }

    pub(super) fn get_blob_path(&self, etag: &str) -> PathBuf {
        self.directory.join("blobs").join(etag)
    }

    pub(super) fn is_marked_absent(&self, commit: &str, file: &str) -> bool {
        self.get_absence_marker(commit, file).exists()
    }

    /// Records that a commit has no such file, so that the next start sends no request for it.
    pub(super) fn mark_absent(&self, commit: &str, file: &str) -> io::Result<()> {
        open_or_create(&self.get_absence_marker(commit, file)).map(drop)
    }

    fn get_absence_marker(&self, commit: &str, file: &str) -> PathBuf {
        self.directory.join(".no_exist").join(commit).join(file)
    }

    /// The file that every client locks while it downloads a blob.
    pub(super) fn open_lock_file(&self, etag: &str) -> io::Result<File> {
        open_or_create(&self.lock_directory.join(format!("{etag}.lock")))
    }

    /// Points `file` in a commit's snapshot at a blob.
    pub(super) fn link_blob(&self, commit: &str, file: &str, etag: &str) -> io::Result<()> {
        self.replace_atomically(&self.get_snapshot_path(commit).join(file), |path| {
            cfg_select! {
                unix => std::os::unix::fs::symlink(format!("{}blobs/{etag}", "../".repeat(file.split('/').count() + 1)), path),
                _ => fs::hard_link(self.get_blob_path(etag), path),
            }
        })
    }

    /// The temporary file is outside `refs` and `snapshots`, where other clients would take it for an entry.
    fn replace_atomically(&self, path: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let temporary_path = self.directory.join(format!(".{:016x}.tmp", rand::random::<u64>()));
        create_parent(path)?;
        create(&temporary_path)?;
        fs::rename(temporary_path, path)
    }
}

pub(super) fn find_hub_home() -> PathBuf {
    let default_cache = || std::env::home_dir().unwrap_or_else(std::env::temp_dir).join(".cache");
    let cache_home = read_variable("XDG_CACHE_HOME").map_or_else(default_cache, PathBuf::from);
    read_variable("HF_HOME").map_or_else(|| cache_home.join("huggingface"), PathBuf::from)
}

pub(super) fn is_hex_digest(text: &str, digit_count: usize) -> bool {
    text.len() == digit_count && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Opens a file for writing, and keeps its contents.
pub(super) fn open_or_create(path: &Path) -> io::Result<File> {
    create_parent(path)?;
    File::options().write(true).create(true).truncate(false).open(path)
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}
