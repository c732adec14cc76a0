//! Exporting a dose, and keeping a calibration.

use std::fs;

use serde_json::{Value, json};

use crate::support::{chat, content, number, tokens};
use crate::toy::{SAY, Toy};

#[test]
fn an_exported_dose_adds_at_a_scale_of_one_what_the_dose_adds() {
    let toy = Toy::stocked();
    for dose in [20, 80] {
        toy.run(&format!("vector export mood:dose={dose} --output dose.gguf"));
        toy.run("vector import dose.gguf --name dosed --force");
        let [asked, imported] = [format!("mood:dose={dose}"), "dosed:scale=1".into()]
            .map(|spec| toy.json(&format!("{SAY} --steer {spec} --precision f32 --telemetry logprob")));
        assert_eq!(content(&asked), content(&imported));
        for (a, b) in tokens(&asked).iter().zip(tokens(&imported)) {
            assert!((number(&a["logprob"]) - number(&b["logprob"])).abs() < 1e-4);
        }
    }
    toy.refuses("vector export mood:mode=cap --output dose.gguf", "only the mode add");
    toy.refuses("vector export mood:0 --output dose.gguf", "adds nothing");
}

#[test]
fn a_lesser_run_in_another_setting_must_be_told_to_replace_a_fuller_one() {
    let toy = Toy::stocked();
    let before = toy.json("report");
    toy.refuses("calibrate mood --precision f32 --stage sweep", "fuller calibration, at bf16");
    fs::write(toy.path("mood.toml"), fs::read_to_string(toy.path("mood.toml")).unwrap().replace("today", "now"))
        .unwrap();
    toy.refuses("calibrate mood.toml --stage intrinsic", "fuller calibration");
    toy.refuses("calibrate mood --judge choice --judge-model toy --stage sweep", "judged by likelihood");
    assert_eq!(toy.json("report"), before);
    let replaced = toy.json("calibrate mood --precision f32 --stage sweep --replace");
    assert_eq!(replaced["concepts"]["mood"]["precision"], "f32");
}

#[test]
fn a_dose_says_when_a_bias_or_a_penalty_may_move_it() {
    let asking = |more: Value| {
        let steering = json!({"vectors": [{"name": "mood", "dose": 60}]});
        let mut body = chat("Hi", more);
        body["steering"] = steering;
        ("chat", body)
    };
    let requests = [json!({}), json!({"presence_penalty": 1}), json!({"logit_bias": {"9": 1}})].map(asking);
    let is_noted =
        |answer: &Value| answer["result"]["steering"]["applied"][0]["notes"].to_string().contains("sampling");
    assert_eq!(Toy::stocked().ask("", &requests).iter().map(is_noted).collect::<Vec<_>>(), [false, true, true]);
}

#[test]
fn qualifying_and_training_take_another_judge() {
    let toy = Toy::stocked();
    let judge = "--judge choice --judge-model toy";
    toy.refuses(&format!("vector qualify mood --guards length --items items.tsv --alpha 1 {judge}"), "(choice: toy)");
    toy.refuses(&format!("controller train mood {judge}"), "the judge ordered only");
    toy.refuses("controller train mood --judge likelihood,likelihood", "at most 1");
}
