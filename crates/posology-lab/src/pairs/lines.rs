//! llama.cpp's `positive.txt` and `negative.txt`: a text a line, with backslash escapes.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Pair, Text, check_count};
use crate::error::InFile;
use crate::text_file::{at, composed, tidy};
use crate::{Error, Result, read_text};

const NAMES: [&str; 2] = ["positive.txt", "negative.txt"];

/// Both files, if `path` is one of them or a folder.
pub(super) fn files(path: &Path) -> Option<[PathBuf; 2]> {
    let is_named = |path: &Path, name: &str| path.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name));
    let folder = match path.parent() {
        _ if path.is_dir() => path,
        Some(folder) if NAMES.iter().any(|name| is_named(path, name)) => folder,
        _ => return None,
    };
    Some(NAMES.map(|name| {
        let listed = fs::read_dir(Path::new(".").join(folder)).into_iter().flatten().flatten();
        let in_any_case = listed.map(|entry| folder.join(entry.file_name())).filter(|file| is_named(file, name));
        // Of several spellings, the one in lower case sorts last.
        if is_named(path, name) { path.into() } else { in_any_case.max().unwrap_or_else(|| folder.join(name)) }
    }))
}

pub(super) fn read([positive, negative]: &[PathBuf; 2]) -> Result<Vec<Pair>> {
    let (positives, negatives) = (texts(positive)?, texts(negative)?);
    let line = |texts: &[(usize, Text)], index: usize| texts.get(index).map_or(usize::MAX, |text| text.0);
    let last_line = |texts: &[(usize, Text)]| texts.last().map(|text| text.0);
    // Empty lines are skipped, as llama.cpp skips them, unless they look like gaps in files that go line by line.
    if positives.len() != negatives.len() || last_line(&positives) == last_line(&negatives) {
        let mut lines = (0..positives.len().max(negatives.len())).map(|i| (line(&positives, i), line(&negatives, i)));
        if let Some((ours, theirs)) = lines.find(|(ours, theirs)| ours != theirs) {
            let (has, lacks) = if ours < theirs { (positive, negative) } else { (negative, positive) };
            let counts = format!("there are {} positive and {} negative texts", positives.len(), negatives.len());
            let cause = format_args!("there is no text to go with this line of {}; {counts}", has.display());
            return Err(Error::file(lacks, at(ours.min(theirs), cause)));
        }
    }
    Ok(positives.into_iter().zip(negatives).map(|((_, positive), (_, negative))| Pair { positive, negative }).collect())
}

/// Each with its line.
fn texts(path: &Path) -> Result<Vec<(usize, Text)>> {
    let mut texts = Vec::new();
    for (number, line) in (1..).zip(read_text(path)?.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        check_count(texts.len() + 1).in_file(path)?;
        let text = unescape(&tidy(line)).map_err(|cause| Error::file(path, at(number, cause)))?;
        if text.trim().is_empty() {
            return Err(Error::file(path, at(number, "the text is blank")));
        }
        texts.push((number, Text::Plain(composed(&text))));
    }
    Ok(texts)
}

/// As in llama.cpp, a backslash that starts no escape stays.
fn unescape(line: &str) -> Result<String, String> {
    let (mut rest, mut bytes) = (line.as_bytes(), Vec::new());
    while let [first, after @ ..] = rest {
        let mut code = [0];
        let (byte, length) = match (first, after) {
            (b'\\', [b'n', ..]) => (b'\n', 2),
            (b'\\', [b'r', ..]) => (b'\r', 2),
            (b'\\', [b't', ..]) => (b'\t', 2),
            (b'\\', [mark @ (b'\'' | b'"' | b'\\'), ..]) => (*mark, 2),
            (b'\\', [b'x', high, low, ..]) if hex::decode_to_slice([*high, *low], &mut code).is_ok() => (code[0], 4),
            _ => (*first, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
    String::from_utf8(bytes).map_err(|_| "its \\x escapes are not UTF-8".into())
}
