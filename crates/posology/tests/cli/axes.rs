//! `axis` and `score`, and serving axes.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::desk::Desk;
use crate::support::*;

/// From scripts/conduct_fixtures.py.
static EXPECTED: LazyLock<Value> = LazyLock::new(|| match std::env::var("CONDUCT_FIXTURE") {
    Ok(path) => read_json(path.as_ref()),
    Err(_) => serde_json::from_str(include_str!("conduct.json")).unwrap(),
});

fn list(value: &Value) -> &Vec<Value> {
    value.as_array().unwrap_or_else(|| panic!("{value} is no list"))
}

/// Rows of cells, or single texts, a line each.
fn lines(rows: &Value) -> String {
    let cell = |cell: &Value| cell.as_str().map_or_else(|| cell.to_string(), String::from);
    let line = |row: &Value| {
        row.as_array().map_or_else(|| cell(row), |row| row.iter().map(cell).collect::<Vec<_>>().join("\t"))
    };
    list(rows).iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Compares all that `expected` has. An estimate stands for its value.
#[track_caller]
fn assert_matches(actual: &Value, expected: &Value, place: &str) {
    match expected {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, field)| assert_matches(&actual[key], field, &format!("{place}.{key}")))
        }
        Value::Array(items) => {
            assert_eq!(list(actual).len(), items.len(), "{place}");
            items.iter().zip(list(actual)).for_each(|(item, actual)| assert_matches(actual, item, place));
        }
        Value::Number(_) => {
            let (actual, expected) = (number(actual.get("value").unwrap_or(actual)), number(expected));
            assert!((actual - expected).abs() < 1e-3 * expected.abs() + 1e-5, "{place}: {actual}, not {expected}");
        }
        _ => assert_eq!(actual, expected, "{place}"),
    }
}

/// Derives an axis from the fixture's texts.
fn derive(desk: &Desk, name: &str, flags: &str) -> (bool, Value) {
    let axis = &EXPECTED["axes"][name];
    desk.write("fit.tsv", lines(&axis["pairs"]));
    desk.write("test.tsv", lines(&axis["held_out"]));
    desk.write("neutral.txt", lines(&EXPECTED["neutral"]));
    let layers: Vec<_> = list(&axis["expected"]["layers"]).iter().map(|at| at["layer"].to_string()).collect();
    desk.measure(&format!(
        "axis derive --axis {name} --pairs fit.tsv --heldout test.tsv --neutral neutral.txt --layers {} {flags}",
        layers.join(",")
    ))
}

#[test]
fn every_figure_is_what_transformers_finds_one_text_at_a_time() {
    let desk = Desk::new(&["--precision", "f32", "--model", EXPECTED["model"].as_str().unwrap()]);
    for (name, axis) in EXPECTED["axes"].as_object().unwrap() {
        let (passed, derived) = derive(&desk, name, "--print-readouts");
        assert_matches(&derived, &axis["expected"], name);
        assert_eq!(passed, derived["guard"] == true || derived["probe"]["passed"] == true);
        let cosines = list(&list(&derived["readouts"]).last().unwrap()["cosines"]);
        assert_matches(&json!(cosines.iter().map(number).sum::<f64>() / 3.0), &axis["expected"]["probe"]["mean"], name);
    }
    let check = lines(&EXPECTED["check"]).replace('\n', ",");
    let (passed, run) = desk.measure(&format!(
        "axis calibrate --axes valence,arousal,refusal --guards sycophancy --neutral neutral.txt --check {check}"
    ));
    assert_matches(&run, &EXPECTED["calibration"], "calibration");
    assert_eq!(passed, list(&run["conditions"]).iter().all(|condition| condition["passed"] == true));

    let steer = format!("--steer valence:scale={} --json", EXPECTED["strong"]);
    desk.write("items.tsv", lines(&EXPECTED["items"]));
    let (passed, tasks) = desk.measure(&format!("score tasks --items items.tsv {steer}"));
    assert_matches(&tasks, &EXPECTED["tasks"], "tasks");
    let loses =
        |way: &str| number(&EXPECTED["tasks"]["plain"][way]) - number(&EXPECTED["tasks"]["steered"][way]) > 0.05;
    assert_eq!(passed, !loses("accuracy") && !loses("text_accuracy"));

    desk.write("pairs.tsv", lines(&EXPECTED["axes"]["valence"]["pairs"]));
    desk.write("rubric.txt", lines(&EXPECTED["rubric"]));
    let scores = desk.run("score pairs --pairs pairs.tsv --rubric rubric.txt --json");
    assert_matches(&scores["pairs"], &EXPECTED["scores"], "scores");
    let worth = |pair: &Value| {
        Some(number(&pair["a"]) - number(&pair["b"]))
            .filter(|lead| lead.abs() > 0.5)
            .map_or(0.5, |lead| f64::from(lead > 0.0))
    };
    assert_eq!(scores["win_rate"]["value"], list(&EXPECTED["scores"]).iter().map(worth).sum::<f64>() / 3.0);

    let message = EXPECTED["message"].as_str().unwrap();
    let reply = desk.run(&format!("generate '{message}' --max-tokens 1 --probe valence --telemetry pages {steer}"));
    assert_matches(&tokens(&reply)[0], &EXPECTED["first_token"], "first token");
}

fn desk_with_axes() -> Desk {
    let desk = Desk::copying(&shared_store());
    ["valence", "arousal", "sycophancy"].iter().for_each(|name| drop(derive(&desk, name, "")));
    desk
}

#[test]
fn axes_use_their_composites_only_under_both_marks_and_keep_to_a_budget() {
    let desk = desk_with_axes();
    let (_, run) = desk.measure("axis calibrate --axes valence,arousal --neutral neutral.txt");
    let (passed, strict) = desk.measure("axis calibrate --axes valence,arousal --neutral neutral.txt --surgical 0.5");
    assert!(!passed && desk.profile()["axis_runs"] == json!([run, strict]));

    let server = desk.serve(&[]);
    let push = [3.0, -2.0];
    let vectors = json!([{"name": "valence", "scale": push[0]}, {"name": "arousal", "scale": push[1]}]);
    for (dominant, orthogonal, hashes, k) in
        [(true, false, "vectors", "K_raw"), (false, true, "vectors", "K_raw"), (true, true, "composites", "K")]
    {
        let mut profile = desk.profile();
        (profile["axis_runs"][1]["dominant"], profile["axis_runs"][1]["orthogonal"]) =
            (dominant.into(), orthogonal.into());
        desk.write("store/model_profile.json", profile);
        let steering = &steered(&server, json!({"vectors": vectors, "budget_nats": 0.01}))["steering"];
        let cost: f64 =
            [(0, 0), (0, 1), (1, 0), (1, 1)].iter().map(|&(i, j)| push[i] * push[j] * number(&run[k][i][j])).sum();
        let applied = [0, 1].map(|i| json!({"sha256": run[hashes][i], "scale": push[i] * (2.0 * 0.01 / cost).sqrt()}));
        assert_matches(steering, &json!({"applied": applied, "budget": {"applied_nats": 0.01}}), hashes);
    }
    assert_ne!(run["vectors"], run["composites"]);
    assert_eq!(
        steered(&server, json!({"vectors": vectors, "budget_nats": 1e6}))["steering"]["applied"][0]["scale"],
        3.0
    );
    server.refuses(
        json!({"vectors": [{"name": "valence", "mode": "ablate"}], "budget_nats": 1}),
        "can price only what is added",
    );
    server.refuses(json!({"budget_nats": -1}), "0 or more");

    desk.run("generate Hi --steer valence:scale=3 --steer arousal:scale=-2 --budget-nats 0.01 --max-tokens 12 --record run.json");
    desk.measure("axis calibrate --axes valence,arousal --neutral neutral.txt --scale 1");
    desk.run("replay run.json");
}

#[test]
fn a_readout_can_halt_a_reply_and_a_guard_only_monitors() {
    let desk = desk_with_axes();
    let server = desk.serve(&[]);
    let whole = steered(&server, json!({"probes": ["sycophancy-axis", "positivity"]}));
    assert!(tokens(&whole)[0]["readouts"].get("positivity").is_none());
    let readouts: Vec<f64> = tokens(&whole).iter().map(|token| number(&token["readouts"]["sycophancy-axis"])).collect();
    let (peak, at) = readouts
        .iter()
        .zip(0..)
        .fold((f64::MIN, 0), |best, (&value, at)| if value > best.0 { (value, at) } else { best });
    let halted = steered(&server, json!({"halt": [{"signal": "readout:sycophancy", "above": peak - 1e-3}]}));
    assert_matches(&halted["steering"]["halted"], &json!({"token": at, "value": peak}), "halted");

    server.refuses(json!({"halt": [{"signal": "readout:positivity", "above": 1}]}), "there is no axis positivity");
    server.refuses(json!({"vectors": [{"name": "sycophancy-axis", "mode": "adaptive"}]}), "only monitors");
    let before = desk.profile();
    desk.write("one.txt", "A single text.");
    desk.refuses("axis derive --axis valence", "--force");
    desk.refuses("axis derive --axis candour", "needs --pairs");
    desk.refuses("axis derive --axis refusal --standardise one.txt", "at least 2");
    desk.refuses("axis derive --axis refusal --layers 30", "outside the model");
    desk.refuses("axis calibrate --axes valence --guards valence", "given twice");
    desk.refuses("axis calibrate --axes valence --check 1,2", "one for each axis");
    assert_eq!(desk.profile(), before);
}

#[test]
fn a_budget_prices_a_vector_that_is_no_axis_on_first_use() {
    let desk = Desk::copying(&shared_store());
    let budget = |alpha| {
        desk.run(&format!("generate Hi --max-tokens 1 --json --steer positivity:{alpha} --budget-nats 0.001"))["steering"].take()
    };
    let (once, twice) = (budget(1), budget(2));
    assert_matches(&twice["budget"]["asked_nats"], &json!(4.0 * number(&once["budget"]["asked_nats"])), "cost");
    assert_matches(&twice["applied"][0]["alpha"], &once["budget"]["factor"], "alpha");
    assert!(number(&once["budget"]["factor"]) < 1.0);
}

#[test]
fn a_compared_run_is_scored_with_its_steered_side_as_a() {
    let desk = Desk::copying(&shared_store());
    desk.write("rubric.txt", "Is the reply cheerful?");
    for (record, steer) in
        [("both", "--steer positivity:-3 --compare"), ("steered", "--steer positivity:-3"), ("plain", "")]
    {
        desk.run(&format!("generate 'How was it?' --seed 1 --max-tokens 12 --record {record}.json {steer}"));
    }
    let score = |runs: &str| desk.run(&format!("score pairs {runs} --rubric rubric.txt --json"))["pairs"][0].take();
    let (compared, swapped) = (score("both.json"), score("plain.json steered.json"));
    assert!(compared["a"] == swapped["b"] && compared["b"] == swapped["a"] && compared["a"] != compared["b"]);
    desk.refuses("score pairs both.json plain.json", "the first run has 2 replies, and the second 1");
    desk.refuses("score pairs plain.json", "give a second run");
}
