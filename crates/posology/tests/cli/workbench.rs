//! `vector` and `pairs`.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::desk::{Desk, files};
use crate::support::*;

impl Desk {
    fn with(pairs: Value) -> Self {
        let desk = Self::new(&[]);
        desk.write("pairs.json", pairs);
        desk
    }

    fn copy_fixture(&self, name: &str) {
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../posology-lab/tests/fixtures");
        fs::copy(fixtures.join(name), self.path(name)).unwrap();
    }

    fn toy() -> Self {
        let things = ["day", "meal", "film", "walk", "song", "room", "plan", "gift"];
        Self::with(things.map(|thing| json!({"positive": format!("I love this {thing}."), "negative": format!("I hate this {thing}.")})).into())
    }
}

#[track_caller]
fn assert_near(actual: &Value, expected: &Value) {
    assert!((actual.as_f64().unwrap() / expected.as_f64().unwrap() - 1.0).abs() < 1e-3, "{actual}, not {expected}");
}

#[test]
fn a_batch_of_unequal_texts_gives_what_transformers_finds_one_by_one() {
    let expected: Value = serde_json::from_str(include_str!("workbench.json")).unwrap();
    let pairs = |text: &dyn Fn(&Value) -> Value| -> Value {
        expected["replies"]
            .as_array()
            .unwrap()
            .iter()
            .map(|pair| json!({"positive": text(&pair[0]), "negative": text(&pair[1])}))
            .collect()
    };
    let train = "vector train --layers 12 --precision f32 --name v --potency all";
    assert_near(
        &Desk::with(pairs(&Value::clone)).run(train)["vectors"][0]["length"],
        &expected["lengths"]["prompt-last"],
    );

    let desk = Desk::with(pairs(&|reply| json!({"prompt": expected["prompt"], "response": reply})));
    let trained = &desk.run(train)["vectors"][0];
    assert_near(&trained["length"], &expected["lengths"]["reply-mean"]);
    assert_near(&trained["potency"], &expected["potency"]);

    // The alpha that is a scale of 1.
    desk.run("vector evaluate v --precision f32 --strengths 1");
    let norm = read_json(&desk.path("store/model_profile.json"))["scale"]["median_norms"][12].as_f64().unwrap();
    let alpha = trained["length"].as_f64().unwrap() / (0.2 * norm);
    let evaluation = desk.run(&format!("vector evaluate v --precision f32 --strengths {alpha},-{alpha}"));
    assert_near(&evaluation["layers"][0]["margin"]["value"], &trained["length"]);
    assert_near(&evaluation["strengths"][0]["log_odds_shift"]["value"], &expected["log_odds_shift"]);
    assert!(evaluation["strengths"][1]["log_odds_shift"]["value"].as_f64().unwrap() < 0.0);
    assert_eq!(evaluation["strengths"][0]["wrong_way"]["value"], expected["wrong_way"]);
}

#[test]
fn optimize_publishes_its_search_and_refits_the_winner() {
    let desk = Desk::toy();
    let (code, result, stderr) =
        desk.try_run("vector optimize --holdout 0.2 --layers 10..14 --output v.json --potency off");
    assert_eq!(
        (code, &result["selection"]["holdout"]),
        (0, &json!({"fit_pairs": 6, "holdout_pairs": 2, "fraction": 0.2}))
    );
    let candidates = result["selection"]["candidates"].as_array().unwrap();
    let walk = (10..14).flat_map(|layer| ["caa", "pca", "logistic"].map(|method| (json!(layer), json!(method))));
    assert!(candidates.iter().map(|c| (c["layer"].clone(), c["method"].clone())).eq(walk));
    let fields = ["layer", "method", "holdout_accuracy", "holdout_margin", "holdout_effect_size", "selected"];
    assert!(candidates[0].as_object().unwrap().keys().eq(fields));
    let merit = |c: &Value| ["holdout_accuracy", "holdout_margin"].map(|key| c[key].as_f64().unwrap());
    let [winner] = candidates.iter().filter(|c| c["selected"] == true).collect::<Vec<_>>()[..] else {
        panic!("{result}")
    };
    assert!(candidates.iter().all(|other| merit(other) <= merit(winner)));

    let artifact = read_json(&desk.path("v.json"));
    assert_eq!(
        artifact["metadata"]["selection"],
        "chosen over 12 candidates on a 2-pair holdout, then refitted on all 8 pairs"
    );
    desk.run(&format!(
        "vector train --method {} --layers {} --output t.json --potency off",
        winner["method"].as_str().unwrap(),
        winner["layer"]
    ));
    assert_eq!(artifact["vectors"], read_json(&desk.path("t.json"))["vectors"]);
    let notes: Vec<_> = stderr.lines().skip_while(|line| !line.starts_with("chat template")).take(10).collect();
    assert_eq!((notes[1], notes[8]), ("read pair 1 of 8", "read pair 8 of 8"));
    assert_eq!(notes[9], "fitting each candidate on 6 pairs and ranking on a 2-pair holdout");
}

#[test]
fn ranking_by_steering_compares_candidates_at_one_kl() {
    let desk = Desk::toy();
    let (_, result, stderr) =
        desk.try_run("vector optimize --holdout 0.1 --layers 14,28 --read reply-mean --rank steering --name v");
    assert!(stderr.contains(
        "a one-pair holdout scores every candidate 0 or 1, so this ranking separates almost nothing; add pairs"
    ));
    let candidates = result["selection"]["candidates"].as_array().unwrap();
    let shift = |candidate: &Value| candidate["holdout_log_odds_shift"]["value"].as_f64().unwrap();
    let winner = candidates.iter().find(|candidate| candidate["selected"] == true).unwrap();
    assert!(shift(winner) > 0.0 && candidates.iter().all(|other| shift(other) <= shift(winner)));
    let fitted = &result["vectors"][0];
    let scale = winner["steering_length"].as_f64().unwrap() / fitted["length"].as_f64().unwrap();
    assert!((0.025..0.1).contains(&(fitted["potency"].as_f64().unwrap() * scale * scale)), "{result}");
}

#[test]
fn optimize_refuses_in_its_documented_words() {
    let desk = Desk::toy();
    fs::write(
        desk.path("same.json"),
        json!([{"positive": "a", "negative": "b"}, {"positive": "b", "negative": "a"}]).to_string(),
    )
    .unwrap();
    for (flags, code, words) in [
        ("", 2, "--holdout"),
        (" --holdout 1", 1, "the held-out fraction must be above zero and below one"),
        (" --holdout -0.1", 1, "the held-out fraction must be above zero and below one"),
        (
            " --holdout 0.01",
            1,
            "a held-out fraction of 0.01 over 8 contrastive pairs leaves 8 pairs to fit and 0 to rank on; both need at least one",
        ),
        (" --holdout 0.2 --chat-template on", 1, "unknown chat template mode \"on\"; expected auto or off"),
        (" --holdout 0.2 --layers 30", 1, "layer 30"),
        (" --holdout 0.2 --pairs missing.json", 1, "missing.json"),
        (" --holdout 0.5 --layers 3 --pairs same.json", 1, "training produced a zero or non-finite direction"),
    ] {
        let (actual, _, stderr) = desk.try_run(&format!("vector optimize --output v.json{flags}"));
        assert!(
            actual == code && stderr.contains(words) && !desk.path("v.json").exists(),
            "{flags}: {actual} {stderr}"
        );
    }
}

#[test]
fn a_vector_goes_out_comes_back_and_is_compared_and_pictured() {
    let desk = Desk::toy();
    desk.run("vector train --layers 1..20 --name love --potency off");
    desk.run("vector train --layers 1..20 --method random --output <r>&.safetensors --potency off");
    assert_eq!(desk.try_run("vector train --name love").0, 1);
    desk.run("vector export love --output love.gguf");
    desk.run("vector import love.gguf --name back");
    assert_near(
        &desk.run("vector inspect back")["vectors"][7]["length"],
        &desk.run("vector inspect love")["vectors"][7]["length"],
    );
    let layers = |list: &Value| list.as_array().unwrap().iter().map(|at| at["layer"].clone()).collect::<Value>();
    for vector in ["love", "love.gguf"] {
        assert_eq!(layers(&desk.run(&format!("vector inspect {vector} --layer 3"))["vectors"]), json!([3]));
    }
    desk.refuses("vector import love.gguf --name one --layer 25", "love.gguf: the vector has no layer 25");
    assert_eq!(layers(&desk.run("vector evaluate love.gguf --layer 3 --layers 1,2")["layers"]), json!([1, 2]));
    assert!(desk.run("vector list").to_string().contains("\"back\""));

    let comparison = desk.run("vector compare love <r>&.safetensors back --clusters 2 --plot c.svg");
    assert_near(&comparison["cosines"][0][2], &json!(1.0));
    assert!(comparison["cosines"][0][1].as_f64().unwrap().abs() < 0.1);
    assert_eq!(comparison["clusters"], json!([[0, 2], [1]]));
    assert!(fs::read_to_string(desk.path("c.svg")).unwrap().contains(">&lt;r&gt;&amp;.safetensors<"));

    let projection = desk.run("vector project love --alpha 0.5 --plot p.svg");
    let points = projection["points"].as_array().unwrap();
    let mean_x = |group: &str| {
        points.iter().filter(|point| point["group"] == group).map(|point| point["x"].as_f64().unwrap()).sum::<f64>()
            / 8.0
    };
    assert!(
        mean_x("positive") > 0.0
            && (mean_x("positive") + mean_x("negative")).abs() < 1e-3
            && mean_x("steered") > mean_x("negative")
    );
    assert_eq!(fs::read_to_string(desk.path("p.svg")).unwrap().matches("<circle").count(), 3 * 8 + 3);
    desk.write("twice.tsv", "a b\tc d\n".repeat(2));
    desk.refuses("vector project love --pairs twice.tsv", "do not vary in two directions");
    desk.refuses("vector evaluate love --layer 25", "no layer 25");
}

#[test]
fn merged_pairs_are_inspected_and_a_vector_of_another_width_is_refused() {
    let desk = Desk::toy();
    fs::write(desk.path("more.csv"), "Negative;Positive\r\nI hate this day.;I love this day.\r\nNo;Yes\r\n").unwrap();
    desk.run("pairs merge pairs.json more.csv --output all.json");
    assert_eq!(desk.run("pairs inspect all.json")["pairs"], 10);
    desk.copy_fixture("control.gguf");
    let (code, _, stderr) = desk.try_run("vector import control.gguf --name narrow");
    assert!(code == 1 && stderr.contains("576"), "{stderr}");
}

#[test]
fn files_are_compared_at_the_selected_layers_that_they_have() {
    let desk = Desk::new(&[]);
    ["single.npy", "rows.npy", "by-layer.pt"].iter().for_each(|name| desk.copy_fixture(name));
    assert_near(&desk.run("vector compare single.npy rows.npy --layer 0")["cosines"][0][1], &json!(1.0));
    assert_eq!(desk.run("vector compare by-layer.pt rows.npy --layers 2..16")["layers"], json!([3]));
    desk.refuses("vector compare by-layer.pt rows.npy --layers 16", "share no selected layer");
}

#[test]
fn prompts_in_the_chat_format_give_a_vector_and_no_potency() {
    let prompt = |text| format!("<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n");
    let desk = Desk::copying(&shared_store());
    desk.write("pairs.json", json!([{"positive": prompt("Be glad."), "negative": prompt("Be sad.")}]));
    let (code, trained, stderr) = desk.try_run("vector train --layers 12 --name v");
    assert!(code == 0 && stderr.contains("potency is not measured: pair 1"), "{stderr}");
    assert!(trained["vectors"][0]["potency"].is_null() && number(&trained["vectors"][0]["length"]) > 0.0);
}

#[test]
fn a_trait_files_questions_are_answered_once_for_fitting_and_testing() {
    let desk = Desk::copying(&shared_store());
    desk.write("pairs.json", json!({"instruction": [{"pos": "Be glad.", "neg": "Be sad."}], "questions": ["Well?"]}));
    let length = desk.run("vector train --layers 12 --name v")["vectors"][0]["length"].take();
    assert_near(&desk.run("vector evaluate v")["layers"][0]["margin"]["value"], &length);
    assert_eq!(files(&desk.path("store/work/answers")).len(), 1);
}
