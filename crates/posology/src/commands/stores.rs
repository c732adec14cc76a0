//! `posology stores`

use anyhow::Result;
use clap::Args;
use posology_lab::{LabOptions, Store};
use serde::Serialize;
use serde_json::json;

use crate::terminal::{self, Json};

/// List the stores under POSOLOGY_HOME, each with its model
#[derive(Args)]
#[command(after_help = "Example:\n  posology stores")]
pub struct Stores {
    #[command(flatten)]
    format: Json,
}

#[derive(Serialize)]
struct Entry {
    model: String,
    path: String,
    vectors: usize,
    calibrated: usize,
}

impl Stores {
    pub fn run(self) -> Result<()> {
        let entry = |store: &Store| {
            anyhow::Ok(Entry {
                model: store.binding().model.clone(),
                path: store.root().display().to_string(),
                vectors: store.names().len(),
                calibrated: store.current_profile()?.concepts.len(),
            })
        };
        let mut entries = Vec::new();
        for store in LabOptions::default().stores()? {
            match entry(&store) {
                Ok(entry) => entries.push(entry),
                Err(error) => terminal::note(format_args!("note: a store is left out: {error}")),
            }
        }
        let row = |Entry { model, path, vectors, calibrated }: &Entry| {
            vec![model.clone(), path.clone(), vectors.to_string(), calibrated.to_string()]
        };
        Ok(self.format.print(&json!({"stores": entries}), || match entries.is_empty() {
            true => "There are no stores yet.".into(),
            false => terminal::table(&["model", "store", "vectors", "calibrated"], 2, entries.iter().map(row)),
        })?)
    }
}
