//! Reading probes, and halting on them.

use std::fs;

use serde_json::Value;

use crate::support::{content, number, tokens};
use crate::toy::{SAY, Toy};

#[test]
fn a_probe_is_read_at_any_layers_and_can_halt_a_reply() {
    let toy = Toy::stocked();
    let reply = toy.json(&format!("{SAY} --probe mood,mood@all,glad@1..3 --ignore-eos --max-tokens 30"));
    let used = reply["steering"]["probes"].as_array().unwrap();
    let names: Vec<_> = used.iter().map(|probe| probe["name"].as_str().unwrap()).collect();
    assert_eq!(names.join(" "), "mood mood@0 mood@1 mood@2 mood@3 mood@4 mood@5 glad@1 glad@2");
    let trace = |name: &str| tokens(&reply).iter().map(|token| number(&token["probes"][name])).collect::<Vec<_>>();
    assert!(trace("mood").len() == 30 && trace("mood") == trace(&format!("mood@{}", used[0]["layer"])));
    assert_ne!(trace("mood@1"), trace("mood@2"));

    let (at, peak) = trace("mood@2").into_iter().enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap();
    let halting = format!("{SAY} --ignore-eos --max-tokens 30 --halt probe:mood@2,above={}", peak - 1e-5);
    assert_eq!(toy.json(&halting)["steering"]["halted"]["token"], at);
    let noted = String::from_utf8(toy.command("", &halting).output().unwrap().stderr).unwrap();
    assert!(noted.contains(&format!("Halted at token {}: probe:mood@2", at + 1)), "{noted}");
    toy.refuses(&format!("{SAY} --halt probe:mood@all,above=0"), "one layer");
    toy.run("axis derive --axis tone-axis --pairs pairs.tsv");
    toy.run(&format!("{SAY} --halt readout:tone-axis,above=3"));
    for rule in
        ["probe:mood,above=2", "probe:mood,below=-1.5", "logprob,below=0.01", "entropy,below=-1", "repetition,above=20"]
    {
        toy.refuses(&format!("{SAY} --halt {rule}"), "outside the range");
    }
    toy.refuses(&format!("{SAY} --halt entropy,over=3"), "unknown field `over`");
    toy.refuses(&format!("{SAY} --probe mood@6"), "layers 0 to 5");
    toy.refuses(&format!("{SAY} --probe best@all,cheer@0"), "no layer 0");
}

#[test]
fn a_concepts_probe_stays_the_same_when_an_axis_takes_its_name() {
    let toy = Toy::stocked();
    let read = |name: &str| toy.json(&format!("{SAY} --probe {name}"))["steering"].take();
    let before = read("refusal");
    assert!(read("refusal-axis")["tokens"][0]["readouts"]["refusal-axis"].is_number());
    assert_eq!(read("refusal"), before);
}

#[test]
fn a_given_reply_reads_as_it_did_when_it_was_written() {
    let (toy, observed) = (Toy::stocked(), "--probe mood@all --telemetry logprob,entropy,norms");
    let written = toy.json(&format!("{SAY} --temperature 0 --max-tokens 6 {observed}"));
    let chat = "--message Hello --system 'You are a helpful assistant.'";
    let read = toy.json(&format!("read '{}' {chat} {observed}", content(&written)));
    assert_eq!(read["probes"], written["steering"]["probes"]);
    assert_eq!(read["tokens"].as_array().unwrap().len(), 6);
    // A generated token's probes and norms are those at the previous token's position.
    for (index, pair) in tokens(&written).array_windows().enumerate() {
        let [mut expected, next] = pair.clone();
        (expected["probes"], expected["norms"]) = (next["probes"].clone(), next["norms"].clone());
        assert_eq!(read["tokens"][index], expected);
    }

    fs::write(toy.path("texts.txt"), "sun joy gift warm\n\nrain cold grim loss\n").unwrap();
    let lines = toy.run(&format!("read --texts texts.txt {chat} --probe mood --json"));
    let last = |line| {
        number(&serde_json::from_str::<Value>(line).unwrap()["tokens"].as_array().unwrap().last().unwrap()["logprob"])
    };
    assert_eq!(lines.lines().map(last).filter(|&logprob| logprob < 0.0).count(), 2);
    assert_eq!(toy.json("read ' sun joy gift'")["tokens"].as_array().unwrap().len(), 2);
    toy.refuses("read ' sun'", "one token");
}
