//! The server's memory budget, under a cap on its address space.

#![cfg(target_os = "linux")]

use serde_json::{Value, json};

use crate::support::*;
use crate::toy::Toy;
use crate::toy_server::*;

const ADDRESS_SPACE_CAP: &str = "ulimit -v 2200000";

/// Posts `body` from `count` clients at once, and returns each status and error code.
fn post_concurrently(server: &ToyServer, count: usize, body: &str) -> Vec<(u16, Value)> {
    let post = || {
        let (status, text) = server.post_text(COMPLETIONS, body);
        (status, serde_json::from_str::<Value>(&text).unwrap()["error"]["code"].take())
    };
    std::thread::scope(|scope| {
        let clients: Vec<_> = (0..count).map(|_| scope.spawn(post)).collect();
        clients.into_iter().map(|client| client.join().unwrap()).collect()
    })
}

#[test]
fn model_starts_under_an_address_space_limit_with_many_threads() {
    let mut command = std::process::Command::new("sh");
    command.args(["-c", "ulimit -v 4000000; exec \"$0\" \"$@\"", env!("CARGO_BIN_EXE_posology")]);
    command.args(["generate", "What is the capital of France?", "--temperature=0", "--max-tokens=10", "--threads=64"]);
    let output = command.env("POSOLOGY_HOME", home()).env("POSOLOGY_MODEL", MODEL).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("Paris"), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn concurrent_large_bodies_stay_within_the_budget() {
    let server = ToyServer::start(ADDRESS_SPACE_CAP, "");
    let initial_peak = server.get_peak_mebibytes();
    let long_prompt = json!({"prompt": "1 2, ".repeat(1_600_000)}).to_string();
    let too_long = (400, json!("context_length_exceeded"));
    for outcome in post_concurrently(&server, 160, &long_prompt) {
        assert!(outcome == too_long || outcome == (429, json!("memory_budget_in_use")), "{outcome:?}");
    }
    server.wait_until_memory_is_released();
    assert_eq!(post_concurrently(&server, 1, &long_prompt), [too_long]);

    let small_objects = format!(r#"{{"prompt": "Hi", "metadata": [{}1]}}"#, r#"{"a":1},"#.repeat(950_000));
    assert_eq!(post_concurrently(&server, 10, &small_objects), vec![(413, json!("memory_limit_exceeded")); 10]);
    let call = json!({"function": {"name": "f", "arguments": format!("[{}1]", "[1],".repeat(1_000_000))}});
    let (_, response) = server.post(CHAT, &json!({"messages": [{"role": "assistant", "tool_calls": [call]}]}));
    assert_eq!(response["error"]["code"], "memory_limit_exceeded");
    server.chat(&chat("Hi", json!({})));
    let growth = server.get_peak_mebibytes() - initial_peak;
    println!("peak resident memory grew by {growth} MiB");
    assert!(growth < 512);
}

#[test]
fn text_far_past_the_context_is_rejected_without_tokenising_it() {
    let server = ToyServer::start(ADDRESS_SPACE_CAP, "");
    let initial_peak = server.get_peak_mebibytes();
    // As one word, it would leave about 300 MiB in the tokenizer's scratch buffers.
    let (_, response) = server.post(CHAT, &chat(&"é".repeat(4_000_000), json!({})));
    assert_eq!(response["error"]["code"], "context_length_exceeded", "{response}");
    assert!(server.get_peak_mebibytes() - initial_peak < 100);
}

#[test]
fn reply_that_cannot_fit_is_rejected_before_generation_but_can_be_streamed() {
    let server = ToyServer::start(ADDRESS_SPACE_CAP, "--request-memory 64");
    let mut body = chat("Hi", json!({"n": 128, "max_tokens": 2000, "steering": {"probes": server.create_probes(64)}}));
    let (status, response) = server.post(CHAT, &body);
    assert_eq!((status, &response["error"]["code"]), (400, &json!("memory_limit_exceeded")), "{response}");
    assert_eq!(server.get_metric("generated_tokens_total"), 0);
    (body["max_tokens"], body["ignore_eos"]) = (json!(1), json!(true));
    assert_eq!(server.stream(body).iter().flat_map(tokens).count(), 128);
    server.wait_until_memory_is_released();
}

#[test]
fn replies_that_outgrow_the_budget_fail_alone() {
    let server = ToyServer::start(ADDRESS_SPACE_CAP, "--request-memory 64");
    let steering = json!({"probes": server.create_probes(16)});
    let initial_peak = server.get_peak_mebibytes();
    // The bias bans the end token, which admission cannot foresee. Each reply would take about 300 MiB.
    let body = json!({"prompt": "Hi", "n": 16, "max_tokens": 2000, "logit_bias": {"0": -100}, "steering": steering});
    let outcomes = post_concurrently(&server, 10, &body.to_string());
    assert!(outcomes.iter().all(|(_, code)| code.as_str().unwrap().starts_with("memory_")), "{outcomes:?}");
    server.wait_until_memory_is_released();
    server.chat(&chat("Hi", json!({})));
    let growth = server.get_peak_mebibytes() - initial_peak;
    println!("peak resident memory grew by {growth} MiB");
    assert!(growth < 96, "the budget, the KV cache and one step's buffers");
}

#[test]
fn extraction_that_cannot_fit_is_rejected() {
    let server = ToyServer::start("", "--request-memory 16");
    let pairs = vec![json!({"positive": "a", "negative": "b"}); 3000];
    let (status, response) =
        server.post("/v1/vectors/extract", &json!({"name": "v", "pairs": pairs, "read": "reply-mean"}));
    assert!(status == 400 && response["error"]["message"].as_str().unwrap().contains("fewer pairs"), "{response}");
}

#[test]
fn stdio_answers_a_rejected_line_by_its_id() {
    let requests = [
        ("complete", json!({"prompt": "Hi", "metadata": vec![json!({"a": 1}); 50_000]})),
        ("complete", json!({"prompt": "Hi"})),
    ];
    let answers = Toy::new().ask("--request-memory 16", &requests);
    assert_eq!((&answers[0]["id"], &answers[0]["error"]["code"]), (&json!(0), &json!("memory_limit_exceeded")));
    assert_eq!(answers[1]["result"]["object"], "text_completion");
}
