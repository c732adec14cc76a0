//! `posology axis`

mod calibrate;
mod derive;

use std::path::Path;

use anyhow::Result;
use clap::Subcommand;
use posology_lab::profile::{AxisProbe, ProbeGrade};
use posology_lab::{Name, TableOptions, TextKind};

use crate::commands::table_args;
use crate::terminal::{self, verdict};

const MAX_TEXTS: usize = 100_000;

/// Make standardised probes, and measure what steering along them costs
#[derive(Subcommand)]
#[command(after_help = "Example:\n  posology axis derive --axis valence")]
pub enum Command {
    Derive(derive::Derive),
    Calibrate(calibrate::Calibrate),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Derive(command) => command.run(),
            Self::Calibrate(command) => command.run(),
        }
    }
}

fn read_texts(path: Option<&Path>, options: &TableOptions) -> Result<Option<Vec<String>>> {
    path.map(|path| table_args::read_texts(path, TextKind::Text, options, MAX_TEXTS)).transpose()
}

fn probe_table<'a>(probes: impl Iterator<Item = (&'a Name, &'a AxisProbe)>) -> String {
    let row = |(name, AxisProbe { grade, .. }): (&Name, &AxisProbe)| {
        vec![
            name.to_string(),
            grade.layer.to_string(),
            format!("{} {}", grade.accuracy, verdict(grade.accuracy.value >= ProbeGrade::ACCURACY)),
            format!("{} {}", grade.agreement, verdict(grade.agreement.value >= ProbeGrade::AGREEMENT)),
            format!("{:.4}", grade.mean),
            format!("{:.4}", grade.scale),
        ]
    };
    terminal::table(&["probe", "layer", "accuracy", "agreement", "mean", "scale"], 1, probes.map(row))
}
