use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use posology_engine::{Checkpoint, Progress};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// Shared by all tests of a run, with positivity extracted.
pub fn home() -> &'static Path {
    static HOME: LazyLock<PathBuf> = LazyLock::new(|| {
        let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap().keep();
        let first_use = ["generate", "Hi", "--steer", "positivity", "--precision", "q8_0", "--max-tokens", "1"];
        assert!(command_in(&home).args(first_use).output().unwrap().status.success());
        home
    });
    &HOME
}

fn command_in(home: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_posology"));
    command.env("POSOLOGY_HOME", home).env("POSOLOGY_MODEL", MODEL).env_remove("POSOLOGY_API_KEY");
    command.env("CUDA_VISIBLE_DEVICES", "").env_remove("POSOLOGY_PRECISION");
    command
}

pub fn posology(arguments: &[&str]) -> Command {
    let mut command = command_in(home());
    command.args(arguments);
    command
}

#[track_caller]
pub fn stdout(arguments: &[&str]) -> String {
    let Output { status, stdout, stderr } = posology(arguments).output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

#[track_caller]
pub fn json_lines(arguments: &[&str]) -> Vec<Value> {
    stdout(&[arguments, &["--json"]].concat()).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Checks the exit code, and that the one line of error names the cause.
#[track_caller]
pub fn assert_fails(arguments: &[&str], code: i32, cause: &str) {
    let output = posology(arguments).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    let error: Vec<_> = stderr.lines().skip_while(|line| !line.starts_with("error: ")).collect();
    assert!(
        output.status.code() == Some(code) && error.len() == 1 && error[0].contains(cause),
        "{:?} {stderr}",
        output.status
    );
}

pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

pub fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

pub fn shared_store() -> PathBuf {
    let stores = fs::read_dir(home().join("stores")).unwrap().map(|entry| entry.unwrap().path());
    stores.into_iter().find(|path| text(path).contains("SmolLM2-135M-Instruct-")).unwrap()
}

/// The test model with another chat template, which makes it another model.
pub fn model_with_template(template: &str) -> TempDir {
    let (folder, checkpoint) = (TempDir::new().unwrap(), Checkpoint::open(MODEL, None, &Progress::silent()).unwrap());
    for file in checkpoint.files() {
        fs::copy(&file, folder.path().join(file.file_name().unwrap())).unwrap();
    }
    fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
    folder
}

/// A chat request with a fixed seed, and `changes` on top.
pub fn chat(message: &str, changes: Value) -> Value {
    let mut body =
        json!({"model": "any", "messages": [{"role": "user", "content": message}], "max_tokens": 16, "seed": 1});
    body.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    body
}

pub fn steered(server: &Server, steering: Value) -> Value {
    server.chat(&chat("Describe your morning.", json!({"steering": steering, "ignore_eos": true})))
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

pub fn content(response: &Value) -> &str {
    response["choices"][0]["message"]["content"].as_str().unwrap_or_else(|| panic!("{response}"))
}

pub fn tokens(response: &Value) -> &Vec<Value> {
    response["steering"]["tokens"].as_array().unwrap_or_else(|| panic!("{response}"))
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(480);
    while !holds() {
        assert!(Instant::now() < deadline, "never: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub struct Server {
    pub process: Child,
    pub url: String,
    pub agent: ureq::Agent,
    pub log: tempfile::NamedTempFile,
}

impl Server {
    pub fn start(arguments: &[&str]) -> Self {
        Self::start_with(arguments, &[])
    }

    pub fn start_with(arguments: &[&str], environment: &[(&str, &str)]) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut command = posology(&[&["serve", "--port", "0", "--precision", "q8_0"], arguments].concat());
        command.envs(environment.iter().copied());
        let mut process = command.stdout(Stdio::piped()).stderr(log.reopen().unwrap()).spawn().unwrap();
        let url =
            BufReader::new(process.stdout.take().unwrap()).lines().next().expect("the server prints its URL").unwrap();
        let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
        Self { process, url, agent, log }
    }

    pub fn get(&self, path: &str) -> Value {
        serde_json::from_str(&self.get_text(path)).unwrap()
    }

    pub fn get_text(&self, path: &str) -> String {
        self.agent.get(format!("{}{path}", self.url)).call().unwrap().body_mut().read_to_string().unwrap()
    }

    pub fn post_text(&self, path: &str, body: &str) -> (u16, String) {
        let mut response = self.agent.post(format!("{}{path}", self.url)).send(body).unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    pub fn post(&self, path: &str, body: &Value) -> (u16, Value) {
        let (status, text) = self.post_text(path, &body.to_string());
        (status, serde_json::from_str(&text).unwrap())
    }

    #[track_caller]
    pub fn chat(&self, body: &Value) -> Value {
        let (status, response) = self.post("/v1/chat/completions", body);
        assert_eq!(status, 200, "{response}");
        response
    }

    /// Checks that a `steering` field is a 400 that names the cause.
    #[track_caller]
    pub fn refuses(&self, steering: Value, cause: &str) {
        let (status, response) = self.post("/v1/chat/completions", &chat("Hi", json!({"steering": steering})));
        assert!(status == 400 && response["error"]["message"].as_str().unwrap().contains(cause), "{response}");
    }

    pub fn stream(&self, mut body: Value) -> Vec<Value> {
        body["stream"] = true.into();
        let (_, text) = self.post_text("/v1/chat/completions", &body.to_string());
        let events = text.strip_suffix("data: [DONE]\n\n").unwrap_or_else(|| panic!("{text}"));
        events
            .lines()
            .filter_map(|line| line.strip_prefix("data: "))
            .map(|data| serde_json::from_str(data).unwrap())
            .collect()
    }

    /// Sends a chat request, and leaves its reply unread.
    pub fn open(&self, body: &Value) -> TcpStream {
        let (mut socket, body) = (TcpStream::connect(&self.url["http://".len()..]).unwrap(), body.to_string());
        let head = format!("Host: localhost\r\nConnection: close\r\nContent-Length: {}", body.len());
        socket.write_all(format!("POST /v1/chat/completions HTTP/1.1\r\n{head}\r\n\r\n{body}").as_bytes()).unwrap();
        socket
    }

    pub fn await_idle(&self) {
        eventually("idle", || {
            ["running", "waiting", "kv_pages_in_use"].map(|key| self.get("/health")[key] == 0) == [true; 3]
        });
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
