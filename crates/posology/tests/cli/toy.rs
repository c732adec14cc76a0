//! A folder with the toy model in it, on which any command takes a fraction of a second.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

use crate::desk::copy_folder;

/// A seeded reply, under the system message that the toy knows as neutral.
pub const SAY: &str = "generate Hello --system 'You are a helpful assistant.' --seed 1";

pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(path)
}

pub struct Toy(pub TempDir);

impl Toy {
    /// With no store yet.
    pub fn new() -> Self {
        Self::copy_of(&fixture("desk"), &std::env::temp_dir())
    }

    /// With a copy of the first frozen store, and the files that go with it.
    pub fn stocked() -> Self {
        let toy = Self::new();
        copy_folder(&fixture("frozen/1"), toy.0.path());
        toy
    }

    pub fn copy_of(folder: &Path, disk: &Path) -> Self {
        let toy = Self(TempDir::new_in(disk).unwrap());
        copy_folder(folder, toy.0.path());
        toy
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    /// A command line, in a shell that has first run `prelude`.
    pub fn command(&self, prelude: &str, line: &str) -> Command {
        let store = if line.starts_with("pairs") || line.starts_with("stores") { "" } else { "--store store" };
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{prelude}\nexec \"$0\" {line} {store}"), env!("CARGO_BIN_EXE_posology")]);
        command.env("POSOLOGY_HOME", "home").env("POSOLOGY_MODEL", "toy").env("HF_HUB_OFFLINE", "1");
        command.env_remove("POSOLOGY_PRECISION").current_dir(self.0.path());
        command
    }

    /// Its stdout. A stated condition may fail.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        let Output { status, stdout, stderr } = self.command("", line).output().unwrap();
        assert!(matches!(status.code(), Some(0 | 3)), "{line}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    pub fn refuses(&self, line: &str, cause: &str) {
        let Output { status, stderr, .. } = self.command("", line).output().unwrap();
        let stderr = String::from_utf8_lossy(&stderr);
        assert!(matches!(status.code(), Some(1 | 2)) && stderr.contains(cause), "{line}: {stderr}");
    }

    /// The answers of `serve --stdio` with these flags, to requests that are each a method and its params.
    #[track_caller]
    pub fn ask(&self, flags: &str, requests: &[(&str, Value)]) -> Vec<Value> {
        let line = |(id, (method, params)): (usize, &(&str, Value))| {
            serde_json::json!({"id": id, "method": method, "params": params}).to_string() + "\n"
        };
        std::fs::write(self.path("asked"), requests.iter().enumerate().map(line).collect::<String>()).unwrap();
        let answers = self.run(&format!("serve --stdio {flags} < asked"));
        let mut answers: Vec<Value> = answers.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        answers.retain(|answer| answer.get("chunk").is_none());
        answers.sort_by_key(|answer| answer["id"].as_u64());
        answers
    }
}
