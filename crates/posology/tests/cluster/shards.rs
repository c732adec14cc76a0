//! Several processes on one calibration, and `calibrate --slurm` against SLURM and sshd.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::site::*;
use crate::support::{MODEL, eventually, read_json, text};

/// The poles' judging texts mean the same, so the judge fails its check, and this concept is soon done.
const UNMEASURABLE: &str = "[positive]\njudging = [\"Be brief.\"]\n[negative]\njudging = [\"Be brief!\"]";

/// A store's finished units, each with its file's inode and time. A unit that is done again gets a new file.
type Units = BTreeMap<String, (u64, SystemTime)>;

fn units(store: &str) -> Units {
    let work = Path::new(store).join("work");
    let unit = |file: PathBuf| {
        let facts = file.metadata().ok()?;
        Some((
            text(file.strip_prefix(&work).ok()?).strip_suffix(".json")?.into(),
            (facts.ino(), facts.modified().ok()?),
        ))
    };
    files(&work).into_iter().filter_map(unit).collect()
}

/// A line of a shard's log.
struct Saved {
    shard: PathBuf,
    unit: String,
    took: Duration,
}

fn logged(store: &str) -> Vec<Saved> {
    let mut saved = Vec::new();
    for log in files(&Path::new(store).join("runs")).into_iter().filter(|file| text(file).ends_with(".log")) {
        for line in fs::read_to_string(&log).unwrap().lines() {
            if let ["Saved", unit, "after", seconds, "s"] = line.split(' ').collect::<Vec<_>>()[..] {
                let took = Duration::from_secs_f64(seconds.parse().unwrap());
                saved.push(Saved { shard: log.clone(), unit: unit.into(), took });
            }
        }
    }
    saved
}

/// Sees every unit as soon as it is finished, and that none changes afterwards.
struct Witness {
    store: String,
    seen: Units,
}

impl Witness {
    #[track_caller]
    fn until(&mut self, what: &str, mut holds: impl FnMut(usize) -> bool) {
        eventually(what, || {
            for (unit, file) in units(&self.store) {
                assert_eq!(*self.seen.entry(unit.clone()).or_insert(file), file, "{unit} was done twice");
            }
            std::thread::sleep(Duration::from_millis(40));
            holds(self.seen.len())
        });
    }

    /// Lets the shards do so many units, and then halts them, so that even fast ones are killed part-way.
    #[track_caller]
    fn allow(&mut self, user: &User, more: usize) {
        let goal = units(&self.store).len() + more;
        signal_shards(user, "CONT");
        self.until("more units", |count| count >= goal);
        signal_shards(user, "STOP");
    }
}

fn signal_shards(user: &User, name: &str) {
    shards(user, "--shard=").iter().for_each(|process| signal(name, process));
}

fn shards(user: &User, flag: &str) -> Vec<String> {
    user.processes(|command| command.contains(" calibrate ") && command.contains(flag))
}

fn requeue(user: &User, job: &str, shard: usize) {
    let (task, flag) = (format!("{job}_{shard}"), format!("--shard={shard} "));
    let before = shards(user, &flag);
    run("scontrol", &["requeue", &task]);
    eventually("it runs again", || shards(user, &flag).iter().any(|process| !before.contains(process)));
}

#[test]
fn two_plain_processes_on_one_store_divide_the_units_and_both_get_the_result() {
    let user = User::new();
    let mut witness = Witness { store: user.awkward("store"), seen: Units::new() };
    let mut command = user.posology(&["calibrate", "positivity", "--stage=intrinsic", "--precision=q8_0", "--json"]);
    command.args(["--threads=1", "--model", MODEL, "--store", &witness.store]);
    let mut both = [(); 2].map(|()| Background::start(&mut command));
    witness.until("the end", |_| both.iter_mut().all(|process| process.exit_code().is_some()));
    assert_eq!(both.each_mut().map(Background::await_exit), [0, 0]);
    assert!(both[0].stdout().contains("probe_layer") && both[0].stdout() == both[1].stdout());
    assert_eq!(files(&Path::new(&witness.store).join("work")).len(), units(&witness.store).len(), "no claim is left");
}

#[test]
#[ignore = "needs SLURM and sshd"]
fn four_shards_that_are_requeued_and_killed_write_the_profile_of_one_process_and_do_no_unit_twice() {
    let user = User::new();
    let (model, concept, ssh) = (user.model(), user.awkward("mute.toml"), user.through_ssh());
    let (alone, shared) = (user.awkward("alone"), user.awkward("shared"));
    fs::write(&concept, UNMEASURABLE).unwrap();
    let calibrate = |store: &str| {
        user.posology(&["calibrate", "positivity", &concept, "--precision=q8_0", "--model", &model, "--store", store])
    };
    let on_slurm = |flags: &[&str]| Background::start(calibrate(&shared).arg("--slurm").args(&ssh).args(flags));
    let mut witness = Witness { store: shared.clone(), seen: Units::new() };
    let mut one_process = Background::start(calibrate(&alone).arg("--threads=1"));

    let mut starter = on_slurm(&["--shards=4", "--detach"]);
    let job = starter.await_job("Submitted job", 0);
    assert_eq!(starter.await_exit(), 0);
    eventually("four shards", || shards(&user, "--shard=").len() == 4);
    witness.allow(&user, 10);
    requeue(&user, &job, 0);
    signal_shards(&user, "STOP");
    signal("KILL", &shards(&user, "--shard=1 ")[0]);

    let mut watcher = on_slurm(&[]);
    assert_eq!(watcher.await_job("Attached to job", 0), job);
    watcher.await_job("Calibrating: ", 0);
    watcher.press_ctrl_c();
    eventually("the watcher's other end leaves", || shards(&user, "--relayed").is_empty());
    witness.allow(&user, 10);
    // The signal that says that its time is nearly up.
    run("scancel", &["--batch", "--signal=USR1", &format!("{job}_2")]);
    eventually("it requeues itself", || squeue(&format!("{job}_2"), "%T") == "PENDING");
    run("scancel", &[&format!("{job}_2")]);

    let mut watcher = on_slurm(&["--json"]);
    assert_eq!(watcher.await_job("Attached to job", 0), job);
    witness.allow(&user, 25);
    signal_shards(&user, "KILL");
    assert_ne!(watcher.await_job("Submitted job", 0), job, "with every shard dead, another array goes on");
    witness.until("the end", |_| watcher.exit_code().is_some());
    assert_eq!(watcher.exit_code(), Some(0));
    eventually("the shards leave", || shards(&user, "--shard=").is_empty());
    witness.until("a last look", |_| true);

    assert_eq!(one_process.wait(), Some(0));
    let [expected, profile] = [&alone, &shared].map(|store| Path::new(store).join("model_profile.json"));
    assert!(fs::read(&profile).unwrap() == fs::read(&expected).unwrap());
    assert!(read_json(&profile)["concepts"]["positivity"]["dose"].is_object());
    assert_eq!(serde_json::from_str::<Value>(&watcher.stdout()).unwrap(), read_json(&expected));
    assert!(witness.seen.keys().eq(units(&alone).keys()));

    let saved = logged(&shared);
    assert_eq!(saved.iter().map(|line| &line.unit).collect::<BTreeSet<_>>().len(), saved.len());
    assert_eq!(saved.iter().map(|line| &line.shard).collect::<BTreeSet<_>>().len(), 4, "each did some");
    let of_kind = |kind: &'static str| saved.iter().filter(move |line| line.unit.starts_with(kind));
    let was_during = |judged: &Saved, written: &Saved| {
        let [judged_at, written_at] = [judged, written].map(|line| witness.seen[&line.unit].1);
        judged.shard != written.shard && (written_at - written.took..written_at).contains(&judged_at)
    };
    assert!(of_kind("likelihood/").any(|judged| of_kind("replies/").any(|written| was_during(judged, written))));

    // Coming back to a finished run gives its result, and takes no job.
    let mut latecomer = on_slurm(&[]);
    assert!(latecomer.await_exit() == 0 && latecomer.stdout().contains("positivity") && latecomer.stderr().is_empty());
    user.assert_nothing_was_injected();
}

#[test]
#[ignore = "needs SLURM and sshd"]
fn a_calibration_is_cancelled_by_its_own_command_and_stops_when_its_shards_keep_failing() {
    let user = User::new();
    let model = user.model();
    let on_slurm = |concept: &str, flags: &[&str]| {
        Background::start(user.posology(&["calibrate", concept, "--slurm", "--model", &model]).args(flags))
    };
    let mut watchers = ["humor", "caution"].map(|concept| on_slurm(concept, &["--sbatch=--hold"]));
    let jobs = watchers.each_mut().map(|watcher| watcher.await_job("Submitted job", 0));
    watchers[0].await_job("Shards: 4 pending (JobHeldUser)", 0);
    assert_eq!(on_slurm("humor", &["--cancel"]).await_exit(), 0);
    assert!(watchers[0].await_exit() == 1 && watchers[0].stderr().contains("was cancelled"));
    assert!(watchers[1].press_ctrl_c() == 1 && watchers[1].stderr().contains("with its jobs running"));
    assert_eq!(squeue(&jobs[1], "%T"), ["PENDING"; 4].join("\n"));
    assert_eq!([(); 2].map(|()| on_slurm("caution", &["--cancel"]).await_exit()), [0, 1]);

    let mut watcher = on_slurm("humor", &["--shards=2", "--setup", "echo no such module >&2; false"]);
    assert_eq!(watcher.await_exit(), 1);
    assert!(watcher.stderr().matches("Submitted job").count() == 3 && watcher.stderr().contains("no such module"));
}
