//! `generate`, `replay` and `bench`.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

const SHORT: [&str; 5] = ["generate", "--max-tokens", "24", "--seed", "7"];

fn generate(arguments: &[&str]) -> Vec<Value> {
    json_lines(&[&SHORT, arguments].concat())
}

#[test]
fn compare_shows_the_plain_and_the_steered_reply_side_by_side() {
    let arguments = ["How was the picnic?", "--steer", "positivity:-1.5", "--compare"];
    let (replies, page) = (generate(&arguments), stdout(&[&SHORT[..], &arguments].concat()));
    assert_eq!(content(&replies[0]), content(&generate(&arguments[..1])[0]));
    assert_ne!(content(&replies[0]), content(&replies[1]));
    for (column, reply) in replies.iter().enumerate() {
        let shown: String =
            page.lines().skip(2).flat_map(|line| line.split('│').nth(column).unwrap().split_whitespace()).collect();
        assert_eq!(shown, content(reply).split_whitespace().collect::<String>());
    }
}

#[test]
fn alpha_adds_a_fifth_of_the_median_norm_and_zero_adds_nothing() {
    let run = |steer| generate(&["Hello", "--steer", steer, "--telemetry", "logprob,entropy,top_k,norms"]).remove(0);
    let (plain, zero) = (generate(&["Hello", "--telemetry", "logprob,entropy,top_k,norms"]), run("positivity:0"));
    for (plain, zero) in tokens(&plain[0]).iter().zip(tokens(&zero)) {
        assert!(
            ["id", "logprob", "entropy", "top_k", "norms"]
                .iter()
                .all(|key| plain[key] == zero[key] && !plain[key].is_null())
        );
    }
    let (up, down) = (run("positivity:2"), run("positivity:-2"));
    assert_eq!(up["steering"]["applied"][0]["layers"], json!([18]));
    // |h + d|² + |h - d|² = 2|h|² + 2|d|², at the first token, where h is the same.
    let squared = |reply: &Value| tokens(reply)[0]["norms"][18].as_f64().unwrap().powi(2);
    let injected = ((squared(&up) + squared(&down)) / 2.0 - squared(&zero)).sqrt();
    let median = read_json(&shared_store().join("model_profile.json"))["scale"]["median_norms"][18].as_f64().unwrap();
    assert!((injected / (2.0 * 0.2 * median) - 1.0).abs() < 1e-3, "{injected} of {median}");
    let typical = posology_lab::median(
        &tokens(&zero).iter().map(|token| token["norms"][18].as_f64().unwrap()).collect::<Vec<_>>(),
    );
    assert!((0.7..1.4).contains(&(median / typical)), "{median} against {typical}");
}

#[test]
fn a_file_of_prompts_gives_each_prompts_own_reply_however_it_was_saved() {
    let folder = tempfile::tempdir().unwrap();
    let (path, saved) = (folder.path().join("prompts.txt"), "\u{feff}Name a café.\r\n\r\nCount to three. \r\n");
    let alone =
        ["Name a café.", "Count to three."].map(|prompt| generate(&[prompt, "--probe", "positivity"]).remove(0));
    for bytes in [saved.into(), saved.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>()] {
        fs::write(&path, bytes).unwrap();
        assert!(
            generate(&["--prompts", text(&path), "--probe", "positivity"])
                .iter()
                .map(tokens)
                .eq(alone.iter().map(tokens))
        );
    }
    fs::write(&path, b"fine\ncaf\xe9").unwrap();
    assert_fails(&["generate", "--prompts", text(&path)], 1, "line 2 is not UTF-8");
}

#[test]
fn a_record_replays_and_a_changed_one_does_not() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.json");
    let steer = "positivity:alpha=2,mode=adaptive";
    stdout(&[
        "generate",
        "Hello",
        "--steer",
        steer,
        "--precision",
        "q8_0",
        "--max-tokens",
        "9",
        "--record",
        text(&path),
    ]);
    assert_eq!(json_lines(&["replay", text(&path)])[0]["same"], true);
    let mut record = read_json(&path);
    record["response"]["steering"]["tokens"][1]["id"] = 0.into();
    fs::write(&path, record.to_string()).unwrap();
    assert_fails(&["replay", text(&path)], 3, "1 of 1 differ");
}

#[test]
fn bad_input_gets_one_line() {
    assert_fails(&["generate", "Hi", "--model", "no such model"], 1, "no model \"no such model\"");
    assert_fails(&["generate", "Hi", "--device", "cuda"], 1, "CUDA");
    assert_fails(&["generate", &"word ".repeat(9000)], 1, "the context holds 8192");
    assert_fails(&["generate", "Hi", "--steer", "formalty"], 1, "the nearest are formality");
    assert_fails(&["generate", "Hi", "--steer", "formality:inf"], 2, "finite");
    assert_fails(&["generate", "Hi", "--steer", "positivity:alpha=1e30"], 1, "no longer finite");
    assert_fails(&["generate", "Hi", "--steer", "positivity:layer=30"], 1, "no layer 30; it has 0..30");
    assert_fails(&["generate", "Hi", "--temperature", "-1"], 1, "temperature must be from 0");
}

#[test]
fn a_store_or_a_vector_of_another_model_is_refused_naming_both() {
    let (other, store) = (model_with_template("{{ messages[0].content }}"), shared_store());
    let arguments = ["generate", "Hi", "--model", text(other.path()), "--steer", "positivity", "--store"];
    assert_fails(&[&arguments[..], &[text(&store)]].concat(), 1, &format!("belongs to {MODEL}"));

    let copy = tempfile::tempdir().unwrap();
    let pointer = "names/vectors/positivity.json";
    for file in
        [pointer, &format!("assets/{}.safetensors", read_json(&store.join(pointer))["sha256"].as_str().unwrap())]
    {
        fs::create_dir_all(copy.path().join(file).parent().unwrap()).unwrap();
        fs::copy(store.join(file), copy.path().join(file)).unwrap();
    }
    assert_fails(
        &[&arguments[..], &[text(copy.path())]].concat(),
        1,
        &format!("the model in use is {}", text(other.path())),
    );
}

#[test]
fn bench_reports_both_rates() {
    let arguments =
        ["bench", "--batch", "3", "--prompt-tokens", "20", "--new-tokens", "9", "--steer", "distinct", "--telemetry"];
    let report = &json_lines(&arguments)[0];
    assert!(
        ["prefill", "decode"].iter().all(|phase| report[format!("{phase}_tokens_per_second")].as_f64().unwrap() > 0.0)
    );
    // Three streams of two pages, each of 16 positions, 30 layers and 3 heads of 64, for keys and values of 2 bytes.
    assert_eq!(report["peak_kv_bytes"], 3 * 2 * 16 * 30 * 3 * 64 * 2 * 2);
}
