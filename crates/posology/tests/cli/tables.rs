//! The commands that read tables.

use std::fs;

use serde_json::{Value, json};

use crate::toy::Toy;

fn generate_rows(toy: &Toy, arguments: &str) -> Vec<Value> {
    let stdout = toy.run(&format!("generate --seed 1 --max-tokens 6 --json --record run.jsonl {arguments}"));
    stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn read_recorded_messages(toy: &Toy) -> Vec<Value> {
    let records = fs::read_to_string(toy.path("run.jsonl")).unwrap();
    records.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["request"]["messages"].take()).collect()
}

#[test]
fn generate_sends_each_rows_messages_and_steering_and_carries_its_other_columns() {
    let toy = Toy::stocked();
    let build_message = |role: &str, content: &str| json!({"role": role, "content": content});
    let csv = "id,prompt,system,steering,topic\na,\"sun,\njoy\",,,x\nb,rain,Be glad.,glad:2,y\n";
    fs::write(toy.path("prompts.csv"), csv).unwrap();
    let replies = generate_rows(&toy, "--prompts prompts.csv --system Hush. --steer best:1");
    assert_eq!(
        read_recorded_messages(&toy),
        [
            json!([build_message("system", "Hush."), build_message("user", "sun,\njoy")]),
            json!([build_message("system", "Be glad."), build_message("user", "rain")]),
        ]
    );
    let summarize = |reply: &Value| json!([reply["row"], reply["steering"]["applied"][0]["name"]]);
    assert_eq!(
        replies.iter().map(summarize).collect::<Vec<_>>(),
        [json!([{"id": "a", "topic": "x"}, "best"]), json!([{"id": "b", "topic": "y"}, "glad"])]
    );

    let messages =
        json!([build_message("user", "sun"), build_message("assistant", "joy"), build_message("user", "rain")]);
    let row = json!({"messages": messages, "steering": {"vectors": [{"name": "glad", "alpha": 2}]}});
    fs::write(toy.path("prompts.jsonl"), row.to_string()).unwrap();
    let replies = generate_rows(&toy, "--prompts prompts.jsonl");
    assert_eq!(read_recorded_messages(&toy), [messages]);
    assert_eq!(summarize(&replies[0]), json!([null, "glad"]));

    fs::write(toy.path("bad.csv"), "prompt,steering\nsun,\nrain,absent\n").unwrap();
    toy.refuses("generate --prompts bad.csv", "bad.csv, line 3");
}

#[test]
fn every_command_that_reads_a_table_takes_columns() {
    let toy = Toy::stocked();
    let rows = (0..12).map(|index| format!("joy smile {index},grief weep {index},Is it {index}?,A,Glad.,{index}\n"));
    fs::write(toy.path("data.csv"), format!("up,down,ask,key,trait,number\n{}", rows.collect::<String>())).unwrap();
    for (command, columns) in [
        ("pairs inspect data.csv", "positive=up,negative=down"),
        ("pairs merge data.csv pairs.tsv --output all.json", "positive=up,negative=down"),
        ("vector train --pairs data.csv --output up.json --potency off", "positive=up,negative=down"),
        ("vector evaluate glad --pairs data.csv", "positive=up,negative=down"),
        ("axis derive --axis up --pairs data.csv --neutral data.csv", "positive=up,negative=down,text=ask"),
        ("axis calibrate --axes cheer --neutral data.csv", "text=ask"),
        ("generate --prompts data.csv --max-tokens 1", "prompt=ask"),
        ("read --texts data.csv", "text=up"),
        ("voice measure dry --prompts data.csv --samples 1", "prompt=ask"),
        ("facts probe --facts data.csv --steer glad:1 --alphas 1", "fact=up,question=trait,target=number"),
        ("score tasks --items data.csv", "question=ask,A=up,B=down,answer=key"),
        ("score pairs --pairs data.csv", "positive=up,negative=down"),
        ("score pairs data.csv data.csv", "text=up"),
        ("controller train --data data.csv --epochs 1", "description=trait,prompt=ask,response=up"),
    ] {
        toy.refuses(command, "--no-header");
        toy.run(&format!("{command} --columns {columns}"));
    }
}

#[test]
fn facts_add_reads_the_fact_column() {
    let toy = Toy::new();
    fs::write(toy.path("facts.csv"), "id,fact\n1,\"The inn, in town, is Sun.\"\n").unwrap();
    fs::write(toy.path("facts.jsonl"), r#"{"fact": "The ship is Rain."}"#).unwrap();
    fs::write(toy.path("headerless.csv"), "It is noon, or so.\n").unwrap();
    for arguments in ["facts.csv", "facts.jsonl", "headerless.csv --no-header"] {
        toy.run(&format!("facts add --file {arguments}"));
    }
    let facts = toy.json("facts list")["facts"].take();
    let texts: Vec<_> = facts.as_array().unwrap().iter().map(|fact| fact["text"].as_str().unwrap()).collect();
    assert_eq!(texts, ["The inn, in town, is Sun.", "The ship is Rain.", "It is noon, or so."]);
}
