//! serde's error messages, in JSON's terms.

const MAX_QUOTED_CHARACTERS: usize = 80;

/// Rewrites a message such as `invalid type: map, expected usize`. Other messages are returned unchanged.
pub(super) fn describe_in_json_terms(message: &str) -> String {
    if message.starts_with("data did not match any variant") {
        return "the value has none of the accepted forms; see /openapi.json".into();
    }
    if let Some(rest) = message.strip_prefix("unknown variant ") {
        return format!("unknown value {rest}");
    }
    let Some((problem, expected)) = message.rsplit_once(", expected ") else { return message.into() };
    let actual = if let Some(length) = problem.strip_prefix("invalid length ") {
        format!("a list of length {length}")
    } else if let Some(actual) = problem.strip_prefix("invalid type: ").or(problem.strip_prefix("invalid value: ")) {
        describe_actual(actual)
    } else {
        return message.into();
    };
    format!("expected {}, got {actual}", describe_expected(expected))
}

fn describe_actual(actual: &str) -> String {
    match actual.split_once(' ') {
        Some(("string", text)) if text.chars().count() > MAX_QUOTED_CHARACTERS => {
            format!("the string {text:.MAX_QUOTED_CHARACTERS$}...")
        }
        Some(("string", text)) => format!("the string {text}"),
        Some(("integer" | "boolean" | "floating", value)) => value.trim_start_matches("point ").replace('`', ""),
        _ if actual == "sequence" => "a list".into(),
        _ if actual == "null" || actual == "unit value" => "null".into(),
        _ if actual == "unit variant" => "a string".into(),
        _ => "an object".into(),
    }
}

fn describe_expected(expected: &str) -> &str {
    match expected {
        "usize" | "u64" => "a non-negative integer",
        "u32" => "an integer from 0 to 4294967295",
        "i64" => "an integer",
        "f32" | "f64" | "a JSON number" => "a number",
        "a boolean" => "true or false",
        "a sequence" => "a list",
        "a map" => "an object",
        "string or map" | "map with a single key" | "variant identifier" | "unit" => "a string",
        _ if expected.starts_with("enum ") => "a string",
        _ if expected.starts_with("struct ") || expected.contains("tagged enum ") => "an object",
        _ => expected,
    }
}
