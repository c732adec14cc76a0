//! Jinja2 and Python behavior that minijinja lacks or implements differently.

mod json;
mod methods;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, Value};

/// The largest number of spaces that `indent` and `tojson` accept as one level of indentation.
const MAX_INDENT_WIDTH: usize = 1024;

pub(super) fn configure_environment(environment: &mut Environment) {
    environment.set_unknown_method_callback(methods::call_method);
    environment.set_formatter(|output, state, value| {
        minijinja::escape_formatter(output, state, format_if_float(value).as_ref().unwrap_or(value))
    });
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| {
        matches!(value.kind(), ValueKind::Seq | ValueKind::Map | ValueKind::String | ValueKind::Undefined)
    });
    environment.add_filter("string", |state: &State, value: &Value| {
        format_if_float(value).map_or_else(|| minijinja::filters::string(state, value), Ok)
    });
    environment.add_filter("float", convert_to_float);
    environment.add_filter("int", convert_to_int);
    environment.add_filter("indent", indent_lines);
    environment.add_filter("tojson", json::dump_json);
}

pub(super) fn create_error(message: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.to_string())
}

/// Matches positional and keyword arguments to parameter `names`. A missing argument is `none`.
fn bind_arguments<const N: usize>(
    names: [&str; N],
    positional: &[Value],
    keywords: &Kwargs,
) -> Result<[Value; N], Error> {
    if positional.len() > N {
        return Err(ErrorKind::TooManyArguments.into());
    }
    let mut arguments = std::array::from_fn(|_| Value::from(()));
    for (index, name) in names.into_iter().enumerate() {
        if let Some(value) = positional.get(index) {
            arguments[index] = value.clone();
        } else if keywords.has(name) {
            arguments[index] = keywords.get(name)?;
        }
    }
    keywords.assert_all_used()?;
    Ok(arguments)
}

/// Python's `repr` of a float. Rust switches to an exponent at the same magnitudes, but does not sign or pad it.
fn format_float(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e').and_then(|(mantissa, exponent)| Some((mantissa, exponent.parse::<i32>().ok()?))) {
        Some((mantissa, exponent)) => format!("{mantissa}e{exponent:+03}"),
        None => text,
    }
}

fn format_if_float(value: &Value) -> Option<Value> {
    let is_float = value.is_number() && !value.is_integer();
    is_float.then(|| f64::try_from(value.clone()).ok()).flatten().map(|number| format_float(number).into())
}

/// Jinja2's `float`, which returns `default` for a value that is not a number.
fn convert_to_float(value: &Value, positional: &[Value], keywords: Kwargs) -> Result<Value, Error> {
    let [default] = bind_arguments(["default"], positional, &keywords)?;
    let number = match value.as_str() {
        Some(text) => text.trim().parse().ok(),
        None if value.kind() == ValueKind::Bool => Some(f64::from(value.is_true())),
        None => f64::try_from(value.clone()).ok(),
    };
    Ok(number.map_or_else(|| if default.is_none() { 0.0.into() } else { default }, Value::from))
}

/// Jinja2's `int`, whose `default` is 0 unless it is given.
fn convert_to_int(
    state: &State,
    value: &Value,
    default: Option<Value>,
    base: Option<u32>,
    keywords: Kwargs,
) -> Result<Value, Error> {
    let default = default.or_else(|| (!keywords.has("default")).then(|| 0.into()));
    minijinja::filters::int(state, value, default, base, keywords)
}

/// One level of indentation, from a string or a number of spaces. `None` if `width` is `none`.
fn parse_indentation(width: &Value) -> Result<Option<String>, Error> {
    match (width.as_str(), width.as_usize()) {
        _ if width.is_none() => Ok(None),
        (Some(text), _) => Ok(Some(text.into())),
        (None, Some(count @ ..=MAX_INDENT_WIDTH)) => Ok(Some(" ".repeat(count))),
        _ => Err(create_error(format!("the indentation is {width}; expected a string or 0 to {MAX_INDENT_WIDTH}"))),
    }
}

/// Jinja2's `indent`, which keeps a trailing newline.
fn indent_lines(value: &Value, positional: &[Value], keywords: Kwargs) -> Result<String, Error> {
    let [width, first, blank] = bind_arguments(["width", "first", "blank"], positional, &keywords)?;
    let indentation = parse_indentation(&width)?.unwrap_or_else(|| " ".repeat(4));
    let mut output = String::new();
    for (index, line) in format!("{value}\n").lines().enumerate() {
        if index > 0 {
            output.push('\n');
        }
        let is_indented = if index == 0 { first.is_true() } else { blank.is_true() || !line.is_empty() };
        if is_indented {
            output.push_str(&indentation);
        }
        output.push_str(line);
    }
    Ok(output)
}
