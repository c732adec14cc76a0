//! The columns of a table of pairs, and how a record becomes a pair.

use serde::Deserialize;

use super::{MAX_PAIRS, Pair, Text};
use crate::table::{Cell, FieldMatch, Headerless, Record, RecordResult, Schema, find_prompt_field};
use crate::text_file::composed;

pub(super) const SCHEMA: Schema = Schema {
    noun: "pairs",
    field_list: "positive, negative, prompt or system",
    find_field,
    required_fields: &[&["positive"], &["negative"]],
    headerless: Headerless::FreeText(&["positive", "negative"]),
    max_row_count: MAX_PAIRS,
};

/// Nouns that may follow the name of a side, each with its rank.
const SIDE_SUFFIXES: [(&str, usize); 8] = [
    ("text", 0),
    ("prompt", 0),
    ("response", 0),
    ("example", 0),
    ("sentence", 1),
    ("reply", 1),
    ("completion", 1),
    ("answer", 1),
];

/// A name of rank 1 or more, such as `correct`, may be another column beside `chosen` and `rejected`.
fn find_field(name: &str) -> Option<FieldMatch> {
    let stripped = SIDE_SUFFIXES.iter().find_map(|(suffix, rank)| Some((name.strip_suffix(suffix)?, *rank)));
    let (side, rank) = stripped.unwrap_or((name, 0));
    match (side, name) {
        ("positive" | "pos" | "chosen" | "answermatchingbehavior", _) => Some(FieldMatch { field: "positive", rank }),
        ("negative" | "neg" | "rejected" | "answernotmatchingbehavior", _) => {
            Some(FieldMatch { field: "negative", rank })
        }
        ("correct", _) => Some(FieldMatch { field: "positive", rank: 2 }),
        ("incorrect", _) => Some(FieldMatch { field: "negative", rank: 2 }),
        (_, "system" | "systemprompt") => Some(FieldMatch { field: "system", rank: 0 }),
        _ => find_prompt_field(name),
    }
}

#[derive(Deserialize)]
struct ChatMessage {
    role: String,
    content: String,
}

/// The context that a record gives to both of its sides.
#[derive(Clone)]
struct Context {
    system: Option<String>,
    prompt: Option<String>,
}

pub(super) fn parse_pair<'r>(record: &Record<'r>) -> RecordResult<'r, Pair> {
    let (positive, negative) = (record.require_cell("positive")?, record.require_cell("negative")?);
    let context = parse_context(record)?;
    if context.prompt.is_none()
        && record.get_column_name("positive")?.is_some_and(|name| name == "answermatchingbehavior")
    {
        return Err("there are answers, but no question".into());
    }
    let parse_side = |cell: Cell<'r>, field: &str| {
        let side = if cell.is_json_object() {
            parse_object_side(record, cell, field, context.clone())
        } else if cell.is_json_array() {
            parse_conversation_side(cell, field, context.clone())
        } else {
            cell.parse_text(field).and_then(|text| Ok(build_side(text, context.clone())?))
        };
        side.map_err(|error| error.locate_at(cell))
    };
    Ok(Pair { positive: parse_side(positive, "positive")?, negative: parse_side(negative, "negative")? })
}

fn parse_context<'r>(record: &Record<'r>) -> RecordResult<'r, Context> {
    let system = record.get_text("system")?;
    let Some(cell) = record.get_cell("prompt")?.filter(|cell| cell.is_json_array()) else {
        return Ok(Context { system, prompt: record.get_prompt()? });
    };
    match split_conversation(cell, "prompt", Context { system, prompt: None })? {
        (context, None) => Ok(context),
        (_, Some(_)) => Err(cell.make_error("the prompt's messages must end with the user's")),
    }
}

/// A side is a reply if there is a prompt.
fn build_side(text: String, context: Context) -> Result<Text, &'static str> {
    match context {
        Context { system, prompt: Some(prompt) } => Ok(Text::Reply { system, prompt, response: text }),
        Context { system: None, prompt: None } => Ok(Text::Plain(text)),
        Context { system: Some(_), prompt: None } => Err("there is a system message, but no prompt"),
    }
}

/// Parses `{"system", "prompt", "response"}`. The pair's context supplies the keys that the side lacks.
fn parse_object_side<'r>(record: &Record<'r>, cell: Cell<'r>, field: &str, context: Context) -> RecordResult<'r, Text> {
    let side = record.parse_nested(cell, "an object with `prompt` and `response`")?;
    let system = if side.get_cell("system")?.is_some() { side.get_text("system")? } else { context.system };
    match (system, side.get_prompt()?.or(context.prompt), side.find_column("response")?) {
        (system, Some(prompt), Some(response)) => {
            Ok(Text::Reply { system, prompt, response: response.parse_text("response")? })
        }
        // Any other key could be a misspelt response.
        (Some(system), Some(prompt), None) if side.list_other_columns().next().is_none() => {
            Ok(Text::Question { system, prompt })
        }
        _ => Err(format!("the {field} needs `prompt` and `response`, or only `system` and `prompt`").into()),
    }
}

/// Parses a list of chat messages, as preference data sets hold them.
fn parse_conversation_side<'r>(cell: Cell<'r>, field: &str, context: Context) -> RecordResult<'r, Text> {
    match split_conversation(cell, field, context)? {
        (context, Some(response)) => Ok(build_side(response, context)?),
        (_, None) => Err(format!("the {field}'s messages must end with the assistant's").into()),
    }
}

/// Returns `context` with the list's system and user messages in it, and the assistant's message.
fn split_conversation<'r>(
    cell: Cell<'r>,
    field: &str,
    context: Context,
) -> RecordResult<'r, (Context, Option<String>)> {
    let messages: Vec<ChatMessage> =
        cell.parse_json(&format!("a text, or a list of messages with `role` and `content`, as the {field}"))?;
    let mut messages = messages.into_iter().peekable();
    let [system, prompt, response] = ["system", "user", "assistant"].map(|role| {
        let message = messages.next_if(|message| message.role == role);
        message.map(|message| composed(&message.content))
    });
    if messages.next().is_some() {
        return Err(cell.make_error(format!(
            "the {field} may have one system, one user and one assistant message, in that order"
        )));
    } else if prompt.iter().chain(&response).any(|content| content.trim().is_empty()) {
        return Err(cell.make_error(format!("the {field} has a blank message")));
    }
    let system = system.filter(|content| !content.trim().is_empty());
    Ok((Context { system: system.or(context.system), prompt: prompt.or(context.prompt) }, response))
}
