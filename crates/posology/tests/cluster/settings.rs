//! Flags, the config file and the job script. None of it needs a cluster.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::site::*;
use crate::support::text;

const CONFIG: &str = "# Ours\npartition = \"gpu\"\naccount = 1234\ngpus = \"a100:2\"\ntime = \"4:00:00\"\n\
    sbatch = [\"--qos=high\"]\nsetup = \"\"\"\nmodule load cuda\nmodule list\n\"\"\"\n";

#[track_caller]
fn script(user: &User, arguments: &[&str]) -> String {
    let output = user.posology(&[&arguments[..1], &["--dry-run"], &arguments[1..]].concat()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_refused(user: &User, arguments: &[&str], cause: &str) {
    let output = user.posology(arguments).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && output.stdout.is_empty() && stderr.contains(cause), "{stderr}");
}

fn save_config(user: &User, bytes: impl AsRef<[u8]>) {
    fs::create_dir_all(user.folder.path().join("posology")).unwrap();
    fs::write(user.folder.path().join("posology/cluster.toml"), bytes).unwrap();
}

#[test]
fn flags_count_for_more_than_the_config_file_however_that_was_saved() {
    let user = User::new();
    let launch = || script(&user, &["launch", "--time", "30", "--mem", "64G"]);
    save_config(&user, CONFIG);
    let clean = launch();
    for option in ["--partition=gpu", "--account=1234", "--gres=gpu:a100:2", "--mem=64G", "--time=30", "--qos=high"] {
        assert!(clean.contains(&format!("\n#SBATCH {option}\n")), "{clean}");
    }
    assert!(clean.contains("\nmodule load cuda\nmodule list\n") && !clean.contains("4:00:00"));
    let windows = format!("\u{feff}{}", CONFIG.replace('\n', "\r\n"));
    for bytes in [windows.encode_utf16().flat_map(u16::to_le_bytes).collect(), windows.into_bytes()] {
        save_config(&user, bytes);
        assert_eq!(launch(), clean);
    }
}

#[test]
fn a_precision_that_is_spelled_out_overrules_the_environment_of_the_job() {
    let user = User::new();
    let mut command = user.posology(&["calibrate", "--slurm", "--dry-run", "--precision", "auto"]);
    let script = command.env("POSOLOGY_PRECISION", "q8_0").output().unwrap().stdout;
    assert!(String::from_utf8(script).unwrap().contains("--precision=auto"));
}

#[test]
fn bad_settings_are_refused_with_their_cause() {
    let user = User::new();
    for (flags, cause) in [
        (&["--ssh=-oProxyCommand=true"][..], "expected a host"),
        (&["--partition", "gpu\ntouch INJECTED"], "one line"),
        (&["--time", "2h"], "HH:MM:SS"),
        (&["--gpus", "many"], "a100:2"),
        (&["--sbatch", "--qos high"], "--OPTION=VALUE"),
        (&["--sbatch", "--output=log"], "--output cannot be set"),
        (&["--sbatch", "--cluster=other"], "--cluster cannot be set"),
        (&["--", "--api-key", "sesame"], "--api-key cannot be given"),
        (&["--", "--kv-tokns", "1"], "--kv-tokns"),
        (&["--config", "absent.toml"], "absent.toml"),
    ] {
        assert_refused(&user, &[&["launch", "--dry-run"], flags].concat(), cause);
    }
    assert_refused(&user, &["calibrate", "--partition", "gpu"], "need --slurm");
    assert_refused(&user, &["calibrate", "--slurm", "--shards", "1001"], "1..=1000");
    for (config, cause) in [
        ("\npartiton = \"gpu\"", "cluster.toml: line 2: unknown field `partiton`"),
        ("time = 04:00:00", "line 1: expected a whole number, or text in quotes"),
        ("account = \"a\\nb\"", "cluster.toml: account is"),
        (&"#".repeat(70_000), "up to 64 KiB"),
    ] {
        save_config(&user, config);
        assert_refused(&user, &["launch", "--dry-run"], cause);
    }
}

#[test]
fn a_key_file_that_exists_is_left_alone() {
    let user = User::new();
    fs::write(user.awkward("notes"), "mine").unwrap();
    assert_refused(&user, &["launch", "--key-file", &user.awkward("notes")], "already exists");
    assert_eq!(fs::read_to_string(user.awkward("notes")).unwrap(), "mine");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// bash runs each script, with a program in Posology's place that writes down its arguments.
    #[test]
    fn any_model_name_reaches_the_job_as_it_was_typed(model in "([ -~\n\té]|\\$\\(touch INJECTED\\)|\n#SBATCH ){1,12}") {
        let user = User::new();
        let (program, flag) = (user.awkward("program"), format!("--model={model}"));
        fs::write(&program, "#!/bin/sh\nprintf '%s\\0' \"$@\" > arguments").unwrap();
        fs::set_permissions(&program, fs::Permissions::from_mode(0o700)).unwrap();
        for command in [&["launch"][..], &["calibrate", "--slurm"]] {
            let script = script(&user, &[command, &["--program", &program, &flag]].concat());
            let mut bash = Command::new("/bin/bash");
            // With no PATH, the script finds none of SLURM's commands.
            bash.args(["-c", &script, "job", text(user.folder.path())]).env_clear().env("PATH", "/nowhere");
            prop_assert!(bash.current_dir(user.folder.path()).status().unwrap().success());
            let arguments = fs::read_to_string(user.folder.path().join("arguments")).unwrap();
            prop_assert!(arguments.starts_with(command[0]) && arguments.ends_with(&format!("\0{flag}\0")), "{:?}", arguments);
        }
    }
}
