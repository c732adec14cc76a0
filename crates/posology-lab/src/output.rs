//! The checks that keep a command's output from replacing an input, a store's file or a file of another kind.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use crate::error::InFile;
use crate::store::{find_owning_store, is_stream_path};
use crate::text_file::MAX_BYTES;
use crate::{Error, Result};

/// A kind of file that a command writes.
#[derive(Clone, Copy)]
pub struct OutputKind {
    /// A noun phrase for error messages, such as "a vector file".
    pub description: &'static str,
    /// Whether existing content is of this kind, and so may be replaced.
    pub matches_content: fn(&mut dyn Read) -> bool,
}

impl OutputKind {
    /// Rejects `path` if it is one of `input_paths`, belongs to a store, or holds content of another kind.
    /// An empty file, a device, a pipe and an open stream are accepted.
    pub fn check_path(self, path: &Path, input_paths: &[&Path]) -> Result<()> {
        let reject = |reason: String| Err(Error::file(path, format!("{reason}; choose another output path")));
        let metadata = match fs::metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            metadata => Some(metadata.in_file(path)?),
        };
        if metadata.as_ref().is_some_and(fs::Metadata::is_dir) {
            return reject("it is a directory".into());
        }
        if is_stream_path(path) || metadata.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            return Ok(());
        }
        if let Some(root) = find_owning_store(&resolve_path(path).in_file(path)?) {
            return reject(format!("this path belongs to the store {}", root.display()));
        }
        // Comparing opens both files, which would block on an input that is a named pipe.
        let mut input_files = input_paths.iter().filter(|input| input.is_file());
        if let Some(input) = input_files.find(|input| same_file::is_same_file(input, path).unwrap_or(false)) {
            return reject(format!("the output would replace the input {}", input.display()));
        }
        if metadata.is_some_and(|metadata| metadata.len() > 0) {
            let mut content = BufReader::new(File::open(path).in_file(path)?).take(MAX_BYTES as u64);
            if !(self.matches_content)(&mut content) {
                return reject(format!("the file exists and is not {}, so it is not overwritten", self.description));
            }
        }
        Ok(())
    }
}

/// Returns the absolute path with symbolic links resolved. The file need not exist.
fn resolve_path(path: &Path) -> io::Result<PathBuf> {
    let absolute = std::path::absolute(path)?;
    let resolve_ancestor = |ancestor: &Path| {
        let missing_components = absolute.strip_prefix(ancestor).ok()?.components();
        Some(ancestor.canonicalize().ok()?.components().chain(missing_components).collect())
    };
    let resolved = absolute.ancestors().find_map(resolve_ancestor);
    Ok(resolved.unwrap_or(absolute))
}
