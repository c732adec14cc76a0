//! `posology score`

mod pairs;
mod runs;
mod tasks;

use anyhow::Result;
use clap::Subcommand;

/// Measure what steering costs in capability, or compare two runs
#[derive(Subcommand)]
#[command(after_help = "Example:\n  posology score tasks --steer formality:1.5")]
pub enum Command {
    Tasks(tasks::Tasks),
    Pairs(pairs::Pairs),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Tasks(command) => command.run(),
            Self::Pairs(command) => command.run(),
        }
    }
}
