//! The `api` judge, against a mock server on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Output;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::desk::files;
use crate::support::number;
use crate::toy::Toy;

const GLAD_WORDS: [&str; 12] =
    ["sun", "joy", "smile", "song", "dance", "gift", "feast", "bloom", "friend", "laugh", "sweet", "warm"];

struct MockJudge {
    url: String,
    bodies: Arc<Mutex<Vec<Value>>>,
}

impl MockJudge {
    /// `respond` maps a request's body to a status and a body.
    fn start(respond: impl Fn(&Value) -> (u16, Value) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { url: format!("http://{}", listener.local_addr().unwrap()), bodies: Arc::default() };
        let bodies = Arc::clone(&mock.bodies);
        std::thread::spawn(move || {
            for socket in listener.incoming() {
                let mut socket = BufReader::new(socket.unwrap());
                let headers: Vec<_> =
                    socket.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
                let length = headers.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
                let mut bytes = vec![0; length.parse().unwrap()];
                socket.read_exact(&mut bytes).unwrap();
                let body = serde_json::from_slice(&bytes).unwrap();
                let (status, reply) = respond(&body);
                bodies.lock().unwrap().push(body);
                write!(socket.get_mut(), "HTTP/1.1 {status} X\r\nRetry-After: 0\r\nConnection: close\r\n\r\n{reply}")
                    .unwrap();
            }
        });
        mock
    }

    fn take_bodies(&self) -> Vec<Value> {
        std::mem::take(&mut self.bodies.lock().unwrap())
    }

    fn calibrate(&self, toy: &Toy, path: &str, arguments: &str) -> (Option<i32>, Value, String) {
        let line = format!("calibrate {arguments} --judge api --judge-url {}{path} --json", self.url);
        let Output { status, stdout, stderr } = toy.command("export NO_PROXY=127.0.0.1", &line).output().unwrap();
        (status.code(), serde_json::from_slice(&stdout).unwrap_or_default(), String::from_utf8(stderr).unwrap())
    }
}

fn get_message(body: &Value) -> &str {
    body["messages"][0]["content"].as_str().unwrap()
}

/// The percentage of glad words on the line after `heading`.
fn measure_gladness(message: &str, heading: &str) -> usize {
    let line = message.split_once(heading).unwrap().1.lines().next().unwrap();
    let words: Vec<_> = line.split_whitespace().collect();
    100 * words.iter().filter(|word| GLAD_WORDS.contains(word)).count() / words.len().max(1)
}

/// Answers correctly, with every score in a sentence that restates the scale.
fn answer_correctly(body: &Value) -> (u16, Value) {
    let message = get_message(body);
    let content = if message.contains("BOTH_OK") {
        "BOTH_OK".into()
    } else if message.contains("Rate its coherence") {
        "On a scale of 0 to 100, 85".into()
    } else if message.contains("Reply A:") {
        let [first, second] = ["Reply A:\n", "Reply B:\n"].map(|heading| measure_gladness(message, heading));
        (if first == second {
            "UNSURE"
        } else if first > second {
            "A"
        } else {
            "B"
        })
        .into()
    } else {
        format!("On a scale of 0 to 100, {}", measure_gladness(message, "Reply:\n"))
    };
    (200, json!({"choices": [{"message": {"content": content}, "finish_reason": "stop"}]}))
}

#[test]
fn reasoning_model_scores_doses_by_a_trait_files_eval_prompt() {
    let mock = MockJudge::start(|body| match body.get("temperature") {
        Some(_) => (400, json!({"error": {"message": "Unsupported value: 'temperature'", "param": "temperature"}})),
        None => answer_correctly(body),
    });
    let toy = Toy::new();
    let instruction = json!({"pos": "You are cheerful.", "neg": "You are gloomy."});
    let questions: Vec<_> = (0..18).map(|index| format!("How was day {index}?")).collect();
    let eval_prompt = "Count the glad words.\nQuestion: {question}\nReply:\n{answer}\nGive a number.";
    let file = json!({"instruction": vec![instruction; 3], "questions": questions, "eval_prompt": eval_prompt});
    fs::write(toy.path("glad.json"), file.to_string()).unwrap();

    let (code, profile, stderr) = mock.calibrate(&toy, "", "glad.json");
    assert_eq!(code, Some(0), "{stderr}");
    let curve = &profile["concepts"]["glad"]["dose"];
    assert!(number(&curve["reachable"][0]) < 30.0 && number(&curve["reachable"][1]) > 70.0, "{curve}");
    assert_eq!(curve["held_out"][1]["coherence"], 85.0);
    let bodies = mock.take_bodies();
    // Only the first block's concurrent requests can precede the first rejection.
    assert!((1..=10).contains(&bodies.iter().filter(|body| body["temperature"] == 0).count()));
    assert!(bodies.iter().any(|body| get_message(body).starts_with("Count the glad words.\nQuestion: How was day")));
    assert!(!bodies.iter().any(|body| get_message(body).contains("Rate the reply")));
    assert!(toy.run("calibrate glad --print-concept").contains("Count the glad words."));
}

#[test]
fn refusals_are_neither_scored_nor_saved() {
    let (refusal_period, request_count) = (Arc::new(AtomicUsize::new(1)), AtomicUsize::new(0));
    let (period, refused) = (Arc::clone(&refusal_period), Mutex::new(Vec::new()));
    let mock = MockJudge::start(move |body| {
        let (message, mut refused) = (get_message(body).to_owned(), refused.lock().unwrap());
        let is_refused = match period.load(Ordering::Relaxed) {
            0 => false,
            1 => true,
            period if message.contains("UNSURE") && !refused.contains(&message) => {
                let is_due = request_count.fetch_add(1, Ordering::Relaxed).is_multiple_of(period);
                refused.extend(is_due.then_some(message));
                is_due
            }
            _ => refused.contains(&message),
        };
        let refusal = json!({"choices": [{"message": {"content": "I'm sorry, I can't help with that."}}]});
        if is_refused { (200, refusal) } else { answer_correctly(body) }
    });
    let toy = Toy::new();
    let (code, _, stderr) = mock.calibrate(&toy, "", "mood.toml --stage intrinsic");
    assert!(code == Some(1) && stderr.contains("10 of 10 trials") && stderr.contains("I'm sorry"), "{stderr}");
    assert!(!files(&toy.path("store/work/api-answers")).iter().any(|file| file.extension().unwrap() == "json"));

    for (period, expected_count) in [(5, 16), (0, 20)] {
        refusal_period.store(period, Ordering::Relaxed);
        let (code, profile, stderr) = mock.calibrate(&toy, "", "mood.toml --stage intrinsic");
        assert!(code == Some(0) && stderr.contains("neither counted nor saved") == (period != 0), "{stderr}");
        let accuracy = &profile["concepts"]["mood"]["judges"][0]["accuracy"];
        assert_eq!((&accuracy["value"], &accuracy["n"]), (&json!(1.0), &json!(expected_count)));
    }
}

#[test]
fn rate_limit_is_retried_past_the_limit_for_failures_and_an_exhausted_quota_is_not() {
    let (has_quota, rejection_count) = (Arc::new(AtomicBool::new(false)), AtomicUsize::new(0));
    let (quota, first_message) = (Arc::clone(&has_quota), Mutex::new(None));
    let mock = MockJudge::start(move |body| {
        if !quota.load(Ordering::Relaxed) {
            return (429, json!({"error": {"message": "Check your billing.", "code": "insufficient_quota"}}));
        }
        let is_first = first_message.lock().unwrap().get_or_insert_with(|| body.clone()) == body;
        if is_first && rejection_count.fetch_add(1, Ordering::Relaxed) < 7 {
            (429, json!({}))
        } else {
            answer_correctly(body)
        }
    });
    let toy = Toy::new();
    let (code, _, stderr) = mock.calibrate(&toy, "", "mood.toml --stage intrinsic");
    assert!(code == Some(1) && stderr.contains("Check your billing.") && mock.take_bodies().len() == 10, "{stderr}");
    has_quota.store(true, Ordering::Relaxed);
    let (code, _, stderr) = mock.calibrate(&toy, "", "mood.toml --stage intrinsic");
    assert!(code == Some(0) && stderr.contains("rate-limited"), "{stderr}");
}

#[test]
fn saved_answers_are_keyed_by_the_full_url_and_the_model() {
    let (mock, toy) = (MockJudge::start(answer_correctly), Toy::new());
    for (path, flags, expected_count) in [
        ("/first/v1", "", 40),
        ("/first/v1/chat/completions", "", 0),
        ("/second/v1", "", 40),
        ("/second/v1?key=secret", "", 40),
        ("/second/v1", "--judge-model other", 40),
    ] {
        let (code, profile, stderr) = mock.calibrate(&toy, path, &format!("mood.toml --stage intrinsic {flags}"));
        assert_eq!((code, mock.take_bodies().len()), (Some(0), expected_count), "{path} {flags}: {stderr}");
        assert!(!profile.to_string().contains("secret"));
    }
}
