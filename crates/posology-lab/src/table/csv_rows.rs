//! Parses delimited text into rows with `csv`, and verifies each cell against its source.
//!
//! `csv` rejects nothing: it drops the quotes of `"No," she said`, lets an unclosed quote take the rest of the file,
//! and does not see the quotes of `a, "b, c"`. At such a cell, the reader is moved to where parsing can go on.

use std::io::Cursor;

use csv::{Position, Reader, ReaderBuilder, StringRecord};

use super::Location;
use super::grid::Row;
use crate::text_file::tidy;

/// Each seek parses the rest of the row again, so this bounds the time for a row.
const MAX_SEEKS_PER_ROW: usize = 1024;
const UNCLOSED_QUOTE: &str = "a quoted cell does not end at its quote; write a quote inside it as \"\"";
const QUOTE_SPANS_ROWS: &str = "a quote that opens here runs over other rows; close it, or write it twice";
const TOO_MANY_SEEKS: &str = "too many cells have a stray quote, or a space before their quote";

/// Parses up to `row_limit` non-empty rows of `text`, whose line ends are `\n`.
pub(super) fn parse_rows(text: &str, delimiter: u8, row_limit: usize) -> Vec<Row> {
    let reader =
        ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(Cursor::new(text));
    let mut parser = RowParser { text, delimiter: delimiter.into(), reader, record: StringRecord::new(), offset: 0 };
    let (mut rows, mut line) = (Vec::new(), 1);
    while rows.len() < row_limit && parser.offset < text.len() {
        let (start, mut row) = (parser.offset, Row::new(Location::Line(line)));
        parser.fill_row(&mut row);
        line += text[start..parser.offset].matches('\n').count();
        if !row.cells.is_empty() {
            rows.push(row);
        }
    }
    rows
}

struct RowParser<'t> {
    text: &'t str,
    delimiter: char,
    reader: Reader<Cursor<&'t str>>,
    record: StringRecord,
    /// The byte offset of the next cell.
    offset: usize,
}

impl RowParser<'_> {
    fn fill_row(&mut self, row: &mut Row) {
        let terminators = [self.delimiter, '\n'];
        for _ in 0..MAX_SEEKS_PER_ROW {
            self.read_record();
            for parsed in &self.record {
                let source = &self.text[self.offset..];
                let unpadded = source.trim_start_matches(' ');
                let is_quoted = unpadded.starts_with('"');
                if is_quoted && unpadded.len() < source.len() {
                    self.offset += source.len() - unpadded.len();
                    break;
                }
                let rest = if is_quoted { strip_quoted(source, parsed) } else { source.strip_prefix(parsed) };
                let verified_rest = rest.filter(|rest| rest.is_empty() || rest.starts_with(terminators));
                let (cell, rest) = match verified_rest {
                    Some(rest) => (parsed, rest),
                    None => source.split_at(source.find(terminators).unwrap_or(source.len())),
                };
                if self.delimiter == '\t' && cell.contains('\t') && cell.contains('\n') {
                    row.quoting_error = Some(QUOTE_SPANS_ROWS);
                // TSV is often written with no quoting, so there a stray quote is a character.
                } else if self.delimiter != '\t' && is_quoted && verified_rest.is_none() {
                    row.quoting_error = Some(UNCLOSED_QUOTE);
                }
                append_cell(row, cell);
                self.offset = self.text.len() - rest.len().saturating_sub(1);
                if !rest.starts_with(self.delimiter) {
                    return;
                } else if verified_rest.is_none() {
                    break;
                }
            }
        }
        row.quoting_error = Some(TOO_MANY_SEEKS);
        let rest = self.text[self.offset..].split_once('\n').map_or("", |(_, rest)| rest);
        self.offset = self.text.len() - rest.len();
    }

    /// Reads the cells from `offset` to the end of the row. There is at least one.
    fn read_record(&mut self) {
        let mut position = Position::new();
        position.set_byte(self.offset as u64);
        // `csv` would skip a line end here, which follows an empty last cell.
        let is_read = !self.text[self.offset..].starts_with('\n')
            && self.reader.seek(position).and_then(|()| self.reader.read_record(&mut self.record)).unwrap_or(false);
        if !is_read {
            self.record.clear();
            self.record.push_field("");
        }
    }
}

/// Returns the text after a quoted cell and its trailing spaces, or `None` unless `source` starts with `cell` in quotes.
fn strip_quoted<'t>(source: &'t str, cell: &str) -> Option<&'t str> {
    // `csv` appends the spaces after the closing quote to the cell.
    let escaped = cell.trim_end_matches(' ').replace('"', "\"\"");
    let after_text = source.strip_prefix('"')?.strip_prefix(&escaped)?;
    Some(after_text.trim_start_matches(' ').strip_prefix('"')?.trim_start_matches(' '))
}

fn append_cell(row: &mut Row, cell: &str) {
    if row.column_count > 0 {
        row.is_prose = cell.starts_with(' ') && (row.is_prose || row.column_count == 1);
    }
    let text = tidy(cell);
    if !text.is_empty() {
        row.cells.push((row.column_count, text));
    }
    row.column_count += 1;
}
