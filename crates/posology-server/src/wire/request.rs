//! Requests for text.

use std::collections::BTreeMap;

use posology_engine::Token;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::SteeringRequest;

/// The body of a chat completion or a completion. Any other field that could change the answer is refused.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct GenerationRequest {
    /// Any name is taken to mean the one model that is served.
    pub model: Option<String>,
    /// Chat only.
    pub messages: Option<Vec<ChatMessage>>,
    /// Completions only.
    pub prompt: Option<Prompt>,
    /// -1 is no limit but the context.
    #[serde(deserialize_with = "deserialize_token_limit")]
    #[schema(value_type = Option<i64>)]
    pub max_tokens: Option<usize>,
    #[serde(deserialize_with = "deserialize_token_limit")]
    #[schema(value_type = Option<i64>)]
    pub max_completion_tokens: Option<usize>,
    pub n: Option<usize>,
    pub stop: Option<Stop>,
    #[schema(value_type = Option<i64>)]
    pub seed: Option<serde_json::Number>,
    pub temperature: Option<f32>,
    pub top_p: Option<f32>,
    /// 0 and -1 keep all tokens.
    pub top_k: Option<i64>,
    pub min_p: Option<f32>,
    #[serde(alias = "repetition_penalty")]
    pub repeat_penalty: Option<f32>,
    /// How far back the repeat penalty looks; -1 is all the way.
    pub repeat_last_n: Option<i64>,
    pub presence_penalty: f32,
    pub frequency_penalty: f32,
    /// From a token's id to what is added to its logit.
    pub logit_bias: BTreeMap<String, f32>,
    pub logprobs: Option<Logprobs>,
    pub top_logprobs: Option<usize>,
    /// Completions only: the reply starts with the prompt.
    pub echo: bool,
    /// Goes on past the model's end tokens.
    pub ignore_eos: bool,
    pub stream: bool,
    pub stream_options: StreamOptions,
    pub response_format: Option<ResponseFormat>,
    /// Further variables for the chat template.
    pub chat_template_kwargs: Map<String, Value>,
    /// Function tools, for a model whose chat template takes them.
    pub tools: Vec<Value>,
    pub tool_choice: Option<ToolChoice>,
    pub parallel_tool_calls: Option<bool>,
    pub steering: SteeringRequest,
    #[serde(flatten)]
    #[schema(ignore)]
    pub others: Map<String, Value>,
}

fn deserialize_token_limit<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<usize>, D::Error> {
    match Value::deserialize(deserializer)? {
        limit if limit == -1 => Ok(Some(usize::MAX)),
        limit => Option::deserialize(limit).map_err(de::Error::custom),
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ChatMessage {
    pub role: Role,
    pub content: Option<Content>,
    /// Passed to the chat template: `name`, `tool_calls`, `tool_call_id` and the like.
    #[serde(flatten)]
    pub others: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    System,
    /// The same as `system`.
    Developer,
    User,
    Assistant,
    Tool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a string, or a list of content parts")]
pub enum Content {
    Text(String),
    Parts(Vec<ContentPart>),
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ContentPart {
    /// Only `text` is supported.
    #[serde(rename = "type")]
    pub kind: String,
    pub text: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a string, a list of token ids, or a list of either")]
pub enum Prompt {
    Text(String),
    Tokens(Vec<Token>),
    Texts(Vec<String>),
    TokenLists(Vec<Vec<Token>>),
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a string, or a list of strings")]
pub enum Stop {
    One(String),
    Many(Vec<String>),
}

/// A switch in a chat, and the number of alternatives in a completion.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected true, false, or a number of alternatives")]
pub enum Logprobs {
    Switch(bool),
    Alternatives(usize),
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct StreamOptions {
    pub include_usage: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ResponseFormat {
    Text,
    JsonObject,
    JsonSchema { json_schema: NamedSchema },
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct NamedSchema {
    pub schema: Option<Value>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected none, auto, required, or an object that names a function")]
pub enum ToolChoice {
    Policy(ToolPolicy),
    Named { function: FunctionName },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ToolPolicy {
    None,
    Auto,
    Required,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct FunctionName {
    pub name: String,
}
