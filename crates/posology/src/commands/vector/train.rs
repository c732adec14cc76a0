//! `posology vector train`

use anyhow::Result;
use clap::Args;
use posology_lab::{Method, Training};

use super::fitting::Fitting;
use crate::commands::keyword;
use crate::model::ModelArgs;

/// Fit a vector to contrastive pairs
#[derive(Args)]
#[command(after_help = "Example:\n  posology vector train --pairs pairs.csv --name happy")]
pub struct Train {
    /// How the direction is found
    #[arg(long, value_name = "caa|pca|logistic|random", default_value = "caa", value_parser = keyword::<Method>)]
    method: Method,
    /// For the method random
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    fitting: Fitting,
    #[command(flatten)]
    model: ModelArgs,
}

impl Train {
    pub fn run(self) -> Result<()> {
        let set = self.fitting.pairs.load()?;
        let lab = self.model.open()?;
        let training = Training { method: self.method, seed: self.seed, ..self.fitting.training(&lab)? };
        self.fitting.finish(&lab, &set, &lab.train(&set, &training)?, None)
    }
}
