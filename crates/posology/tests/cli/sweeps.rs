//! How far a sweep reaches, and what stands beside its windows.

use std::fs;

use serde_json::{Value, json};

use crate::support::number;
use crate::toy::Toy;

fn points(calibration: &Value) -> &[Value] {
    calibration["sweep"]["points"].as_array().unwrap()
}

#[test]
fn the_length_of_replies_and_the_last_alpha_are_chosen_and_then_remembered() {
    let toy = Toy::new();
    let run = |flags: &str| toy.json(&format!("calibrate mood.toml {flags}"));
    let longest = |calibration: &Value| {
        let samples = points(calibration).iter().flat_map(|point| point["samples"].as_array().unwrap());
        samples.map(|sample| sample["reply"].as_str().unwrap().split_whitespace().count()).max().unwrap()
    };
    let strongest = |calibration: &Value| points(calibration).iter().map(|p| number(&p["alpha"])).fold(0.0, f64::max);
    // The toy writes 10 to 16 words, of a token each.
    let usual = run("")["concepts"]["mood"].take();
    assert!(longest(&usual) >= 10 && strongest(&usual) == 2.0);
    let listed = toy.ask("", &[("vectors", json!({}))]).remove(0);
    let listed = listed["result"]["data"].as_array().unwrap().iter().find(|entry| entry["name"] == "mood").unwrap();
    assert_eq!((&listed["windows"]["positive"][2], &listed["windows"]["open"][1]), (&json!(2.0), &json!(true)));

    toy.refuses("calibrate mood --reply-tokens 8 --stage sweep", "replies of 40 tokens");
    // On a cluster that is said before the wait in the queue.
    let slurm =
        "mkdir -p bin; for tool in sbatch squeue scancel; do ln -sf /usr/bin/true bin/$tool; done; PATH=$PWD/bin:$PATH";
    let refused = toy.command(slurm, "calibrate mood --precision f32 --stage sweep --slurm --local").output().unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("fuller calibration, at bf16"), "{refused:?}");
    toy.refuses("calibrate mood --reply-tokens 0", "8 to 4096");
    toy.refuses("calibrate mood --max-alpha NaN", "from 2 to 16");
    let chosen = run("--reply-tokens 8 --max-alpha 2.75 --means vector,prompt");
    let short = &chosen["concepts"]["mood"];
    assert_eq!((longest(short), strongest(short), &short["sha256"]), (8, 2.75, &usual["sha256"]));
    assert_eq!(chosen["prompts"]["mood"]["reply_tokens"], 8);
    assert_eq!(run("--means vector,prompt"), chosen);
    assert_eq!(run("--reply-tokens 40 --max-alpha 2")["concepts"]["mood"], usual);
}

#[test]
fn steering_a_concept_is_judged_to_lower_its_opposite() {
    let toy = Toy::new();
    let mood = fs::read_to_string(toy.path("mood.toml")).unwrap();
    let swapped = mood.replace("[positive]", "[_]").replace("[negative]", "[positive]").replace("[_]", "[negative]");
    fs::write(toy.path("gloom.toml"), swapped).unwrap();
    let table = toy.run("calibrate mood.toml gloom.toml --stage sweep");
    assert!(table.contains("also judged to show less gloom ("), "{table}");
    let window = toy.json("report")["concepts"]["mood"]["sweep"]["positive"].take();
    assert!(number(&window["judged_side_effects"]["gloom"]["value"]) < 0.25);
    let edge = &window["firmness"]["weakest"];
    assert!((number(&edge[0])..=number(&edge[1])).contains(&number(&window["weakest"])));
}
