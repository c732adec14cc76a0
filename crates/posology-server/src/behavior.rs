//! Changes in what a request means, so that `replay` can name the cause when an older record's tokens differ.

use posology_engine::{Message, TemplateMode};
use posology_lab::Lab;
use serde::Serialize;
use serde_json::{Value, json};

use crate::Record;

/// Written into each record. Increment it in each release that adds to [`BEHAVIOR_CHANGES`].
pub(crate) const BEHAVIOR_VERSION: u32 = 2;

/// The version of a record that has no `behavior_version`.
pub(crate) fn get_initial_version() -> u32 {
    1
}

/// A fix after which the same request can produce other tokens, or is rejected.
#[derive(Serialize)]
pub struct BehaviorChange {
    /// A stable identifier, for scripts.
    pub id: &'static str,
    /// What is different now, as a clause that follows "because".
    pub description: &'static str,
    /// The first behavior version that has the change.
    #[serde(skip)]
    pub since_version: u32,
    /// Whether the change applies to a request that was recorded before it.
    #[serde(skip)]
    pub affects: fn(&Replayed) -> bool,
}

/// A record whose replay produced other tokens or an error.
pub struct Replayed<'a> {
    pub lab: &'a Lab,
    pub original: &'a Record,
    /// `None` if the request is now rejected.
    pub replay: Option<&'a Record>,
}

const BEHAVIOR_CHANGES: &[BehaviorChange] = &[
    BehaviorChange {
        id: "literal_special_tokens",
        description: "a special token typed in a message or a phrase is now ordinary text",
        since_version: 2,
        affects: has_typed_special_token,
    },
    BehaviorChange {
        id: "folded_system_message",
        description: "a system message that the chat template does not render is now folded into a user message",
        since_version: 2,
        affects: has_folded_system_message,
    },
    BehaviorChange {
        id: "prompt_encoding",
        description: "prompts are now rendered and tokenized as in transformers and llama.cpp",
        since_version: 2,
        affects: has_other_prompt_encoding,
    },
    BehaviorChange {
        id: "recognized_end_tokens",
        description: "an end-of-turn token that the model does not declare now ends the reply",
        since_version: 2,
        affects: continues_after_end_token,
    },
    BehaviorChange {
        id: "empty_tool_calls",
        description: "a message's empty `tool_calls` is no longer passed to the chat template",
        since_version: 2,
        affects: has_empty_tool_calls,
    },
];

impl Replayed<'_> {
    /// The changes that are newer than the record and apply to its request.
    pub fn find_causes(&self) -> Vec<&'static BehaviorChange> {
        let is_newer = |change: &BehaviorChange| change.since_version > self.original.behavior_version;
        BEHAVIOR_CHANGES.iter().filter(|change| is_newer(change) && (change.affects)(self)).collect()
    }
}

fn has_typed_special_token(Replayed { lab, original, .. }: &Replayed) -> bool {
    let request = &original.request;
    let mut inputs = vec![&request["steering"]["phrase"]];
    if original.chat_template != TemplateMode::Off {
        inputs.extend(["messages", "tools", "chat_template_kwargs"].map(|key| &request[key]));
    }
    lab.engine().tokenizer().has_markup(&json!(inputs).to_string())
}

fn has_empty_tool_calls(Replayed { original, .. }: &Replayed) -> bool {
    original.request["messages"].as_array().into_iter().flatten().any(|message| message["tool_calls"] == json!([]))
}

fn has_folded_system_message(Replayed { lab, original, .. }: &Replayed) -> bool {
    let convert = |message: &Value| match message["role"].as_str().unwrap_or_default() {
        "developer" => Message::system(""),
        role => Message::new(role, ""),
    };
    let messages: Vec<_> = original.request["messages"].as_array().into_iter().flatten().map(convert).collect();
    lab.engine().tokenizer().folds_system_messages(&messages)
}

/// A record holds only the length of its prompt. Of the changes, only `tojson(sort_keys=true)` can preserve that.
fn has_other_prompt_encoding(replayed: &Replayed) -> bool {
    let get_prompt_length = |record: &Record| record.response["usage"]["prompt_tokens"].as_u64();
    let has_other_length =
        replayed.replay.is_some_and(|replay| get_prompt_length(replay) != get_prompt_length(replayed.original));
    let template = replayed.lab.engine().tokenizer().get_tool_template();
    let sorts_keys =
        replayed.original.request["tools"].is_array() && template.is_some_and(|source| source.contains("sort_keys"));
    let has_other_cause =
        has_typed_special_token(replayed) || has_folded_system_message(replayed) || has_empty_tool_calls(replayed);
    sorts_keys || (has_other_length && !has_other_cause)
}

fn continues_after_end_token(Replayed { lab, original, .. }: &Replayed) -> bool {
    let end_tokens = lab.engine().tokenizer().end_tokens();
    let is_end_token = |token: &Value| end_tokens.iter().any(|&id| token["id"] == id);
    let choices = original.response["choices"].as_array().into_iter().flatten();
    let mut token_lists =
        choices.chain([&original.response]).filter_map(|holder| holder["steering"]["tokens"].as_array());
    original.request["ignore_eos"] != true && token_lists.any(|tokens| tokens.iter().rev().skip(1).any(is_end_token))
}
