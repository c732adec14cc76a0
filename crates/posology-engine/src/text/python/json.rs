//! The `tojson` filter of transformers, which is Python's `json.dumps`.

use minijinja::Error;
use minijinja::value::Kwargs;
use serde_json::Value;

use super::{bind_arguments, create_error, format_float, parse_indentation};
use crate::text::control_tokens::SEPARATOR;

pub(super) fn dump_json(
    value: &minijinja::Value,
    positional: &[minijinja::Value],
    keywords: Kwargs,
) -> Result<String, Error> {
    let [ensure_ascii, indent, separators, sort_keys] =
        bind_arguments(["ensure_ascii", "indent", "separators", "sort_keys"], positional, &keywords)?;
    let indentation = parse_indentation(&indent)?;
    let [item_separator, key_separator] = if separators.is_none() {
        [if indentation.is_some() { "," } else { ", " }, ": "].map(String::from)
    } else {
        let texts: Vec<_> = separators.try_iter()?.map(|separator| separator.to_string()).collect();
        texts.try_into().map_err(|_| create_error(format!("`separators` is {separators}; expected two strings")))?
    };
    let mut json = serde_json::to_value(value).map_err(create_error)?;
    if sort_keys.is_true() {
        json.sort_all_objects();
    }
    let ensure_ascii = ensure_ascii.is_true();
    let mut writer = JsonWriter { output: String::new(), ensure_ascii, indentation, item_separator, key_separator };
    writer.write_value(&json, 0);
    Ok(writer.output)
}

struct JsonWriter {
    output: String,
    ensure_ascii: bool,
    /// `None` writes one line.
    indentation: Option<String>,
    item_separator: String,
    key_separator: String,
}

impl JsonWriter {
    fn write_value(&mut self, value: &Value, depth: usize) {
        match value {
            Value::String(text) => self.write_string(text),
            Value::Array(items) => self.write_container(['[', ']'], items.iter().map(|item| (None, item)), depth),
            Value::Object(fields) => {
                self.write_container(['{', '}'], fields.iter().map(|(key, item)| (Some(key.as_str()), item)), depth);
            }
            _ => match value.as_f64().filter(|_| value.is_f64()) {
                Some(number) => self.output.push_str(&format_float(number)),
                None => self.output.push_str(&value.to_string()),
            },
        }
    }

    fn write_container<'a>(
        &mut self,
        [open, close]: [char; 2],
        entries: impl ExactSizeIterator<Item = (Option<&'a str>, &'a Value)>,
        depth: usize,
    ) {
        let is_empty = entries.len() == 0;
        self.output.push(open);
        for (index, (key, item)) in entries.enumerate() {
            if index > 0 {
                self.output.push_str(&self.item_separator);
            }
            self.start_line(depth + 1);
            if let Some(key) = key {
                self.write_string(key);
                self.output.push_str(&self.key_separator);
            }
            self.write_value(item, depth + 1);
        }
        if !is_empty {
            self.start_line(depth);
        }
        self.output.push(close);
    }

    fn start_line(&mut self, depth: usize) {
        if let Some(indentation) = &self.indentation {
            self.output.push('\n');
            self.output.push_str(&indentation.repeat(depth));
        }
    }

    fn write_string(&mut self, text: &str) {
        for character in Value::from(text).to_string().chars() {
            // The tokenizer must still find `SEPARATOR` in the rendered prompt, to remove it.
            if self.ensure_ascii && character > '~' && character != SEPARATOR {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    self.output.push_str(&format!("\\u{unit:04x}"));
                }
            } else {
                self.output.push(character);
            }
        }
    }
}
