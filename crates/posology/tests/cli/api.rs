//! OpenAI's side of the API.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn streamed_text_is_the_unstreamed_text() {
    let server = Server::start(&[]);
    // The schema forces a text whose characters take several tokens each.
    let config = Config { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let cases = ("[a東😀é ]{4,10}", 0..8usize, 0..4usize, 2..30usize);
    let check = |(word, start, length, max_tokens): (String, usize, usize, usize)| {
        let format = json!({"type": "json_schema", "json_schema": {"schema": {"const": word}}});
        let stop: String = word.chars().skip(start).take(length).collect();
        let whole = server.chat(&chat("Hi", json!({"response_format": format, "max_tokens": max_tokens})));
        let body = chat("Hi", json!({"response_format": format, "max_tokens": max_tokens, "stop": stop}));
        let (stopped, chunks) = (server.chat(&body), server.stream(body));
        let streamed: String =
            chunks.iter().map(|chunk| chunk["choices"][0]["delta"]["content"].as_str().unwrap()).collect();
        let expected =
            content(&whole).split_once(&stop).filter(|_| !stop.is_empty()).map_or(content(&whole), |parts| parts.0);
        prop_assert_eq!((streamed.as_str(), content(&stopped)), (expected, expected));
        prop_assert!(json!(word).to_string().starts_with(expected.trim_end_matches(char::REPLACEMENT_CHARACTER)));
        prop_assert!(chunks.iter().flat_map(tokens).eq(tokens(&stopped)));
        prop_assert_eq!(
            &chunks.last().unwrap()["choices"][0]["finish_reason"],
            &stopped["choices"][0]["finish_reason"]
        );
        Ok(())
    };
    TestRunner::new(config).run(&cases, check).unwrap();
}

#[test]
fn each_choice_is_the_request_with_the_next_seed() {
    let server = Server::start(&[]);
    let several = server.chat(&chat("Name a fruit.", json!({"n": 3})));
    let alone: Vec<_> = (1..4).map(|seed| server.chat(&chat("Name a fruit.", json!({"seed": seed})))).collect();
    assert!(several["choices"].as_array().unwrap().iter().map(tokens).eq(alone.iter().map(tokens)));
    assert_eq!(several["usage"]["completion_tokens"], alone.iter().map(|reply| tokens(reply).len()).sum::<usize>());
}

#[test]
fn an_echoed_prompt_is_scored_as_it_was_generated() {
    let server = Server::start(&[]);
    let written = server
        .post("/v1/completions", &json!({"prompt": "Once upon", "logprobs": 2, "temperature": 0, "max_tokens": 5}))
        .1;
    let text = format!("Once upon{}", written["choices"][0]["text"].as_str().unwrap());
    let scored =
        server.post("/v1/completions", &json!({"prompt": text, "logprobs": 2, "echo": true, "max_tokens": 0})).1;
    let logprobs = |reply: &Value| reply["choices"][0]["logprobs"]["token_logprobs"].as_array().unwrap().clone();
    assert_eq!((&logprobs(&scored)[0], &logprobs(&scored)[2..]), (&Value::Null, &logprobs(&written)[..]));
    assert_eq!(scored["choices"][0]["text"], text);
    assert_eq!(scored["choices"][0]["logprobs"]["text_offset"].as_array().unwrap()[..3], [0, 4, 9]);
}

#[test]
fn each_of_several_prompts_is_counted_once() {
    let server = Server::start(&[]);
    let body = json!({"prompt": [vec![20; 20], vec![30; 40]], "n": 2, "max_tokens": 1});
    let usages = [(); 2].map(|()| server.post("/v1/completions", &body).1["usage"].clone());
    assert_eq!(usages.each_ref().map(|usage| &usage["prompt_tokens"]), [60, 60]);
    // The last token of each is run again, for its logits.
    assert_eq!(usages.each_ref().map(|usage| &usage["prompt_tokens_details"]["cached_tokens"]), [0, 58]);
}

#[test]
fn a_completion_that_cannot_run_names_the_field_at_fault() {
    let server = Server::start(&[]);
    for (body, param) in [
        (json!({"prompt": vec!["Hi"; 129]}), "prompt"),
        (json!({"prompt": ["Hi", "Ho"], "n": 65}), "n"),
        (json!({"prompt": "Hi", "logprobs": 21}), "logprobs"),
        (json!({"prompt": [20], "logprobs": 0, "echo": true, "max_tokens": 0}), "prompt"),
    ] {
        let (status, response) = server.post("/v1/completions", &body);
        assert_eq!((status, &response["error"]["param"]), (400, &json!(param)), "{response}");
    }
}

#[test]
fn tools_and_template_variables_go_through_the_template() {
    let model = model_with_template(
        "{% if tools %}Tools: {{ tools | tojson }}{% endif %}{{ greeting }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}\
         {% for call in m.tool_calls %}{{ call.function.arguments.city }}{% endfor %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n",
    );
    let server = Server::start(&["--model", text(model.path())]);
    let parameters = json!({
        "type": "object", "properties": {"city": {"$ref": "#/$defs/city"}}, "required": ["city"], "additionalProperties": false,
        "$defs": {"city": {"enum": ["Oslo"]}},
    });
    let tools = json!([{"type": "function", "function": {"name": "weather", "parameters": parameters}}]);
    let called = server.chat(&chat("Weather?", json!({"tools": tools, "tool_choice": "required", "max_tokens": 60})));
    let message = &called["choices"][0]["message"];
    assert_eq!(message["tool_calls"][0]["function"], json!({"name": "weather", "arguments": "{\"city\":\"Oslo\"}"}));
    assert_eq!((&called["choices"][0]["finish_reason"], &message["content"]), (&json!("tool_calls"), &Value::Null));

    let reply = |changes| tokens(&server.chat(&chat("Hi", changes))).clone();
    let plain =
        reply(json!({"messages": [{"role": "assistant", "content": "Oslo"}], "steering": {"telemetry": ["logprob"]}}));
    assert_eq!(reply(json!({"messages": [message], "steering": {"telemetry": ["logprob"]}})), plain);
    let length = |changes| server.chat(&chat("Hi", changes))["usage"]["prompt_tokens"].as_u64().unwrap();
    assert_eq!(length(json!({"chat_template_kwargs": {"greeting": "Hello"}})), length(json!({})) + 1);
    assert!(length(json!({"tools": tools})) > length(json!({"tools": tools, "tool_choice": "none"})) + 30);
}

#[test]
fn what_cannot_be_honoured_is_a_400_that_names_it() {
    let server = Server::start(&[]);
    let image = json!([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]);
    for (changes, cause) in [
        (json!({"stering": {}}), "stering"),
        (json!({"reasoning_effort": "high"}), "reasoning_effort"),
        (json!({"messages": image}), "image_url"),
        (json!({"messages": []}), "messages"),
        (json!({"tools": [{"type": "function", "function": {"name": "f"}}]}), "no place for tools"),
        (json!({"temperature": "warm"}), "temperature"),
        (json!({"n": 129}), "128"),
        (json!({"max_tokens": 0}), "max_tokens"),
        (json!({"max_completion_tokens": 0}), "max_completion_tokens"),
        (json!({"steering": {"phrase": "1".repeat(9000)}}), "steering.phrase: it has 9000 tokens"),
        (json!({"logit_bias": {"99999": 1}}), "token 99999"),
        (json!({"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "colour"}}}}), "colour"),
        (json!({"steering": {"vector": []}}), "unknown field `vector`"),
        (json!({"steering": {"vectors": [{"name": "positivity", "strength": 1}]}}), "unknown field `strength`"),
        (json!({"steering": {"vectors": [{"name": "positivity", "alpha": 1, "scale": 1}]}}), "only one of"),
        (json!({"steering": {"vectors": [{"name": "positivity", "floor": 0.5}]}}), "needs the mode adaptive"),
        (json!({"steering": {"vectors": vec![json!({"name": "positivity"}); 33]}}), "at most 32"),
        (json!({"steering": {"probes": (0..65).map(|index| format!("p{index}")).collect::<Vec<_>>()}}), "at most 64"),
        (json!({"steering": {"probes": ["../../model_profile"]}}), "is no name"),
        (json!({"steering": {"vectors": [{"name": "a", "sha256": "../model_profile"}]}}), "not a SHA-256"),
        (json!({"steering": {"telemetry": ["mood"]}}), "mood"),
        (json!({"steering": {"halt": [{"signal": "entropy"}]}}), "above and below"),
        (json!({"steering": {"vectors": [{"name": "positivity", "alpha": 1e30}]}}), "no longer finite"),
    ] {
        let (status, response) = server.post("/v1/chat/completions", &chat("Hi", changes));
        assert!(
            status == 400 && response["error"]["message"].as_str().unwrap().contains(cause),
            "{cause}: {status} {response}"
        );
    }
    assert_eq!(
        server.chat(&chat("Hi", json!({"user": "someone", "suffix": null, "store": false})))["object"],
        "chat.completion"
    );
}

#[test]
fn the_server_describes_itself() {
    let server = Server::start(&[]);
    let written = tokens(&server.chat(&chat("Hi", json!({})))).len();
    assert_eq!(server.get("/v1/models")["data"][0]["id"], MODEL);
    assert_eq!(server.get("/v1/calibration")["norm_scale_steer"], 0.2);
    assert!(server.get_text("/metrics").contains(&format!("posology_generated_tokens_total {written}\n")));
    let vectors = server.get("/v1/vectors");
    let extracted = |name: &str| {
        vectors["data"].as_array().unwrap().iter().find(|entry| entry["name"] == name).unwrap()["extracted"].clone()
    };
    assert_eq!([extracted("positivity"), extracted("urgency")], [true, false]);
    let spec = server.get("/openapi.json");
    assert!(spec["paths"]["/v1/vectors/extract"]["post"].is_object());
    for reference in spec.to_string().split("\"$ref\":\"#").skip(1) {
        assert!(spec.pointer(reference.split('"').next().unwrap()).is_some(), "{reference:.60}");
    }
}
