//! `posology vector remove` and `rename`

use anyhow::Result;
use clap::Args;
use posology_lab::Name;
use serde_json::json;

use crate::model::ModelArgs;
use crate::terminal::Output;

/// Take a vector's name out of the store, with its calibration
///
/// The vector's file and the saved work stay, so records still replay, and calibrating it again is quick.
#[derive(Args)]
#[command(after_help = "Example:\n  posology vector remove happy")]
pub struct Remove {
    /// A vector in the store
    name: Name,
    #[command(flatten)]
    format: Output,
    #[command(flatten)]
    model: ModelArgs,
}

/// Give a vector another name, and take its calibration along
#[derive(Args)]
#[command(after_help = "Example:\n  posology vector rename formality formality-old")]
pub struct Rename {
    /// A vector in the store
    old: Name,
    /// A name that is free
    new: Name,
    /// Replace a vector of the new name, or take a built-in name
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    format: Output,
    #[command(flatten)]
    model: ModelArgs,
}

impl Remove {
    pub fn run(self) -> Result<()> {
        self.model.find_store()?.remove(&self.name)?;
        Ok(self.format.print(&json!({"removed": self.name}), || format!("Removed {}", self.name))?)
    }
}

impl Rename {
    pub fn run(self) -> Result<()> {
        let Self { old, new, force, format, model } = self;
        model.find_store()?.rename(&old, &new, force)?;
        Ok(format.print(&json!({"old": old, "new": new}), || format!("Renamed {old} to {new}"))?)
    }
}
