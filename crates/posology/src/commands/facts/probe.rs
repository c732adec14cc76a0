//! `posology facts probe`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use posology_lab::facts::{FactItem, FactProbe, Interference, SweepStep, Uptake};
use posology_lab::{Estimate, VectorSpec};

use crate::commands::table_args::TableArgs;
use crate::model::ModelArgs;
use crate::terminal::{self, Json};
use crate::{ConditionFailed, plot};

/// Ask about invented facts with and without them, and with and without a vector
///
/// The largest alpha that keeps 90% of recall goes into the profile. While a request has facts, it limits the alpha
/// that the request leaves open. It exits with 3 if no reply takes up its fact even unsteered.
#[derive(Args)]
#[command(after_help = "Example:\n  posology facts probe --steer positivity:1.5 --plot recall.svg")]
pub struct Probe {
    /// A table with a fact, a question, a target and any domain words [default: 32 that are built in]
    #[arg(long, value_name = "FILE")]
    facts: Option<PathBuf>,
    /// NAME, NAME:ALPHA or NAME:key=value,... [default: a vector of each fact itself, at an alpha of 1]
    #[arg(long, value_name = "SPEC")]
    steer: Option<VectorSpec>,
    /// The strengths to sweep. They take the vector's sign
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "0.25,0.5,0.75,1,1.5,2")]
    alphas: Vec<f64>,
    /// 0 takes the likeliest token
    #[arg(long, default_value_t = 0.0)]
    temperature: f32,
    /// Also steer only the queries, and only the keys and values
    #[arg(long)]
    causes: bool,
    /// Plot recall against strength
    #[arg(long, value_name = "FILE.svg", value_parser = plot::svg_path)]
    plot: Option<PathBuf>,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    format: Json,
    #[command(flatten)]
    model: ModelArgs,
}

impl Probe {
    pub fn run(self) -> Result<()> {
        let Self { facts, steer: vector, alphas, temperature, causes, plot, table, format, model } = self;
        let items = facts
            .as_deref()
            .map_or_else(|| Ok(FactItem::built_in()), |path| FactItem::read(path, &table.to_options()))?;
        let found = model.open_to_steer(vector.as_slice())?.probe_facts(&FactProbe {
            items,
            vector,
            alphas,
            temperature,
            causes,
        })?;
        format.print(&found, || text(&found))?;
        plot.map(|path| recall_by_strength(&found).save(&path)).transpose()?;
        ensure!(found.limit.is_some(), ConditionFailed("no reply took up its fact, so no limit was found".into()));
        Ok(())
    }
}

fn recall_by_strength(Interference { applied, conditions, sweep, .. }: &Interference) -> plot::Svg {
    let alphas: Vec<_> = [0.0].into_iter().chain(sweep.iter().map(|step| step.alpha)).collect();
    let series =
        |of: fn(&SweepStep) -> Estimate| [conditions.fact.exact].into_iter().chain(sweep.iter().map(of)).collect();
    let name = applied.as_ref().map_or("each fact's own vector", |applied| applied.name.as_str());
    let series = [("constant", series(|step| step.constant.exact)), ("eased", series(|step| step.eased.exact))];
    plot::lines(&format!("Exact uptake of facts under {name}"), "alpha", &alphas, &series)
}

fn text(
    Interference { alpha, conditions: c, sweep, limit, unrelated_mean_alpha, retrieval, causes, .. }: &Interference,
) -> String {
    let conditions = [
        ("plain", &c.plain),
        ("vector", &c.vector),
        ("fact", &c.fact),
        ("both", &c.both),
        ("both, eased", &c.both_eased),
    ];
    let parts = causes
        .iter()
        .flat_map(|c| [("both, queries only", &c.queries), ("both, keys and values only", &c.keys_and_values)]);
    let condition =
        |(label, uptake): (&str, &Uptake)| vec![label.into(), uptake.exact.to_string(), uptake.domain.to_string()];
    let step = |SweepStep { alpha, constant, eased }: &SweepStep| {
        vec![
            format!("{alpha:.2}"),
            constant.exact.to_string(),
            constant.domain.to_string(),
            eased.exact.to_string(),
            format!("{:.2}", eased.mean_alpha),
        ]
    };
    let summary = terminal::facts([
        ("Largest alpha that keeps recall", limit.map(|limit| limit.to_string())),
        ("Mean eased alpha, on other subjects", Some(format!("{unrelated_mean_alpha:.2} of {alpha:.2}"))),
        ("Questions that recall their fact", Some(format!("{retrieval} of {}", retrieval.n))),
    ]);
    let title = format!("at alpha {alpha:.2}");
    [
        terminal::table(&[&title, "exact uptake", "domain"], 1, conditions.into_iter().chain(parts).map(condition)),
        terminal::table(&["alpha", "exact uptake", "domain", "eased", "its mean alpha"], 0, sweep.iter().map(step)),
        summary,
    ]
    .join("\n\n")
}
