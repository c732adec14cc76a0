//! Scoring a given text: `echo`, `prompt_tokens`, `read` and a completion's `logprobs`.

use serde_json::{Value, json};

use crate::support::{number, tokens};
use crate::toy::Toy;

fn run_completions<const N: usize>(toy: &Toy, flags: &str, bodies: [Value; N]) -> [Value; N] {
    let mut answers = toy.ask(flags, &bodies.map(|body| ("complete", body))).into_iter();
    [(); N].map(|()| {
        let mut answer = answers.next().unwrap();
        assert!(answer["error"].is_null(), "{answer}");
        answer["result"].take()
    })
}

fn get_logprobs<'a>(response: &'a Value, field: &str) -> &'a [Value] {
    response["choices"][0]["logprobs"][field].as_array().unwrap()
}

#[test]
fn echo_scores_text_under_the_steering_that_generated_it() {
    let toy = Toy::stocked();
    for vector in [
        json!({"name": "mood", "alpha": -1.5}),
        json!({"name": "mood", "dose": 20}),
        json!({"name": "mood", "dose": 20, "mode": "flow"}),
    ] {
        // After a prompt of one token, generation steers every position too.
        let steering = json!({"vectors": [vector]});
        let [generated] = run_completions(
            &toy,
            "",
            [
                json!({"prompt": " sun", "max_tokens": 6, "ignore_eos": true, "temperature": 0, "logprobs": 0, "steering": steering}),
            ],
        );
        let text = format!(" sun{}", generated["choices"][0]["text"].as_str().unwrap());
        let build_body = |max_tokens: usize, steering: &Value| json!({"prompt": text, "echo": true, "logprobs": 1, "max_tokens": max_tokens, "steering": steering});
        let [scored, continued, unsteered] =
            run_completions(&toy, "", [build_body(0, &steering), build_body(1, &steering), build_body(0, &json!({}))]);
        let expected = get_logprobs(&generated, "token_logprobs");
        assert_eq!(&get_logprobs(&scored, "token_logprobs")[1..], expected, "{vector}");
        assert_eq!(&get_logprobs(&continued, "token_logprobs")[1..7], expected, "{vector}");
        assert_ne!(&get_logprobs(&unsteered, "token_logprobs")[1..], expected, "{vector}");
        assert_eq!(scored["steering"]["applied"][0]["positions"], "all");
    }
}

#[test]
fn echo_with_explicit_response_positions_is_unsteered_and_both_kinds_replay() {
    let toy = Toy::stocked();
    let build_body = |vectors: Value| json!({"prompt": " sun joy gift", "echo": true, "logprobs": 0, "max_tokens": 8, "steering": {"vectors": vectors}});
    let vectors = [
        json!([]),
        json!([{"name": "mood", "alpha": -2, "positions": "response"}]),
        json!([{"name": "mood", "dose": 20}]),
    ];
    let [unsteered, response_only, _] = run_completions(&toy, "--journal journal.jsonl", vectors.map(build_body));
    assert_eq!(get_logprobs(&response_only, "token_logprobs")[..3], get_logprobs(&unsteered, "token_logprobs")[..3]);
    assert!(response_only["steering"]["applied"][0]["notes"].to_string().contains("unsteered"));
    assert_eq!(toy.json("replay journal.jsonl")["same"], true);
}

#[test]
fn prompt_tokens_have_probes_and_norms_of_their_own_position() {
    let toy = Toy::stocked();
    let steering = json!({"probes": ["mood", "cheer"], "telemetry": ["norms", "logprob"]});
    let build_body = |prompt: &str, echo: bool, max_tokens: usize| json!({"prompt": prompt, "echo": echo, "max_tokens": max_tokens, "steering": steering});
    let [scored, continued, after_second, after_third] = run_completions(
        &toy,
        "",
        [
            build_body(" sun joy grief", true, 0),
            build_body(" sun joy grief", true, 1),
            build_body(" sun joy", false, 1),
            build_body(" sun joy grief", false, 1),
        ],
    );
    // A generated token's record is of the pass that chose it, which is the one at the prompt's last position.
    let prompt_tokens = scored["steering"]["prompt_tokens"].as_array().unwrap();
    assert_eq!(prompt_tokens.iter().map(|token| &token["text"]).collect::<Vec<_>>(), [" joy", " grief"]);
    for (token, generated) in prompt_tokens.iter().zip([&after_second, &after_third]) {
        for field in ["probes", "readouts", "norms"] {
            assert!(!token[field].is_null() && token[field] == tokens(generated)[0][field], "{field}");
        }
    }
    assert_eq!(continued["steering"]["prompt_tokens"], scored["steering"]["prompt_tokens"]);
    assert_eq!(tokens(&continued)[0]["probes"], tokens(&after_third)[0]["probes"]);
    assert!(tokens(&scored).is_empty() && scored["usage"]["completion_tokens"] == 0);
}

#[test]
fn read_ends_on_the_probe_of_the_last_word() {
    let toy = Toy::stocked();
    let read_last = |word: &str| {
        number(
            &toy.json(&format!("read ' sun rain {word}' --message Hello --probe mood@0"))["tokens"][2]["probes"]["mood@0"],
        )
    };
    assert!(read_last("joy") > read_last("grief"));
}

#[test]
fn completion_logprobs_keep_split_characters_and_the_sampled_token() {
    let toy = Toy::stocked();
    // The toy's vocabulary has only single bytes for these characters, and `<end>` is not part of the text.
    let [echoed, every_alternative] = run_completions(
        &toy,
        "",
        [
            json!({"prompt": " sun€é<end> joy", "echo": true, "logprobs": 0, "max_tokens": 1, "temperature": 0}),
            json!({"prompt": "€é€é€é", "echo": true, "logprobs": 20, "max_tokens": 0}),
        ],
    );
    let names = [" sun", r"bytes:\xe2", r"bytes:\x82", r"bytes:\xac", r"bytes:\xc3", r"bytes:\xa9", "<end>", " joy"];
    assert_eq!(get_logprobs(&echoed, "tokens")[..8], names);
    assert_eq!(get_logprobs(&echoed, "text_offset"), [0, 4, 4, 4, 5, 5, 6, 6, 10]);
    for (response, alternative_count) in [(&echoed, 0), (&every_alternative, 20)] {
        for (index, top) in get_logprobs(response, "top_logprobs").iter().enumerate().skip(1) {
            let name = get_logprobs(response, "tokens")[index].as_str().unwrap();
            assert_eq!(top[name], get_logprobs(response, "token_logprobs")[index]);
            assert!((alternative_count..=alternative_count + 1).contains(&top.as_object().unwrap().len()));
        }
    }
}

#[test]
fn generated_split_characters_have_the_offset_of_their_character() {
    let toy = Toy::stocked();
    let steering = json!({"phrase": "€ sun", "phrase_bias": 100});
    let [response] = run_completions(
        &toy,
        "",
        [json!({"prompt": " joy", "logprobs": 1, "max_tokens": 4, "temperature": 0, "steering": steering})],
    );
    assert_eq!(response["choices"][0]["text"], "€ sun");
    assert_eq!(get_logprobs(&response, "text_offset"), [0, 0, 0, 1]);
    assert_eq!(get_logprobs(&response, "top_logprobs")[0].as_object().unwrap().len(), 2);
}
