//! The flags of every command that reads a table.

use std::path::Path;

use anyhow::Result;
use clap::Args;
use posology_lab::{ColumnMapping, TableFile, TableOptions, TextKind};

#[derive(Args, Clone)]
pub struct TableArgs {
    /// The table's column for each field, as in positive=polite,negative=rude. With --no-header, its number from 1
    #[arg(long, value_name = "FIELD=COLUMN", value_delimiter = ',', help_heading = "Table")]
    columns: Vec<ColumnMapping>,
    /// The table's first row is data
    #[arg(long, help_heading = "Table")]
    no_header: bool,
    /// The sheet of a workbook [default: the only one with content, or with a header]
    #[arg(long, value_name = "NAME", help_heading = "Table")]
    sheet: Option<String>,
}

impl TableArgs {
    /// The options for a command's only table.
    pub fn to_options(&self) -> TableOptions {
        self.to_shared_options(1)
    }

    /// The options for each of a command's `file_count` tables.
    pub fn to_shared_options(&self, file_count: usize) -> TableOptions {
        let Self { columns, no_header, sheet } = self.clone();
        TableOptions { columns, no_header, sheet, is_shared: file_count > 1 }
    }
}

pub fn read_texts(path: &Path, kind: TextKind, options: &TableOptions, max_row_count: usize) -> Result<Vec<String>> {
    let rows = TableFile::read(path)?.parse_texts(kind, options, max_row_count)?;
    Ok(rows.into_iter().map(|row| row.text).collect())
}
