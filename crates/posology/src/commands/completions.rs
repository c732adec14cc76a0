//! `posology completions`

use std::io::{self, Write};

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::{Arg, Args, Command, CommandFactory};
use clap_complete::Shell;
use posology_lab::Concept;
use posology_server::wire::Telemetry;
use serde_json::json;

use crate::Cli;

/// Print a script that completes commands and flags in a shell
#[derive(Args)]
#[command(after_help = "Examples:\n  \
    posology completions bash > ~/.local/share/bash-completion/completions/posology\n  \
    posology completions zsh > ~/.zfunc/_posology\n  \
    posology completions fish > ~/.config/fish/completions/posology.fish")]
pub struct Completions {
    /// The shell to write it for
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        // The generator panics on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut with_suggestions(Cli::command()), "posology", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}

/// Gives the flags that have parsers of their own some words to complete.
fn with_suggestions(command: Command) -> Command {
    let suggest = |flag: Arg| {
        let shown = flag.get_value_names().map_or("", |names| names[0].as_str());
        let words: Vec<String> = match flag.get_id().as_str() {
            "steer" if shown == "SPEC" => Concept::built_in_names().map(|name| name.to_string()).collect(),
            "probe" => Concept::built_in_names().map(|name| name.to_string()).collect(),
            "telemetry" => Telemetry::ALL.iter().filter_map(|kind| Some(json!(kind).as_str()?.into())).collect(),
            _ if shown.contains('|') && shown == shown.to_lowercase() => shown.split('|').map(String::from).collect(),
            _ => return flag,
        };
        flag.value_parser(PossibleValuesParser::new(words)).hide_possible_values(false)
    };
    command.mut_args(suggest).mut_subcommands(with_suggestions)
}
