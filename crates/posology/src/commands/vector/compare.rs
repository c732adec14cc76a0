//! `posology vector compare`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use posology_lab::Vector;
use posology_lab::workbench::{Comparison, compare, parse_layers};

use super::source::Finder;
use crate::model::ModelArgs;
use crate::plot;
use crate::terminal::{self, Output};

/// Give the cosines between vectors, as the mean over the layers that they share
#[derive(Args)]
#[command(
    after_help = "Example:\n  posology vector compare formality politeness humor mine.gguf --clusters 2 --plot cosines.svg"
)]
pub struct Compare {
    /// Files, which need no model, or names in the store
    #[arg(value_name = "FILE|NAME", required = true, num_args = 2..)]
    vectors: Vec<PathBuf>,
    /// Compare only at these. One alone is also the layer of a file that is a single row
    #[arg(long, alias = "layer", default_value = "all")]
    layers: String,
    /// Put them in this many groups, by average linkage
    #[arg(long, value_name = "N")]
    clusters: Option<usize>,
    /// Draw the cosines as a heat map
    #[arg(long, value_name = "FILE.svg", value_parser = plot::svg_path)]
    plot: Option<PathBuf>,
    #[command(flatten)]
    format: Output,
    #[command(flatten)]
    model: ModelArgs,
}

impl Compare {
    pub fn run(self) -> Result<()> {
        let (layers, mut finder) = (parse_layers(&self.layers, Vector::MAX_LAYERS)?, Finder::new(&self.model));
        let only_layer = (layers.len() == 1).then(|| layers[0]);
        let load = |argument: &PathBuf| Ok((argument.display().to_string(), finder.find(argument, only_layer)?));
        let vectors: Vec<_> = self.vectors.iter().map(load).collect::<Result<_>>()?;
        let bindings: Vec<_> =
            vectors.iter().filter_map(|(_, v)| v.provenance.binding.as_ref().filter(|b| b.is_hashed())).collect();
        if let Some(other) = bindings.iter().find(|binding| binding.sha256 != bindings[0].sha256) {
            terminal::note(format_args!(
                "note: cosines between vectors of {} and of {other} may mean nothing",
                bindings[0]
            ));
        }
        let comparison = compare(&vectors, &layers, self.clusters)?;
        self.plot.map(|path| plot::heat_map(&comparison).save(&path)).transpose()?;
        Ok(self.format.print(&comparison, || text(&comparison))?)
    }
}

fn text(Comparison { names, layers, cosines, clusters, .. }: &Comparison) -> String {
    let numbers: Vec<_> = (1..=names.len()).map(|number| number.to_string()).collect();
    let header: Vec<_> = ["", ""].into_iter().chain(numbers.iter().map(String::as_str)).collect();
    let row = |index: usize| {
        [numbers[index].clone(), names[index].clone()]
            .into_iter()
            .chain(cosines[index].iter().map(|c| format!("{c:.2}")))
            .collect()
    };
    let mut text = format!(
        "Mean cosine over {} layers\n\n{}",
        layers.len(),
        terminal::table(&header, 2, (0..names.len()).map(row))
    );
    for (number, members) in (1..).zip(clusters.iter().flatten()) {
        text += &format!(
            "\ngroup {number}: {}",
            members.iter().map(|&index| names[index].as_str()).collect::<Vec<_>>().join(", ")
        );
    }
    text
}
