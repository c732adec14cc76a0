//! Writers of record files: a server's journal, and the file of `generate --record`.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use posology_lab::{Error, OutputKind, Result, write_private_file};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::Record;

/// The bytes that every record's line starts with.
const RECORD_PREFIX: &[u8] = br#"{"format_version":"#;
const RECORD_FILE: OutputKind = OutputKind { description: "a file of records", matches_content: starts_with_record };

/// A file that a server appends a record to as each reply ends.
pub struct Journal {
    path: PathBuf,
    file: Mutex<File>,
}

impl Journal {
    /// A new journal is readable only by its owner, because it holds the clients' prompts.
    pub fn open(path: &Path) -> io::Result<Self> {
        // Callers add the path to the message.
        RECORD_FILE.check_path(path, &[]).map_err(|error| match error {
            Error::File { reason, .. } => io::Error::other(reason),
            other => io::Error::other(other),
        })?;
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        Ok(Self { path: path.into(), file: options.create(true).append(true).open(path)?.into() })
    }

    pub(crate) fn add(&self, record: &Record) -> io::Result<()> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        // Another server may share the file, and may have crashed in the middle of a line.
        file.lock()?;
        let has_content = file.metadata().is_ok_and(|metadata| metadata.len() > 0);
        let has_torn_line = has_content && read_last_byte(&self.path).is_ok_and(|byte| byte != b'\n');
        let separator = if has_torn_line { "\n" } else { "" };
        let result = append_lines(&mut file, &format!("{separator}{}", record.line()));
        file.unlock().and(result)
    }
}

/// Writes one run's records as they are produced, to a file that only its owner can read.
pub struct RecordWriter {
    path: PathBuf,
    /// `None` until the first write, so that a run that fails before any reply keeps the previous records.
    file: Option<File>,
}

impl RecordWriter {
    /// Checks that `path` may be replaced, and writes nothing yet.
    pub fn new(path: &Path, input_paths: &[&Path]) -> Result<Self> {
        RECORD_FILE.check_path(path, input_paths)?;
        Ok(Self { path: path.into(), file: None })
    }

    /// Writes all of `records` or none. The first call replaces the file, and later calls append.
    pub fn write_records(&mut self, records: &[Record]) -> Result<()> {
        let lines: String = records.iter().map(Record::line).collect();
        match &mut self.file {
            Some(file) => append_lines(file, &lines)
                .map_err(|error| Error::File { path: self.path.clone(), reason: error.to_string() })?,
            None => self.file = Some(write_private_file(&self.path, lines.as_bytes())?),
        }
        Ok(())
    }
}

/// Truncates a partial write, such as a full disk leaves, so that the file ends with a whole line.
fn append_lines(file: &mut File, lines: &str) -> io::Result<()> {
    let length = file.metadata()?.len();
    file.write_all(lines.as_bytes()).inspect_err(|_| _ = file.set_len(length))
}

fn read_last_byte(path: &Path) -> io::Result<u8> {
    let (mut file, mut byte) = (File::open(path)?, [0]);
    file.seek(SeekFrom::End(-1))?;
    file.read_exact(&mut byte).map(|()| byte[0])
}

/// Whether `content` starts with a record, whole or torn.
fn starts_with_record(content: &mut dyn Read) -> bool {
    let mut prefix = Vec::new();
    if (&mut *content).take(RECORD_PREFIX.len() as u64).read_to_end(&mut prefix).is_err() {
        return false;
    }
    let mut deserializer = serde_json::Deserializer::from_reader(prefix.as_slice().chain(content));
    match HashMap::<String, IgnoredAny>::deserialize(&mut deserializer) {
        Ok(object) => ["format_version", "request", "response"].iter().all(|key| object.contains_key(*key)),
        Err(_) => RECORD_PREFIX.starts_with(&prefix),
    }
}
