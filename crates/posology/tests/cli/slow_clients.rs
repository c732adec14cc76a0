//! Clients that stall, disconnect or ask for much, and their effect on the others.

use serde_json::{Value, json};

use crate::support::*;
use crate::toy::Toy;
use crate::toy_server::*;

/// A stream whose events pass the 4 MiB buffer after about 2,000 tokens.
fn build_verbose_stream(server: &ToyServer, n: usize, max_tokens: usize) -> Value {
    let steering = json!({"probes": server.create_probes(64)});
    chat("Hi", json!({"n": n, "max_tokens": max_tokens, "ignore_eos": true, "stream": true, "steering": steering}))
}

fn wait_until_paused(server: &ToyServer, choice_count: usize) {
    eventually("all choices are paused", || {
        let health = server.get("/health");
        [&health["running"], &health["waiting"], &health["kv_pages_in_use"]] == [0, choice_count, 0]
    });
}

#[test]
fn unread_stream_is_paused_and_resumes_without_losing_a_token() {
    let server = ToyServer::start("", "");
    let mut body = build_verbose_stream(&server, 32, 80);
    let socket = server.send_request(CHAT, &body);
    wait_until_paused(&server, 32);
    assert!(server.get_metric("request_memory_bytes") < 8 << 20);
    let text = read_to_end(socket);
    assert!(text.ends_with("data: [DONE]\n\n"));
    let chunks = text.lines().filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
    let first_choice: Vec<_> = chunks.filter(|chunk| chunk["choices"][0]["index"] == 0).collect();
    (body["n"], body["stream"]) = (json!(1), json!(false));
    assert!(first_choice.iter().flat_map(tokens).eq(tokens(&server.chat(&body))));
}

#[test]
fn unread_streams_hold_no_queue_slots() {
    let server = ToyServer::start("", "");
    // These finish into the buffer.
    let short = chat("Hi", json!({"n": 128, "max_tokens": 4, "top_logprobs": 20, "ignore_eos": true, "stream": true}));
    let _finished: Vec<_> = (0..8).map(|_| server.send_request(CHAT, &short)).collect();
    eventually("all have started", || server.get_text("/metrics").contains("completions\",status=\"200\"} 8\n"));
    server.await_idle();
    server.chat(&chat("Hi", json!({})));

    let endless = build_verbose_stream(&server, 128, 2000);
    let _paused: Vec<_> = (0..8).map(|_| server.send_request(CHAT, &endless)).collect();
    wait_until_paused(&server, 1024);
    server.chat(&chat("Hi", json!({})));
}

#[test]
fn stalled_clients_time_out() {
    let server = ToyServer::start("", "--client-timeout 1");
    let unread = server.send_request(CHAT, &build_verbose_stream(&server, 32, 2000));
    let head = format!("POST {CHAT} HTTP/1.1\r\nHost: localhost\r\n");
    let keep_alive = "GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n";
    let sockets =
        ["", &head, &format!("{head}Content-Length: 9\r\n\r\n{{"), keep_alive].map(|text| server.connect(text));
    let status_lines = sockets.map(|socket| read_to_end(socket).lines().next().unwrap_or_default().to_owned());
    assert_eq!(status_lines, ["", "", "HTTP/1.1 408 Request Timeout", "HTTP/1.1 200 OK"]);
    eventually("the stream has started", || server.get_metric("generated_tokens_total") > 0);
    server.wait_until_memory_is_released();
    server.await_idle();
    assert!(!read_to_end(unread).contains("[DONE]"));
}

#[test]
fn oversized_headers_are_rejected() {
    let server = ToyServer::start("", "");
    let mut socket = server.connect(&format!("GET /health HTTP/1.0\r\nHost: localhost\r\nX: {}", "a".repeat(33 << 10)));
    let mut status_line = [0; 12];
    std::io::Read::read_exact(&mut socket, &mut status_line).unwrap();
    assert_eq!(&status_line[9..], b"431");
}

#[test]
fn idle_connections_past_the_file_limit_are_evicted() {
    rlimit::increase_nofile_limit(4096).unwrap();
    let server = ToyServer::start("ulimit -n 1024", "--api-key sesame --client-timeout 3600");
    let mut idle: Vec<_> = (0..1030).map(|_| server.connect("")).collect();
    let request = server.agent.post(format!("{}{CHAT}", server.url)).header("Authorization", "Bearer sesame");
    assert_eq!(request.send(chat("Hi", json!({})).to_string()).unwrap().status(), 200);
    assert_eq!(read_to_end(idle.remove(0)), "", "the oldest is closed");
}

#[test]
fn small_request_does_not_wait_for_one_that_fills_the_batch() {
    let server = ToyServer::start("", "");
    let expected = server.chat(&chat("Hello", json!({})));
    let _large = server.send_request(CHAT, &chat("Hi", json!({"n": 64, "max_tokens": 2000, "ignore_eos": true})));
    eventually("a full batch", || server.get("/health")["running"] == 64);
    assert_eq!(tokens(&server.chat(&chat("Hello", json!({})))), tokens(&expected));
    assert!(server.get_metric("generated_tokens_total") < 64 * 2000);
}

#[test]
fn abandoned_extraction_stops_and_stores_nothing() {
    let server = ToyServer::start("", "");
    let pair =
        |index| json!({"positive": format!("{index} {}", "yes ".repeat(100)), "negative": format!("{index} no")});
    let body = json!({"name": "abandoned", "pairs": (0..5000).map(pair).collect::<Vec<_>>()});
    let socket = server.send_request("/v1/vectors/extract", &body);
    eventually("the extraction has started", || server.get_metric("computed_tokens_total") > 0);
    drop(socket);
    server.wait_until_memory_is_released();
    server.await_idle();
    assert!(server.get_metric("computed_tokens_total") < 5000 * 100);
    assert_eq!(server.get("/health")["vectors"], 0);
}

#[test]
fn health_names_the_model_only_with_the_key() {
    let server = ToyServer::start("", "--api-key sesame");
    let get_model = |key: &str| {
        let request =
            server.agent.get(format!("{}/health", server.url)).header("Authorization", format!("Bearer {key}"));
        let health: Value = serde_json::from_reader(request.call().unwrap().body_mut().as_reader()).unwrap();
        assert_eq!(health["status"], "ok");
        health.get("model").cloned()
    };
    assert_eq!(["", "wrong", "sesame"].map(|key| get_model(key).is_some()), [false, false, true]);
}

#[cfg(unix)]
#[test]
fn stalled_store_blocks_neither_health_nor_other_requests() {
    let server = ToyServer::start("", "");
    // Opening a FIFO that has no writer blocks, as a stalled network file system does.
    let profile = server.toy.path("store/model_profile.json");
    std::fs::create_dir_all(server.toy.path("store")).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(profile).status().unwrap().success());
    assert_eq!(server.get("/health")["status"], "ok");
    assert_eq!(server.get("/v1/models")["object"], "list");
}

#[test]
fn empty_api_key_is_rejected() {
    let toy = Toy::new();
    toy.refuses("serve --port 0 --api-key ''", "is empty");
    let output = toy.command("export POSOLOGY_API_KEY=", "serve --port 0").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("POSOLOGY_API_KEY is empty"));
}
