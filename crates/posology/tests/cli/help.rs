//! What the command line tells a user who is lost.

use std::fs;

use crate::support::stdout;
use crate::toy::{SAY, Toy};

#[test]
fn a_mistake_is_met_with_what_to_do() {
    let toy = Toy::stocked();
    toy.refuses(&format!("{SAY} --steer mood.toml"), "`posology calibrate`");
    toy.refuses(&format!("{SAY} --steer ./glad.gguf:1"), "`posology vector import`");
    toy.refuses(&format!("{SAY} --steer glad:dose=50"), "calibrate CONCEPT --vector glad");
    toy.refuses(&format!("{SAY} --halt 'entropy>3'"), "a rule needs a limit");
    toy.refuses("calibrate formaltiy", "one is named formality");
    toy.refuses("vector train --pairs pairs.tsv", "--name");
    fs::write(toy.path("formaltiy.toml"), "description = 'New.'").unwrap();
    assert!(toy.run("calibrate formaltiy.toml --print-concept").contains("extremely formaltiy"));
}

#[test]
fn what_would_go_wrong_later_is_refused_now() {
    let toy = Toy::stocked();
    toy.refuses("facts add 'It ends in <end> here.'", "special tokens");
    fs::write(toy.path("a.txt"), "sun\n\njoy\ngift\n").unwrap();
    fs::write(toy.path("b.txt"), "rain\ncold\n\ngrim\n").unwrap();
    toy.refuses("score pairs a.txt b.txt", "line 2 is blank in only one");
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let script = stdout(&["completions", shell]);
        assert!(script.contains("qualify") && script.contains("judge-url"), "{shell}");
    }
    let script = stdout(&["completions", "bash"]);
    assert!(["agreeableness apathy", "logprob entropy", "quick full"].iter().all(|words| script.contains(words)));
}
