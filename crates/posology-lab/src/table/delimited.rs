//! Tells CSV, TSV and plain lines apart.

use std::cmp::Reverse;

use super::columns::ColumnResolver;
use super::csv_rows::parse_rows;
use super::grid::{Grid, GridFormat, Row, get_row_limit};
use super::header::{find_header, has_only_labels};
use super::schema::Headerless;
use super::{Cell, Location, Record, RecordCallback};
use crate::text_file::tidy;

/// In order of preference.
const DELIMITERS: [u8; 3] = *b"\t,;";
/// The rows from which the delimiter is detected.
const SAMPLE_ROW_COUNT: usize = 1000;

/// Whether each line of `text` is one text, whatever delimiters and quotes it has.
pub(super) fn is_plain_lines(text: &str, extension: &str, resolver: &ColumnResolver) -> bool {
    let Headerless::Lines(_) = resolver.schema.headerless else { return false };
    if matches!(extension, "csv" | "tsv") || (!resolver.mappings.is_empty() && !resolver.options.is_shared) {
        return false;
    }
    // A pipe has no extension, and a spreadsheet saves TSV as `.txt`, so an unmistakable header makes it a table.
    let first_line = text.trim_start().lines().next().unwrap_or_default();
    let min_column_count = if extension == "txt" { 2 } else { 1 };
    !DELIMITERS.into_iter().any(|delimiter| {
        let rows = parse_rows(first_line, delimiter, 1);
        find_header(&rows, resolver).is_some()
            && rows[0].column_count >= min_column_count
            && !rows[0].is_prose
            && has_only_labels(&rows[0], 2)
    })
}

pub(super) fn visit_lines(text: &str, resolver: &ColumnResolver, callback: &mut RecordCallback) -> Result<(), String> {
    let field = resolver.schema.required_fields[0][0];
    for (number, line) in (1..).zip(text.lines().map(tidy)).filter(|(_, line)| !line.is_empty()) {
        let location = Location::Line(number);
        callback(&Record::from_cell(location, field, Cell::Text(&line), resolver))
            .map_err(|error| location.prefix_message(error.message))?;
    }
    Ok(())
}

pub(super) fn read_grid(text: &str, extension: &str, resolver: &ColumnResolver) -> Result<Grid, String> {
    let (text, delimiter) = match text.as_bytes() {
        // Excel's directive. The line end stays, so that lines keep their numbers.
        [b's', b'e', b'p', b'=', delimiter, b'\n', ..] if *delimiter != b'"' => (&text[5..], *delimiter),
        _ => (text, detect_delimiter(text, extension, resolver)?),
    };
    let format = if delimiter == b'\t' && extension != "csv" { GridFormat::Tsv } else { GridFormat::Csv };
    Ok(Grid { rows: parse_rows(text, delimiter, get_row_limit(resolver)), format })
}

fn detect_delimiter(text: &str, extension: &str, resolver: &ColumnResolver) -> Result<u8, String> {
    let samples = DELIMITERS.map(|delimiter| (delimiter, parse_rows(text, delimiter, SAMPLE_ROW_COUNT)));
    // Names ignore punctuation, so `,prompt` is also a header of one column. The widest reading is the right one.
    let headers =
        samples.iter().filter_map(|(delimiter, rows)| Some((*delimiter, &rows[find_header(rows, resolver)?])));
    let header = headers.min_by_key(|(_, header)| (header.location.get_number(), Reverse(header.column_count)));
    if let Some((delimiter, _)) = header.filter(|(_, header)| header.column_count > 1) {
        return Ok(delimiter);
    }

    let [(_, tab_rows), comma_sample, semicolon_sample] = &samples;
    let tab_split_count = tab_rows.iter().filter(|row| row.quoting_error.is_some() || row.cells.len() > 1).count();
    let is_single_field = matches!(resolver.schema.headerless, Headerless::Lines(_));
    if 2 * tab_split_count > tab_rows.len() || (extension == "tsv" && (tab_split_count > 0 || is_single_field)) {
        return Ok(b'\t');
    }
    // "Yes, please" is one text, unless the file claims to be CSV and must have several columns.
    let splits_prose = extension == "csv" && (!is_single_field || !resolver.mappings.is_empty()) && header.is_none();
    let is_split = |row: &&Row| row.quoting_error.is_none() && row.cells.len() > 1 && (splits_prose || !row.is_prose);
    let fits_schema = |row: &&Row| row.cells.len() == resolver.schema.get_positional_fields(row.cells.len()).len();
    let [comma_score, semicolon_score] = [comma_sample, semicolon_sample].map(|(_, rows)| {
        (rows.iter().filter(is_split).count(), rows.iter().filter(is_split).filter(fits_schema).count())
    });
    let Some(first) = tab_rows.first() else { return Ok(b'\t') };
    match comma_score.max(semicolon_score) {
        (0, _) if is_single_field || tab_split_count > 0 => Ok(b'\t'),
        (0, _) => Err(first.location.prefix_message(format_args!(
            "there is one column, and {} need the columns {}",
            resolver.schema.noun,
            resolver.schema.required_fields.iter().map(|group| group[0]).collect::<Vec<_>>().join(", ")
        ))),
        _ if comma_score == semicolon_score && resolver.options.no_header => Err(first
            .location
            .prefix_message("either , or ; could be the separator; add a header, or a first line such as sep=;")),
        _ => Ok(if comma_score >= semicolon_score { b',' } else { b';' }),
    }
}
