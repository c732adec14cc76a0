//! The part of a work unit's key that comes from the engine.

use posology_engine::{Engine, Format, Message, Token};
use serde::Serialize;

use crate::SamplingSettings;

/// A context of this many tokens truncates no measured reply, so all larger ones share their units.
const SUFFICIENT_CONTEXT: usize = 8192;

/// Everything besides a model's binding on which an engine's results depend. It is part of every unit's key.
#[derive(Serialize)]
pub(crate) struct EngineSettings {
    precision: Format,
    /// The backend with its instruction set or GPU model.
    device: String,
    context: usize,
    sampling: SamplingSettings,
    repeat_window: Option<usize>,
    end_tokens: Vec<Token>,
    thinking: Option<bool>,
    /// A fixed conversation as tokens, which covers template inputs that are outside the binding.
    rendered_chat: Option<Vec<Token>>,
}

impl From<&Engine> for EngineSettings {
    fn from(engine: &Engine) -> Self {
        let (tokenizer, sampling) = (engine.tokenizer(), engine.default_sampling());
        Self {
            precision: engine.precision(),
            // The thread count follows the comma, and changes no result.
            device: engine.device().split(',').next().unwrap_or_default().into(),
            context: engine.context().min(SUFFICIENT_CONTEXT),
            sampling: sampling.into(),
            repeat_window: sampling.repeat_window,
            end_tokens: tokenizer.end_tokens().to_vec(),
            thinking: tokenizer.thinks(),
            rendered_chat: tokenizer.encode_chat(&[Message::system("system"), Message::user("user")]).ok(),
        }
    }
}
