//! `posology read`

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use futures_executor::block_on;
use posology_engine::{Message, Token, Tokenizer};
use posology_lab::{ProbeSpec, TextKind};
use posology_server::wire::{ProbeUsed, Response, Telemetry, TokenReport};
use posology_server::{Endpoint, Service};
use serde::Serialize;
use serde_json::json;

use super::keyword;
use super::table_args::{TableArgs, read_texts};
use crate::model::ModelArgs;
use crate::terminal;

const MOST_TEXTS: usize = 1_000_000;
/// Texts that run as one batch.
const BATCH: usize = 128;

/// Read probes and telemetry over a text of yours
///
/// A token's probes and norms are those at its own position. Its logprob and other telemetry are those of the forward
/// pass that predicts it.
#[derive(Args)]
#[command(
    after_help = "Example:\n  posology read \"What a lovely day!\" --message \"How are you?\" --probe positivity"
)]
#[command(group = ArgGroup::new("input").args(["text", "texts"]).required(true))]
pub struct Read {
    /// The text
    text: Option<String>,
    /// A file with one text a line, or a table with a column named text
    #[arg(long, value_name = "FILE")]
    texts: Option<PathBuf>,
    /// Read each text as the reply to this, which is where probes are calibrated [default: as it stands]
    #[arg(long)]
    message: Option<String>,
    /// The system message before that
    #[arg(long, requires = "message")]
    system: Option<String>,
    /// NAME, NAME@8, NAME@8..16 or NAME@all. May be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    probe: Vec<ProbeSpec>,
    /// Any of logprob, entropy, top_k, norms, attention_entropy, pages
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = keyword::<Telemetry>, default_value = "logprob")]
    telemetry: Vec<Telemetry>,
    /// Print each text's probes and tokens as JSON, one text a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    model: ModelArgs,
}

impl Read {
    pub fn run(self) -> Result<()> {
        let texts = match &self.texts {
            Some(path) => read_texts(path, TextKind::Text, &self.table.to_options(), MOST_TEXTS)?,
            None => Vec::from_iter(self.text.clone()),
        };
        let (service, mut done) = (Service::new(self.model.open()?), 0);
        let tokenizer = service.lab().engine().tokenizer();
        let before = self.before(tokenizer)?;
        let prepare = |text: &String| {
            let own = if before.is_empty() { tokenizer.encode_text(text) } else { tokenizer.encode_literal(text) }?;
            ensure!(!own.is_empty(), "the text is empty");
            let steering = json!({"probes": self.probe, "telemetry": self.telemetry});
            let body =
                json!({"prompt": ([&before[..], &own].concat()), "echo": true, "max_tokens": 0, "steering": steering});
            service
                .prepare(Endpoint::Completions, body)
                .with_context(|| format!("the text that starts {:?}", format!("{text:.40}")))
        };
        for batch in texts.chunks(BATCH) {
            for (text, reply) in batch.iter().zip(service.start(batch.iter().map(prepare).collect::<Result<_>>()?)?) {
                let Response { steering, .. } = block_on(reply.finish())?;
                // The very first token has no record.
                let tokens = &steering.prompt_tokens[before.len().saturating_sub(1)..];
                if self.json {
                    terminal::print_json(&Reading { text, probes: &steering.probes, tokens })?;
                } else if let Some(table) = terminal::token_table(tokens) {
                    terminal::print(format_args!("{}{table}", if done == 0 { "" } else { "\n" }))?;
                }
                done += 1;
                if !std::io::stdout().is_terminal() {
                    terminal::progress().items("Reading", done, texts.len());
                }
            }
        }
        Ok(())
    }

    /// The chat up to its reply, if there is a message.
    fn before(&self, tokenizer: &Tokenizer) -> Result<Vec<Token>> {
        let messages: Vec<_> =
            self.system.iter().map(Message::system).chain(self.message.iter().map(Message::user)).collect();
        Ok(if messages.is_empty() { Vec::new() } else { tokenizer.encode_chat(&messages)? })
    }
}

#[derive(Serialize)]
struct Reading<'a> {
    text: &'a str,
    probes: &'a [ProbeUsed],
    tokens: &'a [TokenReport],
}
