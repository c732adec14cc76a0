//! `posology voice`

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use posology_lab::profile::{Frequencies, VoiceShift};
use posology_lab::{Conversation, Lab, Name, PromptRow, TableFile, TableOptions, Voice};
use serde_json::json;

use crate::commands::table_args::TableArgs;
use crate::model::ModelArgs;
use crate::terminal::{self, Json};

const MAX_PROMPTS: usize = 10_000;

/// Keep voices, which are biases on single tokens, and measure what they do
#[derive(Subcommand)]
#[command(after_help = "Example:\n  posology voice measure plain")]
pub enum Command {
    /// Put a voice in the store, and measure it
    #[command(
        after_help = "Example:\n  printf 'terse\\n-4\\t very\\n2\\t.\\n' > terse.profile\n  posology voice add terse.profile"
    )]
    Add {
        /// The voice's name, then a bias, a tab and a string on each line
        file: PathBuf,
        /// Replace another voice of this name
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        measuring: Measuring,
    },
    /// Count a voice's strings in replies with and without it
    #[command(after_help = "Example:\n  posology voice measure plain --samples 8")]
    Measure {
        /// A voice of the store
        name: Name,
        #[command(flatten)]
        measuring: Measuring,
    },
    /// List the voices
    #[command(after_help = "Example:\n  posology voice list")]
    List {
        #[command(flatten)]
        format: Json,
        #[command(flatten)]
        model: ModelArgs,
    },
    /// Take a voice out of the store
    #[command(after_help = "Example:\n  posology voice remove terse")]
    Remove {
        /// A voice of the store
        name: Name,
        #[command(flatten)]
        model: ModelArgs,
    },
}

#[derive(Args)]
pub struct Measuring {
    /// The messages to answer, one a line or in a table [default: 24 neutral ones]
    #[arg(long, value_name = "FILE")]
    prompts: Option<PathBuf>,
    /// Replies to each, on each side
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..=100))]
    samples: u16,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    format: Json,
    #[command(flatten)]
    model: ModelArgs,
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Add { file, force, measuring } => {
                let voice = Voice::read(&file)?;
                measuring.run(|lab| lab.put_voice(&voice, force).map(|()| voice))
            }
            Self::Measure { name, measuring } => measuring.run(|lab| lab.voice(&name)),
            Self::List { format, model } => {
                let voices = model.find_store()?.voices()?;
                let row = |voice: &Voice| vec![voice.name.to_string(), voice.entries.len().to_string()];
                Ok(format.print(&json!({"voices": voices}), || {
                    terminal::table(&["name", "strings"], 1, voices.iter().map(row))
                })?)
            }
            Self::Remove { name, model } => Ok(model.find_store()?.remove_voice(&name)?),
        }
    }
}

impl Measuring {
    fn run(self, voice: impl FnOnce(&Lab) -> posology_lab::Result<Voice>) -> Result<()> {
        let prompts = self.prompts.map(|path| read_prompts(&path, &self.table.to_options())).transpose()?;
        let lab = self.model.open()?;
        let shift = lab.measure_voice(&voice(&lab)?, prompts.as_deref(), self.samples.into())?;
        Ok(self.format.print(&shift, || text(&shift))?)
    }
}

fn read_prompts(path: &Path, options: &TableOptions) -> Result<Vec<String>> {
    let to_prompt = |row| match row {
        PromptRow { conversation: Conversation::Prompt(prompt), system: None, steering: None, .. } => Ok(prompt),
        PromptRow { location, .. } => {
            bail!(
                "{}: {location}: a voice is measured on a prompt alone, with no messages, system or steering",
                path.display()
            )
        }
    };
    TableFile::read(path)?.parse_prompts(options, MAX_PROMPTS)?.into_iter().map(to_prompt).collect()
}

fn text(VoiceShift { replies, strings, raised, lowered, .. }: &VoiceShift) -> String {
    let row = |label: String, bias: String, Frequencies { plain, voiced, shift }: &Frequencies| {
        vec![label, bias, format!("{plain:.1}"), format!("{voiced:.1}"), format!("{shift:.1}")]
    };
    let each =
        strings.iter().map(|entry| row(format!("{:?}", entry.string), entry.bias.to_string(), &entry.frequencies));
    let totals =
        [("all raised", raised), ("all lowered", lowered)].map(|(label, all)| row(label.into(), String::new(), all));
    let table = terminal::table(&["string", "bias", "plain", "voiced", "shift"], 1, each.chain(totals));
    format!("{table}\n\nUses for each 1,000 tokens, in {replies} replies on each side.")
}
