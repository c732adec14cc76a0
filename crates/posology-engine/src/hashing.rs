//! Hashing files that are too large to read into memory.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use sha2::Digest;

use crate::Progress;

/// Feeds a file to `hasher`, and returns the digest in hexadecimal. Progress is reported under the name `task`.
pub fn hash_file(mut hasher: impl Digest, path: &Path, task: &str, progress: &Progress) -> io::Result<String> {
    let (mut file, mut buffer) = (File::open(path)?, vec![0; 1 << 18]);
    let (size, mut hashed_bytes) = (file.metadata()?.len(), 0);
    while let byte_count @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..byte_count]);
        hashed_bytes += byte_count as u64;
        progress.bytes(task, hashed_bytes, size);
    }
    Ok(hex::encode(hasher.finalize()))
}
