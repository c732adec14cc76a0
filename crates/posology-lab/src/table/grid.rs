//! Turns rows of cells, from delimited text or a workbook, into records.

use std::collections::BTreeSet;

use super::columns::{ColumnResolver, FieldIndices, find_column, format_names};
use super::header::{find_header, is_header, list_possible_names, starts_with_unknown_header};
use super::schema::Headerless;
use super::{Cell, Location, Record, RecordCallback};
use crate::text_file::plain_name;

const QUOTING_HINT: &str = "put quotes around a text with a separator in it";

/// A row with at least one non-empty cell.
pub(super) struct Row {
    pub(super) location: Location,
    /// The non-empty cells, each with its column index, in ascending order.
    pub(super) cells: Vec<(usize, String)>,
    /// The number of cells in a delimited row, including empty ones.
    pub(super) column_count: usize,
    /// Every delimiter has a space after it, as a comma has in a sentence.
    pub(super) is_prose: bool,
    pub(super) quoting_error: Option<&'static str>,
    /// Workbook cells that hold an error such as `#N/A`.
    pub(super) formula_error_columns: Vec<usize>,
}

impl Row {
    pub(super) fn new(location: Location) -> Self {
        Self {
            location,
            cells: Vec::new(),
            column_count: 0,
            is_prose: false,
            quoting_error: None,
            formula_error_columns: Vec::new(),
        }
    }

    pub(super) fn iter_texts(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(|(_, text)| text.as_str())
    }

    fn get_text(&self, column: usize) -> &str {
        self.cells.binary_search_by_key(&column, |(column, _)| *column).map_or("", |index| &self.cells[index].1)
    }

    /// The number of columns up to the last non-empty cell.
    fn get_filled_width(&self) -> usize {
        self.cells.last().map_or(0, |(column, _)| column + 1)
    }

    fn check_quoting(&self) -> Result<(), String> {
        self.quoting_error.map_or(Ok(()), |error| Err(self.location.prefix_message(error)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum GridFormat {
    Csv,
    /// The only format that may lack a header without `--no-header`.
    Tsv,
    Workbook,
}

pub(super) struct Grid {
    pub(super) rows: Vec<Row>,
    pub(super) format: GridFormat,
}

/// The number of rows at which a reader stops: the schema's limit, with room for titles and repeated headers.
pub(super) fn get_row_limit(resolver: &ColumnResolver) -> usize {
    resolver.schema.max_row_count + resolver.schema.max_row_count / 100 + 100
}

impl Grid {
    pub(super) fn visit_records(&self, resolver: &ColumnResolver, callback: &mut RecordCallback) -> Result<(), String> {
        if self.rows.len() >= get_row_limit(resolver) {
            resolver.schema.check_row_count(self.rows.len())?;
        }
        match find_header(&self.rows, resolver) {
            Some(header_index) => self.visit_with_header(header_index, resolver, callback),
            None if self.rows.is_empty() => Ok(()),
            None => self.visit_without_header(resolver, callback),
        }
    }

    fn visit_with_header(
        &self,
        header_index: usize,
        resolver: &ColumnResolver,
        callback: &mut RecordCallback,
    ) -> Result<(), String> {
        let (titles, header) = (&self.rows[..header_index], &self.rows[header_index]);
        let names: Vec<_> = header.iter_texts().collect();
        let mut fields = resolver.resolve_names(&names).map_err(|error| header.location.prefix_message(error))?;
        for (_, index) in &mut fields {
            *index = header.cells[*index].0;
        }
        check_titles(titles, header, &fields, resolver)?;

        for row in &self.rows[header_index + 1..] {
            // Files that were concatenated keep their headers.
            if is_header(row, resolver) {
                if row.iter_texts().map(plain_name).eq(header.iter_texts().map(plain_name)) {
                    continue;
                }
                // With one required field, a single known name is more likely a text.
                if row.iter_texts().filter(|text| resolver.match_field(text).is_some()).count() > 1 {
                    let message =
                        format!("this row looks like a header, and differs from the one on {}", header.location);
                    return Err(row.location.prefix_message(message));
                }
            }
            row.check_quoting()?;
            // An unquoted delimiter shifts the cells after it, perhaps into a column that is ignored.
            let is_shifted = names.len() > fields.len() && row.column_count > header.column_count;
            if self.format != GridFormat::Workbook && (is_shifted || row.get_filled_width() > header.get_filled_width())
            {
                return Err(row
                    .location
                    .prefix_message(format!("this row has more cells than the header names; {QUOTING_HINT}")));
            }
            visit_row(row, Some(header), &fields, resolver, callback)?;
        }
        Ok(())
    }

    fn visit_without_header(&self, resolver: &ColumnResolver, callback: &mut RecordCallback) -> Result<(), String> {
        let first = &self.rows[0];
        let is_validated = matches!(resolver.schema.headerless, Headerless::Validated(_));
        if !resolver.options.no_header {
            self.check_header_is_absent(resolver).map_err(|error| first.location.prefix_message(error))?;
        }
        self.rows.iter().try_for_each(Row::check_quoting)?;
        if resolver.options.no_header && !resolver.mappings.is_empty() {
            let fields = resolver.resolve_numbers()?;
            return self.rows.iter().try_for_each(|row| visit_row(row, None, &fields, resolver, callback));
        }

        let text_columns = if is_validated { Vec::new() } else { self.find_text_columns(resolver)? };
        for (row_index, row) in self.rows.iter().enumerate() {
            let columns = if is_validated { (0..row.get_filled_width()).collect() } else { text_columns.clone() };
            let field_names = resolver.schema.get_positional_fields(columns.len());
            let expected_count = resolver.schema.required_fields.len();
            if row.cells.len() < expected_count {
                let message =
                    format!("expected at least {expected_count} non-empty cells, and found {}", row.cells.len());
                return Err(row.location.prefix_message(message));
            } else if columns.len() > field_names.len() {
                return Err(describe_extra_columns(row, &field_names, resolver));
            }
            let fields: FieldIndices = field_names.into_iter().zip(columns).collect();
            let could_be_header = row_index == 0 && !resolver.options.no_header;
            visit_row(row, None, &fields, resolver, callback).map_err(|error| match could_be_header {
                true => format!("{error}; {}", format_header_hint(resolver)),
                false => error,
            })?;
        }
        Ok(())
    }

    /// Rejects a table whose first row may be a header with unknown names.
    fn check_header_is_absent(&self, resolver: &ColumnResolver) -> Result<(), String> {
        let names: Vec<_> = self.rows[0].iter_texts().collect();
        if !resolver.options.is_shared {
            resolver.mappings.iter().try_for_each(|(_, column)| find_column(&names, column).map(drop))?;
        }
        let (is_tsv, hint) = (self.format == GridFormat::Tsv, format_header_hint(resolver));
        if is_tsv && resolver.mappings.is_empty() && matches!(resolver.schema.headerless, Headerless::Validated(_)) {
            return Ok(());
        }
        let possible_names = list_possible_names(&self.rows[0], resolver);
        let is_required = |field| resolver.schema.required_fields.iter().any(|group| group.contains(&field));
        let has_known_name = possible_names.iter().any(|name| {
            resolver.is_mapped_column(name)
                || resolver.match_field(name).is_some_and(|matched| matched.rank == 0 && is_required(matched.field))
        });
        match resolver.find_missing_field(&possible_names) {
            Some(field) if has_known_name => Err(format!("the header has no column named {field}; {hint}")),
            _ if is_tsv && !starts_with_unknown_header(&self.rows, resolver) => Ok(()),
            _ => Err(format!(
                "the first row ({}) names no known column, and could be a header or data; {hint}",
                format_names(&names)
            )),
        }
    }

    /// Returns the indices of the non-empty columns, each of which must be a field.
    fn find_text_columns(&self, resolver: &ColumnResolver) -> Result<Vec<usize>, String> {
        let (field_names, mut columns) = (resolver.schema.get_positional_fields(0), BTreeSet::new());
        for row in &self.rows {
            columns.extend(row.cells.iter().map(|(column, _)| *column));
            if columns.len() > field_names.len() {
                return Err(describe_extra_columns(row, &field_names, resolver));
            }
        }
        let is_numeric = |column: &&usize| self.rows.iter().all(|row| row.get_text(**column).parse::<i64>().is_ok());
        if columns.len() > 1 && columns.iter().filter(is_numeric).count() == 1 {
            let message = format!("one column holds only numbers; expected texts for {}", field_names.join(", "));
            return Err(self.rows[0].location.prefix_message(message));
        }
        Ok(columns.into_iter().collect())
    }
}

fn format_header_hint(resolver: &ColumnResolver) -> String {
    format!(
        "if this row is a header, give {}; if it is data, give --no-header",
        resolver.format_columns_example("NAME")
    )
}

fn describe_extra_columns(row: &Row, field_names: &[&str], resolver: &ColumnResolver) -> String {
    row.location.prefix_message(format_args!(
        "there are more columns than the expected {} ({}); add a header, give --no-header {}, or {QUOTING_HINT}",
        field_names.len(),
        field_names.join(", "),
        resolver.format_columns_example("NUMBER"),
    ))
}

/// Rejects a possible record directly above the header, which would be lost. An empty row marks the end of a title.
fn check_titles(titles: &[Row], header: &Row, fields: &FieldIndices, resolver: &ColumnResolver) -> Result<(), String> {
    let could_be_record = |row: &Row| {
        let is_filled =
            |field: &&str| fields.iter().any(|(name, column)| name == field && !row.get_text(*column).is_empty());
        row.quoting_error.is_none()
            && row.cells.len() >= header.cells.len().min(2)
            && resolver.schema.required_fields.iter().all(|group| group.iter().any(is_filled))
    };
    let is_adjacent =
        |(title, distance): &(&Row, usize)| title.location.get_number() + distance == header.location.get_number();
    let adjacent_titles = titles.iter().rev().zip(1..).take_while(is_adjacent);
    match adjacent_titles.filter(|(title, _)| could_be_record(title)).last() {
        Some((title, _)) => Err(title.location.prefix_message(format_args!(
            "this row, above the header on {}, could be data or a title; put an empty row under a title, or move the \
             header to the top",
            header.location
        ))),
        None => Ok(()),
    }
}

/// The indices in `fields` are those of the table's columns.
fn visit_row(
    row: &Row,
    header: Option<&Row>,
    fields: &FieldIndices,
    resolver: &ColumnResolver,
    callback: &mut RecordCallback,
) -> Result<(), String> {
    if let Some((field, column)) = fields.iter().find(|(_, column)| row.formula_error_columns.contains(column)) {
        return Err(row.location.prefix_message(format!("the {field} is the formula error {}", row.get_text(*column))));
    }
    let get_name = |column: usize| header.map_or("", |header| header.get_text(column));
    let is_named_extra =
        |column: &usize| !get_name(*column).is_empty() && fields.iter().all(|field| field.1 != *column);
    let extra_columns = row.cells.iter().map(|(column, _)| *column).filter(is_named_extra);
    let columns = fields.iter().map(|(_, column)| *column).chain(extra_columns);
    let record = Record {
        location: row.location,
        columns: columns.map(|column| (get_name(column).into(), Cell::Text(row.get_text(column)))).collect(),
        fields: Ok(fields.iter().enumerate().map(|(index, (field, _))| (*field, index)).collect()),
        resolver,
    };
    callback(&record).map_err(|error| row.location.prefix_message(error.message))
}
