//! Writing a vector in the format that a file's extension names.

use std::io::Read;
use std::path::Path;

use posology_engine::gguf;

use super::{ImportHints, Vector, control, ster};
use crate::error::InFile;
use crate::text_file::{decode, extension};
use crate::{Error, OutputKind, Result, write_atomically};

const VECTOR_FILE: OutputKind = OutputKind { description: "a vector file", matches_content: is_vector_file };

/// Makes a file's bytes, and notes what the format could not hold.
type Writer = fn(&Vector, &mut Vec<String>) -> Result<Vec<u8>, String>;

impl Vector {
    /// Rejects a path that [`Vector::save`] would reject, before any work is spent on its vector.
    pub fn check_output(path: &Path) -> Result<()> {
        Self::check_output_with_inputs(path, &[])
    }

    /// As [`Vector::check_output`], and rejects a path that is one of `input_paths`.
    pub fn check_output_with_inputs(path: &Path, input_paths: &[&Path]) -> Result<()> {
        writer(path)?;
        VECTOR_FILE.check_path(path, input_paths)
    }

    /// Writes `.safetensors`, `.gguf` or ster's `.json`, atomically. The notes say what the format could not hold.
    pub fn save(&self, path: &Path) -> Result<Vec<String>> {
        Self::check_output(path)?;
        let mut notes = Vec::new();
        write_atomically(path, &writer(path)?(self, &mut notes).in_file(path)?)?;
        Ok(notes)
    }
}

/// Whether `content` is in one of the three written formats. Bare tensors can be imported, but may be anything.
fn is_vector_file(content: &mut dyn Read) -> bool {
    let mut bytes = Vec::new();
    if content.read_to_end(&mut bytes).is_err() {
        return false;
    }
    if bytes.starts_with(gguf::MAGIC) {
        return control::read(&bytes, &ImportHints::default()).is_ok();
    }
    Vector::from_safetensors(&bytes).is_ok() || decode(&bytes).and_then(|text| ster::read(&text)).is_ok()
}

fn writer(path: &Path) -> Result<Writer> {
    match extension(path).as_str() {
        "safetensors" => Ok(|vector, _| Ok(vector.to_safetensors())),
        "gguf" => Ok(control::write),
        "json" => Ok(ster::write),
        _ => Err(Error::file(path, "a vector is written as .safetensors, .gguf (llama.cpp) or .json (ster)")),
    }
}
