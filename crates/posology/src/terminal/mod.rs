//! What people see: results on stdout, and notes and progress on stderr.

mod columns;
mod output;
mod profile_table;
mod progress;
mod steering;
mod token_table;

use std::fmt::Display;
use std::io::{self, Write};

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;

pub use self::columns::Columns;
pub use self::output::{Json, Output, facts};
pub use self::profile_table::{headline, profile_table};
pub use self::progress::{note, progress};
pub use self::steering::{describe_halt, describe_steering, describe_truncation};
pub use self::token_table::token_table;

/// Text that cannot drive a terminal.
pub fn harmless(text: &str) -> String {
    text.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}")
}

/// Unlike `println!`, this reports a closed pipe and does not panic.
pub fn print(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{text}")
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    print(serde_json::to_string(value)?)
}

pub fn verdict(passed: bool) -> &'static str {
    if passed { "pass" } else { "fail" }
}

/// A table whose first `text_columns` are text, and whose others are numbers.
pub fn table(header: &[&str], text_columns: usize, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| harmless(cell)).collect::<Vec<_>>()));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if index < text_columns { CellAlignment::Left } else { CellAlignment::Right });
    }
    table.trim_fmt()
}

/// Values as a row of bars, from the least to the greatest.
pub fn sparkline(values: impl Iterator<Item = f64> + Clone) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let (least, greatest) = (values.clone().fold(f64::MAX, f64::min), values.clone().fold(f64::MIN, f64::max));
    values.map(|value| BARS[((value - least) / (greatest - least) * 7.0).round() as usize]).collect()
}
