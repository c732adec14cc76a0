//! Posology's laboratory: it turns a [`Concept`] into a [`Vector`], keeps that in a [`Store`], and decides what the
//! engine must do when someone asks for it by name.
//!
//! ```
//! use posology_engine::{Generation, Message, Request};
//! use posology_lab::{Lab, LabOptions};
//!
//! let home = tempfile::tempdir()?;
//! let options = LabOptions { home: Some(home.path().into()), ..LabOptions::default() };
//! let lab = Lab::open("HuggingFaceTB/SmolLM2-135M-Instruct", options)?;
//! let plan = lab.plan(&"positivity:-1".parse()?)?;
//! let prompt = lab.engine().tokenizer().encode_chat(&[Message::user("How was the picnic?")])?;
//! let mut request = Request::generate(prompt.clone(), Generation::greedy(30));
//! plan.steer(&mut request, prompt.len());
//! let reply = lab.engine().run(request)?;
//! assert_eq!(plan.applied.alpha, Some(-1.0));
//! println!("{}", reply.text);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod axis;
mod baseline;
mod binding;
mod calibrate;
mod concept;
mod controller;
mod curve;
mod encoding;
mod engine_settings;
mod error;
pub mod facts;
mod fit;
mod judge;
mod lab;
mod name;
mod options;
mod output;
mod pairs;
pub mod profile;
mod push;
pub mod qualify;
mod reads;
pub mod score;
mod stats;
mod steering;
mod store;
mod table;
mod text_file;
mod variants;
mod vector;
mod voice;
pub mod workbench;

pub use binding::Binding;
pub use calibrate::{Finding, Protocol, Shard, ShardEvent, Subject, SubjectOptions};
pub use concept::Concept;
pub use controller::{Card, CheckpointPolicy, Controller, Course, Example, Losses};
pub use encoding::Reading;
pub use error::{Error, NameConflict, Result};
pub use fit::{Method, Separation, Training};
pub use judge::{ApiAnswer, ApiJudge, Ask, Judge};
pub use lab::Lab;
pub use name::Name;
pub use options::LabOptions;
pub use output::OutputKind;
pub use pairs::{Audit, Pair, PairSet, Repeat, Text};
pub use profile::{Calibration, Effort, Profile, SamplingSettings, Stage};
pub use stats::{Estimate, median};
pub use steering::{
    Applied, Budget, Controls, Mode, NamedProbe, Plan, Positions, ProbeSpec, ServedDoses, Source, VectorSpec,
};
pub use store::{Asset, Origin, Store, write_atomically, write_private_file};
pub use table::{ColumnMapping, Conversation, Location, PromptRow, TableFile, TableOptions, TextKind, TextRow};
pub use text_file::read_text;
pub use vector::{Cosines, ImportHints, Imported, Measured, Provenance, Vector, VectorLayer};
pub use voice::Voice;
