//! The reader of users' tables: plain lines, CSV, TSV, JSON, JSON Lines, `.xlsx` and Parquet.
//!
//! A [`Schema`] names the fields of one kind of table. [`TableFile`] detects the format, maps the columns to those
//! fields, and passes each [`Record`] to the caller.

mod columns;
mod csv_rows;
mod delimited;
mod grid;
mod header;
mod json;
mod parquet_file;
mod record;
mod schema;
mod texts;
mod workbook;

use std::path::{Path, PathBuf};

use bytes::Bytes;

use self::columns::ColumnResolver;
pub use self::columns::{ColumnMapping, TableOptions};
pub use self::record::Location;
pub(crate) use self::record::{Cell, Record, RecordError, RecordResult};
pub(crate) use self::schema::{FieldMatch, Headerless, Schema, find_prompt_field};
pub use self::texts::{Conversation, PromptRow, TextKind, TextRow};
use crate::Result;
use crate::error::InFile;
use crate::text_file::{decode, extension, read_bytes, refuse_fence};

/// The most that a workbook or a Parquet file may decompress to.
const MAX_DECOMPRESSED_BYTES: u64 = 1 << 30;
const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
const PARQUET_MAGIC: &[u8] = b"PAR1";
/// Of `.xls` files and of encrypted workbooks.
const COMPOUND_FILE_MAGIC: &[u8] = b"\xd0\xcf\x11\xe0";

type RecordCallback<'c> = dyn for<'r> FnMut(&Record<'r>) -> RecordResult<'r, ()> + 'c;

/// A file's content, read once so that the file may be a pipe.
pub struct TableFile {
    path: PathBuf,
    bytes: Bytes,
}

impl TableFile {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self { path: path.into(), bytes: read_bytes(path)?.into() })
    }

    /// The extension of `file_name` selects the format, as that of a path does.
    pub(crate) fn from_text(file_name: &str, text: &'static str) -> Self {
        Self { path: file_name.into(), bytes: text.into() }
    }

    pub fn decode_text(&self) -> Result<String> {
        decode(&self.bytes).in_file(&self.path)
    }

    /// Converts each record with `parse`. A table with no record is an error.
    pub(crate) fn parse_records<T>(
        &self,
        schema: &Schema,
        options: &TableOptions,
        mut parse: impl for<'r> FnMut(&Record<'r>) -> RecordResult<'r, T>,
    ) -> Result<Vec<T>> {
        let mut parsed = Vec::new();
        self.for_each_record(schema, options, |record| {
            schema.check_row_count(parsed.len() + 1)?;
            parsed.push(parse(record)?);
            Ok(())
        })?;
        if parsed.is_empty() { Err(format!("it holds no {}", schema.noun)).in_file(&self.path) } else { Ok(parsed) }
    }

    pub(crate) fn for_each_record(
        &self,
        schema: &Schema,
        options: &TableOptions,
        mut callback: impl for<'r> FnMut(&Record<'r>) -> RecordResult<'r, ()>,
    ) -> Result<()> {
        self.dispatch_format(&ColumnResolver::new(schema, options)?, &mut callback).in_file(&self.path)
    }

    fn dispatch_format(&self, resolver: &ColumnResolver, callback: &mut RecordCallback) -> Result<(), String> {
        let extension = extension(&self.path);
        if self.bytes.starts_with(ZIP_MAGIC) {
            return workbook::read_grid(&self.bytes, resolver)?.visit_records(resolver, callback);
        } else if self.bytes.starts_with(COMPOUND_FILE_MAGIC) {
            return Err("it is an .xls or a password-protected workbook; save it as .xlsx with no password".into());
        } else if self.bytes.starts_with(PARQUET_MAGIC) && (extension == "parquet" || self.bytes.contains(&0)) {
            return parquet_file::visit_records(self.bytes.clone(), resolver, callback);
        }

        let text = decode(&self.bytes)?;
        let has_json_extension = matches!(extension.as_str(), "json" | "jsonl" | "ndjson");
        let is_json = has_json_extension || json::starts_with_record(&text, resolver);
        if !is_json && delimited::is_plain_lines(&text, &extension, resolver) {
            return delimited::visit_lines(&text, resolver, callback);
        }
        refuse_fence(&text)?;
        if is_json {
            json::visit_records(&text, resolver, callback)
        } else {
            delimited::read_grid(&text, &extension, resolver)?.visit_records(resolver, callback)
        }
    }
}

fn check_decompressed_size(byte_count: u64) -> Result<(), String> {
    if byte_count > MAX_DECOMPRESSED_BYTES {
        return Err(format!("a table may decompress to up to {} MiB", MAX_DECOMPRESSED_BYTES >> 20));
    }
    Ok(())
}
