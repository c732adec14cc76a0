//! Measurements count only valid evidence, reuse only matching work, and overwrite nothing on failure.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::desk::files;
use crate::support::read_json;
use crate::toy::Toy;

/// Runs a command that saves units of most kinds, and returns the units that it added.
fn collect_new_units(toy: &Toy, prelude: &str, flags: &str) -> BTreeSet<PathBuf> {
    let list_units = || BTreeSet::from_iter(files(&toy.path("store/work")));
    let before = list_units();
    let output = toy.command(prelude, &format!("calibrate mood.toml --stage intrinsic {flags}")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    &list_units() - &before
}

#[test]
fn every_engine_setting_changes_the_key_of_every_unit() {
    let toy = Toy::new();
    let unit_count = collect_new_units(&toy, "export POSOLOGY_ISA=portable", "").len();
    assert!(unit_count > 10);
    let count_new_units = |flags: &str| collect_new_units(&toy, "export POSOLOGY_ISA=portable", flags).len();
    assert_eq!(count_new_units("--threads 3"), 0);

    // These files and keys are outside the binding, so the store stays the same.
    let path = toy.path("toy/generation_config.json");
    for (key, value) in [
        ("temperature", json!(0.9)),
        ("top_k", json!(400)),
        ("top_p", json!(0.99)),
        ("min_p", json!(0.001)),
        ("repetition_penalty", json!(1.01)),
        ("eos_token_id", json!([0, 1])),
    ] {
        let mut config = read_json(&path);
        config[key] = value;
        fs::write(&path, config.to_string()).unwrap();
        assert_eq!(count_new_units(""), unit_count, "{key}");
    }
    let has_other_isa = !toy.ask("", &[("models", json!({}))])[0].to_string().contains("portable");
    assert_eq!(collect_new_units(&toy, "", "").len(), if has_other_isa { unit_count } else { 0 });
    assert_eq!(count_new_units("--precision f32"), unit_count);
}

#[test]
fn held_out_pairs_that_repeat_fitting_pairs_are_not_counted() {
    let toy = Toy::new();
    toy.refuses("axis derive --axis cheer --pairs pairs.tsv --heldout pairs.tsv", "all 12 held-out pairs repeat");
    // The twelve fitting pairs again, and one new pair whose sides are the wrong way round.
    let pairs = fs::read_to_string(toy.path("pairs.tsv")).unwrap();
    fs::write(toy.path("leaky.tsv"), format!("{pairs}grief rain cold loss\tsun joy gift warm\n")).unwrap();
    let probe = toy.json("axis derive --axis cheer --pairs pairs.tsv --heldout leaky.tsv")["probe"].take();
    assert_eq!(
        [&probe["accuracy"]["n"], &probe["accuracy"]["value"], &probe["passed"]],
        [&json!(1), &json!(0.0), &json!(false)]
    );

    let first_pair = pairs.lines().nth(1).unwrap();
    fs::write(toy.path("repeated.tsv"), format!("{pairs}{first_pair}\n")).unwrap();
    let holdout = toy
        .json("vector optimize --pairs repeated.tsv --holdout 0.25 --layers 2 --rank steering --name best")["selection"]
        ["holdout"]
        .take();
    assert_eq!(holdout, json!({"fit_pairs": 10, "holdout_pairs": 2, "fraction": 0.25, "repeated_pairs": 1}));
}

/// The files that decide what the name `mood` serves.
fn read_mood_state(toy: &Toy) -> (Value, Value, String) {
    (
        read_json(&toy.path("store/model_profile.json")),
        read_json(&toy.path("store/names/vectors/mood.json")),
        fs::read_to_string(toy.path("store/concepts/mood.toml")).unwrap(),
    )
}

#[test]
fn failed_judge_check_keeps_the_curves_the_vector_and_the_concept() {
    let toy = Toy::stocked();
    let before = read_mood_state(&toy);
    // With its judging wordings swapped, the judge orders every pair the wrong way round.
    let concept = fs::read_to_string(toy.path("mood.toml")).unwrap();
    let swapped = concept.replace("A cheerful", "A ?").replace("A gloomy", "A cheerful").replace("A ?", "A gloomy");
    fs::write(toy.path("mood.toml"), swapped).unwrap();
    for line in [
        "calibrate mood --precision f32 --judge choice --judge-model toy",
        "calibrate mood.toml --precision f32 --means vector,flow,prompt",
    ] {
        assert_eq!(toy.command("", line).output().unwrap().status.code(), Some(3), "{line}");
        assert!(read_mood_state(&toy) == before, "{line}");
    }
}

#[test]
fn controller_training_overwrites_a_concept_only_with_replace() {
    let toy = Toy::stocked();
    let before = read_mood_state(&toy);
    let edited = fs::read_to_string(toy.path("mood.toml")).unwrap().replace("How glad", "How merry");
    for file in ["mood.toml", "humor.toml"] {
        fs::write(toy.path(file), &edited).unwrap();
        toy.refuses(&format!("controller train {file} --epochs 1"), "--replace");
    }
    assert!(read_mood_state(&toy) == before);
    toy.run("controller train mood.toml --epochs 1 --replace");
    assert!(read_mood_state(&toy).2.contains("How merry"));
}
