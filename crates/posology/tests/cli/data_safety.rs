//! No command loses a user's file, and a damaged file stops only what needs it.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::desk::files;
use crate::support::{Server, chat, eventually, text};
use crate::toy::{SAY, Toy};

/// Every file but the cache of hashes.
fn snapshot_files(toy: &Toy) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = files(toy.0.path()).into_iter().filter(|path| !path.starts_with(toy.path("home")));
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn get_mode(toy: &Toy, file: &str) -> u32 {
    toy.path(file).metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn an_output_never_replaces_an_input_a_store_file_or_another_kind_of_file() {
    let toy = Toy::stocked();
    toy.run("pairs merge pairs.tsv --output pairs.json");
    fs::write(toy.path("prompts.txt"), "Hello\n").unwrap();
    fs::write(toy.path("list.json"), json!(vec![json!({"pos": "a", "neg": "b"}); 3]).to_string()).unwrap();
    fs::write(toy.path("page.html"), "<!doctype html><title>Mine</title>").unwrap();
    fs::write(toy.path("logo.svg"), "<svg xmlns='http://www.w3.org/2000/svg'/>").unwrap();
    fs::write(toy.path("card.json"), toy.run("controller inspect --json")).unwrap();
    fs::hard_link(toy.path("pairs.json"), toy.path("hard-link.json")).unwrap();
    symlink("store/facts.json", toy.path("symlink.json")).unwrap();
    let asset =
        format!("store/assets/{}.safetensors", toy.json("vector list")["vectors"][0]["sha256"].as_str().unwrap());

    let before = snapshot_files(&toy);
    for (command, expected) in [
        ("vector train --pairs pairs.json --output pairs.json", "replace the input"),
        ("vector optimize --holdout 0.25 --output ./pairs.json", "replace the input"),
        ("pairs merge guard.tsv pairs.json --output hard-link.json", "replace the input"),
        ("generate --prompts prompts.txt --record prompts.txt", "replace the input"),
        ("vector export glad --output store/model_profile.json", "belongs to the store"),
        (&format!("vector export glad --output {asset}"), "belongs to the store"),
        ("vector export glad --output store/names/vectors/new.json", "belongs to the store"),
        ("pairs merge pairs.tsv --output symlink.json", "belongs to the store"),
        ("report --output store/voices.json", "belongs to the store"),
        ("generate Hi --record store/facts.json", "belongs to the store"),
        ("vector export glad --output pairs.json", "is not a vector file"),
        ("vector export glad --output toy/model.safetensors", "is not a vector file"),
        ("pairs merge pairs.tsv --output toy/config.json", "is not a file that `pairs merge` wrote"),
        ("report --output page.html", "is not a Posology report"),
        ("generate Hi --record list.json", "is not a file of records"),
        ("generate Hi --record card.json", "is not a file of records"),
        ("serve --stdio --journal pairs.tsv < /dev/null", "is not a file of records"),
        ("vector compare glad mood --plot logo.svg", "is not a Posology plot"),
        ("controller inspect --plot logo.svg", "is not a Posology plot"),
    ] {
        toy.refuses(command, expected);
        assert!(snapshot_files(&toy) == before, "{command} changed a file");
    }
}

#[test]
fn an_output_replaces_an_empty_file_and_an_earlier_output_of_its_kind() {
    let toy = Toy::stocked();
    for (command, file) in [
        ("pairs merge pairs.tsv --trait-name glad --output", "out.json"),
        ("pairs merge pairs.tsv --output", "out.jsonl"),
        ("vector export glad --output", "out.safetensors"),
        ("vector export glad --output", "out.gguf"),
        ("vector export glad --output", "store/out.json"),
        ("report --output", "store/report.html"),
        ("vector compare glad mood --plot", "out.svg"),
        ("generate Hi --max-tokens 2 --record", "out.txt"),
    ] {
        fs::write(toy.path(file), "").unwrap();
        toy.run(&format!("{command} {file}"));
        toy.run(&format!("{command} {file}"));
        assert!(toy.path(file).metadata().unwrap().len() > 0, "{command}");
    }
    assert_eq!(fs::read_to_string(toy.path("out.txt")).unwrap().lines().count(), 1);
}

#[test]
fn a_killed_run_has_a_record_of_every_printed_reply() {
    let toy = Toy::new();
    fs::write(toy.path("prompts.txt"), "Hello\n".repeat(2000)).unwrap();
    let command = "generate --prompts prompts.txt --max-tokens 4 --json --record run.jsonl";
    let mut process = toy.command("", command).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    // The pipe fills long before the last reply, so the run cannot finish.
    let mut stdout = BufReader::new(process.stdout.take().unwrap());
    assert_eq!((&mut stdout).lines().take(3).count(), 3);
    process.kill().unwrap();
    process.wait().unwrap();
    let printed_count = 3 + stdout.lines().count();
    let replayed = toy.json("replay run.jsonl");
    let record_count = replayed["requests"].as_array().unwrap().len();
    assert!((printed_count..2000).contains(&record_count), "{record_count} records for {printed_count} replies");
    assert_eq!(replayed["same"], true);
}

#[test]
fn a_run_that_fails_before_its_first_reply_keeps_the_earlier_records() {
    let toy = Toy::stocked();
    let before = fs::read(toy.path("record.jsonl")).unwrap();
    toy.refuses("generate Hi --steer absent --record record.jsonl", "no vector or concept");
    assert_eq!(fs::read(toy.path("record.jsonl")).unwrap(), before);
}

#[test]
fn only_the_owner_can_read_records_and_facts() {
    let toy = Toy::stocked();
    for file in ["record.jsonl", "store/facts.json"] {
        fs::set_permissions(toy.path(file), fs::Permissions::from_mode(0o644)).unwrap();
    }
    for (command, file) in [
        ("generate Hi --record new.jsonl", "new.jsonl"),
        ("generate Hi --record record.jsonl", "record.jsonl"),
        ("facts add Secret", "store/facts.json"),
    ] {
        assert!(toy.command("umask 022", command).output().unwrap().status.success(), "{command}");
        assert_eq!(get_mode(&toy, file), 0o600, "{command}");
    }
}

#[test]
fn training_resumes_its_own_checkpoint_and_keeps_another_trainings() {
    let toy = Toy::new();
    let examples = (0..24).map(|index| format!("Glad.\tsun {index}\tjoy smile laugh\n")).collect::<String>();
    fs::write(toy.path("examples.tsv"), format!("description\tprompt\tresponse\n{examples}")).unwrap();
    let (train, checkpoint) =
        ("controller train --data examples.tsv", toy.path("store/training/checkpoint.safetensors"));
    let mut process = toy.command("", &format!("{train} --epochs 1000")).stderr(Stdio::null()).spawn().unwrap();
    eventually("a checkpoint", || checkpoint.exists());
    process.kill().unwrap();
    process.wait().unwrap();

    let saved = fs::read(&checkpoint).unwrap();
    toy.refuses(&format!("{train} --epochs 1"), "--discard-checkpoint");
    toy.refuses(&format!("{train} --epochs 1 --fresh"), "--discard-checkpoint");
    assert_eq!(fs::read(&checkpoint).unwrap(), saved);

    let mut process = toy.command("", &format!("{train} --epochs 1000")).stderr(Stdio::piped()).spawn().unwrap();
    let mut stderr = BufReader::new(process.stderr.take().unwrap()).lines().map(Result::unwrap);
    let first_step = stderr.find(|line| line.starts_with("step ")).unwrap();
    process.kill().unwrap();
    process.wait().unwrap();
    assert!(!first_step.starts_with("step 0 "), "{first_step}");

    assert_eq!(toy.json(&format!("{train} --epochs 1 --discard-checkpoint"))["history"][0]["step"], 0);
    assert!(!checkpoint.exists());
}

#[test]
fn a_vector_takes_a_built_in_name_only_with_force() {
    let toy = Toy::stocked();
    for command in [
        "vector train --pairs pairs.tsv --name humor",
        "vector import glad.safetensors --name valence",
        "vector rename best empathy",
    ] {
        toy.refuses(command, "is the name of a built-in");
        toy.run(&format!("{command} --force"));
    }
    let request = json!({"name": "caution", "pairs": [{"positive": "joy", "negative": "grief"}]});
    let server = Server::start(&["--model", text(&toy.path("toy")), "--store", text(&toy.path("store"))]);
    let (status, response) = server.post("/v1/vectors/extract", &request);
    assert_eq!((status, &response["error"]["code"]), (409, &json!("name_taken")));
}

#[test]
fn a_damaged_profile_stops_only_what_needs_it_and_is_not_overwritten() {
    let toy = Toy::stocked();
    let (expected, path) = (toy.run(SAY), toy.path("store/model_profile.json"));
    let profile = fs::read_to_string(&path).unwrap();
    let mut mistyped: Value = serde_json::from_str(&profile).unwrap();
    mistyped["concepts"] = 1.into();
    for damaged in ["", &profile[..profile.len() / 2], &mistyped.to_string()] {
        fs::write(&path, damaged).unwrap();
        assert_eq!(toy.run(SAY), expected);
        assert!(toy.ask("", &[("chat", chat("Hi", json!({})))])[0]["result"].is_object());
        for command in ["generate Hi --steer mood", "facts add More", "vector train --pairs pairs.tsv --name new"] {
            toy.refuses(command, "the profile is damaged");
        }
        assert_eq!(fs::read_to_string(&path).unwrap(), damaged);
    }
}

#[test]
fn a_damaged_name_file_can_be_removed_or_replaced() {
    let toy = Toy::stocked();
    for name in ["glad", "best"] {
        fs::write(toy.path(&format!("store/names/vectors/{name}.json")), "{\"sha").unwrap();
    }
    toy.refuses("generate Hi --steer glad", "`posology vector remove glad` removes it");
    toy.run("vector remove glad");
    assert!(!toy.path("store/names/vectors/glad.json").exists());
    toy.run("vector import glad.safetensors --name best --force");
    toy.run(&format!("{SAY} --steer best:1"));
}
