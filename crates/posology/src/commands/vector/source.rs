//! The vector that a `FILE|NAME` argument means.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use posology_engine::Layer;
use posology_lab::{Concept, ImportHints, Lab, Name, Store, Vector, axis};

use super::print_notes;
use crate::model::ModelArgs;

/// An argument that ends so is a file, even a missing one.
const EXTENSIONS: [&str; 7] = ["safetensors", "gguf", "json", "npy", "pt", "pth", "bin"];

fn as_name(argument: &Path) -> Option<Name> {
    let has_extension = argument.extension().is_some_and(|own| EXTENSIONS.iter().any(|e| own.eq_ignore_ascii_case(e)));
    argument.to_str()?.parse().ok().filter(|_| !has_extension && !argument.is_file())
}

pub fn read_file(path: &Path, hints: &ImportHints) -> Result<Vector> {
    let imported = Vector::read(path, hints)?;
    print_notes(path, &imported.notes);
    Ok(imported.vector)
}

/// Finds vectors without running them. The store is opened for the first name, and the weights are loaded only for a
/// built-in vector that has yet to be extracted.
pub struct Finder<'a> {
    model: &'a ModelArgs,
    store: Option<Store>,
    lab: Option<Lab>,
}

impl<'a> Finder<'a> {
    pub fn new(model: &'a ModelArgs) -> Self {
        Self { model, store: None, lab: None }
    }

    /// A file is read with no model, so it may belong to any. `layer` is that of a file that is a single row.
    pub fn find(&mut self, argument: &Path, layer: Option<Layer>) -> Result<Vector> {
        match as_name(argument) {
            Some(name) => self.named(&name),
            None => read_file(argument, &ImportHints { layer, model_layers: None }),
        }
    }

    pub fn named(&mut self, name: &Name) -> Result<Vector> {
        let store = match &mut self.store {
            Some(store) => store,
            unopened => unopened.insert(self.model.find_store()?),
        };
        if let Some(asset) = store.get(name)? {
            return Ok(asset.vector.clone());
        } else if Concept::built_in(name).is_none() && axis::built_in_with(name).is_none() {
            return Err(name.unknown(store.names().into_iter().chain(Concept::built_in_names())).into());
        }
        let lab = match &mut self.lab {
            Some(lab) => lab,
            unopened => unopened.insert(self.model.open()?),
        };
        Ok(lab.vector(name)?.vector.clone())
    }
}

/// A vector that is run on the model.
#[derive(Args)]
pub struct Tested {
    /// A vector file, or a name in the store
    #[arg(value_name = "FILE|NAME", required_unless_present = "flagged")]
    vector: Option<PathBuf>,
    /// The same, as a flag
    #[arg(long = "vector", value_name = "FILE|NAME", conflicts_with = "vector")]
    flagged: Option<PathBuf>,
    /// The layer to steer at [default: as when it is served]
    #[arg(long, value_name = "L")]
    layer: Option<usize>,
}

impl Tested {
    /// The vector, and the layer to steer at. A file that is bound to another model is refused.
    pub fn load(&self, lab: &Lab) -> Result<(Vector, Layer)> {
        let argument = self.vector.as_ref().or(self.flagged.as_ref()).context("give a vector")?;
        let (config, layer) = (lab.engine().config(), self.layer.map(Layer));
        let (vector, calibrated) = if let Some(name) = as_name(argument) {
            let asset = lab.vector(&name)?;
            (asset.vector.clone(), lab.calibration(&name, &asset)?.and_then(|c| Some(c.sweep.as_ref()?.layer)))
        } else {
            let vector = read_file(argument, &ImportHints { layer, model_layers: Some(config.layers) })?;
            if let Some(binding) = vector.provenance.binding.as_ref().filter(|binding| binding.is_hashed()) {
                lab.store().binding().admit(argument.display(), binding)?;
            }
            vector.check_fits(config).with_context(|| format!("{} does not fit the model", argument.display()))?;
            (vector, None)
        };
        let layer = layer.or(calibrated).unwrap_or_else(|| lab.inject_layer(&vector));
        vector.at(layer)?;
        Ok((vector, layer))
    }
}
