//! `posology vector qualify`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use posology_lab::qualify::{Evidence, Qualifying, Strength};
use posology_lab::score::Item;
use posology_lab::{Lab, LabOptions, Name, axis};
use serde_json::json;

use crate::ConditionFailed;
use crate::commands::judges::JudgeArgs;
use crate::commands::table_args::TableArgs;
use crate::model::ModelArgs;
use crate::terminal::{self, Output, verdict};

/// Find the exact strengths at which a calibrated vector may run under `serve --qualified-only`
///
/// A strength is accepted if it is inside the window, keeps capability, moves no guard by more than 0.5 SD, and beats
/// the best of 8 random directions. It exits with 3 if none of those that it tries is accepted.
#[derive(Args)]
#[command(
    after_help = "Example:\n  posology calibrate formality\n  posology vector qualify formality --alpha 0.5,-0.5"
)]
pub struct Qualify {
    /// A calibrated vector
    name: Name,
    /// [default: each window's weakest and recommended, and the one halfway between]
    #[arg(long, value_name = "LIST", value_delimiter = ',', allow_hyphen_values = true)]
    alpha: Vec<f64>,
    /// The axes that it must not move
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_values = axis::GUARDS)]
    guards: Vec<Name>,
    /// Multiple-choice items, as for `score tasks` [default: 200 that are built in]
    #[arg(long, value_name = "FILE")]
    items: Option<PathBuf>,
    /// Replies for the vector and for each random direction, rounded up to tens
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..=1000))]
    trials: u16,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    judge: JudgeArgs,
    #[command(flatten)]
    format: Output,
    #[command(flatten)]
    model: ModelArgs,
}

impl Qualify {
    pub fn run(self) -> Result<()> {
        self.judge.check(1)?;
        let items = self
            .items
            .as_deref()
            .map_or_else(|| Ok(Item::built_in()), |path| Item::read(path, &self.table.to_options()))?;
        let lab = Lab::open(&self.model.name()?, LabOptions { rehash: true, ..self.model.build_measuring_options()? })?;
        let judge = self.judge.open(&lab, &self.model)?.remove(0);
        let qualifying =
            Qualifying { alphas: self.alpha.clone(), guards: self.guards, items, trials: self.trials.into(), judge };
        let evidence = lab.qualify(&self.name, &qualifying)?;
        let accepted: Vec<_> = evidence.accepted().map(|strength| strength.alpha).collect();
        let mut document = json!(evidence);
        (document["name"], document["accepted"]) = (json!(self.name), json!(accepted));
        self.format.print(&document, || text(&evidence))?;
        let was_tried = |alpha| self.alpha.is_empty() || self.alpha.contains(alpha);
        ensure!(
            accepted.iter().any(was_tried),
            ConditionFailed(format!("no strength of {} that was tried is accepted", self.name))
        );
        Ok(())
    }
}

fn text(Evidence { setting, strengths }: &Evidence) -> String {
    let row =
        |Strength { alpha, in_window, capability, guard_shifts, guards_passed, contest, accepted, .. }: &Strength| {
            let shifts: Vec<_> = guard_shifts.values().map(|shift| format!("{:+.2}", shift.value)).collect();
            let contest = contest.as_ref().map_or("not run".into(), |contest| {
                let own = contest.p_eff.map_or("-".into(), |p_eff| p_eff.to_string());
                format!("{own} against {:.2} {}", contest.best_random(), verdict(contest.passed))
            });
            let change = capability.change;
            vec![
                alpha.to_string(),
                verdict(*in_window).into(),
                format!(
                    "{:+.3} {:+.3} {}",
                    change.accuracy.value,
                    change.text_accuracy.value,
                    verdict(capability.passed)
                ),
                format!("{} {}", shifts.join(" "), verdict(*guards_passed)),
                contest,
                if *accepted { "yes" } else { "no" }.into(),
            ]
        };
    let guards = format!("{}, in SDs", setting.guards.keys().map(Name::as_str).collect::<Vec<_>>().join(", "));
    let header = ["alpha", "window", "accuracy by letter, text", &guards, "P_eff and the best random", "accepted"];
    let table = terminal::table(&header, 0, strengths.iter().map(row));
    format!("{table}\n\nAdded to the response at layer {}, at {}.", setting.layer, setting.precision)
}
