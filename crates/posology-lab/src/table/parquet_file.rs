//! Records in Parquet. Values are converted to JSON, so that lists and structs read as they do in JSON Lines.

use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::columns::ColumnResolver;
use super::{Location, Record, RecordCallback, check_decompressed_size};

pub(super) fn visit_records(
    bytes: Bytes,
    resolver: &ColumnResolver,
    callback: &mut RecordCallback,
) -> Result<(), String> {
    let reader = run_decoder(|| SerializedFileReader::new(bytes))?;
    let metadata = reader.metadata();
    resolver.schema.check_row_count(usize::try_from(metadata.file_metadata().num_rows()).unwrap_or(usize::MAX))?;
    let mut declared_bytes = 0_u64;
    for column in metadata.row_groups().iter().flat_map(|group| group.columns()) {
        declared_bytes = declared_bytes.saturating_add(column.uncompressed_size().unsigned_abs());
        check_decompressed_size(declared_bytes)?;
        let codec = column.compression();
        if !matches!(
            codec,
            Compression::UNCOMPRESSED | Compression::SNAPPY | Compression::ZSTD(_) | Compression::GZIP(_)
        ) {
            let codec_name = codec.to_string();
            let codec_name = codec_name.split('(').next().unwrap_or_default();
            return Err(format!("it is compressed with {codec_name}; write it with snappy, zstd or gzip"));
        }
    }

    let mut rows = run_decoder(|| reader.get_row_iter(None))?;
    // Dictionary encoding can repeat a long text in every row, whatever size the metadata declares.
    let (mut decoded_bytes, mut row_count) = (0, 0);
    while let Some(columns) = run_decoder(|| rows.next().map(|row| convert_row(row?)).transpose())? {
        row_count += 1;
        decoded_bytes += columns.iter().map(|(_, json)| json.get().len() as u64).sum::<u64>();
        check_decompressed_size(decoded_bytes)?;
        let location = Location::Row(row_count);
        let entries = columns.iter().map(|(name, json)| (name.as_str().into(), &**json));
        callback(&Record::from_entries(location, entries, resolver))
            .map_err(|error| location.prefix_message(error.message))?;
    }
    Ok(())
}

/// The `parquet` crate panics on some damaged files, and on column types that its row reader lacks.
fn run_decoder<T>(decode: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(result) => result.map_err(|error| format!("it is not a readable Parquet file: {:.200}", error.to_string())),
        Err(_) => {
            Err("it is not a readable Parquet file: it is damaged, or has a column of an unsupported type".into())
        }
    }
}

fn convert_row(row: parquet::record::Row) -> Result<Vec<(String, Box<RawValue>)>, ParquetError> {
    let convert_column = |(name, field): (String, Field)| to_raw_value(&convert_field(&field)).map(|json| (name, json));
    let columns: Result<_, _> = row.into_columns().into_iter().map(convert_column).collect();
    columns.map_err(|error: serde_json::Error| ParquetError::General(error.to_string()))
}

fn convert_field(field: &Field) -> Value {
    match field {
        Field::Str(text) => text.as_str().into(),
        // Older writers store strings with no annotation. Other binary data, such as an image, is not text.
        Field::Bytes(bytes) => str::from_utf8(bytes.data()).ok().into(),
        Field::ListInternal(list) => list.elements().iter().map(convert_field).collect(),
        Field::Group(row) => row.get_column_iter().map(|(name, field)| (name.clone(), convert_field(field))).collect(),
        Field::MapInternal(map) => {
            let format_key = |key: &Field| if let Field::Str(text) = key { text.clone() } else { key.to_string() };
            map.entries().iter().map(|(key, field)| (format_key(key), convert_field(field))).collect()
        }
        // pandas writes a missing value as NaN, which becomes null.
        Field::Float(number) => (*number).into(),
        Field::Double(number) => (*number).into(),
        // Null, booleans and integers display as JSON. Dates and times stay text.
        other => {
            let text = other.to_string();
            text.parse().unwrap_or(Value::String(text))
        }
    }
}
