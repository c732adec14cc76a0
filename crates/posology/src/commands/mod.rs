//! One module a command.

mod axis;
mod bench;
mod calibrate;
mod completions;
mod controller;
mod facts;
mod generate;
mod judges;
mod launch;
mod pairs;
mod read;
mod replay;
mod report;
mod score;
mod serve;
mod stores;
mod table_args;
mod vector;
mod voice;

use std::path::Path;

use anyhow::Result;
use clap::Subcommand;
use futures_util::{Stream, StreamExt, stream};
use posology_lab::{PairSet, TableOptions};
use posology_server::wire::Response;
use posology_server::{ApiError, Reply};

#[derive(Subcommand)]
pub enum Command {
    Generate(Box<generate::Generate>),
    Read(read::Read),
    Replay(replay::Replay),
    Serve(serve::Serve),
    Launch(launch::Launch),
    #[command(subcommand)]
    Vector(Box<vector::Command>),
    #[command(subcommand)]
    Pairs(pairs::Command),
    Calibrate(calibrate::Calibrate),
    #[command(subcommand)]
    Controller(controller::Command),
    Report(report::Report),
    #[command(subcommand)]
    Axis(axis::Command),
    #[command(subcommand)]
    Score(score::Command),
    #[command(subcommand)]
    Voice(voice::Command),
    #[command(subcommand)]
    Facts(facts::Command),
    Stores(stores::Stores),
    Bench(bench::Bench),
    Completions(completions::Completions),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Generate(command) => command.run(),
            Self::Read(command) => command.run(),
            Self::Replay(command) => command.run(),
            Self::Serve(command) => command.run(),
            Self::Launch(command) => command.run(),
            Self::Vector(command) => command.run(),
            Self::Pairs(command) => command.run(),
            Self::Calibrate(command) => command.run(),
            Self::Controller(command) => command.run(),
            Self::Report(command) => command.run(),
            Self::Axis(command) => command.run(),
            Self::Score(command) => command.run(),
            Self::Voice(command) => command.run(),
            Self::Facts(command) => command.run(),
            Self::Stores(command) => command.run(),
            Self::Bench(command) => command.run(),
            Self::Completions(command) => command.run(),
        }
    }
}

/// Parses a word as the API does.
fn keyword<T: serde::de::DeserializeOwned>(word: &str) -> Result<T, serde_json::Error> {
    serde_json::from_value(word.trim().into())
}

/// Notes what is amiss with them.
fn read_pairs(path: &Path, options: &TableOptions) -> Result<PairSet> {
    let set = PairSet::read_with_options(path, options)?;
    vector::print_notes(path, &set.audit().warnings);
    Ok(set)
}

/// The chunks of several replies as they come, each with its reply's index.
fn interleave(replies: &mut [Reply]) -> impl Stream<Item = Result<(usize, Response), ApiError>> + Unpin {
    stream::select_all(replies.iter_mut().enumerate().map(|(index, reply)| {
        stream::try_unfold(
            reply,
            move |reply| async move { Ok(reply.next().await?.map(|chunk| ((index, chunk), reply))) },
        )
        .boxed()
    }))
}
