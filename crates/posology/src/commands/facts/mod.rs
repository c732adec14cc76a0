//! `posology facts`

mod probe;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use posology_engine::TemplateMode;
use posology_lab::TextKind;
use posology_lab::facts::Fact;
use serde_json::json;

use crate::commands::table_args::{TableArgs, read_texts};
use crate::model::ModelArgs;
use crate::terminal::Json;

/// Keep facts for requests to recall, and measure how steering interferes with them
#[derive(Subcommand)]
#[command(after_help = "Example:\n  posology facts add --file notes.txt")]
pub enum Command {
    /// Put facts in the store
    #[command(
        after_help = "Example:\n  posology facts add \"Our build server is called Marmalade.\"\n  posology generate \"Which server runs our builds?\" --recall"
    )]
    Add {
        /// Each is one fact
        #[arg(value_name = "TEXT", required_unless_present = "file")]
        texts: Vec<String>,
        /// A fact on each line, or a table with a column named fact
        #[arg(long)]
        file: Option<PathBuf>,
        #[command(flatten)]
        table: TableArgs,
        #[command(flatten)]
        stored: Stored,
    },
    /// List the store's facts
    #[command(after_help = "Example:\n  posology facts list --matching \"Which server runs our builds?\"")]
    List {
        /// Only those that this message would recall, the best first
        #[arg(long, value_name = "MESSAGE")]
        matching: Option<String>,
        #[command(flatten)]
        stored: Stored,
    },
    /// Take facts out of the store
    #[command(after_help = "Example:\n  posology facts remove \"Our build server is called Marmalade.\"")]
    Remove {
        /// Each is a fact, or its id from `facts list`
        #[arg(value_name = "ID|TEXT", required = true)]
        keys: Vec<String>,
        #[command(flatten)]
        stored: Stored,
    },
    Probe(Box<probe::Probe>),
}

#[derive(Args)]
pub struct Stored {
    #[command(flatten)]
    format: Json,
    #[command(flatten)]
    model: ModelArgs,
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Add { mut texts, file, table, stored } => {
                if let Some(path) = file {
                    texts.extend(read_texts(&path, TextKind::Fact, &table.to_options(), Fact::MAX_STORED)?);
                }
                let facts: Vec<_> = texts.iter().map(|text| Fact::new(text)).collect::<Result<_, _>>()?;
                let (checkpoint, store) = stored.model.open_store()?;
                // Once it is stored, every request that recalled such a fact would be refused.
                let tokenizer = checkpoint.tokenizer(TemplateMode::Off)?;
                facts.iter().try_for_each(|fact| fact.check_for(&tokenizer))?;
                stored.show("The store has all of these already.", &store.add_facts(&facts)?)
            }
            Self::List { matching: None, stored } => {
                stored.show("The store has no facts yet.", &stored.model.find_store()?.facts()?)
            }
            Self::List { matching: Some(message), stored } => {
                stored.show("No fact matches.", &stored.model.find_store()?.recall(&message)?)
            }
            Self::Remove { keys, stored } => stored.show("", &stored.model.find_store()?.remove_facts(&keys)?),
            Self::Probe(command) => command.run(),
        }
    }
}

impl Stored {
    /// Prints the facts that were added, found or removed.
    fn show(&self, if_none: &str, facts: &[Fact]) -> Result<()> {
        let lines = || facts.iter().map(|Fact { id, text }| format!("{id}  {text}")).collect::<Vec<_>>().join("\n");
        Ok(self.format.print(&json!({"facts": facts}), || if facts.is_empty() { if_none.into() } else { lines() })?)
    }
}
