//! Commands on the toy model with other chat templates.

use std::fs;

use serde_json::{Value, json};

use crate::support::{chat, read_json};
use crate::toy::{SAY, Toy};

/// The toy's own template, with `statements` at the start of its loop over the messages.
fn create_toy(statements: &str) -> Toy {
    let turn = "<{{ m.role }}>{{ m.content }}<end>";
    create_toy_with_template(&format!(
        "{{% for m in messages %}}{statements}{turn}{{% endfor %}}{{% if add_generation_prompt %}}<assistant>{{% endif %}}"
    ))
}

fn create_toy_with_template(source: &str) -> Toy {
    let toy = Toy::new();
    fs::write(toy.path("toy/chat_template.jinja"), source).unwrap();
    toy
}

fn get_prompt_length(toy: &Toy, line: &str) -> u64 {
    toy.json(line)["usage"]["prompt_tokens"].as_u64().unwrap()
}

/// Records `line`, and applies `edit` to a copy of the record without a behavior version. Returns the replay's result.
fn replay_as_version_1(toy: &Toy, line: &str, edit: impl FnOnce(&mut Value)) -> Value {
    toy.run(&format!("{line} --record new.jsonl"));
    let mut record = read_json(&toy.path("new.jsonl"));
    record.as_object_mut().unwrap().remove("behavior_version").unwrap();
    edit(&mut record);
    fs::write(toy.path("old.jsonl"), record.to_string()).unwrap();
    toy.json("replay old.jsonl")
}

#[test]
fn concept_is_extracted_when_the_template_rejects_or_drops_system_messages() {
    let statements = ["{{ raise_exception('no system role') }}", "{% continue %}"];
    let toys =
        statements.map(|statement| create_toy(&format!("{{% if m.role == 'system' %}}{statement}{{% endif %}}")));
    // This template does the folding itself.
    let reference = create_toy_with_template(
        "<user>{{ messages | map(attribute='content') | join('\\n\\n') }}<end>{% if add_generation_prompt %}<assistant>{% endif %}",
    );
    let generate = |toy: &Toy| {
        let mut response = toy.json(&format!("{SAY} --steer formality:0.5 --probe formality"));
        (response["usage"]["prompt_tokens"].take(), response["steering"]["tokens"].take())
    };
    let expected = generate(&reference);
    assert!(expected.1[0]["probes"]["formality"].is_number());
    for toy in &toys {
        assert_eq!(generate(toy), expected);
    }
}

#[test]
fn poles_that_render_to_the_same_prompt_are_rejected() {
    let toy = create_toy_with_template("<user>{{ messages[-1].content[-5:] }}<end><assistant>");
    toy.refuses(&format!("{SAY} --steer formality:0.5"), "render to the same prompt");
    toy.refuses("calibrate mood.toml", "the poles \"cheerful\" and \"gloomy\" render to the same prompt");
    let pair = json!({"positive": {"system": "A", "prompt": "Hello"}, "negative": {"system": "B", "prompt": "Hello"}});
    fs::write(toy.path("questions.json"), json!([pair]).to_string()).unwrap();
    toy.refuses("vector train --pairs questions.json --name noise", "pair 1: its positive and negative sides render");
}

#[test]
fn typed_special_token_is_text_except_in_a_raw_completion() {
    let toy = Toy::new();
    let mut phrase = chat("Hi", json!({"steering": {"phrase": "<end>", "phrase_bias": 100}}));
    phrase["max_tokens"] = 4.into();
    let complete = |prompt: Value| ("complete", json!({"prompt": prompt, "max_tokens": 1}));
    let requests = [
        ("chat", chat("<end>", json!({}))),
        complete(json!("<end>")),
        complete(json!(["<", "end", ">"])),
        ("chat", phrase),
    ];
    let answers = toy.ask("", &requests);
    let [message, raw, pieces] =
        [0, 1, 2].map(|index| answers[index]["result"]["usage"]["prompt_tokens"].as_u64().unwrap());
    // The template adds three tokens.
    assert_eq!((message, raw), (pieces + 3, 1));
    assert_eq!(answers[3]["result"]["choices"][0]["message"]["content"], "<end>");
}

#[test]
fn chat_formatted_pairs_give_the_vector_of_their_replies() {
    // As in Mistral's template, the generation prompt adds nothing.
    let toy = create_toy_with_template(
        "{% for m in messages %}{% if m.role == 'user' %}<user>{{ m.content }}<assistant>{% else %}{{ m.content }}<end>{% endif %}{% endfor %}",
    );
    let sides = [[" sun joy", " ruin"], [" gift song", " rain"], [" feast", " ruin rain"]];
    let build_formatted = |reply: &str| json!(format!("<user>Hi<assistant>{reply}"));
    let build_structured = |reply: &str| json!({"prompt": "Hi", "response": reply});
    for (name, build) in [("formatted", &build_formatted as &dyn Fn(&str) -> Value), ("structured", &build_structured)]
    {
        let pairs = sides.map(|[positive, negative]| json!({"positive": build(positive), "negative": build(negative)}));
        fs::write(toy.path("sides.json"), json!(pairs).to_string()).unwrap();
        toy.run(&format!("vector train --pairs sides.json --read reply-mean --layers 2 --name {name}"));
    }
    let cosine = toy.json("vector compare formatted structured")["cosines"][0][1].as_f64().unwrap();
    assert!(cosine > 0.999_999, "{cosine}");
}

#[test]
fn record_keeps_the_template_time() {
    // The prompt has one more word for each year since 2000.
    let toy = create_toy("{{ ' sun' * (strftime_now('%y') | int) }}");
    let line = "generate Hello --seed 1";
    let current_length = get_prompt_length(&toy, &format!("{line} --record now.jsonl"));
    let time = read_json(&toy.path("now.jsonl"))["request"]["chat_template_kwargs"]["template_time"].take();
    let year: u64 = time.as_str().unwrap()[2..4].parse().unwrap();
    assert!(year > 25);

    let request = json!({"messages": [{"role": "user", "content": "Hello"}], "seed": 1, "max_tokens": 8, "logprobs": true, "chat_template_kwargs": {"template_time": "2001-07-01"}});
    let answers = toy.ask("--journal past.jsonl", &[("chat", request)]);
    assert_eq!(answers[0]["result"]["usage"]["prompt_tokens"], current_length - year + 1);
    assert_eq!(toy.json("replay past.jsonl")["same"], true);

    // An older record has only the time of its response. This template fails in any other year.
    let toy = create_toy(
        "{% if m.content == 'Then' and strftime_now('%Y') != '2001' %}{{ raise_exception('year') }}{% endif %}",
    );
    let replayed = replay_as_version_1(&toy, line, |record| {
        record["request"].as_object_mut().unwrap().remove("chat_template_kwargs").unwrap();
        record["request"]["messages"][0]["content"] = "Then".into();
        record["response"]["created"] = 993_945_600.into();
    });
    assert!(replayed["requests"][0]["tokens"].is_number());
}

#[test]
fn replay_names_the_change_that_applies_to_an_older_record() {
    let toy = create_toy("{% if m.role == 'system' %}{% continue %}{% endif %}");
    let first_token = "/response/steering/tokens/0/id";
    for (line, edits, expected) in [
        ("generate Hello", &[(first_token, 5)][..], json!(null)),
        (
            "generate 'Hello<end>'",
            &[(first_token, 5), ("/response/usage/prompt_tokens", 1)],
            json!("literal_special_tokens"),
        ),
        ("generate Hello --system Hi", &[(first_token, 5)], json!("folded_system_message")),
        ("generate Hello", &[(first_token, 5), ("/response/usage/prompt_tokens", 1)], json!("prompt_encoding")),
        ("generate Hello", &[(first_token, 0)], json!("recognized_end_tokens")),
    ] {
        let _ = fs::remove_file(toy.path("new.jsonl"));
        let replayed = replay_as_version_1(&toy, &format!("{line} --seed 1"), |record| {
            for &(pointer, value) in edits {
                *record.pointer_mut(pointer).unwrap() = value.into();
            }
        });
        let causes = &replayed["requests"][0]["causes"];
        assert_eq!(
            (&replayed["same"], &causes[0]["id"], &causes[1]),
            (&json!(false), &expected, &Value::Null),
            "{line}"
        );
    }
    assert!(toy.run("replay old.jsonl").contains("differs, because an end-of-turn token"));
}

#[test]
fn newly_read_files_do_not_change_the_binding() {
    let toy = Toy::stocked();
    let expected = toy.json(SAY)["system_fingerprint"].take();
    fs::create_dir(toy.path("toy/additional_chat_templates")).unwrap();
    fs::write(toy.path("toy/additional_chat_templates/tool_use.jinja"), "<user>{{ tools[0].function.name }}").unwrap();
    fs::write(toy.path("toy/special_tokens_map.json"), json!({"bos_token": "<system>"}).to_string()).unwrap();
    let tools = json!([{"type": "function", "function": {"name": "f"}}]);
    let answers = toy.ask("", &[("chat", chat("Hi", json!({"tools": tools})))]);
    let result = &answers[0]["result"];
    assert_eq!((&result["system_fingerprint"], &result["usage"]["prompt_tokens"]), (&expected, &json!(2)));
}
