//! `posology vector export`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use posology_lab::{Vector, VectorSpec};

use super::source::Finder;
use crate::model::ModelArgs;
use crate::terminal::{self, Output};

/// Write a stored vector for PyTorch, llama.cpp or ster
///
/// A name alone, or with a sha256, writes every layer, at its stored length. With a strength or a dose, the file holds just what a request
/// would add, so that llama.cpp's scale of 1 is that strength.
#[derive(Args)]
#[command(after_help = "Examples:\n  \
    posology vector export formality --output formality.safetensors\n  \
    posology vector export formality:dose=40 --output formality.gguf")]
pub struct Export {
    /// A vector in the model's store or a built-in concept, as NAME, NAME:ALPHA or NAME:key=value,...
    spec: VectorSpec,
    /// Its extension picks the format: .safetensors, .gguf (llama.cpp) or .json (ster)
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    format: Output,
    #[command(flatten)]
    model: ModelArgs,
}

impl Export {
    pub fn run(self) -> Result<()> {
        Vector::check_output(&self.output)?;
        let VectorSpec { name, sha256, .. } = &self.spec;
        let vector = if self.spec == (VectorSpec { sha256: sha256.clone(), ..VectorSpec::named(name.clone()) }) {
            match sha256 {
                Some(hash) => self.model.find_store()?.asset(name, hash)?.vector.clone(),
                None => Finder::new(&self.model).named(name)?,
            }
        } else {
            let (vector, applied) = self.model.open_to_steer(std::slice::from_ref(&self.spec))?.freeze(&self.spec)?;
            terminal::note(format_args!("At a scale of 1 it is {}", terminal::describe_steering(&applied)));
            vector
        };
        super::print_notes(&self.output, &vector.save(&self.output)?);
        super::print_summary(&vector, Some(name), Some(&self.output), self.format)
    }
}
