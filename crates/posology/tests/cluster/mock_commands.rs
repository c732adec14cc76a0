//! `launch` against shell scripts in place of SLURM and ssh, for sites that a one-node cluster cannot reproduce.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::site::{Background, User};
use crate::support::{eventually, text};

/// Each cluster's queue is a file. As in SLURM, only sbatch reads `SBATCH_CLUSTERS`.
const SLURM_MOCK: &str = r#"#!/bin/bash
name=${0##*/} cluster=local
[ "$name" = sbatch ] && cluster=${SBATCH_CLUSTERS:-local}
for argument; do [[ $argument = --clusters=* ]] && cluster=${argument#*=}; done
queue=$MOCK_DIRECTORY/$cluster.queue
case $name in
  sbatch) echo '7|PENDING||Priority' >> "$queue"; echo "7;$cluster" ;;
  squeue) echo "CLUSTER: $cluster"; cat "$queue" 2> /dev/null || : ;;
  scancel) : > "$queue" ;;
esac
"#;

/// The first login succeeds. Once the `master` file is removed, each login fails with the text of `login_error`.
const SSH_MOCK: &str = r#"#!/bin/bash
cd "$MOCK_DIRECTORY"
case " $* " in
  *' -G '*) cat ssh_config ;;
  *' -O '*) [ -e master ] ;;
  *ControlMaster=yes*)
    echo login >> logins
    [ -e login_error ] && { cat login_error >&2; exit 255; }
    touch master ;;
  *) [ -e master ] && exec bash; exit 255 ;;
esac
"#;

fn build_launch_command(user: &User, arguments: &[&str]) -> Command {
    let directory = user.folder.path();
    for (name, script) in [("sbatch", SLURM_MOCK), ("squeue", SLURM_MOCK), ("scancel", SLURM_MOCK), ("ssh", SSH_MOCK)] {
        fs::write(directory.join(name), script).unwrap();
        fs::set_permissions(directory.join(name), fs::Permissions::from_mode(0o700)).unwrap();
    }
    let mut command = user.posology(&[&["launch"], arguments].concat());
    command.env("PATH", format!("{}:/usr/bin:/bin", text(directory))).env("MOCK_DIRECTORY", directory);
    command
}

fn count_lines(user: &User, file: &str) -> usize {
    fs::read_to_string(user.folder.path().join(file)).unwrap().lines().count()
}

/// Starts a launch through ssh, and cuts the connection once its job is queued.
fn launch_and_disconnect(user: &User, ssh_config: &str, login_error: &str) -> Background {
    fs::write(user.folder.path().join("ssh_config"), ssh_config).unwrap();
    let mut launcher = Background::start(&mut build_launch_command(user, &["--ssh", "login"]));
    launcher.await_job("is pending", 0);
    fs::write(user.folder.path().join("login_error"), login_error).unwrap();
    fs::remove_file(user.folder.path().join("master")).unwrap();
    launcher
}

#[test]
fn job_on_the_cluster_of_sbatch_clusters_is_tracked_and_cancelled() {
    let user = User::new();
    let mut launcher = Background::start(build_launch_command(&user, &[]).env("SBATCH_CLUSTERS", "gpu"));
    assert_eq!(launcher.await_job("is pending (Priority)", 0), "7");
    assert_eq!(count_lines(&user, "gpu.queue"), 1);
    assert_eq!((launcher.press_ctrl_c(), count_lines(&user, "gpu.queue")), (0, 0));
}

#[test]
fn several_clusters_are_rejected_before_submission() {
    let user = User::new();
    let output = build_launch_command(&user, &[]).env("SBATCH_CLUSTERS", "a,b").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("is \"a,b\" on this machine; expected the name of one"));
    assert!(!output.status.success() && !user.folder.path().join("a,b.queue").exists());
}

#[test]
fn launch_stops_after_three_failed_logins() {
    let cases = [
        ("", "ada@login: Permission denied (keyboard-interactive)."),
        ("proxyjump bastion", "Connection timed out during banner exchange"),
    ];
    let users = [User::new(), User::new()];
    let launchers = [0, 1].map(|index| launch_and_disconnect(&users[index], cases[index].0, cases[index].1));
    for ((mut launcher, user), (_, login_error)) in launchers.into_iter().zip(&users).zip(cases) {
        assert_eq!((launcher.await_exit(), count_lines(user, "logins")), (1, 1 + 3));
        for expected in [login_error, "3 logins to login failed in a row", "scancel --name=posology-serve-"] {
            assert!(launcher.stderr().contains(expected), "{expected}");
        }
    }
}

#[test]
fn unreachable_host_does_not_count_as_a_failed_login() {
    let user = User::new();
    let mut launcher = launch_and_disconnect(&user, "", "ssh: connect to host login port 22: Network is unreachable");
    eventually("a fourth reconnection", || count_lines(&user, "logins") > 4);
    fs::remove_file(user.folder.path().join("login_error")).unwrap();
    assert_eq!((launcher.press_ctrl_c(), count_lines(&user, "local.queue")), (0, 0));
}
