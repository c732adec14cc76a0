//! Chat templates, rendered as transformers renders them.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, State};
use serde_json::{Map, Value, json};

use super::python::{configure_environment, create_error};
use crate::{LoadError, Message, RequestError};

/// Ends a template that loops for ever.
const FUEL: u64 = 20_000_000;

/// The template variable that holds the local date and time for `strftime_now`, in ISO 8601.
const TIME_VARIABLE: &str = "template_time";
/// Fixed, so that measurements do not depend on the day. Llama 3's templates have the same default date.
const DEFAULT_TIME: &str = "2024-07-26T12:00:00";

/// The message fields that can hold reasoning, in order of precedence.
const REASONING_FIELDS: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];

/// A compiled chat template.
pub struct Template {
    environment: Environment<'static>,
    source: String,
    /// `bos_token` and the like.
    special_tokens: Map<String, Value>,
}

impl Template {
    pub fn new(source: String, special_tokens: Map<String, Value>) -> Result<Self, LoadError> {
        let environment =
            compile_template(&source).map_err(|error| LoadError::Unsupported(format!("its chat template: {error}")))?;
        Ok(Self { environment, source, special_tokens })
    }

    pub(crate) fn source(&self) -> &str {
        &self.source
    }

    /// `add_generation_prompt` is true unless `variables` set it.
    pub fn render(&self, messages: &[Message], variables: &Map<String, Value>) -> Result<String, RequestError> {
        let mut context = self.special_tokens.clone();
        context.insert("add_generation_prompt".into(), true.into());
        context.extend(["tools", "documents"].map(|name| (name.into(), Value::Null)));
        context.extend(variables.clone());
        context.insert("messages".into(), messages.iter().map(convert_message).collect());
        self.environment.get_template("chat").and_then(|template| template.render(Serde(context))).map_err(|error| {
            let reason = error.detail().map_or_else(|| error.to_string(), String::from);
            RequestError::Invalid(format!("the model's chat template refused these messages: {reason}"))
        })
    }
}

/// Sets the time that `strftime_now` formats to `unix_seconds` in the local time zone, unless `variables` has one.
pub(super) fn insert_time(variables: &mut Map<String, Value>, unix_seconds: u64) {
    let timestamp = Timestamp::from_second(unix_seconds.cast_signed()).unwrap_or(Timestamp::UNIX_EPOCH);
    let time = variables.entry(TIME_VARIABLE).or_insert(Value::Null);
    if time.is_null() {
        *time = TimeZone::system().to_datetime(timestamp).to_string().into();
    }
}

fn compile_template(source: &str) -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(FUEL));
    configure_environment(&mut environment);
    environment.add_function("raise_exception", |message: String| Err::<(), _>(create_error(message)));
    environment.add_function("strftime_now", format_time);
    // Jinja2's lexer normalizes line endings.
    environment.add_template_owned("chat", without_generation_tags(&source.replace("\r\n", "\n")))?;
    Ok(environment)
}

fn format_time(state: &State, format: &str) -> Result<String, Error> {
    let text = state.lookup(TIME_VARIABLE).filter(|time| !time.is_undefined()).map(|time| time.to_string());
    let time: DateTime = text.as_deref().unwrap_or(DEFAULT_TIME).parse().map_err(|_| {
        create_error(format!(
            "`{TIME_VARIABLE}` is {:?}; expected a date or time such as {DEFAULT_TIME}",
            text.unwrap_or_default()
        ))
    })?;
    // The time has no zone, for which Python formats these two as empty strings.
    jiff::fmt::strtime::format(format.replace("%z", "").replace("%Z", ""), time).map_err(create_error)
}

/// As in transformers, reasoning under any of its names is passed as both `reasoning_content` and `thinking`.
fn convert_message(message: &Message) -> Value {
    let mut json = json!(message);
    let mut values = REASONING_FIELDS.iter().filter_map(|&field| message.extra.get(field));
    if let Some(reasoning) = values.find(|value| !value.is_null()) {
        json["reasoning_content"] = reasoning.clone();
        json["thinking"] = message.extra.get("thinking").unwrap_or(reasoning).clone();
    }
    json
}

/// transformers adds a `generation` block, which marks the assistant's text for training, and renders as a plain scope.
fn without_generation_tags(source: &str) -> String {
    let rename = |piece: &str| {
        let tag = piece.split_once("%}").map(|(tag, _)| tag.trim_matches(['-', '+']).trim());
        match tag {
            Some("generation" | "endgeneration") => piece.replacen("generation", "with", 1),
            _ => piece.into(),
        }
    };
    source.split_inclusive("{%").map(rename).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(source: &str) -> Result<String, RequestError> {
        let variables = json!({"tools": [{"name": "a<b", "é": [1, null]}]});
        Template::new(source.into(), Map::new())
            .unwrap()
            .render(&[Message::user(" Hi ")], variables.as_object().unwrap())
    }

    #[test]
    fn renders_as_python_does() {
        assert_eq!(render("{{ tools | tojson }}").unwrap(), r#"[{"name": "a<b", "é": [1, null]}]"#);
        assert_eq!(render("{{ tools[0]['é'] | tojson(indent=1) }}").unwrap(), "[\n 1,\n null\n]");
        assert_eq!(render("  {% for m in messages %}\n{{ m.content.strip() }}{% endfor %}\n").unwrap(), "Hi");
        assert_eq!(render("{{ strftime_now('%Y') }}").unwrap(), "2024");
    }

    #[test]
    fn a_generation_block_renders_as_its_content() {
        let marked = "a {%- generation -%} generation {% endgeneration %}\n{%generation%}b{%+ endgeneration %}";
        assert_eq!(render(marked).unwrap(), "ageneration b");
    }

    #[test]
    fn a_templates_own_refusal_is_passed_on() {
        assert!(
            render("{{ raise_exception('roles must alternate') }}")
                .unwrap_err()
                .to_string()
                .ends_with("roles must alternate")
        );
    }
}
