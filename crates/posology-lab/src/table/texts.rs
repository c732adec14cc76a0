//! Tables with one text in each row: prompts, texts, facts and questions.

use serde_json::{Map, Value};

use super::{
    Cell, FieldMatch, Headerless, Location, Record, RecordResult, Schema, TableFile, TableOptions, find_prompt_field,
};
use crate::Result;

const MAX_ROW_COUNT: usize = 1_000_000;

const TEXTS: Schema = Schema {
    noun: "texts",
    field_list: "text",
    find_field: |name| {
        FieldMatch::from_aliases(name, &[&["text", "response", "reply", "completion", "sentence", "prompt"]])
    },
    required_fields: &[&["text"]],
    headerless: Headerless::Lines("text"),
    max_row_count: MAX_ROW_COUNT,
};
const FACTS: Schema = Schema {
    noun: "facts",
    field_list: "fact",
    find_field: |name| FieldMatch::from_aliases(name, &[&["fact", "text"]]),
    required_fields: &[&["fact"]],
    headerless: Headerless::Lines("fact"),
    max_row_count: MAX_ROW_COUNT,
};
const QUESTIONS: Schema = Schema {
    noun: "questions",
    field_list: "question",
    find_field: |name| FieldMatch::from_aliases(name, &[&["question", "text"]]),
    required_fields: &[&["question"]],
    headerless: Headerless::Lines("question"),
    max_row_count: MAX_ROW_COUNT,
};
const PROMPTS: Schema = Schema {
    noun: "prompts",
    field_list: "prompt, messages, system, steering or id",
    find_field: |name| match name {
        "text" => Some(FieldMatch { field: "prompt", rank: 2 }),
        _ => find_prompt_field(name)
            .or(FieldMatch::from_aliases(name, &[&["messages"], &["system", "systemprompt"], &["steering"], &["id"]])),
    },
    required_fields: &[&["prompt", "messages"]],
    headerless: Headerless::Lines("prompt"),
    max_row_count: MAX_ROW_COUNT,
};

/// Selects the column names under which a table's texts are found.
#[derive(Clone, Copy, Debug)]
pub enum TextKind {
    Text,
    Fact,
    Question,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TextRow {
    pub location: Location,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Conversation {
    /// One user message.
    Prompt(String),
    /// Messages as the chat API takes them.
    Messages(Vec<Value>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct PromptRow {
    pub location: Location,
    pub conversation: Conversation,
    pub system: Option<String>,
    /// An object as the API's `steering` field, or a string as `--steer` takes it.
    pub steering: Option<Value>,
    /// The `id` and every column that is no field, to be carried to the output.
    pub metadata: Map<String, Value>,
}

impl TableFile {
    pub fn parse_texts(&self, kind: TextKind, options: &TableOptions, max_row_count: usize) -> Result<Vec<TextRow>> {
        let schema = match kind {
            TextKind::Text => Schema { max_row_count, ..TEXTS },
            TextKind::Fact => Schema { max_row_count, ..FACTS },
            TextKind::Question => Schema { max_row_count, ..QUESTIONS },
        };
        let field = schema.required_fields[0][0];
        self.parse_records(&schema, options, |record| {
            Ok(TextRow { location: record.location, text: record.require_text(field)? })
        })
    }

    pub fn parse_prompts(&self, options: &TableOptions, max_row_count: usize) -> Result<Vec<PromptRow>> {
        self.parse_records(&Schema { max_row_count, ..PROMPTS }, options, parse_prompt_row)
    }
}

fn parse_prompt_row<'r>(record: &Record<'r>) -> RecordResult<'r, PromptRow> {
    // Chat data sets often have both columns, and `--columns` selects one.
    let get_unless_other_is_mapped =
        |field: &str, other: &str| match record.is_mapped(other) && !record.is_mapped(field) {
            true => Ok(None),
            false => record.get_filled_cell(field),
        };
    let conversation =
        match (get_unless_other_is_mapped("messages", "prompt")?, get_unless_other_is_mapped("prompt", "messages")?) {
            (Some(_), Some(_)) => {
                return Err(
                    "this row has both a prompt and messages; give --columns prompt=NAME or messages=NAME".into()
                );
            }
            (Some(messages), None) => Conversation::Messages(messages.parse_json("a JSON list as the messages")?),
            (None, _) => match record.require_cell("prompt")? {
                messages if messages.is_json_array() => {
                    Conversation::Messages(messages.parse_json("a list of messages")?)
                }
                _ => Conversation::Prompt(record.get_prompt()?.unwrap_or_default()),
            },
        };
    let steering = match record.get_filled_cell("steering")? {
        Some(cell) if cell.get_source().starts_with('{') => Some(cell.parse_json("a JSON object as the steering")?),
        Some(cell) => Some(cell.parse_text("steering")?.into()),
        None => None,
    };
    let mut metadata = Map::new();
    for (name, cell) in record.get_cell("id")?.map(|id| ("id", id)).into_iter().chain(record.list_other_columns()) {
        let value = match cell {
            Cell::Text(text) => text.into(),
            Cell::Json(_) => cell.parse_json("a JSON value")?,
        };
        metadata.entry(name).or_insert(value);
    }
    Ok(PromptRow { location: record.location, conversation, system: record.get_text("system")?, steering, metadata })
}
