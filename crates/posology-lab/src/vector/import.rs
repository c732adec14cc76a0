//! Reading a vector from a file of any format, and making it a model's own.

use std::path::Path;

use posology_engine::{Config, Layer, gguf};
use safetensors::SafeTensors;

use super::array::{Float, Storage};
use super::{Measured, Provenance, Vector, control, npy, ster, tensors, torch};
use crate::error::{InFile, require};
use crate::text_file::{decode, extension, read_bytes};
use crate::{Binding, Error, Result};

/// The key that says whether a vector is added or projected out.
pub(super) const MODE_KEY: &str = "glp.mode";

/// What a file may not say for itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ImportHints {
    /// The layer of a single row.
    pub layer: Option<Layer>,
    /// Tells an array that starts with the embeddings from one that does not.
    pub model_layers: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Imported {
    pub vector: Vector,
    /// What was left out or assumed, for the user.
    pub notes: Vec<String>,
}

impl Vector {
    /// Reads safetensors, control-vector GGUF, ster's JSON, `.npy` or PyTorch's `.pt`. Nothing in a file is executed.
    pub fn read(path: &Path, hints: &ImportHints) -> Result<Imported> {
        let bytes = read_bytes(path)?;
        let unnamed = |tensors: Vec<_>| tensors::to_vector(&tensors, Provenance::default(), hints);
        let imported = match &bytes[..] {
            [] => Err("it is empty".into()),
            _ if bytes.starts_with(gguf::MAGIC) => control::read(&bytes, hints),
            _ if bytes.starts_with(npy::MAGIC) => npy::read(&bytes).and_then(|array| unnamed(vec![array])),
            // It has no magic number, but starts with the length of a JSON object.
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => read_safetensors(&bytes, hints),
            [b'P', b'K', 3, 4, ..] => torch::read_archive(&bytes).and_then(unnamed),
            [0x80, 2..=5, ..] => torch::read_legacy(&bytes).and_then(unnamed),
            _ if bytes.starts_with(b"version https://git-lfs") => {
                Err("it is a Git LFS pointer; `git lfs pull` fetches the file".into())
            }
            _ if bytes.starts_with(b"{") || extension(path) == "json" => {
                decode(&bytes).and_then(|text| ster::read(&text))
            }
            _ => Err("it is not safetensors, GGUF, ster's JSON, .npy or PyTorch's .pt".into()),
        };

        let (imported, last) = (imported.in_file(path)?, Layer(Self::MAX_LAYERS - 1));
        match imported.vector.layers.keys().find(|&&layer| layer > last) {
            Some(layer) => Err(Error::file(path, format!("it has a layer {layer}, and layers end at {last}"))),
            None => Ok(imported),
        }
    }

    /// With just this layer, if one is given.
    pub fn keep_only(mut self, layer: Option<Layer>) -> Result<Self> {
        if let Some(layer) = layer {
            self.layers = [(layer, self.at(layer)?.clone())].into();
        }
        Ok(self)
    }

    /// Refuses a vector of another width than the model's, or with a layer that the model lacks.
    pub fn check_fits(&self, model: &Config) -> Result<()> {
        require!(self.width() == model.width, "the vector is {} wide, and the model is {}", self.width(), model.width);
        require!(
            self.layers.keys().all(|layer| layer.0 < model.layers),
            "the vector has the layers {}, and the model has 0..{}",
            self.describe_layers(),
            model.layers
        );
        Ok(())
    }

    /// Binds it to a model on purpose. What was measured elsewhere says nothing of that model, and is dropped.
    pub fn rebind(mut self, binding: Binding) -> Self {
        self.layers.values_mut().for_each(|layer| layer.measured = Measured::default());
        let Provenance { trait_name, method, read, pairs, ablation, .. } = self.provenance;
        self.provenance =
            Provenance { trait_name, method, read, pairs, ablation, binding: Some(binding), ..Provenance::default() };
        self
    }
}

/// From the value of [`MODE_KEY`].
pub(super) fn is_ablation(mode: Option<&str>) -> Result<bool, String> {
    match mode {
        None | Some("add") => Ok(false),
        Some("project") => Ok(true),
        Some(mode) => Err(format!("its {MODE_KEY} is {mode:?}; add and project are known")),
    }
}

fn read_safetensors(bytes: &[u8], hints: &ImportHints) -> Result<Imported, String> {
    let damaged = |error| format!("it is not valid safetensors: {error}");
    let (_, header) = SafeTensors::read_metadata(bytes).map_err(damaged)?;
    let metadata = |key: &str| header.metadata().as_ref()?.get(key).cloned();
    if metadata("format_version").is_some() && metadata("layers").is_some_and(|layers| layers.starts_with('{')) {
        return Ok(Imported { vector: Vector::from_safetensors(bytes)?, notes: Vec::new() });
    }
    let mut found = Vec::new();
    for (name, tensor) in SafeTensors::deserialize(bytes).map_err(damaged)?.tensors() {
        let storage =
            Float::named(&tensor.dtype().to_string()).map(|float| Storage::little_endian(tensor.data(), float));
        found.push((name, storage.map(|storage| storage.whole(tensor.shape(), false)).transpose()?));
    }
    found.sort_by(|a, b| a.0.cmp(&b.0));
    let provenance = Provenance {
        trait_name: metadata("trait_name"),
        method: metadata("method"),
        ablation: is_ablation(metadata(MODE_KEY).as_deref())?,
        ..Provenance::default()
    };
    tensors::to_vector(&found, provenance, hints)
}
