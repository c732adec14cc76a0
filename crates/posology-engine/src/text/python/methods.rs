//! Methods of Python's `str`, `list` and `dict`, beyond those of minijinja's `pycompat`.

use minijinja::value::{ValueKind, from_args};
use minijinja::{Error, State, Value};
use minijinja_contrib::pycompat::unknown_method_callback;

use super::create_error;

pub(super) fn call_method(state: &mut State, value: &Value, method: &str, arguments: &[Value]) -> Result<Value, Error> {
    let get_text_argument = || from_args::<(&str,)>(arguments).map(|(text,)| text);
    let not_found = || create_error(format!("`{method}` did not find its argument"));
    match (value.as_str(), method) {
        (Some(text), "removeprefix") => Ok(text.strip_prefix(get_text_argument()?).unwrap_or(text).into()),
        (Some(text), "removesuffix") => Ok(text.strip_suffix(get_text_argument()?).unwrap_or(text).into()),
        (Some(text), "partition") => {
            let separator = get_text_argument()?;
            let parts = text.split_once(separator).map_or([text, "", ""], |(head, tail)| [head, separator, tail]);
            Ok(Value::from_iter(parts))
        }
        (Some(text), "rpartition") => {
            let separator = get_text_argument()?;
            let parts = text.rsplit_once(separator).map_or(["", "", text], |(head, tail)| [head, separator, tail]);
            Ok(Value::from_iter(parts))
        }
        (Some(text), "rsplit") => {
            let (separator, max_splits): (&str, Option<i64>) = from_args(arguments)?;
            let max_parts =
                max_splits.and_then(|count| usize::try_from(count).ok()).map_or(usize::MAX, |count| count + 1);
            let parts: Vec<_> = text.rsplitn(max_parts, separator).collect();
            Ok(parts.into_iter().rev().collect())
        }
        (Some(text), "index") => {
            Ok(text[..text.find(get_text_argument()?).ok_or_else(not_found)?].chars().count().into())
        }
        (None, "index") if value.kind() == ValueKind::Seq => {
            let (target,): (&Value,) = from_args(arguments)?;
            Ok(value.try_iter()?.position(|item| item == *target).ok_or_else(not_found)?.into())
        }
        // Values are immutable, as in the sandbox of transformers, so a copy can be the value itself.
        (None, "copy") if matches!(value.kind(), ValueKind::Seq | ValueKind::Map) => Ok(value.clone()),
        _ => unknown_method_callback(state, value, method, arguments),
    }
}
