//! `posology score pairs`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use posology_lab::score::{RubricScore, built_in_rubric};
use posology_lab::{PairSet, TextKind};

use super::runs;
use crate::commands::table_args::{TableArgs, read_texts};
use crate::model::ModelArgs;
use crate::terminal::{self, Json};

const MAX_QUESTIONS: usize = 256;

/// Compare two runs on a rubric, with the model as the judge
#[derive(Args)]
#[command(
    after_help = "Example:\n  posology generate --prompts prompts.txt --steer formality --compare --record run.jsonl\n  posology score pairs run.jsonl --rubric rubric.txt"
)]
pub struct Pairs {
    /// From `generate --record` or `--json`, a reply on each line, or a table of texts. Alone, it is from --compare, and A is its steered side
    #[arg(value_name = "A", required_unless_present = "pairs", conflicts_with = "pairs")]
    first: Option<PathBuf>,
    /// The other run, with its replies in the same order
    #[arg(value_name = "B")]
    second: Option<PathBuf>,
    /// Both sides in one file, in any format of `posology pairs`. A is the positive
    #[arg(long, value_name = "FILE")]
    pairs: Option<PathBuf>,
    /// Questions about a reply, one a line, to which yes is the better answer [default: 4 on its quality]
    #[arg(long, value_name = "FILE")]
    rubric: Option<PathBuf>,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    format: Json,
    #[command(flatten)]
    model: ModelArgs,
}

impl Pairs {
    pub fn run(self) -> Result<()> {
        let paths = [&self.first, &self.second, &self.pairs, &self.rubric];
        let options = self.table.to_shared_options(paths.into_iter().flatten().count());
        let rubric = match &self.rubric {
            Some(path) => read_texts(path, TextKind::Question, &options, MAX_QUESTIONS)?,
            None => built_in_rubric(),
        };
        let pairs = match self.pairs {
            Some(path) => PairSet::read_with_options(&path, &options)?.pairs,
            None => runs::pair_up(&self.first.unwrap_or_default(), self.second.as_deref(), &options)?,
        };
        let score = self.model.open()?.score_pairs(&pairs, &rubric)?;
        Ok(self.format.print(&score, || {
            let RubricScore { win_rate, wins, losses, ties, rubric, margins, .. } = &score;
            let rows = rubric.iter().zip(margins).map(|(question, margin)| vec![question.clone(), margin.to_string()]);
            let table = terminal::table(&["question", "A less B, in nats"], 1, rows);
            format!("{table}\n\nA won {wins}, lost {losses} and tied {ties}: a win rate of {win_rate}.")
        })?)
    }
}
