//! The most that a request may ask for.

pub(crate) const BODY_BYTES: usize = 8 << 20;
pub(crate) const CONNECTIONS: usize = 2048;
/// A connection's read buffer, its write buffer, and a request's headers.
pub(crate) const CONNECTION_BUFFER_BYTES: usize = 32 << 10;
/// Generation pauses when a reply has this many bytes of unread events.
pub(crate) const MAX_STREAM_BUFFER_BYTES: usize = 4 << 20;
/// While the memory budget is full, it pauses at this many.
pub(crate) const MIN_STREAM_BUFFER_BYTES: usize = 32 << 10;
/// Of one object in a JSON schema.
pub(crate) const SCHEMA_PROPERTIES: usize = 5000;
/// JSON values in a schema, after its alternatives are expanded.
pub(crate) const SCHEMA_VALUES: usize = 100_000;
/// A schema's nesting depth times the number of its `$ref` targets.
pub(crate) const SCHEMA_LEVELS: usize = 10_000;
/// Choices that are running or waiting, over all requests.
pub(crate) const QUEUE: usize = 1024;
/// `n` times the number of prompts.
pub(crate) const CHOICES: usize = 128;
pub(crate) const VECTORS: usize = 32;
pub(crate) const PROBES: usize = 64;
pub(crate) const FACTS: usize = 1024;
pub(crate) const HALTS: usize = 64;
pub(crate) const STOPS: usize = 32;
pub(crate) const STOP_BYTES: usize = 1024;
pub(crate) const ALTERNATIVES: usize = 20;
pub(crate) const PAIRS: usize = 10_000;
/// Extractions that run at once.
pub(crate) const EXTRACTIONS: usize = 4;
/// The body of a transcription, in place of `BODY_BYTES`.
pub(crate) const UPLOAD_BYTES: usize = 25 << 20;
#[cfg(feature = "speech")]
pub(crate) const RECORDING_SECONDS: usize = 300;
/// Transcriptions that are running or waiting. One runs at a time.
#[cfg(feature = "speech")]
pub(crate) const TRANSCRIPTIONS: usize = 8;
pub(crate) const SPOKEN_CHARACTERS: usize = 4096;
/// A symbol is read out by its name, so a text of few characters can still take hours to say.
pub(crate) const SPOKEN_BYTES: usize = 64 << 20;
/// Texts that are being spoken at once.
pub(crate) const SYNTHESES: usize = 32;
