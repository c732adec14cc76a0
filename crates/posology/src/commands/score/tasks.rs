//! `posology score tasks`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use posology_lab::score::{Accuracy, Item, TaskScore};
use posology_lab::{Controls, VectorSpec};
use serde_json::json;

use crate::ConditionFailed;
use crate::commands::table_args::TableArgs;
use crate::model::ModelArgs;
use crate::terminal::{self, Json, verdict};

/// Measure accuracy on multiple-choice items, plain and steered
///
/// It exits with 3 if steering loses more than 0.05 of accuracy, by the letters or by the choices' texts.
#[derive(Args)]
#[command(after_help = "Example:\n  posology score tasks --steer formality:1.5")]
pub struct Tasks {
    /// A table with a question, its choices and the answer [default: 200 that are built in]
    #[arg(long, alias = "tasks", value_name = "FILE")]
    items: Option<PathBuf>,
    /// NAME, NAME:ALPHA or NAME:key=value,... Several are steered together
    #[arg(long, value_name = "SPEC")]
    steer: Vec<VectorSpec>,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    format: Json,
    #[command(flatten)]
    model: ModelArgs,
}

impl Tasks {
    pub fn run(self) -> Result<()> {
        let items = self
            .items
            .as_deref()
            .map_or_else(|| Ok(Item::built_in()), |path| Item::read(path, &self.table.to_options()))?;
        let lab = self.model.open_to_steer(&self.steer)?;
        let controls = Controls { vectors: &self.steer, ..Controls::default() };
        let (plans, _) = lab.plan_controls(controls, lab.engine().default_sampling(), None)?;
        let variants = if plans.is_empty() { Vec::new() } else { vec![&plans[..]] };
        let TaskScore { chance, plain, changes } = lab.score_tasks(&items, &variants)?;
        if plain.accuracy.interval.is_some_and(|[least, _]| least <= chance) {
            terminal::note(
                "note: by the letters the plain model is not clearly above chance, so that figure says little",
            );
        }
        let (change, applied) = (changes.first(), plans.iter().map(|plan| &plan.applied).collect::<Vec<_>>());
        let passed = change.map(|change| change.passed);
        let document = json!({"items": items.len(), "chance": chance, "applied": applied, "plain": plain,
            "steered": change.map(|change| change.steered), "change": change.map(|change| change.change), "passed": passed});
        self.format.print(&document, || {
            let rows = [("plain", plain)]
                .into_iter()
                .chain(change.into_iter().flat_map(|c| [("steered", c.steered), ("change", c.change)]));
            let row = |(label, Accuracy { accuracy, text_accuracy }): (&str, _)| {
                vec![label.into(), format!("{accuracy:.3}"), format!("{text_accuracy:.3}")]
            };
            let outcome = passed.map(|passed| format!(" Capability: {}.", verdict(passed))).unwrap_or_default();
            let table = terminal::table(&["accuracy", "by letter", "by text"], 1, rows.map(row));
            format!("{table}\n\n{} items, with chance at {chance:.3}.{outcome}", items.len())
        })?;
        ensure!(passed != Some(false), ConditionFailed("steering lost more than 0.05 of accuracy".into()));
        Ok(())
    }
}
