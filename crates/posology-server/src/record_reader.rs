//! Reads a record file one record at a time, so that memory does not grow with the file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use posology_lab::{Error, Result};
use serde_json::Value;

use crate::Record;
use crate::record::FORMAT_VERSION;

const MAX_RECORD_BYTES: usize = 1 << 30;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct RecordReader {
    path: PathBuf,
    reader: BufReader<DecodeReaderBytes<File, Vec<u8>>>,
    line_count: usize,
    record_count: usize,
    bytes_read: u64,
    skipped_lines: Vec<usize>,
}

impl RecordReader {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(|error| Error::File { path: path.into(), reason: error.to_string() })?;
        Ok(Self {
            path: path.into(),
            reader: BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).build(file)),
            line_count: 0,
            record_count: 0,
            bytes_read: 0,
            skipped_lines: Vec::new(),
        })
    }

    pub fn bytes_read(&self) -> u64 {
        self.bytes_read
    }

    /// The one-based numbers of the lines read so far that were not valid JSON, such as one that a crash tore.
    pub fn skipped_lines(&self) -> &[usize] {
        &self.skipped_lines
    }

    /// Returns `None` at the end of the file. A file with no record is an error.
    pub fn read_record(&mut self) -> Result<Option<Record>> {
        self.parse_next_record().map_err(|reason| Error::File { path: self.path.clone(), reason })
    }

    fn parse_next_record(&mut self) -> Result<Option<Record>, String> {
        loop {
            let line = self.line_count + 1;
            let entry = self.read_entry().map_err(|error| format!("line {line}: {error}"))?;
            if entry.is_empty() && self.record_count == 0 {
                return Err("it holds no whole record from `--record` or `--journal`".into());
            } else if entry.is_empty() {
                return Ok(None);
            } else if entry.trim_ascii().is_empty() {
                continue;
            }
            let Ok(mut json) = serde_json::from_slice::<Value>(entry.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&entry))
            else {
                self.skipped_lines.push(line);
                continue;
            };
            if json["format_version"].as_u64().is_some_and(|version| version > FORMAT_VERSION.into()) {
                return Err(format!("line {line} was written by a later Posology; upgrade"));
            }
            self.record_count += 1;
            pin_feedback_range(&mut json);
            return serde_json::from_value(json)
                .map(Some)
                .map_err(|error| format!("line {line} is not a record from `--record` or `--journal`: {error}"));
        }
    }

    /// Reads one line, with the continuation lines of a pretty-printed record.
    fn read_entry(&mut self) -> io::Result<Vec<u8>> {
        let mut entry = Vec::new();
        loop {
            let remaining_bytes = MAX_RECORD_BYTES + 1 - entry.len();
            self.bytes_read += self.reader.by_ref().take(remaining_bytes as u64).read_until(b'\n', &mut entry)? as u64;
            self.line_count += 1;
            if entry.len() > MAX_RECORD_BYTES {
                return Err(io::Error::other(format!("a record may have up to {} MiB", MAX_RECORD_BYTES >> 20)));
            }
            if !matches!(self.reader.fill_buf()?.first(), Some(b' ' | b'\t' | b'}')) {
                return Ok(entry);
            }
        }
    }
}

/// Copies each adaptive vector's `baseline` and `pole` from the response, for a record whose request lacks them.
fn pin_feedback_range(record: &mut Value) {
    let applied = record["response"]["steering"]["applied"].as_array().cloned().unwrap_or_default();
    let specs = record.pointer_mut("/request/steering/vectors").and_then(Value::as_array_mut);
    for (spec, applied) in specs.into_iter().flatten().zip(&applied) {
        for key in ["baseline", "pole"] {
            if spec["mode"] == "adaptive" && spec[key].is_null() {
                spec[key] = applied["adaptive"][key].clone();
            }
        }
    }
}
