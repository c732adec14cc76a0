//! What a request gets for the settings that it leaves out, and what a record pins.

use std::fs;

use serde_json::{Value, json};

use crate::support::{chat, content, read_json, tokens};
use crate::toy::{SAY, Toy};

fn edit_profile(toy: &Toy, edit: impl FnOnce(&mut Value)) {
    let path = toy.path("store/model_profile.json");
    let mut profile = read_json(&path);
    edit(&mut profile);
    fs::write(path, profile.to_string()).unwrap();
}

fn get_applied(toy: &Toy, spec: &str) -> Value {
    toy.json(&format!("{SAY} --steer {spec}"))["steering"]["applied"][0].take()
}

fn get_stderr(toy: &Toy, line: &str) -> String {
    String::from_utf8(toy.command("", line).output().unwrap().stderr).unwrap()
}

#[test]
fn default_strength_is_rejected_where_the_sweep_found_no_positive_window() {
    let toy = Toy::stocked();
    assert_eq!(get_applied(&toy, "mood")["alpha"], 1.32);
    edit_profile(&toy, |profile| profile["concepts"]["mood"]["sweep"]["positive"] = Value::Null);
    toy.refuses(&format!("{SAY} --steer mood"), "mood:alpha=-1.19");
    toy.refuses(&format!("{SAY} --steer mood:mode=adaptive"), "no positive window");
    assert_eq!(get_applied(&toy, "mood:1")["in_window"], false);
    assert_eq!(get_applied(&toy, "glad")["alpha"], 1.0);
}

#[test]
fn dose_without_its_key_is_rejected_and_an_explicit_large_alpha_is_noted() {
    let toy = Toy::stocked();
    toy.refuses(&format!("{SAY} --steer mood:40"), "mood:dose=N");
    assert!(get_applied(&toy, "mood:alpha=40")["notes"].to_string().contains("degenerate"));
}

#[test]
fn ablation_covers_every_layer_of_an_imported_vector_and_notes_a_single_one() {
    let toy = Toy::stocked();
    let applied = get_applied(&toy, "imported:mode=ablate --record record.jsonl");
    assert!(applied["layers"] == json!([1, 2, 3, 4, 5]) && applied["notes"].is_null(), "{applied}");
    assert_eq!(toy.json("replay record.jsonl")["same"], true);
    let reply = toy.json(&format!("{SAY} --steer imported:mode=ablate --probe imported@all"));
    let cosines = tokens(&reply)[0]["probes"].as_object().unwrap();
    assert!(cosines.len() == 5 && cosines.values().all(|cosine| cosine.as_f64().unwrap().abs() < 1e-5));

    toy.run("vector import glad.safetensors --name single --layer 2");
    assert!(get_applied(&toy, "single:mode=ablate")["notes"].to_string().contains("only layer 2 of the model's 6"));
    assert!(get_applied(&toy, "glad:mode=ablate")["notes"].to_string().contains("only layer 3"));
    let explicit = get_applied(&toy, "imported:mode=ablate,layer=4");
    assert!(explicit["layers"] == json!([4]) && explicit["notes"].is_null());
}

#[test]
fn deleted_vector_does_not_move_a_dose_to_the_controller() {
    let toy = Toy::stocked();
    // Only the controller's curve reaches 97.
    let beyond_vector = get_applied(&toy, "mood:dose=97");
    assert!(beyond_vector["mode"] == "flow" && beyond_vector["notes"].to_string().contains("unreachable"));
    let hash = get_applied(&toy, "mood:dose=60")["sha256"].take();
    fs::remove_file(toy.path(&format!("store/assets/{}.safetensors", hash.as_str().unwrap()))).unwrap();
    toy.refuses(&format!("{SAY} --steer mood:dose=60"), "lacks the vector mood");
    fs::remove_file(toy.path("store/names/vectors/mood.json")).unwrap();
    toy.refuses(&format!("{SAY} --steer mood:dose=60"), "no vector named mood");
    assert_eq!(get_applied(&toy, "mood:dose=60,mode=flow")["mode"], "flow");
}

#[test]
fn generate_reports_truncation_at_the_token_limit() {
    let toy = Toy::stocked();
    assert!(get_stderr(&toy, &format!("{SAY} --max-tokens 3")).contains("limit of 3 tokens; raise --max-tokens"));
    assert!(!get_stderr(&toy, SAY).contains("truncated"));
    assert!(!get_stderr(&toy, &format!("{SAY} --max-tokens 3 --ignore-eos")).contains("truncated"));
}

#[test]
fn record_pins_feedback_settings_and_flow_descriptions() {
    let toy = Toy::stocked();
    // Only a probe that passed drives a feedback loop, and the toy's does not.
    edit_profile(&toy, |profile| profile["axes"]["cheer"]["probe"]["passed"] = true.into());
    let specs = ["mood:-2,mode=adaptive", "cheer:2,mode=adaptive", "mood:-1,mode=flow"];
    let generate = |spec: &str, flags: &str| toy.json(&format!("{SAY} --telemetry logprob --steer '{spec}' {flags}"));
    let recorded = [0, 1, 2].map(|index| generate(specs[index], &format!("--record {index}.jsonl")));

    edit_profile(&toy, |profile| profile["concepts"]["mood"]["intrinsic"]["pole_cosines"] = json!([-0.99, 0.99]));
    toy.run("axis derive --axis cheer --pairs guard.tsv --layers 2 --force");
    let concept_path = toy.path("store/concepts/mood.toml");
    fs::write(&concept_path, fs::read_to_string(&concept_path).unwrap().replace("gloomy", "rain and grief")).unwrap();
    assert_ne!(tokens(&generate(specs[0], "")), tokens(&recorded[0]));
    assert_ne!(tokens(&generate(specs[2], "")), tokens(&recorded[2]));
    for (index, recorded) in recorded.iter().enumerate() {
        let request = read_json(&toy.path(&format!("{index}.jsonl")))["request"].take();
        let repeated = toy.ask("", &[("chat", request)]).remove(0)["result"].take();
        let get_logprobs = |reply| tokens(reply).iter().map(|token| token["logprob"].clone()).collect::<Vec<_>>();
        assert_eq!(get_logprobs(&repeated), get_logprobs(recorded), "{}", specs[index]);
    }
}

#[test]
fn record_without_pinned_baseline_and_pole_replays_after_recalibration() {
    let toy = Toy::stocked();
    let line = format!("{SAY} --steer mood:-2,mode=adaptive,sensitivity=3,floor=0 --ignore-eos --max-tokens 60");
    let recorded = toy.json(&format!("{line} --record record.jsonl"));
    let mut record = read_json(&toy.path("record.jsonl"));
    record["request"]["steering"]["vectors"][0]
        .as_object_mut()
        .unwrap()
        .retain(|key, _| key != "baseline" && key != "pole");
    fs::write(toy.path("record.jsonl"), record.to_string()).unwrap();
    edit_profile(&toy, |profile| {
        profile["concepts"]["mood"]["intrinsic"]["resting_cosine"] = 0.99.into();
        profile["concepts"]["mood"]["intrinsic"]["pole_cosines"] = json!([0.98, 1.0]);
    });
    assert_ne!(content(&toy.json(&line)), content(&recorded));
    assert_eq!(toy.json("replay record.jsonl")["same"], true);
}

#[test]
fn dose_is_served_at_its_calibrations_precision_unless_one_is_given() {
    let toy = Toy::stocked();
    edit_profile(&toy, |profile| {
        profile["concepts"]["mood"]["precision"] = "q8_0".into();
        profile["flows"]["mood"]["precision"] = "f32".into();
    });
    let get_precision =
        |reply: &Value| reply["system_fingerprint"].as_str().unwrap().split_once('-').unwrap().1.to_owned();
    for (flags, expected) in [
        ("--steer mood:dose=60", "q8_0"),
        ("--steer mood:dose=60,mode=flow", "f32"),
        ("--steer mood:dose=97", "f32"),
        ("--steer mood:1", "bf16"),
        ("--steer mood:dose=60 --precision auto", "bf16"),
    ] {
        assert_eq!(get_precision(&toy.json(&format!("{SAY} {flags}"))), expected, "{flags}");
    }
    fs::write(toy.path("rows.jsonl"), r#"{"prompt": "Hi", "steering": "mood:dose=60"}"#).unwrap();
    assert_eq!(get_precision(&toy.json("generate --prompts rows.jsonl")), "q8_0");
    assert!(get_applied(&toy, "mood:dose=60 --precision f16")["notes"].to_string().contains("calibrated at q8_0"));

    edit_profile(&toy, |profile| profile["flows"] = json!({}));
    let request = chat("Hi", json!({"steering": {"vectors": [{"name": "mood", "dose": 60}]}}));
    assert_eq!(get_precision(&toy.ask("", &[("chat", request)])[0]["result"]), "q8_0");
}
