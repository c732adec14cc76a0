//! `controller train`, and steering by the controller.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

const SHOUTING: &str = "In capital letters, loudly.";

fn in_store<'a>(store: &'a Path, arguments: &[&'a str]) -> Vec<&'a str> {
    [arguments, &["--precision", "q8_0", "--store", text(store)]].concat()
}

/// A store that has the model's scale already.
fn new_store() -> TempDir {
    let store = TempDir::new().unwrap();
    fs::copy(shared_store().join("model_profile.json"), store.path().join("model_profile.json")).unwrap();
    store
}

fn write_examples(path: &Path) {
    let things = ["a cat", "rain", "the sea", "a train", "bread", "a tree", "snow", "a book"];
    let lines = things.iter().flat_map(|thing| {
        let response = format!("I think that {thing} is a fine thing.");
        [(SHOUTING, response.to_uppercase()), ("In a whisper.", format!("(softly) {response}"))].map(
            |(description, response)| {
                format!(
                    "{}\r\n",
                    json!({"description": description, "prompt": format!("Tell me of {thing}."), "response": response})
                )
            },
        )
    });
    fs::write(path, format!("\u{feff}{}", lines.collect::<String>())).unwrap();
}

fn steered(vectors: Value) -> Value {
    chat(
        "Tell me of a boat.",
        json!({"temperature": 0, "max_tokens": 8, "steering": {"vectors": vectors, "telemetry": ["logprob"]}}),
    )
}

#[test]
fn it_learns_a_users_examples_and_a_killed_training_resumes_to_the_same_bytes() {
    let ([unbroken, broken], folder) = ([(); 2].map(|()| new_store()), TempDir::new().unwrap());
    let (data, plot) = (folder.path().join("examples.jsonl"), folder.path().join("losses.svg"));
    write_examples(&data);
    let train = ["controller", "train", "--data", text(&data), "--layer", "26", "--epochs", "15"];
    let card = json_lines(&in_store(unbroken.path(), &[&train[..], &["--plot", text(&plot)]].concat())).remove(0);
    let losses: Vec<_> =
        card["history"].as_array().unwrap().iter().map(|entry| entry["validation"].as_f64().unwrap()).collect();
    assert!(losses[losses.len() - 1] < losses[0] / 2.0, "{losses:?}");
    assert!(fs::read_to_string(plot).unwrap().contains("validation"));

    let resume = in_store(broken.path(), &[&train[..], &["--resume", "--threads", "1"]].concat());
    assert_fails(&resume, 1, "no checkpoint to resume");
    let mut process = posology(&in_store(broken.path(), &train)).stderr(Stdio::null()).spawn().unwrap();
    eventually("a checkpoint", || broken.path().join("training/checkpoint.safetensors").exists());
    process.kill().unwrap();
    process.wait().unwrap();
    assert_fails(&in_store(broken.path(), &[&train[..6], &["--resume"]].concat()), 1, "of another training");
    assert_eq!(json_lines(&resume)[0]["sha256"], card["sha256"]);

    let server = Server::start(&["--store", text(unbroken.path())]);
    let flow = |description: &str, alpha: f64| {
        server.chat(&steered(json!([{"name": "own", "description": description, "alpha": alpha}])))
    };
    let (plain, shouted) = (server.chat(&steered(json!([]))), flow(&SHOUTING.replace(' ', "\u{a0} "), 1.5));
    assert!(
        content(&shouted).starts_with("I TH") && content(&flow("In a whisper.", 1.5)).starts_with("(soft"),
        "{shouted}"
    );
    let logprobs = |reply: &Value| tokens(reply).iter().map(|token| token["logprob"].clone()).collect::<Vec<_>>();
    assert_eq!(logprobs(&flow(SHOUTING, 0.0)), logprobs(&plain));
    let applied = |reply: Value| reply["steering"]["applied"][0].clone();
    let (known, unknown) = (applied(shouted), applied(flow("Like a sailor.", 1.0)));
    assert!(known["mode"] == "flow" && known["sha256"] == card["sha256"] && known["notes"].is_null());
    assert!(unknown["calibrated"] == false && unknown["notes"][0].as_str().unwrap().contains("uncalibrated"));
    for (entry, cause) in [
        (json!({"name": "own", "description": SHOUTING, "alpha": -1}), "no negative pole"),
        (json!({"name": "own", "description": SHOUTING, "dose": 50}), "a concept's own descriptions"),
        (json!({"name": "own", "description": "word ".repeat(300)}), "256 tokens"),
        (json!({"name": "own", "description": SHOUTING, "mode": "add"}), "needs the mode flow"),
        (json!({"name": "humor", "mode": "flow", "scale": 1}), "no scale"),
        (json!({"name": "humor", "mode": "flow", "layer": 3}), "only at layer 26"),
        (json!({"name": "humor", "mode": "flow", "dose": 50}), "needs a curve"),
    ] {
        let (status, reply) = server.post("/v1/chat/completions", &steered(json!([entry])));
        assert!(status == 400 && reply["error"]["message"].as_str().unwrap().contains(cause), "{reply}");
    }
}

#[test]
fn a_concepts_doses_are_served_by_flow_until_more_training_makes_them_stale() {
    let (store, folder) = (new_store(), TempDir::new().unwrap());
    let (run, record) =
        (|arguments| json_lines(&in_store(store.path(), arguments)).remove(0), folder.path().join("record"));
    let first = run(&["controller", "train", "positivity", "--layer", "20", "--epochs", "2"]);
    let profile = run(&["calibrate", "positivity", "--means", "flow"]);
    let curve = &profile["flows"]["positivity"]["dose"];
    let [least, greatest] = [0, 1].map(|end| curve["reachable"][end].as_f64().unwrap());
    assert!(least < 40.0 && greatest > 60.0 && greatest - least > 40.0, "{curve}");

    let dosed = ["generate", "Hi", "--max-tokens", "4", "--steer", "positivity:dose=40", "--record", text(&record)];
    let applied = &run(&dosed)["steering"]["applied"][0];
    assert!(
        applied["mode"] == "flow" && applied["calibrated"] == true && applied["alpha"] == curve["held_out"][1]["alpha"]
    );
    assert_fails(&in_store(store.path(), &["generate", "Hi", "--steer", "positivity:dose=0"]), 1, "unreachable");
    assert!(stdout(&in_store(store.path(), &["report"])).contains("flow"));

    let data = folder.path().join("more.jsonl");
    fs::write(&data, r#"{"concept": "positivity", "pole": "negative", "prompt": "Hi", "response": "Alas."}"#).unwrap();
    let more = ["controller", "train", "--data", text(&data), "--epochs", "1"];
    let second = run(&more);
    let count =
        |card: &Value| card["descriptions"].as_object().unwrap().values().filter_map(Value::as_u64).sum::<u64>();
    assert!(second["parent"] == first["sha256"] && count(&second) == count(&first) + 1);
    assert_fails(&in_store(store.path(), &dosed[..6]), 1, "stale");
    stdout(&in_store(store.path(), &["replay", text(&record)]));
}

#[test]
fn bad_examples_are_refused_by_their_line() {
    let (store, good) = (new_store(), r#"{"description": "d", "prompt": "p", "response": "r"}"#);
    let data = store.path().join("examples.jsonl");
    for (line, cause) in [
        ("", "two different prompts"),
        ("[", "line 2: this is not valid JSON"),
        (r#"{"description": "d", "prompt": "q"}"#, "line 2: the `response` is missing"),
        (r#"{"description": "d", "prompt": "q", "response": " "}"#, "line 2: the response is blank"),
        (r#"{"concept": "humor", "prompt": "q", "response": "r"}"#, "line 2: give either"),
        (r#"{"concept": "humour", "pole": "positive", "prompt": "q", "response": "r"}"#, "the nearest are humor"),
    ] {
        fs::write(&data, format!("{good}\n{line}")).unwrap();
        assert_fails(&in_store(store.path(), &["controller", "train", "--data", text(&data)]), 1, cause);
    }
    assert_fails(&in_store(store.path(), &["generate", "Hi", "--steer", "humor:mode=flow"]), 1, "has no controller");
}
