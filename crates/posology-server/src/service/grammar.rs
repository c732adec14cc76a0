//! Keeping a reply to a JSON schema.

use std::thread;

use llguidance::Matcher;
use llguidance::api::TopLevelGrammar;
use posology_engine::{Constraint, Token};
use serde_json::{Value, json};

use super::schema_cost::SchemaCost;
use super::tools::{CLOSE, OPEN, ToolUse};
use super::vocabulary::Vocabulary;
use crate::ApiError;
use crate::wire::ResponseFormat;
use crate::work::Reservation;

const BASE_STACK_BYTES: usize = 2 << 20;

pub(super) struct Grammar {
    matcher: Matcher,
    /// The matcher knows only the first.
    end_tokens: Vec<Token>,
    /// The estimated size of each instance.
    pub(super) heap_bytes: usize,
}

impl Grammar {
    /// What a request's format, or its forced call, asks for.
    pub(super) fn of(
        vocabulary: &Vocabulary,
        format: Option<ResponseFormat>,
        tool_use: &ToolUse,
        memory: &mut Reservation,
    ) -> Result<Option<Self>, ApiError> {
        let any_object = || json!({"type": "object"});
        let schema = match format {
            None | Some(ResponseFormat::Text) => None,
            Some(ResponseFormat::JsonObject) => Some(any_object()),
            Some(ResponseFormat::JsonSchema { json_schema }) => Some(json_schema.schema.unwrap_or_else(any_object)),
        };
        let (mut schema, param, tool_names) = match (schema, tool_use) {
            (_, ToolUse::Forced(call)) => (call.clone(), "tools", None),
            (Some(schema), ToolUse::Optional { names }) => (schema, "response_format", Some(names)),
            (Some(schema), ToolUse::None) => (schema, "response_format", None),
            (None, _) => return Ok(None),
        };
        let fields = schema.as_object_mut().ok_or_else(|| ApiError::field(param, "a schema must be an object"))?;
        fields.entry("x-guidance").or_insert_with(build_layout_options);
        let (cost, grammar) = match tool_names {
            None => (SchemaCost::measure(&schema, param)?, TopLevelGrammar::from_json_schema(schema)),
            Some(names) => {
                let schemas = json!([schema, build_call_schema(names)]);
                (SchemaCost::measure(&schemas, param)?, build_answer_or_calls_grammar(&schemas[0], &schemas[1]))
            }
        };
        memory.grow(cost.stack_bytes + cost.heap_bytes + cost.intersection_bytes, "send a smaller schema")?;
        let parsers = vocabulary.parsers()?;
        let compile = || {
            let mut matcher = Matcher::new(parsers.create_parser(grammar));
            matcher.compute_mask_or_eos().map(|_| matcher).map_err(|error| ApiError::field(param, first_line(error)))
        };
        let matcher = thread::scope(|scope| {
            let compiler = thread::Builder::new().stack_size(BASE_STACK_BYTES + cost.stack_bytes);
            let compiler = compiler.spawn_scoped(scope, compile).map_err(ApiError::internal)?;
            compiler.join().map_err(|_| ApiError::field(param, "the schema cannot be compiled"))?
        })?;
        Ok(Some(Self { matcher, end_tokens: vocabulary.tokenizer.end_tokens().to_vec(), heap_bytes: cost.heap_bytes }))
    }

    /// A copy at its start, for one choice.
    pub(super) fn instance(&self) -> Box<dyn Constraint> {
        Box::new(Self { matcher: self.matcher.deep_clone(), end_tokens: self.end_tokens.clone(), ..*self })
    }
}

impl Constraint for Grammar {
    fn compute_mask(&mut self) -> Result<Vec<u32>, String> {
        let mut allowed = self.matcher.compute_mask_or_eos().map_err(first_line)?;
        let may_end = allowed.is_allowed(self.end_tokens[0]);
        self.end_tokens.iter().for_each(|&token| allowed.set(token as usize, may_end));
        Ok(allowed.as_slice().to_vec())
    }

    fn accept(&mut self, token: Token) -> Result<(), String> {
        self.matcher.consume_token(token).map_err(first_line)
    }
}

/// Where any amount of white space is allowed, a small model can write it for ever.
fn build_layout_options() -> Value {
    json!({"whitespace_flexible": false, "item_separator": ", ", "key_separator": ": "})
}

/// A call that the model chose to make. As without `response_format`, its arguments are any object.
fn build_call_schema(names: &[Value]) -> Value {
    json!({
        "type": "object",
        "properties": {"name": {"enum": names}, "arguments": {"type": "object"}},
        "required": ["name", "arguments"],
        "additionalProperties": false,
        "x-guidance": build_layout_options(),
    })
}

/// A reply that is either JSON that follows `answer`, or one or more tool calls that follow `call`.
fn build_answer_or_calls_grammar(answer: &Value, call: &Value) -> TopLevelGrammar {
    TopLevelGrammar::from_lark(format!(
        r#"start: answer | call ("\n" call)*
call: "{OPEN}\n" call_body "\n{CLOSE}"
call_body: %json {call}
answer: %json {answer}
"#
    ))
}

/// The library's errors go on to list the parser's state.
fn first_line(error: impl ToString) -> String {
    error.to_string().lines().next().unwrap_or_default().into()
}
