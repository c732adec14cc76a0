//! `posology vector list`

use anyhow::Result;
use clap::Args;
use posology_engine::Layer;
use posology_lab::{Concept, Name, Origin, Store};
use serde::Serialize;
use serde_json::json;

use crate::model::ModelArgs;
use crate::terminal::{self, Output};

/// List the vectors in a model's store, and the built-in concepts that are not yet extracted
#[derive(Args)]
#[command(after_help = "Example:\n  posology vector list --model HuggingFaceTB/SmolLM2-135M-Instruct")]
pub struct List {
    #[command(flatten)]
    format: Output,
    #[command(flatten)]
    model: ModelArgs,
}

#[derive(Serialize)]
struct Entry {
    name: Name,
    sha256: String,
    origin: Origin,
    trait_name: Option<String>,
    method: Option<String>,
    layers: Vec<Layer>,
    #[serde(skip)]
    layer_ranges: String,
}

impl List {
    pub fn run(self) -> Result<()> {
        let store = self.model.find_store()?;
        let (names, mut entries) = (store.names(), Vec::new());
        for name in &names {
            // One damaged vector must not hide the others.
            match entry(&store, name) {
                Ok(entry) => entries.extend(entry),
                Err(error) => terminal::note(format_args!("note: {name} is left out: {error}")),
            }
        }
        let concepts: Vec<_> = Concept::built_in_names().filter(|name| !names.contains(name)).collect();
        let model = &store.binding().model;
        let root = store.binding().is_hashed().then(|| store.root().display().to_string());
        let document = json!({"model": model, "store": root, "vectors": entries, "not_extracted": concepts});
        Ok(self.format.print(&document, || {
            let row = |entry: &Entry| {
                let method = entry.method.clone().unwrap_or("-".into());
                vec![entry.name.to_string(), method, entry.layer_ranges.clone(), format!("{:.12}", entry.sha256)]
            };
            let mut text = match entries.is_empty() {
                true => format!("The store of {model} has no vectors yet."),
                false => terminal::table(&["name", "method", "layers", "sha256"], 4, entries.iter().map(row)),
            };
            if !concepts.is_empty() {
                let concepts = concepts.iter().map(Name::as_str).collect::<Vec<_>>().join(", ");
                text += &textwrap::fill(&format!("\n\nBuilt in, and extracted on first use: {concepts}"), 80);
            }
            text
        })?)
    }
}

fn entry(store: &Store, name: &Name) -> Result<Option<Entry>> {
    Ok(store.get(name)?.zip(store.origin(name)?).map(|(asset, origin)| Entry {
        name: name.clone(),
        sha256: asset.sha256.clone(),
        origin,
        trait_name: asset.vector.provenance.trait_name.clone(),
        method: asset.vector.provenance.method.clone(),
        layers: asset.vector.layers().keys().copied().collect(),
        layer_ranges: asset.vector.describe_layers(),
    }))
}
