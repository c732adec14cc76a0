//! Large schemas, parameters without effect, and the wording of type errors.

use serde_json::{Map, Value, json};

use crate::support::*;
use crate::toy::Toy;
use crate::toy_server::*;

const TOOL_TEMPLATE: &str = "{{ tools | tojson if tools }}{% for m in messages %}{{ m.content }}\
    {% if 'tool_calls' in m %}{{ raise_exception('an empty call') }}{% endif %}{% endfor %}\
    {% if enable_thinking is false %} No thinking now.{% endif %}";

fn build_format(schema: Value) -> Value {
    json!({"type": "json_schema", "json_schema": {"schema": schema}})
}

/// A chain of `length` definitions, each of which `wrap` builds around a reference to the next.
fn build_reference_chain(length: usize, wrap: impl Fn(Value) -> Value) -> Value {
    let link = |index| (format!("d{index}"), wrap(json!({"$ref": format!("#/$defs/d{}", index + 1)})));
    let definitions: Map<_, _> = (0..length).map(link).chain([(format!("d{length}"), json!({"const": 1}))]).collect();
    json!({"$ref": "#/$defs/d0", "$defs": definitions})
}

fn build_properties(count: usize) -> Map<String, Value> {
    (0..count).map(|index| (format!("p{index}"), json!({"type": "integer"}))).collect()
}

#[test]
fn schemas_within_the_limits_compile_and_larger_ones_are_rejected() {
    let server = ToyServer::start("", "");
    let post =
        |schema| server.post(CHAT, &chat("Hi", json!({"max_tokens": 1, "response_format": build_format(schema)})));
    let in_object = |next| json!({"type": "object", "properties": {"next": next}, "required": ["next"]});
    let in_arrays = |next| (0..96).fold(next, |items, _| json!({"type": "array", "items": items}));
    let required = |count| json!({"type": "object", "required": build_properties(count).keys().collect::<Vec<_>>()});
    for (schema, first_character) in [
        (build_reference_chain(1990, in_object), '{'),
        (build_reference_chain(98, in_arrays), '['),
        (build_reference_chain(3300, |next| next), '1'),
        (required(3000), '{'),
    ] {
        let (status, response) = post(schema);
        assert!(status == 200 && content(&response).starts_with(first_character), "{response}");
    }
    let alternatives = json!({"anyOf": (0..20).map(|index| json!({"const": index})).collect::<Vec<_>>()});
    let shared =
        json!({"anyOf": (0..3000).map(|index| json!({"required": [format!("a{index}")]})).collect::<Vec<_>>()});
    let nested = json!({"x": {"properties": build_properties(3000)}});
    let pair = json!({"anyOf": [{"properties": build_properties(100)}, {"type": "object"}]});
    for (schema, cause) in [
        (json!({"$defs": {"a": pair}, "allOf": vec![json!({"$ref": "#/$defs/a"}); 16]}), "send a smaller schema"),
        (json!({"$defs": {"a": shared}, "$ref": "#/$defs/a", "properties": nested}), "send a smaller schema"),
        (build_reference_chain(4000, in_object), "4001 `$ref` targets"),
        (build_reference_chain(400, in_arrays), "the limit is 10000"),
        (json!({"properties": build_properties(80_000)}), "80000 properties; the limit is 5000"),
        (required(80_000), "80000 properties"),
        (json!({"properties": build_properties(1000), "minProperties": 1}), "expands to"),
        (json!({"allOf": vec![alternatives; 8]}), "expands to"),
    ] {
        let (status, response) = post(schema);
        assert!(status == 400 && response["error"]["message"].as_str().unwrap().contains(cause), "{response}");
    }
}

#[test]
fn parameters_without_effect_are_accepted() {
    let server = ToyServer::start("", "");
    let expected = server.chat(&chat("Hi", json!({})));
    let parameters = json!({
        "keep_alive": "5m", "num_ctx": 4096, "min_tokens": 0, "add_generation_prompt": true, "typical_p": 1.0,
        "prompt_cache_options": {"ttl": "30m"}, "reasoning_effort": "none", "tool_calls": [],
    });
    assert_eq!(tokens(&server.chat(&chat("Hi", parameters))), tokens(&expected));
    for (key, value) in [("min_tokens", json!(1)), ("add_generation_prompt", json!(false)), ("max_tokens", json!(-2))] {
        let (status, response) = server.post(CHAT, &chat("Hi", json!({key: value})));
        assert_eq!((status, &response["error"]["param"]), (400, &json!(key)));
    }
    // The toy model's context is 2,048 tokens.
    let unlimited = json!({"prompt": vec![5; 2000], "max_tokens": -1, "ignore_eos": true});
    assert_eq!(server.post(COMPLETIONS, &unlimited).1["usage"]["completion_tokens"], 48);
}

#[test]
fn template_sees_no_empty_tool_calls_and_no_thinking_at_reasoning_effort_none() {
    let server = ToyServer::start_with_template(TOOL_TEMPLATE);
    let count_tokens = |changes| server.chat(&chat("Hi", changes))["usage"]["prompt_tokens"].clone();
    let default_count = count_tokens(json!({}));
    assert_eq!(
        count_tokens(json!({"messages": [{"role": "assistant", "content": "Hi", "tool_calls": []}]})),
        default_count
    );
    let no_thinking_count = count_tokens(json!({"chat_template_kwargs": {"enable_thinking": false}}));
    assert_eq!(count_tokens(json!({"reasoning_effort": "none"})), no_thinking_count);
    assert_ne!(no_thinking_count, default_count);
}

#[test]
fn replay_names_empty_tool_calls_as_the_cause_of_a_difference() {
    let toy = Toy::new();
    let body = chat("Hi", json!({"messages": [{"role": "assistant", "content": "Hi", "tool_calls": []}]}));
    toy.ask("--journal journal.jsonl", &[("chat", body)]);
    // A record of the first behavior version, whose template rendered the empty list.
    let mut record = read_json(&toy.path("journal.jsonl"));
    record["behavior_version"] = json!(1);
    record["response"]["steering"]["tokens"][0]["id"] = json!(511);
    std::fs::write(toy.path("journal.jsonl"), format!("{record}\n")).unwrap();
    assert_eq!(toy.json("replay journal.jsonl")["requests"][0]["causes"][0]["id"], "empty_tool_calls");
}

#[test]
fn tools_with_response_format_allow_the_answer_or_a_call() {
    let server = ToyServer::start_with_template(TOOL_TEMPLATE);
    let vocabulary = read_json(&server.toy.path("toy/tokenizer.json"))["model"]["vocab"].take();
    let get_message = |biased_tokens: &[&str]| {
        let biases: Map<_, _> =
            biased_tokens.iter().map(|&token| (vocabulary[token].to_string(), json!(100))).collect();
        let changes = json!({
            "tools": [{"type": "function", "function": {"name": "weather"}}],
            "response_format": build_format(json!({"const": {"answer": 42}})),
            "logit_bias": biases, "max_tokens": 200, "parallel_tool_calls": false,
        });
        server.chat(&chat("Hi", changes))["choices"][0]["message"].take()
    };
    assert_eq!(get_message(&["{"]), json!({"role": "assistant", "content": "{\"answer\": 42}"}));
    let message = get_message(&["<", "}"]);
    assert_eq!(message["tool_calls"][0]["function"], json!({"name": "weather", "arguments": "{}"}), "{message}");
}

/// The JSON pointer of every value in `value`, except the root.
fn list_pointers(value: &Value, pointer: &str) -> Vec<String> {
    let children: Vec<_> = match value {
        Value::Object(fields) => fields.iter().map(|(key, child)| (format!("{pointer}/{key}"), child)).collect(),
        Value::Array(items) => (0..).zip(items).map(|(index, child)| (format!("{pointer}/{index}"), child)).collect(),
        _ => Vec::new(),
    };
    children
        .into_iter()
        .flat_map(|(pointer, child)| list_pointers(child, &pointer).into_iter().chain([pointer]))
        .collect()
}

#[test]
fn type_errors_use_json_terms() {
    let server = ToyServer::start("", "");
    let get_error = |path, body: &Value| server.post(path, body).1["error"]["message"].as_str().map(String::from);
    for (changes, expected) in [
        (json!({"n": "2"}), "n: expected a non-negative integer, got the string \"2\""),
        (json!({"max_tokens": 1.5}), "max_tokens: expected a non-negative integer, got 1.5"),
        (json!({"temperature": []}), "temperature: expected a number, got a list"),
        (json!({"steering": true}), "steering: expected an object, got true"),
        (json!({"messages": {}}), "messages: expected a list, got an object"),
    ] {
        assert_eq!(get_error(CHAT, &chat("Hi", changes)).as_deref(), Some(expected));
    }

    let generation = chat(
        "Hi",
        json!({
            "n": 1, "stop": ["a"], "top_k": 1, "top_p": 1, "logit_bias": {"1": 1}, "logprobs": true, "echo": false,
            "stream_options": {"include_usage": true}, "response_format": build_format(json!({})), "tools": [],
            "tool_choice": "none", "chat_template_kwargs": {}, "prompt": [1],
            "steering": {
                "vectors": [{"name": "a", "alpha": 1, "mode": "add", "layer": 1, "positions": "all"}], "probes": ["a"],
                "telemetry": ["norms"], "halt": [{"signal": "entropy", "above": 1, "for_tokens": 1}], "voice": "a",
            },
        }),
    );
    let pairs = json!([{"positive": "a", "negative": "b"}]);
    let extraction =
        json!({"name": "formality", "pairs": pairs, "method": "pca", "read": "reply-mean", "force": false});
    let rust_terms = "usize u32 u64 i64 f32 f64 struct enum variant sequence map tuple unit Some None floating";
    for (path, body) in [(CHAT, generation), ("/v1/vectors/extract", extraction)] {
        for pointer in list_pointers(&body, "") {
            for value in json!([null, true, -7, 0.5, "?", [], [[]], {}, {"x": 1}, {"add": 1}]).as_array().unwrap() {
                let mut body = body.clone();
                *body.pointer_mut(&pointer).unwrap() = value.clone();
                let message = get_error(path, &body).unwrap_or_default();
                let mut words = message.split(|character: char| !character.is_alphanumeric());
                assert!(!words.any(|word| rust_terms.split(' ').any(|term| term == word)), "{value}: {message}");
            }
        }
    }
}
