//! `posology vector`

mod compare;
mod evaluate;
mod export;
mod fitting;
mod import;
mod inspect;
mod list;
mod names;
mod optimize;
mod project;
mod qualify;
mod source;
mod summary;
mod train;

use std::path::Path;

use anyhow::Result;
use clap::Subcommand;
use posology_lab::{Name, Vector};

use self::summary::Summary;
use crate::terminal::{self, Output};

/// Make, examine and exchange steering vectors
#[derive(Subcommand)]
#[command(after_help = "Example:\n  posology vector train --pairs pairs.csv --name happy")]
pub enum Command {
    Train(train::Train),
    Optimize(optimize::Optimize),
    Evaluate(evaluate::Evaluate),
    Compare(compare::Compare),
    Project(project::Project),
    Qualify(qualify::Qualify),
    Inspect(inspect::Inspect),
    List(list::List),
    Import(import::Import),
    Export(export::Export),
    Rename(names::Rename),
    Remove(names::Remove),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Train(command) => command.run(),
            Self::Optimize(command) => command.run(),
            Self::Evaluate(command) => command.run(),
            Self::Compare(command) => command.run(),
            Self::Project(command) => command.run(),
            Self::Qualify(command) => command.run(),
            Self::Inspect(command) => command.run(),
            Self::List(command) => command.run(),
            Self::Import(command) => command.run(),
            Self::Export(command) => command.run(),
            Self::Rename(command) => command.run(),
            Self::Remove(command) => command.run(),
        }
    }
}

pub(super) fn print_notes(path: &Path, notes: &[String]) {
    notes.iter().for_each(|note| terminal::note(format_args!("note: {}: {note}", path.display())));
}

/// Prints all that is known of a vector but its values, with its name in the store or the file that it went to.
fn print_summary(vector: &Vector, name: Option<&Name>, output: Option<&Path>, format: Output) -> Result<()> {
    let summary = Summary::new(vector, name, output);
    Ok(format.print(&summary, || summary.to_string())?)
}
