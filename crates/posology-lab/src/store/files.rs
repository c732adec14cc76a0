//! Reading and writing whole files.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Result;
use crate::error::InFile;

pub(crate) fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub(crate) fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Text that changes whenever a file does.
pub(crate) fn identity(path: &Path) -> Result<String> {
    let metadata = fs::metadata(path).in_file(path)?;
    // Unlike the time of modification, the time of change cannot be set back.
    #[cfg(unix)]
    let changed = {
        use std::os::unix::fs::MetadataExt;
        (metadata.ino(), metadata.ctime(), metadata.ctime_nsec())
    };
    #[cfg(not(unix))]
    let changed = metadata.created().ok();
    Ok(format!("{:?}", (path.canonicalize().in_file(path)?, metadata.len(), metadata.modified().ok(), changed)))
}

/// Refuses a file that a later release wrote, which could be misread.
pub(crate) fn check_version(found: Option<u64>, known: u32) -> Result<(), String> {
    match found {
        Some(version) if version <= known.into() => Ok(()),
        Some(version) => {
            Err(format!("its format version is {version}, and this Posology reads up to {known}; upgrade"))
        }
        None => Err("it has no format_version".into()),
    }
}

pub(super) fn parse_format_version(bytes: &[u8]) -> serde_json::Result<Option<u64>> {
    #[derive(Deserialize)]
    struct Versioned {
        format_version: Option<u64>,
    }
    serde_json::from_slice::<Versioned>(bytes).map(|versioned| versioned.format_version)
}

/// Parses JSON that has a `format_version`, unless a later release wrote it.
pub(super) fn read_versioned<T: DeserializeOwned>(path: &Path, bytes: &[u8], known: u32) -> Result<T> {
    check_version(parse_format_version(bytes).in_file(path)?, known).in_file(path)?;
    serde_json::from_slice(bytes).in_file(path)
}

/// Whether `path` names a stream that the shell opened, whose content must not be replaced.
pub(crate) fn is_stream_path(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|prefix| path.starts_with(prefix))
}

/// Who may read a written file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// The permissions of the replaced file, or else those that the umask allows.
    Inherited,
    OwnerOnly,
}

/// Replaces a file so that a reader, or a crash, sees all of the old content or all of the new.
///
/// A link is followed, and the file keeps its permissions. A device, a pipe or an open stream is simply added to.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    replace_file(path, bytes, Access::Inherited).map(drop).in_file(path)
}

/// As [`write_atomically`], but only the owner can read the file. Returns it, open for writing at its end.
pub fn write_private_file(path: &Path, bytes: &[u8]) -> Result<File> {
    replace_file(path, bytes, Access::OwnerOnly).in_file(path)
}

fn replace_file(path: &Path, bytes: &[u8], access: Access) -> io::Result<File> {
    let old = fs::metadata(path).ok();
    if is_stream_path(path) || old.as_ref().is_some_and(|old| !old.is_file()) {
        let mut stream = File::options().append(true).open(path)?;
        return stream.write_all(bytes).map(|()| stream);
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let directory = path.parent().unwrap_or(&path);
    fs::create_dir_all(directory)?;
    let mut temporary = match access {
        Access::OwnerOnly => tempfile::NamedTempFile::new_in(directory)?,
        // `NamedTempFile` would ignore the umask, and create the file with mode 0600.
        Access::Inherited => tempfile::Builder::new().make_in(directory, |path| File::create_new(path))?,
    };
    if let Some(old) = old.filter(|_| access == Access::Inherited) {
        // Another user's file, or a file system with no permissions, is no reason to lose the content.
        let _ = temporary.as_file().set_permissions(old.permissions());
    }
    temporary.as_file_mut().write_all(bytes)?;
    temporary.as_file().sync_data()?;
    let file = temporary.persist(&path)?;
    // So that a name never reaches the disk before its asset. Not every system can sync a directory.
    let _ = File::open(directory).and_then(|directory| directory.sync_all());
    Ok(file)
}

/// A file that exists only to be locked.
pub(super) fn open_lock(path: &Path) -> Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all).in_file(path)?;
    File::options().create(true).append(true).open(path).in_file(path)
}

pub(super) fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write_json_with_access(path, value, Access::Inherited)
}

pub(super) fn write_json_with_access(path: &Path, value: &impl Serialize, access: Access) -> Result<()> {
    let json = serde_json::to_string_pretty(value).in_file(path)? + "\n";
    replace_file(path, json.as_bytes(), access).map(drop).in_file(path)
}

pub(super) fn read_if_exists(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some).in_file(path),
    }
}

pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    read_if_exists(path)?.map(|bytes| serde_json::from_slice(&bytes).in_file(path)).transpose()
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_link_a_private_file_and_a_pipe_stay_what_they_are() {
        let folder = tempfile::tempdir().unwrap();
        let [private, link, pipe] = ["private", "link", "pipe"].map(|name| folder.path().join(name));
        fs::write(&private, "old").unwrap();
        fs::set_permissions(&private, fs::Permissions::from_mode(0o600)).unwrap();
        symlink("private", &link).unwrap();
        write_atomically(&link, b"new").unwrap();
        assert!(link.is_symlink() && fs::read(&private).unwrap() == b"new");
        assert_eq!(private.metadata().unwrap().permissions().mode() & 0o777, 0o600);

        assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        std::thread::scope(|scope| {
            scope.spawn(|| write_atomically(&pipe, b"through").unwrap());
            assert_eq!(fs::read(&pipe).unwrap(), b"through");
        });
        assert!(pipe.metadata().unwrap().file_type().is_fifo());
    }
}
