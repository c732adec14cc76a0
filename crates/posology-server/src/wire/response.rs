//! Replies. A whole reply is its chunks put together, so that streaming cannot change it.

use indexmap::IndexMap;
use serde::Serialize;
use utoipa::ToSchema;

use super::SteeringReport;

/// A completion, a chat completion, or a chunk of either.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Response {
    pub id: String,
    pub object: &'static str,
    pub created: u64,
    pub model: String,
    /// The model's binding and precision.
    pub system_fingerprint: String,
    pub choices: Vec<Choice>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// Of the first of `choices`.
    pub steering: SteeringReport,
}

#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct Choice {
    pub index: usize,
    /// In a chat completion.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<ReplyMessage>,
    /// In a chunk of a chat completion.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delta: Option<ReplyMessage>,
    /// In a completion.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    pub logprobs: Option<ChoiceLogprobs>,
    pub finish_reason: Option<FinishReason>,
    /// In a whole reply of several choices.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steering: Option<SteeringReport>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FinishReason {
    Stop,
    Length,
    ToolCalls,
    /// A halt rule ended the reply.
    ContentFilter,
}

#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct ReplyMessage {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<&'static str>,
    pub content: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ToolCall {
    pub index: usize,
    pub id: String,
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub function: FunctionCall,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct FunctionCall {
    pub name: String,
    /// A JSON object, as text.
    pub arguments: String,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(untagged)]
pub enum ChoiceLogprobs {
    Chat {
        content: Vec<TokenLogprob>,
    },
    /// The first token of an echoed prompt has nulls.
    Completion {
        tokens: Vec<String>,
        token_logprobs: Vec<Option<f32>>,
        top_logprobs: Vec<Option<IndexMap<String, f32>>>,
        text_offset: Vec<usize>,
    },
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct TokenLogprob {
    #[serde(flatten)]
    pub chosen: Logprob,
    pub top_logprobs: Vec<Logprob>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Logprob {
    pub token: String,
    pub logprob: f32,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
pub struct Usage {
    pub prompt_tokens: usize,
    pub completion_tokens: usize,
    pub total_tokens: usize,
    pub prompt_tokens_details: PromptTokensDetails,
}

#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
pub struct PromptTokensDetails {
    pub cached_tokens: usize,
}

impl Choice {
    /// Its text, whichever field holds it.
    pub fn content(&self) -> &str {
        let message = self.message.as_ref().or(self.delta.as_ref());
        message.and_then(|message| message.content.as_deref()).or(self.text.as_deref()).unwrap_or_default()
    }

    /// Appends one of its chunks.
    pub(crate) fn absorb(&mut self, chunk: &Self, steering: &SteeringReport) {
        if let Some(delta) = &chunk.delta {
            let message = self.message.get_or_insert_default();
            message.role = message.role.or(delta.role);
            message.tool_calls.extend_from_slice(&delta.tool_calls);
            let content = message.content.take().unwrap_or_default() + chunk.content();
            message.content = Some(content).filter(|content| !content.is_empty() || message.tool_calls.is_empty());
        } else {
            *self.text.get_or_insert_default() += chunk.content();
        }
        match (&mut self.logprobs, chunk.logprobs.clone()) {
            (Some(ChoiceLogprobs::Chat { content }), Some(ChoiceLogprobs::Chat { content: more })) => {
                content.extend(more)
            }
            (
                Some(ChoiceLogprobs::Completion { tokens, token_logprobs, top_logprobs, text_offset }),
                Some(ChoiceLogprobs::Completion { tokens: a, token_logprobs: b, top_logprobs: c, text_offset: d }),
            ) => {
                tokens.extend(a);
                token_logprobs.extend(b);
                top_logprobs.extend(c);
                text_offset.extend(d);
            }
            (logprobs @ None, first) => *logprobs = first,
            _ => {}
        }
        self.finish_reason = chunk.finish_reason;
        match &mut self.steering {
            Some(whole) => {
                whole.tokens.extend_from_slice(&steering.tokens);
                whole.prompt_tokens.extend_from_slice(&steering.prompt_tokens);
                whole.halted.clone_from(&steering.halted);
                whole.pages.clone_from(&steering.pages);
                whole.phrase = steering.phrase;
            }
            None => self.steering = Some(steering.clone()),
        }
    }
}
