//! Reading a file that a user saved. Each is read once, so that it may be a pipe.

mod parsing;

use std::fs::File;
use std::io::Read;
use std::path::Path;

pub(crate) use self::parsing::{at, composed, line_of, plain_name, refuse_fence, tidy};
use crate::Result;
use crate::error::InFile;

pub(crate) const MAX_BYTES: usize = 256 << 20;

pub(crate) fn check_size(bytes: &[u8]) -> Result<(), String> {
    if bytes.len() > MAX_BYTES { Err(format!("a file may have up to {} MiB", MAX_BYTES >> 20)) } else { Ok(()) }
}

pub(crate) fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)).in_file(path)?;
    check_size(&bytes).in_file(path)?;
    Ok(bytes)
}

/// Takes UTF-8, or UTF-16 with a byte order mark. Every kind of line end becomes `\n`.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.into_owned() };
    match if is_malformed { text.find(['\0', char::REPLACEMENT_CHARACTER]) } else { text.find('\0') } {
        None => Ok(text),
        Some(at) => Err(format!("line {} is not UTF-8 text; save the file as UTF-8", line_of(&text, &text[at..]))),
    }
}

/// Reads UTF-8 or UTF-16, with `\n` for every kind of line end.
pub fn read_text(path: &Path) -> Result<String> {
    decode(&read_bytes(path)?).in_file(path)
}

/// As [`read_text`], with accents composed, as a model expects them and some systems do not save them.
pub(crate) fn read_composed(path: &Path) -> Result<String> {
    Ok(composed(&read_text(path)?))
}

/// In lower case, and empty if there is none.
pub(crate) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}
