//! The engine, through its public interface.

mod attention;
mod bad_input;
#[cfg(target_os = "linux")]
mod cuda;
mod fairness;
mod flow;
mod generation;
mod gguf;
mod same_bits;
mod support;
mod templates;
mod transformers;
