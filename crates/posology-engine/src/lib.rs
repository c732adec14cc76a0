//! Posology's inference engine: a [`Checkpoint`] is loaded into an [`Engine`], which answers each [`Request`] with a
//! stream of [`Event`]s.
//!
//! Generating, scoring and capturing are all requests, so all are batched together and share cached prefixes. A
//! request carries its own steering, and its result is the same whatever else is running.
//!
//! ```
//! use posology_engine::{Checkpoint, Engine, Generation, Message, Options, Progress, Request};
//!
//! let checkpoint = Checkpoint::open("HuggingFaceTB/SmolLM2-135M-Instruct", None, &Progress::silent())?;
//! let engine = Engine::load(&checkpoint, &Options::default())?;
//! let prompt = engine.tokenizer().encode_chat(&[Message::user("What is the capital of France?")])?;
//! let reply = engine.run(Request::generate(prompt, Generation::greedy(10)))?;
//! assert!(reply.text.contains("Paris"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod checkpoint;
mod completions;
mod decoder;
mod engine;
mod error;
mod event;
pub mod gguf;
mod hashing;
mod load;
mod progress;
mod request;
mod rotary;
mod sampling;
mod schedule;
mod sequence;
mod text;
mod training;
mod units;

pub use checkpoint::{Checkpoint, Config, model_folder};
pub use engine::{Engine, Sink, Ticket};
pub use error::{LoadError, RequestError};
pub use event::{Alternative, Captured, Completion, Event, Finish, Outcome, TokenRecord};
pub use hashing::hash_file;
pub use load::{Device, Options};
pub use posology_compute::{Arithmetic, Dense, Direction, EditKind, Flow, Format, PAGE_TOKENS, Pool, logits};
pub use progress::{Progress, Unit, Update};
pub use request::{
    Capture, Constraint, Easing, Feedback, Flowing, Generation, Halt, Intervention, Phrase, Pooling, Priority, Probe,
    Request, Residuals, Signal, Taps, Threshold,
};
pub use sampling::Sampling;
pub use schedule::{Limits, Stats};
pub use sequence::{REPETITION_WINDOW, repetition};
pub use text::{Message, Template, TemplateMode, Tokenizer};
pub use training::{Batch, Gradient, Lesson, Trainer};
pub use units::{Layer, Token};
