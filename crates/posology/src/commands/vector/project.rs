//! `posology vector project`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use posology_engine::Layer;
use posology_lab::workbench::{Group, Projection};

use super::fitting::PairArgs;
use super::source::Tested;
use crate::model::ModelArgs;
use crate::plot;
use crate::terminal::{self, Output};

/// Show plain and steered readings of some pairs on their two principal components
#[derive(Args)]
#[command(after_help = "Example:\n  posology vector project happy --pairs test.json --plot happy.svg")]
pub struct Project {
    #[command(flatten)]
    tested: Tested,
    #[command(flatten)]
    pairs: PairArgs,
    /// The negatives are steered with this; below zero, the positives
    #[arg(long, alias = "strength", default_value_t = 1.0, allow_negative_numbers = true)]
    alpha: f64,
    /// Where the texts are read [default: a little after the steered layer]
    #[arg(long, value_name = "L")]
    read_layer: Option<usize>,
    /// Draw the readings
    #[arg(long, value_name = "FILE.svg", value_parser = plot::svg_path)]
    plot: Option<PathBuf>,
    #[command(flatten)]
    format: Output,
    #[command(flatten)]
    model: ModelArgs,
}

impl Project {
    pub fn run(self) -> Result<()> {
        let set = self.pairs.load()?;
        let lab = self.model.open()?;
        let (vector, steered) = self.tested.load(&lab)?;
        let layers = [steered, self.read_layer.map_or_else(|| lab.probe_layer(steered), Layer)];
        let projection = lab.project(&vector, &set, self.pairs.reading_for(&vector, &set), layers, self.alpha)?;
        self.plot.map(|path| plot::scatter(&projection).save(&path)).transpose()?;
        Ok(self.format.print(&projection, || text(&projection))?)
    }
}

fn text(projection: &Projection) -> String {
    let centre = |group: Group| {
        let points: Vec<_> = projection.points.iter().filter(|point| point.group == group).collect();
        let (x, y) = points.iter().fold((0.0, 0.0), |(x, y), point| (x + point.x, y + point.y));
        vec![group.name().into(), format!("{:.2}", x / points.len() as f64), format!("{:.2}", y / points.len() as f64)]
    };
    let [first, second] = plot::axis_titles(projection);
    format!(
        "{}\n\n{}",
        plot::projection_title(projection),
        terminal::table(&["mean of", &first, &second], 1, Group::ALL.map(centre))
    )
}
