//! `posology controller`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand, value_parser};
use posology_engine::Layer;
use posology_lab::{Card, CheckpointPolicy, Controller, Course, Effort, Example, Losses, SubjectOptions};
use serde_json::json;

use super::calibrate::subjects;
use super::judges::JudgeArgs;
use super::keyword;
use super::table_args::TableArgs;
use crate::model::ModelArgs;
use crate::plot::{self, svg_path};
use crate::terminal;

/// Train the flow controller, which steers toward a trait by its description
#[derive(Subcommand)]
#[command(after_help = "Example:\n  posology controller train positivity formality")]
pub enum Command {
    Train(Box<Train>),
    Inspect(Inspect),
}

/// Train the store's controller on some concepts, or on your own examples
///
/// It writes replies under each pole of each concept, and learns from those that show the pole. If the store has a
/// controller, that one is trained further, on its old examples and the new. Its doses must then be calibrated again.
#[derive(Args)]
#[command(after_help = "Example:\n  \
    posology controller train positivity\n  \
    posology calibrate positivity --means flow\n  \
    posology generate \"How was the picnic?\" --steer positivity:mode=flow,dose=20")]
pub struct Train {
    /// Built-in names, TOML files, trait files (.json) or bare names
    #[arg(value_name = "CONCEPT", required_unless_present = "data")]
    concepts: Vec<String>,
    /// Your own examples, as a table with prompt, response, and either description, or concept and pole
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// How many examples it writes
    #[arg(long, value_name = "quick|full", default_value = "quick", value_parser = keyword::<Effort>)]
    effort: Effort,
    /// Passes over the examples [default: 2, and more if they are few]
    #[arg(long, value_parser = value_parser!(u16).range(1..=1000))]
    epochs: Option<u16>,
    /// Where a new controller works [default: a little past the middle]
    #[arg(long)]
    layer: Option<usize>,
    /// Start from nothing, though the store has a controller
    #[arg(long)]
    fresh: bool,
    /// Fail unless there is a checkpoint to resume. The same command resumes its checkpoint without this too
    #[arg(long)]
    resume: bool,
    /// Overwrite the checkpoint of an interrupted training
    #[arg(long, conflicts_with = "resume")]
    discard_checkpoint: bool,
    #[command(flatten)]
    table: TableArgs,
    /// Let a concept's file overwrite the stored or built-in concept of the same name
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    judge: JudgeArgs,
    #[command(flatten)]
    shown: Shown,
    #[command(flatten)]
    model: ModelArgs,
}

/// Show what the store's controller has learned, and its losses
#[derive(Args)]
#[command(after_help = "Example:\n  posology controller inspect --plot losses.svg")]
pub struct Inspect {
    #[command(flatten)]
    shown: Shown,
    #[command(flatten)]
    model: ModelArgs,
}

#[derive(Args)]
struct Shown {
    /// Plot the losses
    #[arg(long, value_name = "FILE.svg", value_parser = svg_path)]
    plot: Option<PathBuf>,
    /// Print the controller's card as JSON
    #[arg(long)]
    json: bool,
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Train(command) => command.run(),
            Self::Inspect(Inspect { shown, model }) => shown.show(&*model.find_store()?.required_controller()?),
        }
    }
}

impl Train {
    fn run(self) -> Result<()> {
        let (checkpoint, store) = self.model.open_store()?;
        let layers = checkpoint.config().layers;
        ensure!(self.layer.is_none_or(|layer| layer < layers), "--layer must be below {layers}");
        self.judge.check(1)?;
        let subjects = &subjects(&self.concepts, &SubjectOptions::default(), &store)?;
        if !self.replace {
            subjects.iter().try_for_each(|subject| subject.check_concept_unchanged(&store))?;
        }
        let examples =
            self.data.as_ref().map_or(Ok(Vec::new()), |path| Example::read(path, &self.table.to_options(), &store))?;
        let lab = self.model.open_to_measure()?;
        let course = Course {
            subjects,
            examples,
            effort: self.effort,
            judge: &self.judge.open(&lab, &self.model)?[0],
            epochs: self.epochs.map(usize::from),
            layer: self.layer.map(Layer),
            fresh: self.fresh,
            checkpoint_policy: match (self.resume, self.discard_checkpoint) {
                (true, _) => CheckpointPolicy::Require,
                (_, true) => CheckpointPolicy::Discard,
                _ => CheckpointPolicy::ResumeIfPresent,
            },
        };
        let controller = lab.train_controller(&course, note_losses)?;
        let stale: Vec<_> = store.profile()?.flows.keys().map(ToString::to_string).collect();
        if !stale.is_empty() {
            let names = stale.join(" ");
            terminal::note(format_args!("note: its doses are stale; run `posology calibrate {names} --means flow`"));
        }
        self.shown.show(&controller)
    }
}

fn note_losses(card: &Card) {
    if let Some(Losses { step, training, validation }) = card.history.last() {
        let training = training.map(|loss| format!(" loss {loss:.3},")).unwrap_or_default();
        terminal::note(format_args!("step {step} of {}:{training} validation loss {validation:.3}", card.steps));
    }
}

impl Shown {
    fn show(&self, Controller { sha256, card, .. }: &Controller) -> Result<()> {
        if let Some(path) = &self.plot {
            plot::losses(&card.history).save(path)?;
        }
        if self.json {
            let mut document = json!(card);
            document["sha256"] = json!(sha256);
            return Ok(terminal::print_json(&document)?);
        }
        let validation = card.history.iter().map(|losses| losses.validation);
        let ends = validation.clone().next().zip(validation.clone().next_back());
        terminal::print(terminal::facts([
            ("controller", Some(format!("{sha256:.12}"))),
            ("layer", Some(card.layer.to_string())),
            ("rounds", Some(format!("{}, the last of {} steps at {}", card.rounds, card.steps, card.precision))),
            (
                "validation loss",
                ends.map(|(first, last)| format!("{first:.3} {} {last:.3}", terminal::sparkline(validation))),
            ),
        ]))?;
        let row = |(description, count): (&String, &usize)| {
            let start: String = description.chars().map(|c| if c.is_whitespace() { ' ' } else { c }).take(70).collect();
            vec![start, count.to_string()]
        };
        Ok(terminal::print(format_args!(
            "\n{}",
            terminal::table(&["description", "examples"], 1, card.descriptions.iter().map(row))
        ))?)
    }
}
