//! `posology pairs`

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use posology_lab::{Audit, PairSet};
use serde_json::json;

use crate::commands::table_args::TableArgs;
use crate::terminal::{self, Output};

/// Check and combine files of contrastive pairs
#[derive(Subcommand)]
#[command(after_help = "Example:\n  posology pairs inspect formality.csv")]
pub enum Command {
    Inspect(Inspect),
    Merge(Merge),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Inspect(command) => command.run(),
            Self::Merge(command) => command.run(),
        }
    }
}

/// Show what a file of pairs holds, with its duplicates and imbalance
#[derive(Args)]
#[command(after_help = "Example:\n  posology pairs inspect formality.csv")]
pub struct Inspect {
    /// CSV, TSV, JSON, JSON Lines, .xlsx, Parquet, or llama.cpp's positive.txt, negative.txt or their folder
    file: PathBuf,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    format: Output,
}

impl Inspect {
    fn run(self) -> Result<()> {
        let audit = audit(&PairSet::read_with_options(&self.file, &self.table.to_options())?);
        Ok(self.format.print(&audit, || describe(&audit))?)
    }
}

/// Write several sets as one
///
/// The sets are interleaved in proportion to their sizes, so that every one has its share of the end, which
/// `vector optimize` holds out.
#[derive(Args)]
#[command(after_help = "Example:\n  posology pairs merge letters.csv chats.jsonl --output formality.json")]
pub struct Merge {
    /// In any format that `pairs inspect` reads
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A .json or .jsonl file
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
    /// [default: the sets' own names, joined by +]
    #[arg(long, value_name = "NAME")]
    trait_name: Option<String>,
    /// Keep only the first of equal pairs
    #[arg(long)]
    unique: bool,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    format: Output,
}

impl Merge {
    fn run(self) -> Result<()> {
        PairSet::check_output(&self.output, &self.files.iter().map(PathBuf::as_path).collect::<Vec<_>>())?;
        let options = self.table.to_shared_options(self.files.len());
        let mut sets: Vec<_> =
            self.files.iter().map(|file| PairSet::read_with_options(file, &options)).collect::<Result<_, _>>()?;
        if self.unique {
            PairSet::drop_duplicates(&mut sets);
        }
        let sources: Vec<_> =
            self.files.iter().zip(&sets).map(|(file, set)| (file.display().to_string(), set.pairs.len())).collect();
        let merged = PairSet::merge(sets)?;
        let saved = PairSet { trait_name: self.trait_name.or(merged.trait_name), ..merged }.save(&self.output)?;

        let audit = audit(&saved);
        let mut document = json!(audit);
        document["output"] = self.output.display().to_string().into();
        document["sources"] = sources.iter().map(|(file, pairs)| json!({"file": file, "pairs": pairs})).collect();
        Ok(self.format.print(&document, || {
            let rows = sources.iter().map(|(file, pairs)| vec![file.clone(), pairs.to_string()]);
            format!("{}\n\n{}", terminal::table(&["source", "pairs"], 1, rows), describe(&audit))
        })?)
    }
}

fn audit(set: &PairSet) -> Audit {
    let audit = set.audit();
    audit.warnings.iter().for_each(|warning| terminal::note(format_args!("note: {warning}")));
    audit
}

fn describe(audit: &Audit) -> String {
    let side = |characters: f64, longer: usize| format!("{characters:.1} characters on average, longer in {longer}");
    terminal::facts([
        ("trait", audit.trait_name.clone()),
        ("pairs", Some(audit.pairs.to_string())),
        ("kinds", counts(&audit.kinds)),
        ("read", json!(audit.read).as_str().map(String::from)),
        ("duplicates", Some(audit.duplicates.len().to_string())),
        ("reversed", Some(audit.reversed.len().to_string())),
        ("identical", Some(audit.identical.len().to_string())),
        ("positive", Some(side(audit.positive_mean_characters, audit.positive_longer))),
        ("negative", Some(side(audit.negative_mean_characters, audit.negative_longer))),
        ("positive answers", counts(&audit.positive_answers)),
        ("sha256", Some(audit.sha256.clone())),
    ])
}

fn counts(counts: &BTreeMap<impl Display, usize>) -> Option<String> {
    counts.iter().map(|(what, count)| format!("{what} {count}")).reduce(|all, next| format!("{all}, {next}"))
}
