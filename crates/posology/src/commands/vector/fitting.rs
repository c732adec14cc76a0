//! What `train` and `optimize` have in common: where the pairs come from, and where the vector goes.

use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgGroup, Args};
use posology_lab::workbench::{Potency, PotencyTexts, Selection, parse_layers};
use posology_lab::{Error, Lab, Name, Origin, PairSet, Reading, Training, Vector};
use serde_json::json;

use super::summary::Summary;
use crate::commands::table_args::TableArgs;
use crate::commands::{keyword, read_pairs};
use crate::terminal::{self, Output};

#[derive(Args)]
pub struct PairArgs {
    /// The contrastive pairs, in any format of `posology pairs`
    #[arg(long, value_name = "FILE", default_value = "pairs.json")]
    pairs: PathBuf,
    /// Which positions stand for a text [default: the one that suits the pairs]
    #[arg(long, value_name = "prompt-last|reply-mean|answer-letter", value_parser = keyword::<Reading>)]
    read: Option<Reading>,
    #[command(flatten)]
    table: TableArgs,
}

impl PairArgs {
    pub fn load(&self) -> Result<PairSet> {
        read_pairs(&self.pairs, &self.table.to_options())
    }

    pub fn reading_for(&self, vector: &Vector, set: &PairSet) -> Reading {
        self.read.unwrap_or_else(|| Reading::for_testing(vector, set))
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("destination").args(["output", "name"]).required(true).multiple(true))]
pub struct Fitting {
    #[command(flatten)]
    pub pairs: PairArgs,
    /// all, a list such as 8,16,24, or a half-open range such as 8..16
    #[arg(long, default_value = "all")]
    layers: String,
    /// Write the vector here: .safetensors, .gguf (llama.cpp) or .json (ster)
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Put the vector in the store, under this name
    #[arg(long)]
    name: Option<Name>,
    /// Replace a vector of this name, or take a built-in name
    #[arg(long, requires = "name")]
    force: bool,
    /// The texts that potency is measured on: a sample that takes seconds, all, or none
    #[arg(long, value_name = "sample|all|off", default_value = "sample", value_parser = keyword::<PotencyTexts>)]
    potency: PotencyTexts,
    #[command(flatten)]
    format: Output,
}

impl Fitting {
    /// Refuses, before any work, what could not be finished.
    pub fn training(&self, lab: &Lab) -> Result<Training> {
        if let Some(path) = &self.output {
            Vector::check_output_with_inputs(path, &[&self.pairs.pairs])?;
        }
        self.name.as_ref().map(|name| lab.store().check_free(name, Origin::User, self.force)).transpose()?;
        let layers = parse_layers(&self.layers, lab.engine().config().layers)?;
        terminal::note(match lab.engine().tokenizer().template() {
            Some(_) => "chat template: applied",
            None => "chat template: off, so texts are read as they are",
        });
        Ok(Training { reading: self.pairs.read, layers: Some(layers), ..Training::default() })
    }

    /// Saves the vector, and only then measures its potency and prints its summary.
    pub fn finish(&self, lab: &Lab, set: &PairSet, vector: &Vector, selection: Option<Selection>) -> Result<()> {
        if let Some(path) = &self.output {
            super::print_notes(path, &vector.save(path)?);
        }
        // The name comes last: once it is taken, the same command is refused.
        if let Some(name) = &self.name {
            lab.store().put(name, vector, Origin::User, self.force)?;
        }
        let potency = match lab.potency(vector, set, self.potency) {
            // A prompt in the chat format can be read, and has no reply to score.
            Err(Error::Invalid(cause)) => {
                terminal::note(format_args!("note: potency is not measured: {cause}"));
                Vec::new()
            }
            measured => measured?,
        };
        let summary = Summary::new(vector, self.name.as_ref(), self.output.as_deref());
        let mut document = json!(summary);
        for (index, Potency { nats, .. }) in potency.iter().enumerate() {
            let entry = &mut document["vectors"][index];
            (entry["potency"], entry["potency_interval"], entry["potency_texts"]) =
                (json!(nats.value), json!(nats.interval), json!(nats.n));
        }
        if let Some(selection) = &selection {
            document["selection"] = json!(selection);
        }
        let text = || {
            let row =
                |Potency { layer, nats }: &Potency| vec![layer.to_string(), format!("{nats:.4}"), nats.n.to_string()];
            let potency = (!potency.is_empty())
                .then(|| terminal::table(&["layer", "potency in nats", "texts"], 0, potency.iter().map(row)));
            let parts = [selection.as_ref().map(super::optimize::candidate_table), Some(summary.to_string()), potency];
            parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
        };
        Ok(self.format.print(&document, text)?)
    }
}
