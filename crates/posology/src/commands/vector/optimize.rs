//! `posology vector optimize`

use anyhow::Result;
use clap::Args;
use posology_engine::Progress;
use posology_lab::Lab;
use posology_lab::workbench::{Candidate, Holdout, READING_PAIRS, Rank, Selection};

use super::fitting::Fitting;
use crate::commands::keyword;
use crate::model::ModelArgs;
use crate::terminal;

/// Choose the layer and method that do best on held-out pairs, and refit that on all pairs
#[derive(Args)]
#[command(
    after_help = "Example:\n  posology vector optimize --pairs pairs.json --holdout 0.2 --rank steering --name happy"
)]
pub struct Optimize {
    /// The share of the pairs, from the end of the file, to rank on
    #[arg(long, value_name = "FRACTION", allow_negative_numbers = true)]
    holdout: f64,
    /// accuracy favours late layers, which read well; steering finds those that steer well, and takes longer
    #[arg(long, value_name = "accuracy|steering", default_value = "accuracy", value_parser = keyword::<Rank>)]
    rank: Rank,
    #[command(flatten)]
    fitting: Fitting,
    #[command(flatten)]
    model: ModelArgs,
}

impl Optimize {
    pub fn run(self) -> Result<()> {
        let set = self.fitting.pairs.load()?;
        let holdout = Holdout::new(self.holdout, &set)?;
        let mut options = self.model.options()?;
        let bars = options.progress.clone();
        options.progress = Progress::new(move |update| match update.task {
            READING_PAIRS if update.done > 0 && update.done % 2 == 0 => {
                terminal::note(format_args!("read pair {} of {}", update.done / 2, update.total / 2))
            }
            READING_PAIRS => {}
            _ => bars.report(update),
        });
        let lab = Lab::open(&self.model.name()?, options)?;
        let announce = || {
            let Holdout { fit_pairs, holdout_pairs, repeated_pairs, .. } = holdout;
            if let Some(count) = repeated_pairs {
                terminal::note(format_args!("{count} held-out pairs repeat other pairs, and are not ranked on"));
            }
            terminal::note(format_args!(
                "fitting each candidate on {fit_pairs} pairs and ranking on a {holdout_pairs}-pair holdout"
            ));
            if holdout_pairs == 1 {
                terminal::note(
                    "a one-pair holdout scores every candidate 0 or 1, so this ranking separates almost nothing; add pairs \
                     to make the choice mean something",
                );
            }
        };
        let (vector, selection) =
            lab.optimize(&set, &self.fitting.training(&lab)?, self.holdout, self.rank, announce)?;
        self.fitting.finish(&lab, &set, &vector, Some(selection))
    }
}

pub(super) fn candidate_table(selection: &Selection) -> String {
    let row = |candidate: &Candidate| {
        let scores = &candidate.holdout;
        let numbers = [Some(scores.accuracy), Some(scores.margin), scores.effect_size];
        let mut cells = vec![
            if candidate.selected { "*" } else { "" }.into(),
            candidate.method.name().into(),
            candidate.layer.to_string(),
        ];
        cells.extend(numbers.map(|number| number.map_or("-".into(), |number| format!("{number:.2}"))));
        cells.extend(candidate.holdout_log_odds_shift.map(|shift| format!("{shift:.3}")));
        cells
    };
    let header = ["", "method", "layer", "accuracy", "margin", "effect size", "log-odds shift"];
    let rows: Vec<_> = selection.candidates.iter().map(row).collect();
    terminal::table(&header[..rows[0].len()], 2, rows)
}
