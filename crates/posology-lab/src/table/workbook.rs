//! The rows of an `.xlsx` workbook's sheet.

use std::io::Cursor;

use calamine::{Data, Reader, SheetType, SheetVisible, Xlsx, XlsxError};
use rawzip::ZipArchive;

use super::columns::{ColumnResolver, format_names};
use super::grid::{Grid, GridFormat, Row, get_row_limit};
use super::header::{MAX_HEADER_ROWS, find_header};
use super::{Location, check_decompressed_size};
use crate::text_file::tidy;

type Workbook<'a> = Xlsx<Cursor<&'a [u8]>>;

pub(super) fn read_grid(bytes: &[u8], resolver: &ColumnResolver) -> Result<Grid, String> {
    // Opening a workbook loads all of its shared strings. `Xlsx::new` reports an unreadable archive.
    if let Ok(archive) = ZipArchive::from_slice(bytes) {
        let sizes = archive.entries().map_while(Result::ok).map(|entry| entry.uncompressed_size_hint());
        check_decompressed_size(sizes.fold(0, u64::saturating_add))?;
    }
    let mut workbook = Xlsx::new(Cursor::new(bytes)).map_err(describe_error)?;
    let rows = match select_sheet(&mut workbook, resolver)? {
        Some(sheet) => read_rows(&mut workbook, &sheet, get_row_limit(resolver))?,
        None => Vec::new(),
    };
    Ok(Grid { rows, format: GridFormat::Workbook })
}

fn describe_error(error: XlsxError) -> String {
    format!("it is not a readable .xlsx workbook: {error}")
}

/// Selects the sheet of `--sheet`, else the only visible sheet with content, else the only one with a header.
fn select_sheet(workbook: &mut Workbook, resolver: &ColumnResolver) -> Result<Option<String>, String> {
    let mut sheets = workbook.sheets_metadata().to_vec();
    sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
    let sheet_list = format_names(&sheets.iter().map(|sheet| sheet.name.as_str()).collect::<Vec<_>>());
    if let Some(requested) = &resolver.options.sheet {
        let sheet = sheets.into_iter().find(|sheet| sheet.name.to_lowercase() == requested.to_lowercase());
        let sheet = sheet.ok_or_else(|| format!("--sheet names {requested:?}, but the sheets are {sheet_list}"))?;
        return Ok(Some(sheet.name));
    }
    let (mut with_content, mut with_header) = (Vec::new(), Vec::new());
    for sheet in sheets.into_iter().filter(|sheet| sheet.visible == SheetVisible::Visible) {
        let rows = read_rows(workbook, &sheet.name, MAX_HEADER_ROWS)?;
        if find_header(&rows, resolver).is_some() {
            with_header.push(sheet.name.clone());
        }
        if !rows.is_empty() {
            with_content.push(sheet.name);
        }
    }
    match (&with_content[..], &with_header[..]) {
        ([], _) => Ok(None),
        ([name], _) | (_, [name]) => Ok(Some(name.clone())),
        _ => Err(format!(
            "several sheets could hold the {}; give --sheet with one of {sheet_list}",
            resolver.schema.noun
        )),
    }
}

/// Reads up to `row_limit` non-empty rows. Cells are streamed, since a sheet's dense range can be billions of cells.
fn read_rows(workbook: &mut Workbook, sheet: &str, row_limit: usize) -> Result<Vec<Row>, String> {
    let mut cells = workbook.worksheet_cells_reader(sheet).map_err(describe_error)?;
    let (mut rows, mut text_bytes) = (Vec::<Row>::new(), 0);
    while let Some(cell) = cells.next_cell().map_err(describe_error)? {
        let value = Data::from(cell.get_value().clone());
        let text = format_value(&value);
        if text.is_empty() {
            continue;
        }
        // One shared string can stand in every cell.
        text_bytes += text.len() as u64;
        check_decompressed_size(text_bytes)?;
        let (row_index, column) = cell.get_position();
        let location = Location::Row(row_index as usize + 1);
        if rows.last().is_none_or(|row| row.location != location) {
            if rows.len() == row_limit {
                break;
            }
            rows.push(Row::new(location));
        }
        if let Some(row) = rows.last_mut() {
            row.cells.push((column as usize, text));
            if matches!(value, Data::Error(_)) {
                row.formula_error_columns.push(column as usize);
            }
        }
    }
    Ok(rows)
}

fn format_value(value: &Data) -> String {
    match value {
        Data::String(text) => tidy(&text.replace("\r\n", "\n").replace('\r', "\n")),
        Data::Bool(value) => value.to_string().to_uppercase(),
        // A spreadsheet shows 15 significant digits, so that 0.1 + 0.2 is 0.3.
        Data::Float(number) => format!("{number:.14e}").parse().unwrap_or(*number).to_string(),
        Data::DateTime(value) if value.is_datetime() => {
            let (year, month, day, hour, minute, second, _) = value.to_ymd_hms_milli();
            let (date, time) = (format!("{year}-{month:02}-{day:02}"), format!("{hour:02}:{minute:02}:{second:02}"));
            match value.as_f64() {
                days if days < 1.0 => time,
                days if days.fract() == 0.0 => date,
                _ => format!("{date} {time}"),
            }
        }
        other => other.to_string(),
    }
}
