//! The command line: parse, call, print, and map errors to exit codes.

mod cluster;
mod commands;
#[cfg(test)]
mod help_tests;
mod model;
mod plot;
mod terminal;

use std::io;
use std::process::ExitCode;

use clap::Parser;
use clap::error::ErrorKind;

/// Steer an open-weight language model, and see what each token was like.
#[derive(Parser)]
#[command(version, max_term_width = 110)]
#[command(after_help = "Examples:\n  \
    posology generate \"Describe a Monday at the office.\" --steer formality:-1 --compare\n  \
    posology calibrate formality\n  \
    posology serve")]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

/// Something was measured, and a condition that was stated for it failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct ConditionFailed(String);

/// Flags that do not go together, in a way that clap cannot be told.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Misuse(String);

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // The first line says it all: the value, the flag and the cause.
        Err(error) if error.kind() == ErrorKind::ValueValidation => {
            eprintln!("{}", error.to_string().lines().next().unwrap_or_default());
            return ExitCode::from(2);
        }
        Err(error) => error.exit(),
    };
    let Err(error) = cli.command.run() else { return ExitCode::SUCCESS };
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    terminal::note(format_args!("error: {error:#}"));
    ExitCode::from(match error {
        _ if error.is::<ConditionFailed>() => 3,
        _ if error.is::<Misuse>() => 2,
        _ => 1,
    })
}
