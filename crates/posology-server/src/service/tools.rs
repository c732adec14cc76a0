//! Tool calls in the Hermes style: `<tool_call>{"name": ..., "arguments": {...}}</tool_call>`.

use serde_json::{Value, json};

use crate::ApiError;
use crate::error::require;
use crate::wire::{FunctionCall, GenerationRequest, ToolChoice, ToolPolicy};

pub(super) const OPEN: &str = "<tool_call>";
pub(super) const CLOSE: &str = "</tool_call>";

/// What a request asks of its tools.
pub(super) enum ToolUse {
    None,
    /// The reply may call the functions with these names.
    Optional {
        names: Vec<Value>,
    },
    /// The reply is one call, which follows this schema.
    Forced(Value),
}

impl ToolUse {
    pub(super) fn of(request: &GenerationRequest, template: Option<&str>) -> Result<Self, ApiError> {
        let functions = request.tools.iter().map(|tool| &tool["function"]);
        require!(
            functions.clone().all(|function| function["name"].is_string()),
            "tools",
            "each must be a function with a name"
        );
        let forced: Vec<_> = match &request.tool_choice {
            Some(ToolChoice::Policy(ToolPolicy::None)) => return Ok(Self::None),
            None | Some(ToolChoice::Policy(ToolPolicy::Auto)) if request.tools.is_empty() => return Ok(Self::None),
            None | Some(ToolChoice::Policy(ToolPolicy::Auto)) => Vec::new(),
            Some(choice) => {
                let is_chosen =
                    |f: &&Value| !matches!(choice, ToolChoice::Named { function } if f["name"] != *function.name);
                let chosen: Vec<_> = functions.clone().filter(is_chosen).enumerate().map(call_schema).collect();
                require!(!chosen.is_empty(), "tool_choice", "no such function is in `tools`");
                chosen
            }
        };
        let takes_tools = template.is_some_and(|source| source.contains("tools"));
        require!(takes_tools, "tools", "this model's chat template has no place for tools");
        if forced.is_empty() {
            return Ok(Self::Optional { names: functions.map(|function| function["name"].clone()).collect() });
        }
        Ok(Self::Forced(json!({"anyOf": forced})))
    }

    /// For one reply, if it may hold calls.
    pub(super) fn parser(&self) -> Option<CallParser> {
        (!matches!(self, Self::None)).then(|| CallParser::new(matches!(self, Self::Forced(_))))
    }
}

fn call_schema((index, function): (usize, &Value)) -> Value {
    let mut arguments = function["parameters"].as_object().cloned().unwrap_or_default();
    arguments.entry("type").or_insert("object".into());
    // With an id of their own, the parameters keep the meaning of their `#/$defs` references.
    arguments.entry("$id").or_insert(format!("urn:tool:{index}").into());
    json!({
        "type": "object",
        "properties": {"name": {"const": function["name"]}, "arguments": arguments},
        "required": ["name", "arguments"],
        "additionalProperties": false,
    })
}

/// Splits a reply into content and calls as it is written. What does not parse as a call stays content.
pub(super) struct CallParser {
    held: String,
}

impl CallParser {
    fn new(inside_call: bool) -> Self {
        Self { held: if inside_call { OPEN.into() } else { String::new() } }
    }

    /// Takes more of the reply, which ends here if `is_last`.
    pub(super) fn push(&mut self, text: &str, is_last: bool) -> (String, Vec<FunctionCall>) {
        self.held += text;
        let (mut content, mut calls) = (String::new(), Vec::new());
        while let Some(start) = self.held.find(OPEN) {
            let (before, inside) = (&self.held[..start], &self.held[start + OPEN.len()..]);
            let (body, rest) = match inside.split_once(CLOSE) {
                Some(parts) => parts,
                None if is_last => (inside, ""),
                None => return (content, calls),
            };
            let end = self.held.len() - rest.len();
            match parse_call(body) {
                Some(call) => {
                    content += before.trim_end();
                    calls.push(call);
                }
                None => content += &self.held[..end],
            }
            self.held.drain(..end);
        }
        // White space before a call belongs to its markup, so that is held back too.
        let opening = (1..OPEN.len()).rfind(|&length| self.held.ends_with(&OPEN[..length])).unwrap_or(0);
        let safe = if is_last { self.held.len() } else { self.held[..self.held.len() - opening].trim_end().len() };
        content.extend(self.held.drain(..safe));
        (content, calls)
    }
}

fn parse_call(body: &str) -> Option<FunctionCall> {
    let call: Value = serde_json::from_str(body).ok()?;
    let arguments = match &call["arguments"] {
        Value::Null => "{}".into(),
        Value::String(text) => text.clone(),
        object => object.to_string(),
    };
    Some(FunctionCall { name: call["name"].as_str()?.into(), arguments })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_found_however_the_reply_is_cut() {
        let reply = "Let me <see>.\n<tool_call>\n{\"name\": \"a\", \"arguments\": {\"é\": 1}}\n</tool_call>\n\
                     <tool_call>oops</tool_call>\n<tool_call>{\"name\": \"b\"}";
        let call = |name: &str, arguments: &str| FunctionCall { name: name.into(), arguments: arguments.into() };
        let characters: Vec<char> = reply.chars().collect();
        for size in 1..characters.len() {
            let mut parser = CallParser::new(false);
            let mut parts: Vec<_> =
                characters.chunks(size).map(|piece| parser.push(&String::from_iter(piece), false)).collect();
            parts.push(parser.push("", true));
            let (content, calls): (String, Vec<_>) = parts.into_iter().unzip();
            assert_eq!(content, "Let me <see>.\n<tool_call>oops</tool_call>");
            assert_eq!(calls.concat(), [call("a", "{\"é\":1}"), call("b", "{}")]);
        }
    }
}
