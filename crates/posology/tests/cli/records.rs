//! What is recorded replays.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{chat, read_json};
use crate::toy::{SAY, Toy};

#[test]
fn a_cap_on_several_layers_is_recorded_with_its_setting() {
    let toy = Toy::stocked();
    for setting in ["percentile=5", "limit=-0.5"] {
        toy.run(&format!("{SAY} --steer mood:scale=1,mode=cap,{setting} --record cap.jsonl"));
        assert_eq!(toy.json("replay cap.jsonl")["same"], true, "{setting}");
    }
}

#[test]
fn what_a_server_answered_is_recorded_and_replays_after_the_store_has_changed() {
    let toy = Toy::stocked();
    let steering = json!({"vectors": [{"name": "glad", "alpha": 1}], "voice": "dry", "recall": true});
    let messages = json!([{"role": "user", "content": "Which ship?"}]);
    let halting = |signal, above| json!({"probes": ["best", "glad@all"], "halt": [{"signal": signal, "above": above}]});
    let requests = [
        (
            "chat",
            json!({"messages": messages, "steering": steering, "n": 3, "logit_bias": {"300": 2}, "max_tokens": 9}),
        ),
        (
            "chat",
            json!({"messages": messages, "stream": true, "repeat_penalty": 2, "repeat_last_n": 3, "max_tokens": 9}),
        ),
        ("complete", json!({"prompt": " sun joy", "steering": null})),
        (
            "chat",
            json!({"messages": messages, "ignore_eos": true, "max_tokens": 40, "steering": halting("probe:glad", 0.0)}),
        ),
        (
            "chat",
            json!({"messages": messages, "ignore_eos": true, "max_tokens": 40, "steering": halting("readout:cheer", 0.1)}),
        ),
        ("chat", json!({"messages": []})),
    ];
    let answers = toy.ask("--journal served.jsonl", &requests);
    let tokens: u64 =
        answers[..5].iter().map(|answer| answer["result"]["usage"]["completion_tokens"].as_u64().unwrap()).sum();
    toy.run("vector train --pairs guard.tsv --name glad --force");
    toy.run("vector remove best");
    toy.run("vector remove cheer");
    toy.run("voice remove dry");
    toy.run("facts remove 'The ship is called Rain.'");
    let replayed = toy.json("replay served.jsonl");
    let compared: Vec<_> =
        replayed["requests"].as_array().unwrap().iter().map(|each| each["tokens"].as_u64().unwrap()).collect();
    assert_eq!((&replayed["same"], compared.len(), compared.iter().sum::<u64>()), (&json!(true), 5, tokens));

    // A reply that cannot be recorded is an error, and leaves the file as it was.
    let before = fs::read(toy.path("served.jsonl")).unwrap();
    let limit = format!("trap '' XFSZ; ulimit -f {}", before.len().div_ceil(512));
    let answers = toy.command(&limit, "serve --stdio --journal served.jsonl < asked").output().unwrap().stdout;
    assert!(String::from_utf8(answers).unwrap().contains("could not be recorded"));
    assert_eq!(fs::read(toy.path("served.jsonl")).unwrap(), before);
}

#[test]
fn two_versions_of_a_probe_are_recorded_apart() {
    let toy = Toy::stocked();
    let hash = |name: &str| toy.json(&format!("{SAY} --probe {name}"))["steering"]["probes"][0]["sha256"].take();
    let [old, new] = ["mood", "glad"].map(|name| hash(name).as_str().unwrap().to_owned());
    toy.run(&format!("{SAY} --probe glad@2#{old} --probe glad@2 --record r.jsonl"));
    let probes = read_json(&toy.path("r.jsonl"))["request"]["steering"]["probes"].take();
    assert_eq!(probes, json!([format!("glad@2#{old}"), format!("glad@2#{new}")]));
}

#[test]
fn earlier_records_survive_a_torn_line_and_a_redirected_stream() {
    let toy = Toy::stocked();
    toy.run(&format!("{SAY} --record r.jsonl"));
    let first = fs::read_to_string(toy.path("r.jsonl")).unwrap();
    let torn = &first[..40];
    fs::write(toy.path("r.jsonl"), format!("{first}{torn}")).unwrap();
    // An empty list is how PHP writes an empty object.
    let answers = toy.ask("--journal r.jsonl", &[("chat", chat("Hi", json!({"steering": []})))]);
    assert!(answers[0]["result"].is_object(), "{answers:?}");
    toy.run(&format!("{SAY} --record /dev/fd/3 3>> r.jsonl"));
    let replayed = toy.json("replay r.jsonl");
    assert_eq!(replayed["requests"].as_array().unwrap().len(), 3);
    assert_eq!((&replayed["same"], &replayed["skipped_lines"]), (&json!(true), &json!([2])));
}

#[test]
fn replay_reads_a_record_that_powershell_saved_as_utf16() {
    let toy = Toy::new();
    toy.run("generate café --max-tokens 2 --record r.jsonl");
    let text = format!("\u{feff}{}", fs::read_to_string(toy.path("r.jsonl")).unwrap().replace('\n', "\r\n"));
    fs::write(toy.path("utf16.jsonl"), text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    assert_eq!(toy.json("replay utf16.jsonl"), toy.json("replay r.jsonl"));
}

#[test]
fn replay_skips_torn_lines_and_rejects_a_file_with_no_record() {
    let toy = Toy::new();
    toy.run("generate café --max-tokens 2 --record r.jsonl");
    let line = fs::read(toy.path("r.jsonl")).unwrap();
    let inside_character = line.iter().position(|byte| !byte.is_ascii()).unwrap() + 1;
    let pretty = serde_json::to_vec_pretty(&read_json(&toy.path("r.jsonl"))).unwrap();
    let parts: [&[u8]; 6] = [&line[..inside_character], b"\n\0\0\n\n", &line, &pretty, b"\n", &line[..line.len() - 2]];
    fs::write(toy.path("torn.jsonl"), parts.concat()).unwrap();
    let output = toy.command("", "replay torn.jsonl").output().unwrap();
    assert!(output.status.success());
    assert_eq!(String::from_utf8(output.stdout).unwrap().matches("tokens are the same").count(), 2);
    assert_eq!(String::from_utf8(output.stderr).unwrap().matches("was skipped").count(), 3);

    toy.refuses("replay pairs.tsv", "it holds no whole record");
    toy.refuses("replay toy/config.json", "line 1 is not a record");
}

#[test]
fn replay_streams_a_journal_past_the_size_limit_of_other_files() {
    let toy = Toy::new();
    toy.run("generate Hi --max-tokens 2 --record r.jsonl");
    let line = fs::read_to_string(toy.path("r.jsonl")).unwrap();
    // Trailing spaces make each record 1 MiB, and the journal 300 MiB, which no disk has to hold.
    let padded = format!("{}{}\n", line.trim_end(), " ".repeat(1 << 20));
    let mut command = toy.command("", "replay /dev/stdin --json");
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut stdin = process.stdin.take().unwrap();
    for _ in 0..300 {
        stdin.write_all(padded.as_bytes()).unwrap();
    }
    drop(stdin);
    let replayed: Value = serde_json::from_slice(&process.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!((&replayed["same"], replayed["requests"].as_array().unwrap().len()), (&json!(true), 300));
}
