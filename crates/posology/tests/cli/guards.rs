//! Safe defaults, limits, and stopping.

use std::io::Read;

use serde_json::json;

use crate::support::*;

fn status(server: &Server, path: &str, headers: &[(&str, &str)]) -> u16 {
    let request = headers
        .iter()
        .fold(server.agent.get(format!("{}{path}", server.url)), |request, &(name, value)| request.header(name, value));
    request.call().unwrap().status().as_u16()
}

#[test]
fn a_web_page_cannot_drive_the_server_and_prompts_are_not_logged() {
    let server = Server::start(&[]);
    assert!(server.url.starts_with("http://127.0.0.1:"));
    for (headers, expected) in [
        (vec![("Origin", server.url.as_str())], 200),
        (vec![("Host", "localhost:1")], 200),
        (vec![("Origin", "https://page.example")], 403),
        (vec![("Origin", "http://127.0.0.1:1")], 403),
        (vec![("Origin", "null")], 403),
        (vec![("Host", "page.example"), ("Origin", "http://page.example")], 403),
        (vec![("Host", "127.0.0.1.page.example")], 403),
    ] {
        assert_eq!(status(&server, "/v1/models", &headers), expected, "{headers:?}");
    }
    server.chat(&chat("A private matter", json!({})));
    let log = std::fs::read_to_string(server.log.path()).unwrap();
    assert!(log.contains("/v1/chat/completions 200") && !log.contains("private"), "{log}");
}

#[test]
fn another_host_needs_a_key_and_a_key_is_checked() {
    assert_fails(&["serve", "--host", "0.0.0.0", "--port", "0"], 1, "needs --api-key");
    let server = Server::start(&["--api-key", "sesame"]);
    for (path, key, expected) in
        [("/v1/models", "sesame", 200), ("/v1/models", "sesam", 401), ("/metrics", "", 401), ("/health", "", 200)]
    {
        assert_eq!(status(&server, path, &[("Authorization", &format!("Bearer {key}"))]), expected, "{path} {key}");
    }
}

#[test]
fn limits_are_refused_at_once_and_leavers_free_their_pages() {
    let server = Server::start(&[]);
    assert_eq!(server.post_text("/v1/completions", &" ".repeat((8 << 20) + 1)).0, 413);
    let (code, response) = server.post("/v1/chat/completions", &chat(&"word ".repeat(9000), json!({})));
    assert_eq!((code, &response["error"]["code"]), (400, &json!("context_length_exceeded")));

    let endless = |stream| chat("Hi", json!({"n": 128, "max_tokens": 1000, "ignore_eos": true, "stream": stream}));
    let sockets: Vec<_> = (0..8).map(|index| server.open(&endless(index % 2 == 0))).collect();
    eventually("a full queue", || server.get("/health")["waiting"] == 1024 - 64);
    let refusal = server
        .agent
        .post(format!("{}/v1/chat/completions", server.url))
        .send(chat("Hi", json!({})).to_string())
        .unwrap();
    assert!(refusal.status() == 429 && refusal.headers().contains_key("retry-after"));
    drop(sockets);
    server.await_idle();
}

#[test]
fn a_client_that_does_not_read_holds_up_nobody() {
    let server = Server::start(&[]);
    // Far more than the socket's buffers hold.
    let steering = json!({"telemetry": ["top_k", "norms", "attention_entropy"]});
    let verbose = json!({"n": 32, "max_tokens": 90, "ignore_eos": true, "stream": true, "top_logprobs": 20, "steering": steering});
    let mut unread = server.open(&chat("Hi", verbose));
    eventually("running", || server.get("/health")["running"] != 0);
    server.chat(&chat("Hi", json!({})));
    server.await_idle();
    let mut reply = String::new();
    unread.read_to_string(&mut reply).unwrap();
    assert!(reply.len() > 8 << 20 && reply.contains("data: [DONE]"));
}

#[cfg(unix)]
#[test]
fn sigterm_lets_the_replies_under_way_finish() {
    let mut server = Server::start(&[]);
    let mut socket = server.open(&chat("Hi", json!({"max_tokens": 300, "ignore_eos": true})));
    eventually("running", || server.get("/health")["running"] == 1);
    let signal = format!("kill -TERM {}", server.process.id());
    assert!(std::process::Command::new("sh").args(["-c", &signal]).status().unwrap().success());
    let mut reply = String::new();
    socket.read_to_string(&mut reply).unwrap();
    assert!(reply.contains("\"completion_tokens\":300") && server.process.wait().unwrap().success());
}
