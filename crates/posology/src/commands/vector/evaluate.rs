//! `posology vector evaluate`

use anyhow::Result;
use clap::Args;
use posology_lab::workbench::{Evaluation, parse_layers};

use super::fitting::PairArgs;
use super::source::Tested;
use crate::model::ModelArgs;
use crate::terminal::{self, Output};

/// Test a vector on pairs that it was not fitted to
#[derive(Args)]
#[command(after_help = "Example:\n  posology vector evaluate happy --pairs test.json --strengths=-1,1")]
pub struct Evaluate {
    #[command(flatten)]
    tested: Tested,
    #[command(flatten)]
    pairs: PairArgs,
    /// The layers to read [default: all that the vector has]
    #[arg(long)]
    layers: Option<String>,
    /// Also steer with each of these alphas, and measure the shift in log P(positive) - log P(negative)
    #[arg(long, value_name = "LIST", value_delimiter = ',', allow_hyphen_values = true)]
    strengths: Vec<f64>,
    #[command(flatten)]
    format: Output,
    #[command(flatten)]
    model: ModelArgs,
}

impl Evaluate {
    pub fn run(self) -> Result<()> {
        let set = self.pairs.load()?;
        let lab = self.model.open()?;
        let (vector, steered) = self.tested.load(&lab)?;
        let layers = match self.layers.as_deref() {
            None | Some("all") => vector.layers().keys().copied().collect(),
            Some(selection) => parse_layers(selection, lab.engine().config().layers)?,
        };
        let evaluation =
            lab.evaluate(&vector, &set, self.pairs.reading_for(&vector, &set), &layers, steered, &self.strengths)?;
        Ok(self.format.print(&evaluation, || text(&evaluation))?)
    }
}

fn text(Evaluation { pairs, layers, strengths, .. }: &Evaluation) -> String {
    let rows = layers.iter().map(|score| {
        let (layer, scores) = (score.layer.to_string(), score.separation);
        vec![
            layer,
            scores.accuracy.to_string(),
            scores.margin.to_string(),
            scores.effect_size.map_or("-".into(), |size| size.to_string()),
        ]
    });
    let mut text = format!(
        "{pairs} pairs, with 95% intervals\n\n{}",
        terminal::table(&["layer", "accuracy", "margin", "effect size"], 0, rows)
    );
    if !strengths.is_empty() {
        let rows = strengths.iter().map(|s| {
            vec![s.layer.to_string(), s.alpha.to_string(), format!("{:.3}", s.log_odds_shift), s.wrong_way.to_string()]
        });
        text += &format!("\n\n{}", terminal::table(&["layer", "alpha", "log-odds shift", "wrong way"], 0, rows));
    }
    text
}
