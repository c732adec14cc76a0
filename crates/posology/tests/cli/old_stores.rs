//! What any release stored, every later one opens, whole. `scripts/freeze_store.sh` adds a format version.

use std::fs;

use serde_json::{Value, json};

use crate::desk::copy_folder;
use crate::support::{chat, read_json};
use crate::toy::{Toy, fixture};

/// Later releases may say more, but nothing else.
#[track_caller]
fn assert_kept(old: &Value, new: &Value, at: &str) {
    match (old, new) {
        (Value::Object(old), _) => old
            .iter()
            .filter(|(key, _)| *key != "format_version")
            .for_each(|(key, old)| assert_kept(old, &new[key], &format!("{at}.{key}"))),
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter().zip(new).for_each(|(old, new)| assert_kept(old, new, at))
        }
        _ => assert_eq!(old, new, "{at}"),
    }
}

#[test]
fn a_store_of_each_format_version_opens_whole_and_takes_more_work() {
    let fresh = Toy::new();
    fresh.run("facts add New");
    for version in 1..=read_json(&fresh.path("store/model_profile.json"))["format_version"].as_u64().unwrap() {
        let (toy, frozen) = (Toy::new(), fixture(&format!("frozen/{version}")));
        copy_folder(&frozen, toy.0.path());
        let old = |file: &str| read_json(&frozen.join(file));
        let (profile, record) = (old("store/model_profile.json"), old("record.jsonl"));
        assert_kept(&profile, &toy.json("report"), "profile");
        assert_kept(&old("store/facts.json")["entries"], &toy.json("facts list")["facts"], "facts");
        assert_kept(&old("store/voices.json")["entries"][0], &toy.json("voice list")["voices"][0], "voices");
        assert_eq!(toy.json("controller inspect")["sha256"], old("store/names/controller.json")["sha256"]);
        assert_eq!(
            toy.json("vector compare glad glad.safetensors")["cosines"][0][1].as_f64().map(f64::round),
            Some(1.0)
        );

        let dosed = |mode| chat("Hi", json!({"steering": {"vectors": [{"name": "mood", "mode": mode, "dose": 60}]}}));
        let answers = toy.ask("", &[("vectors", json!({})), ("chat", dosed("add")), ("chat", dosed("flow"))]);
        for entry in old("vectors.json")["result"]["data"].as_array().unwrap().iter().filter(|e| e["extracted"] == true)
        {
            let now = answers[0]["result"]["data"].as_array().unwrap().iter().find(|now| now["name"] == entry["name"]);
            assert_kept(entry, now.unwrap(), "vectors");
        }
        for (answer, curves) in answers[1..].iter().zip(["concepts", "flows"]) {
            let target = &profile[curves]["mood"]["dose"]["held_out"][2];
            assert!(
                target["alpha"].is_number() && answer["result"]["steering"]["applied"][0]["alpha"] == target["alpha"]
            );
        }
        let qualified = chat("Hi", json!({"steering": {"vectors": [{"name": "mood"}]}}));
        assert_eq!(
            toy.ask("--qualified-only", &[("chat", qualified)])[0]["result"]["steering"]["applied"][0]["alpha"],
            1.0
        );
        // Another instruction set may choose other tokens.
        let recorded = record["response"]["steering"]["tokens"].as_array().unwrap().len();
        assert_eq!(toy.json("replay record.jsonl")["requests"][0]["tokens"], recorded);

        assert_eq!(toy.json("controller train mood --epochs 1")["rounds"], 2);
        toy.run("axis derive --axis later --pairs pairs.tsv");
        let now = read_json(&toy.path("store/model_profile.json"));
        profile.as_object().unwrap().keys().for_each(|key| assert_kept(&json!({key: profile[key]}), &now, "written"));
    }
}

#[test]
fn a_store_of_a_later_release_is_refused_and_left_as_it_is() {
    let toy = Toy::stocked();
    let later = json!({"format_version": 1000, "binding": {"model": "toy", "sha256": "x"}, "concepts": "new"});
    fs::write(toy.path("store/model_profile.json"), later.to_string()).unwrap();
    ["report", "facts add More", "calibrate mood"].iter().for_each(|line| toy.refuses(line, "upgrade"));
    assert_eq!(read_json(&toy.path("store/model_profile.json")), later);
}
