//! The help and the docs show only commands that exist.

use std::fs;
use std::path::Path;

use clap::{Command, CommandFactory, Parser};

use crate::Cli;

fn with_descendants(command: &Command) -> Vec<&Command> {
    [command].into_iter().chain(command.get_subcommands().flat_map(with_descendants)).collect()
}

/// Checks each call of `posology` on a line, up to any pipe or redirection, and counts them.
fn check_calls(line: &str) -> usize {
    let words = shlex::split(line).unwrap_or_default();
    let calls = words.split(|word| ["&&", "&", "|", ">", "<"].contains(&word.as_str()));
    let calls = calls.filter(|call| call.first().is_some_and(|program| program == "posology"));
    calls.map(|call| Cli::try_parse_from(call).map(drop).unwrap_or_else(|error| panic!("{line}: {error}"))).count()
}

#[test]
fn every_command_has_an_example_that_parses_and_every_argument_has_help() {
    for command in with_descendants(&Cli::command()) {
        let (name, examples) =
            (command.get_name(), command.get_after_help().map(ToString::to_string).unwrap_or_default());
        assert!(
            examples.lines().map(check_calls).sum::<usize>() > 0 && examples.contains(name),
            "{name} has no example"
        );
        let bare = command.get_arguments().filter(|argument| !argument.is_hide_set() && argument.get_help().is_none());
        let bare: Vec<_> = bare.map(|argument| argument.get_id().as_str()).collect();
        assert!(bare.is_empty(), "{name} does not explain {bare:?}");
    }
}

#[test]
fn every_command_in_the_docs_parses() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let mut calls = 0;
    for page in pages.chain([root.join("README.md")]) {
        let text = fs::read_to_string(page).unwrap().replace("\\\n", " ");
        let blocks = text.split("```").filter_map(|block| block.strip_prefix("sh\n"));
        calls += blocks.flat_map(str::lines).map(check_calls).sum::<usize>();
    }
    assert!(calls > 30, "only {calls} were found");
}
