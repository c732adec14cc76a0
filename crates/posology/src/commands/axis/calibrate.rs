//! `posology axis calibrate`

use std::num::ParseFloatError;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use posology_lab::axis::AxisCalibration;
use posology_lab::profile::{AxisRun, Condition, PushCheck};
use posology_lab::{Estimate, Name};

use super::{probe_table, read_texts};
use crate::commands::table_args::TableArgs;
use crate::model::ModelArgs;
use crate::terminal::{self, Output, verdict};
use crate::{ConditionFailed, plot};

/// Measure how axes move each other's probes, and what a push along them costs
///
/// A built-in axis that is missing is derived first. Every run is kept in the profile, and one with a failed
/// condition exits with 3.
#[derive(Args)]
#[command(
    after_help = "Example:\n  posology axis calibrate --axes valence,arousal --guards sycophancy,refusal --check 0.1,-0.2"
)]
pub struct Calibrate {
    /// The axes that are steered
    #[arg(long, value_name = "LIST", value_delimiter = ',', required = true)]
    axes: Vec<Name>,
    /// Axes that are only read
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    guards: Vec<Name>,
    /// The replies that it is measured on, one a line or in a table [default: 48 that are built in]
    #[arg(long, value_name = "FILE")]
    neutral: Option<PathBuf>,
    /// The push, as a multiple of each vector's length
    #[arg(long, default_value_t = 0.25, allow_negative_numbers = true)]
    scale: f64,
    /// The perplexity ratio that each axis must stay under
    #[arg(long, default_value_t = 2.0, allow_negative_numbers = true)]
    surgical: f64,
    /// Test K on a further push, given as a scale for each axis. May be repeated
    #[arg(long, value_name = "SCALES", value_parser = scales, allow_hyphen_values = true)]
    check: Vec<Scales>,
    /// Shrink those pushes to this budget first, as a request would
    #[arg(long, value_name = "NATS", requires = "check")]
    budget_nats: Option<f64>,
    /// Plot M
    #[arg(long, value_name = "FILE.svg", value_parser = plot::svg_path)]
    plot: Option<PathBuf>,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    format: Output,
    #[command(flatten)]
    model: ModelArgs,
}

type Scales = Vec<f64>;

fn scales(list: &str) -> Result<Scales, ParseFloatError> {
    list.split(',').map(|scale| scale.trim().parse()).collect()
}

impl Calibrate {
    pub fn run(self) -> Result<()> {
        let Self { axes, guards, neutral, scale, surgical, check: checks, budget_nats, plot, table, format, model } =
            self;
        let neutral = read_texts(neutral.as_deref(), &table.to_options())?;
        let run = model.open()?.calibrate_axes(&AxisCalibration {
            axes,
            guards,
            neutral,
            scale,
            surgical,
            checks,
            budget_nats,
        })?;
        format.print(&run, || text(&run))?;
        if let Some(path) = plot {
            let (probes, largest) =
                (probe_names(&run), run.response.iter().flatten().fold(1e-9, |most, m| m.abs().max(most)));
            let title = "Each probe's shift in SDs, for a unit of each axis";
            plot::matrix(title, [&probes, &probes[..run.axes.len()]], &run.response, largest).0.save(&path)?;
        }
        let failed: Vec<_> =
            run.conditions.iter().filter(|condition| !condition.passed).map(|failed| &*failed.name).collect();
        ensure!(failed.is_empty(), ConditionFailed(format!("these conditions failed: {}", failed.join("; "))));
        Ok(())
    }
}

fn probe_names(run: &AxisRun) -> Vec<&str> {
    run.axes.iter().chain(&run.guards).map(Name::as_str).collect()
}

fn text(run: &AxisRun) -> String {
    let names = probe_names(run);
    let matrix = |title: &str, rows: &[Vec<Estimate>]| {
        let row = |(name, row): (&&str, &Vec<Estimate>)| {
            [name.to_string()].into_iter().chain(row.iter().map(|cell| format!("{cell:.3}"))).collect()
        };
        terminal::table(&[&[title], &names[..run.axes.len()]].concat(), 1, names.iter().zip(rows).map(row))
    };
    let perplexity = |(name, (once, twice)): (&Name, (&f64, &f64))| {
        vec![name.to_string(), format!("{once:.3}"), format!("{twice:.3}")]
    };
    let perplexities = run.axes.iter().zip(run.perplexity.iter().zip(&run.perplexity_at_twice)).map(perplexity);
    let check = |PushCheck { push, predicted, measured, on_own_replies }: &PushCheck| {
        let push: Vec<_> = push.iter().map(|scale| format!("{scale:.3}")).collect();
        vec![push.join(", "), format!("{predicted:.5}"), format!("{measured:.5}"), format!("{on_own_replies:.5}")]
    };
    let condition = |Condition { name, value, needs, passed }: &Condition| {
        vec![name.clone(), needs.clone(), format!("{value:.3} {}", verdict(*passed))]
    };
    let together = if run.has_both_marks() { "their composites" } else { "their vectors as derived" };
    let parts = [
        Some(probe_table(run.axes.iter().chain(&run.guards).zip(&run.probes))),
        Some(matrix("M, in SDs", &run.estimates.response)),
        Some(matrix("K, in nats", &run.estimates.curvature)),
        Some(matrix("K_raw", &run.estimates.raw_curvature)),
        Some(terminal::table(&["perplexity ratio", "at the scale", "at twice"], 1, perplexities)),
        (!run.checks.is_empty()).then(|| {
            terminal::table(
                &["push", "predicted nats", "measured", "on the model's replies"],
                1,
                run.checks.iter().map(check),
            )
        }),
        Some(terminal::table(&["condition", "needs", "value"], 2, run.conditions.iter().map(condition))),
        Some(format!(
            "Dominant: {}. Orthogonal: {}. Steered together, these axes use {together}.",
            verdict(run.dominant),
            verdict(run.orthogonal)
        )),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}
