//! `posology vector import`

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use posology_engine::Layer;
use posology_lab::{Binding, ImportHints, Name, Origin};

use super::source::read_file;
use crate::model::ModelArgs;
use crate::terminal::Output;

/// Put a vector from a file into a model's store
///
/// The vector must have the model's width and only layers that the model has. It is bound to this model, whichever
/// it was made with, and its measurements are dropped.
#[derive(Args)]
#[command(after_help = "Examples:\n  posology vector import happy.gguf --name happy\n  \
                        posology vector import refusal.pt --name no-refusal --layer 14")]
pub struct Import {
    /// Safetensors, control-vector GGUF, ster's JSON, .npy, or PyTorch's .pt, which is never executed
    file: PathBuf,
    /// What to call it in the store
    #[arg(long)]
    name: Name,
    /// The layer of a file that is a single row; of a file with several, the one to keep
    #[arg(long, value_name = "L")]
    layer: Option<usize>,
    /// Replace a vector of this name, or take a built-in name
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    format: Output,
    #[command(flatten)]
    model: ModelArgs,
}

impl Import {
    pub fn run(self) -> Result<()> {
        let (checkpoint, store) = self.model.open_store()?;
        store.check_free(&self.name, Origin::User, self.force)?;
        let hints = ImportHints { layer: self.layer.map(Layer), model_layers: Some(checkpoint.config().layers) };
        let vector = read_file(&self.file, &hints)?.keep_only(hints.layer);
        let vector = vector.with_context(|| self.file.display().to_string())?;
        (vector.check_fits(checkpoint.config()))
            .with_context(|| format!("{} does not fit {}", self.file.display(), checkpoint.name()))?;

        let ours = store.binding();
        let is_other = |theirs: &&Binding| match theirs.is_hashed() {
            true => theirs.sha256 != ours.sha256,
            false => theirs.model != ours.model,
        };
        if let Some(theirs) = vector.provenance.binding.as_ref().filter(is_other) {
            super::print_notes(&self.file, &[format!("it was made with {theirs}, and is now bound to {ours}")]);
        }
        let asset = store.put(&self.name, &vector.rebind(ours.clone()), Origin::User, self.force)?;
        super::print_summary(&asset.vector, Some(&self.name), None, self.format)
    }
}
