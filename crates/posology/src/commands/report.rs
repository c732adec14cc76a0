//! `posology report`

use std::io::{self, Read};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use posology_lab::{OutputKind, Profile, write_atomically};

use crate::model::ModelArgs;
use crate::terminal;

const REPORT_FILE: OutputKind = OutputKind { description: "a Posology report", matches_content: is_report };
/// The element in which a report embeds the profile.
const PROFILE_ELEMENT: &str = r#"<script type="application/json" id="profile">"#;

fn is_report(content: &mut dyn Read) -> bool {
    io::read_to_string(content).is_ok_and(|page| page.starts_with("<!doctype html>") && page.contains(PROFILE_ELEMENT))
}

/// Show what calibration found, as a table and as one HTML file with plots
#[derive(Args)]
#[command(after_help = "Example:\n  posology report --output report.html")]
pub struct Report {
    /// Where the HTML goes [default: report.html in the store]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Print the profile itself
    #[arg(long)]
    json: bool,
    /// Print only the JSON Schema of model_profile.json
    #[arg(long)]
    schema: bool,
    #[command(flatten)]
    model: ModelArgs,
}

impl Report {
    pub fn run(self) -> Result<()> {
        if self.schema {
            return Ok(terminal::print(serde_json::to_string_pretty(&Profile::json_schema())?)?);
        }
        let store = self.model.find_store()?;
        let profile = store.current_profile()?;
        for name in store.profile()?.concepts.keys().filter(|name| !profile.concepts.contains_key(name)) {
            terminal::note(format_args!("note: {name} has changed since it was calibrated, and is left out"));
        }
        for name in store.profile()?.flows.keys().filter(|name| !profile.flows.contains_key(name)) {
            terminal::note(format_args!("note: the controller's doses of {name} are stale, and are left out"));
        }
        ensure!(
            !profile.concepts.is_empty() || !profile.flows.is_empty() || !profile.prompts.is_empty(),
            "nothing is calibrated for {}; run `posology calibrate CONCEPT`, or see `posology stores`",
            store.binding().model
        );
        let path = self.output.unwrap_or_else(|| store.root().join("report.html"));
        REPORT_FILE.check_path(&path, &[])?;
        write_atomically(&path, posology_server::report_page(&profile).as_bytes())?;
        if self.json { terminal::print_json(&profile) } else { terminal::print(terminal::profile_table(&profile)) }?;
        terminal::note(format_args!("The plots are in {}", path.display()));
        Ok(())
    }
}
