//! `posology vector inspect`

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use posology_engine::Layer;

use super::source::Finder;
use crate::model::ModelArgs;
use crate::terminal::Output;

/// Show where a vector came from, and its length and scores at each layer
#[derive(Args)]
#[command(after_help = "Examples:\n  posology vector inspect happy.gguf\n  posology vector inspect formality")]
pub struct Inspect {
    /// A file, which needs no model, or a name in the model's store
    #[arg(value_name = "FILE|NAME")]
    vector: PathBuf,
    /// The layer of a file that is a single row; of a vector with several, the one to show
    #[arg(long, value_name = "L")]
    layer: Option<usize>,
    #[command(flatten)]
    format: Output,
    #[command(flatten)]
    model: ModelArgs,
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        let layer = self.layer.map(Layer);
        let vector = Finder::new(&self.model).find(&self.vector, layer)?.keep_only(layer);
        let vector = vector.with_context(|| self.vector.display().to_string())?;
        super::print_summary(&vector, None, None, self.format)
    }
}
