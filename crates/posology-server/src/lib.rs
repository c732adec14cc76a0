//! Posology's API: a [`Service`] turns the body of a request into a [`Job`], and runs it as a [`Reply`].
//!
//! HTTP, stdio and the command line are thin layers over this one service, so that they cannot differ.
//!
//! ```
//! use posology_lab::{Lab, LabOptions};
//! use posology_server::{Endpoint, Service};
//! use serde_json::json;
//!
//! let home = tempfile::tempdir()?;
//! let options = LabOptions { home: Some(home.path().into()), ..LabOptions::default() };
//! let service = Service::new(Lab::open("HuggingFaceTB/SmolLM2-135M-Instruct", options)?);
//! let job = service.prepare(Endpoint::Completions, json!({"prompt": "One, two, three,", "temperature": 0}))?;
//! let reply = service.start(vec![job])?.remove(0);
//! let response = futures_executor::block_on(reply.finish())?;
//! assert!(response.choices[0].content().starts_with(" four"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod behavior;
pub mod client;
mod dashboard;
mod error;
pub mod http;
mod journal;
mod limits;
mod metrics;
mod record;
mod record_reader;
mod service;
mod speech;
pub mod stdio;
pub mod wire;
mod work;

pub use behavior::{BehaviorChange, Replayed};
pub use dashboard::report_page;
pub use error::ApiError;
pub use journal::{Journal, RecordWriter};
pub use record::Record;
pub use record_reader::RecordReader;
pub use service::{Endpoint, Job, Reply, Service};
