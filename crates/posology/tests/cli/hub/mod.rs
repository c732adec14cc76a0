//! Models from a mock hub, through the cache.

mod mock;

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

use self::mock::{Fault, MockHub, WEIGHTS};
use crate::desk::{copy_folder, files};
use crate::toy::{SAY, Toy, fixture};

/// A hub that serves the toy model as `some/toy`, and a working directory with an empty cache.
struct HubWorkspace {
    hub: MockHub,
    toy: Toy,
}

fn read_weights() -> Vec<u8> {
    fs::read(fixture("desk/toy").join(WEIGHTS)).unwrap()
}

impl HubWorkspace {
    fn new(faults: &[Fault]) -> Self {
        let hub = MockHub::start();
        for path in files(&fixture("desk/toy")) {
            hub.put_file(path.file_name().unwrap().to_str().unwrap(), &fs::read(&path).unwrap());
        }
        hub.lock_state().faults.extend(faults);
        Self { hub, toy: Toy::new() }
    }

    /// `variables` are assignments to export, and `flags` follow `--model some/toy` directly.
    fn build_command(&self, variables: &str, flags: &str) -> Command {
        let prelude = format!(
            "unset HF_HUB_OFFLINE HF_TOKEN HF_TOKEN_PATH HF_HUB_DISABLE_IMPLICIT_TOKEN; export HF_HOME=hf HF_HUB_CACHE=cache XDG_CACHE_HOME=\"$PWD/xdg\" HF_ENDPOINT=http://{} NO_PROXY=127.0.0.1 {variables}",
            self.hub.address
        );
        self.toy.command(&prelude, &format!("{SAY} --json --model some/toy{flags}"))
    }

    /// The reply's text, or stderr if the command fails.
    fn generate_reply(&self, variables: &str, flags: &str) -> Result<String, String> {
        let output = self.build_command(variables, flags).output().unwrap();
        let response = serde_json::from_slice::<Value>(&output.stdout).ok().filter(|_| output.status.success());
        let text = response.map(|response| response["choices"][0]["message"]["content"].as_str().unwrap().into());
        text.ok_or_else(|| String::from_utf8(output.stderr).unwrap())
    }

    #[track_caller]
    fn assert_succeeds(&self, variables: &str, flags: &str) {
        self.generate_reply(variables, flags).unwrap();
        assert!(fs::read(self.get_blob_path(WEIGHTS)).unwrap() == read_weights());
    }

    #[track_caller]
    fn assert_fails(&self, variables: &str, flags: &str, expected: &str) {
        let stderr = self.generate_reply(variables, flags).unwrap_err();
        assert!(stderr.contains(expected), "{stderr}");
    }

    fn get_cache_path(&self, relative_path: &str) -> PathBuf {
        self.toy.path("cache/models--some--toy").join(relative_path)
    }

    fn get_blob_path(&self, file: &str) -> PathBuf {
        self.get_cache_path("blobs").join(self.hub.get_etag(file))
    }
}

#[test]
fn downloaded_model_equals_the_local_one_and_then_needs_no_request() {
    let workspace = HubWorkspace::new(&[]);
    let expected = workspace.toy.json(SAY)["choices"][0]["message"]["content"].as_str().unwrap().to_owned();
    assert_eq!(workspace.generate_reply("", ""), Ok(expected.clone()));
    assert_eq!(workspace.hub.take_download_offsets(), [0]);
    assert_eq!(workspace.generate_reply("", ""), Ok(expected));
    assert_eq!(workspace.hub.lock_state().requests.len(), 0);
}

#[test]
fn file_missing_from_a_cached_model_is_requested_once() {
    let (workspace, commit) = (HubWorkspace::new(&[]), "a".repeat(40));
    copy_folder(&fixture("desk/toy"), &workspace.get_cache_path("snapshots").join(&commit));
    fs::create_dir(workspace.get_cache_path("refs")).unwrap();
    fs::write(workspace.get_cache_path("refs/main"), &commit).unwrap();
    for _ in 0..2 {
        workspace.generate_reply("", "").unwrap();
    }
    let paths: Vec<_> = workspace.hub.lock_state().requests.iter().map(|request| request.path.clone()).collect();
    let missing = ["chat_template.jinja", "special_tokens_map.json", "additional_chat_templates/tool_use.jinja"];
    assert_eq!(paths, missing.map(|file| format!("/some/toy/resolve/{commit}/{file}")));
}

#[test]
fn invalid_response_never_becomes_a_blob() {
    for (faults, expected) in [
        (&[Fault::ErrorPage(503); 3][..], "HTTP 503"),
        (&[Fault::ErrorPage(400)], "HTTP 400"),
        (&[Fault::ErrorPage(200); 3], "a file of 28 bytes; expected"),
        (&[Fault::TruncateSilently(0); 3], "a file of 0 bytes; expected"),
        (&[Fault::FlipByte], "does not have the declared hash"),
    ] {
        let workspace = HubWorkspace::new(faults);
        workspace.assert_fails("", "", expected);
        assert!(!workspace.get_blob_path(WEIGHTS).exists(), "{faults:?}");
        workspace.assert_succeeds("", "");
    }
}

#[test]
fn interrupted_transfer_resumes_at_its_offset() {
    let faults = [Fault::Disconnect(1000), Fault::TruncateSilently(500), Fault::ErrorPage(429), Fault::Stall(250)];
    let workspace = HubWorkspace::new(&faults);
    workspace.assert_succeeds("HF_HUB_DOWNLOAD_TIMEOUT=3", "");
    assert_eq!(workspace.hub.take_download_offsets(), [0, 1000, 1500, 1500, 1750]);
}

#[test]
fn stalled_download_times_out_and_the_next_run_resumes_it() {
    let workspace = HubWorkspace::new(&[Fault::Disconnect(1000), Fault::Stall(0), Fault::Stall(0), Fault::Stall(0)]);
    workspace.assert_fails("HF_HUB_DOWNLOAD_TIMEOUT=1", "", "timed out after 1 s");
    workspace.hub.take_download_offsets();
    workspace.assert_succeeds("", "");
    assert_eq!(workspace.hub.take_download_offsets(), [1000]);
}

#[test]
fn download_restarts_if_the_range_is_ignored_or_the_resumed_file_is_corrupt() {
    for (fault, expected) in [(Fault::IgnoreRange, &[0, 1000][..]), (Fault::FlipByte, &[0, 1000, 0])] {
        let workspace = HubWorkspace::new(&[Fault::Disconnect(1000), fault]);
        workspace.assert_succeeds("", "");
        assert_eq!(workspace.hub.take_download_offsets(), expected);
    }
}

#[test]
fn corrupt_cached_file_is_replaced_or_reported_offline() {
    let workspace = HubWorkspace::new(&[]);
    workspace.assert_succeeds("", "");
    let mut flipped = read_weights();
    *flipped.last_mut().unwrap() ^= 1;
    for (file, contents) in
        [(WEIGHTS, &flipped[..]), (WEIGHTS, &flipped[..100]), ("tokenizer_config.json", mock::ERROR_PAGE)]
    {
        fs::write(workspace.get_blob_path(file), contents).unwrap();
        workspace.assert_fails("HF_HUB_OFFLINE=1", "", "the cached copy does not have its declared hash");
        workspace.assert_succeeds("", "");
    }
}

#[test]
fn second_process_waits_for_the_lock_and_reuses_the_blob() {
    let workspace = HubWorkspace::new(&[]);
    let lock_directory = workspace.toy.path("cache/.locks/models--some--toy");
    fs::create_dir_all(&lock_directory).unwrap();
    let lock_file = File::create(lock_directory.join(workspace.hub.get_etag(WEIGHTS) + ".lock")).unwrap();
    lock_file.lock().unwrap();
    let mut child = workspace.build_command("", "").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
    assert!(lines.any(|line| line.starts_with("Waiting for another process to download model.safetensors")));
    fs::write(workspace.get_blob_path(WEIGHTS), read_weights()).unwrap();
    lock_file.unlock().unwrap();
    assert!(child.wait().unwrap().success());
    assert_eq!(workspace.hub.take_download_offsets(), [0; 0]);
}

#[test]
fn named_branch_is_resolved_again_and_a_failed_update_keeps_the_cached_model() {
    let workspace = HubWorkspace::new(&[]);
    let read_ref = || fs::read_to_string(workspace.get_cache_path("refs/main")).unwrap();
    workspace.assert_succeeds("", " --revision main");
    workspace.hub.lock_state().commit = "b".repeat(40);
    workspace.assert_succeeds("", "");
    workspace.hub.lock_state().outage_status = Some(502);
    workspace.assert_succeeds("", " --revision main");
    workspace.hub.lock_state().outage_status = None;
    workspace.hub.put_file("special_tokens_map.json", b"{}");
    workspace.hub.put_file(WEIGHTS, b"other weights");
    workspace.hub.lock_state().faults.push_back(Fault::FlipByte);
    workspace.assert_fails("", " --revision main", "declared hash");
    assert_eq!(read_ref(), "a".repeat(40));

    workspace.hub.put_file(WEIGHTS, &read_weights());
    workspace.hub.take_download_offsets();
    workspace.assert_succeeds("", " --revision main");
    assert_eq!((read_ref(), workspace.hub.take_download_offsets()), ("b".repeat(40), vec![]));
    workspace.assert_fails("", " --revision other", "it has no revision \"other\"");
    workspace.assert_fails("", " --revision ../main", "is not a branch, tag or commit");
}

#[test]
fn token_is_not_sent_to_the_storage_server() {
    let (workspace, storage) = (HubWorkspace::new(&[]), HubWorkspace::new(&[Fault::Disconnect(1000)]).hub);
    workspace.hub.lock_state().storage_address = Some(storage.address);
    workspace.assert_succeeds("HF_TOKEN=mock", "");
    assert!(
        workspace
            .hub
            .lock_state()
            .requests
            .iter()
            .all(|request| request.authorization.as_deref() == Some("Bearer mock"))
    );
    assert!(storage.lock_state().requests.iter().all(|request| request.authorization.is_none()));
    assert_eq!(storage.take_download_offsets(), [0, 1000]);
}

#[test]
fn single_gguf_file_is_selected_beside_its_split_copy() {
    let workspace = HubWorkspace::new(&[]);
    for name in ["toy-q4_0-00001-of-00002.gguf", "toy-q4_0-00002-of-00002.gguf", "toy-q4_0.gguf"] {
        workspace.hub.put_file(name, name.as_bytes());
    }
    // The files are not models, so the error names the one that was downloaded and opened.
    for variables in ["", "HF_HUB_OFFLINE=1"] {
        workspace.assert_fails(variables, ":Q4_0", &format!("snapshots/{}/toy-q4_0.gguf: ", "a".repeat(40)));
    }
    assert_eq!(workspace.hub.take_download_offsets(), [0]);
    workspace.assert_fails("", ":Q8_0", "must end the name of one GGUF file");
}
