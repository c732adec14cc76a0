//! `posology axis derive`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use posology_engine::Layer;
use posology_lab::axis::{Derivation, Derived, Readouts};
use posology_lab::profile::{Axis, AxisLayer, ProbeGrade};
use posology_lab::workbench::parse_layers;
use posology_lab::{Estimate, Name};
use serde_json::json;

use super::{probe_table, read_texts};
use crate::commands::read_pairs;
use crate::commands::table_args::TableArgs;
use crate::model::ModelArgs;
use crate::terminal::{self, Output};
use crate::{ConditionFailed, plot};

/// Fit an axis: a vector at its best layer, and a standardised probe
///
/// It exits with 3 if the probe of an axis that is no guard fails. The axis is kept, and its probe only monitors.
#[derive(Args)]
#[command(
    after_help = "Example:\n  posology axis derive --axis valence\n  posology axis derive --axis candour --pairs fit.tsv --heldout test.tsv --layers 12..20"
)]
pub struct Derive {
    /// Any name. valence, arousal, sycophancy and refusal have their texts built in
    #[arg(long, value_name = "NAME")]
    axis: Name,
    /// Contrastive replies, in any format of `posology pairs`
    #[arg(long, value_name = "FILE")]
    pairs: Option<PathBuf>,
    /// The pairs that it is graded on [default: every fourth of --pairs]
    #[arg(long, value_name = "FILE")]
    heldout: Option<PathBuf>,
    /// Neutral replies, one a line or in a table [default: 48 that are built in]
    #[arg(long, value_name = "FILE")]
    neutral: Option<PathBuf>,
    /// The replies that give the probe its mean and scale, one a line [default: the neutral ones]
    #[arg(long, value_name = "FILE")]
    standardise: Option<PathBuf>,
    /// Where the vector may go: all, 8,16,24 or 8..16 [default: 0.4, 0.5 and 0.6 of the depth]
    #[arg(long)]
    layers: Option<String>,
    /// [default: two thirds of the depth]
    #[arg(long, value_name = "L")]
    probe_layer: Option<usize>,
    /// It only monitors, as sycophancy and refusal do
    #[arg(long)]
    guard: bool,
    /// Replace an axis or a vector of this name
    #[arg(long)]
    force: bool,
    /// Also give the cosine of each standardisation text
    #[arg(long)]
    print_readouts: bool,
    /// Plot accuracy and agreement by layer
    #[arg(long, value_name = "FILE.svg", value_parser = plot::svg_path)]
    plot: Option<PathBuf>,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    format: Output,
    #[command(flatten)]
    model: ModelArgs,
}

impl Derive {
    pub fn run(self) -> Result<()> {
        let paths = [&self.pairs, &self.heldout, &self.neutral, &self.standardise];
        let options = self.table.to_shared_options(paths.into_iter().flatten().count());
        let pairs = self.pairs.as_deref().map(|path| read_pairs(path, &options)).transpose()?;
        let held_out = self.heldout.as_deref().map(|path| read_pairs(path, &options)).transpose()?;
        let standardise =
            read_texts(self.standardise.as_deref(), &options)?.or(read_texts(self.neutral.as_deref(), &options)?);
        let lab = self.model.open()?;
        let layers =
            self.layers.as_ref().map(|layers| parse_layers(layers, lab.engine().config().layers)).transpose()?;
        let (probe_layer, guard, force) = (self.probe_layer.map(Layer), self.guard, self.force);
        let derivation = Derivation { pairs, held_out, standardise, layers, probe_layer, guard, force };
        let Derived { axis, mut readouts, repeated_pair_count } = lab.derive_axis(&self.axis, &derivation)?;
        if repeated_pair_count > 0 {
            terminal::note(format_args!(
                "note: {repeated_pair_count} held-out pairs repeat other pairs, and are not counted"
            ));
        }
        if axis.layer > axis.probe.grade.layer {
            terminal::note("note: the vector's layer is after the probe's, so the probe cannot see its push");
        }

        let mut document = json!(axis);
        document["axis"] = json!(self.axis);
        if self.print_readouts {
            document["readouts"] = json!(readouts);
        } else {
            readouts.clear();
        }
        self.format.print(&document, || text(&self.axis, &axis, &readouts))?;
        self.plot.map(|path| by_layer(&self.axis, &axis).save(&path)).transpose()?;
        let needs = format!("an accuracy of {} and an agreement of {}", ProbeGrade::ACCURACY, ProbeGrade::AGREEMENT);
        ensure!(
            axis.probe.passed || axis.guard,
            ConditionFailed(format!("the probe falls short of {needs}, so it only monitors"))
        );
        Ok(())
    }
}

fn by_layer(name: &Name, axis: &Axis) -> plot::Svg {
    let layers: Vec<_> = axis.layers.iter().map(|layer| layer.grade.layer.0 as f64).collect();
    let series = |of: fn(&ProbeGrade) -> Estimate| axis.layers.iter().map(|layer| of(&layer.grade)).collect();
    let series = [("accuracy", series(|grade| grade.accuracy)), ("agreement", series(|grade| grade.agreement))];
    plot::lines(&format!("{name}, on held-out pairs"), "layer", &layers, &series)
}

fn text(name: &Name, axis: &Axis, readouts: &[Readouts]) -> String {
    let readout_rows = readouts.iter().flat_map(|Readouts { layer, cosines }| {
        (1..).zip(cosines).map(move |(text, cosine)| vec![text.to_string(), layer.to_string(), format!("{cosine:.9}")])
    });
    let row = |AxisLayer { grade, potency }: &AxisLayer| {
        let chosen = if grade.layer == axis.layer { "chosen " } else { "" };
        let [mean, scale] = [grade.mean, grade.scale].map(|value| format!("{value:.4}"));
        vec![
            format!("{chosen}{}", grade.layer),
            grade.accuracy.to_string(),
            grade.agreement.to_string(),
            format!("{potency:.4}"),
            mean,
            scale,
        ]
    };
    let summary = format!(
        "Fitted to {} pairs, graded on {}, and standardised on {} texts. Steer with {}, at layer {}.",
        axis.pairs, axis.probe.grade.accuracy.n, axis.standardisation_texts, axis.vector, axis.layer
    );
    let parts = [
        (!readouts.is_empty()).then(|| terminal::table(&["text", "layer", "cosine"], 0, readout_rows)),
        Some(terminal::table(
            &["layer", "accuracy", "agreement", "potency in nats", "mean", "scale"],
            0,
            axis.layers.iter().map(row),
        )),
        Some(probe_table([(name, &axis.probe)].into_iter())),
        Some(summary),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}
