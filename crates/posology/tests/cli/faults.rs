//! Every command that writes, when it is killed, when the disk is full, and when others write too.
//!
//! `POSOLOGY_FAULT_ROUNDS` asks for more rounds. `POSOLOGY_SMALL_DISK` names a folder on a disk of a few megabytes,
//! which is then really filled; elsewhere a limit on the size of files stands in for that.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use posology_lab::Store;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::desk::files;
use crate::support::read_json;
use crate::toy::Toy;

const WRITES: &str = include_str!("../fixtures/writes.txt");

#[derive(Clone, Copy, Debug)]
enum Fault {
    Killed(Duration),
    /// Killed in the middle of writing the first file that passes so many blocks of 512 bytes.
    KilledWriting(u32),
    FileLimit(u32),
    /// With so many blocks free.
    FullDisk(u32),
}

type Contents = BTreeMap<PathBuf, Vec<u8>>;

/// Every file that holds a result. Saved units, locks and the hidden drafts of killed writes hold none.
fn contents(toy: &Toy) -> Contents {
    let is_result = |path: &PathBuf| {
        let is_scratch =
            ["home", "store/work", "store/lock", "store/training"].iter().any(|part| path.starts_with(part));
        !is_scratch && !path.file_name().unwrap().to_str().unwrap().starts_with(".tmp")
    };
    let paths = files(toy.0.path()).into_iter().map(|path| path.strip_prefix(toy.0.path()).unwrap().to_owned());
    let read = |path: &Path| match toy.0.path().join(path) {
        // A reply's id and time are new in each run.
        file if file.ends_with("record.jsonl") => read_json(&file)["response"]["steering"].to_string().into(),
        file => fs::read(file).unwrap(),
    };
    paths.filter(is_result).map(|path| (path.clone(), read(&path))).collect()
}

/// Opens all that the store names, and returns what it has.
fn inventory(toy: &Toy) -> Vec<String> {
    let Some(store) = Store::open_as_bound(toy.path("store")).unwrap() else { return Vec::new() };
    let profile = store.current_profile().unwrap();
    let mut found: Vec<_> = store.names().iter().map(|name| format!("vector {name}")).collect();
    store.names().iter().for_each(|name| assert!(store.get(name).unwrap().is_some()));
    for (name, calibration) in &profile.concepts {
        assert!(store.concept(&calibration.concept).unwrap().is_some());
        found.push(format!("calibration {name}"));
    }
    for (name, axis) in &profile.axes {
        store.asset(name, &axis.probe.sha256).unwrap();
        found.push(format!("axis {name}"));
    }
    for (name, hash) in &profile.qualifications {
        assert!(toy.path(&format!("store/evidence/{hash}.json")).exists());
        found.push(format!("evidence {name}"));
    }
    found.extend(profile.flows.keys().chain(profile.prompts.keys()).map(|name| format!("curve {name}")));
    found.extend(store.controller().unwrap().map(|_| "controller".into()));
    found.extend(store.facts().unwrap().iter().map(|fact| format!("fact {}", fact.text)));
    found.extend(store.voices().unwrap().iter().map(|voice| format!("voice {}", voice.name)));
    found
}

fn run_with_fault(toy: &Toy, line: &str, fault: Fault) {
    let prelude = match fault {
        Fault::KilledWriting(blocks) => format!("ulimit -c 0; ulimit -f {blocks}"),
        Fault::FileLimit(blocks) => format!("trap '' XFSZ; ulimit -f {blocks}"),
        _ => String::new(),
    };
    let ballast = tempfile::NamedTempFile::new_in(toy.0.path()).unwrap();
    if let Fault::FullDisk(free) = fault {
        while ballast.as_file().write_all(&[0; 4096]).is_ok() {}
        let size = ballast.as_file().metadata().unwrap().len();
        ballast.as_file().set_len(size - 512 * u64::from(free)).unwrap();
    }
    let mut process = toy.command(&prelude, line).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    if let Fault::Killed(after) = fault {
        std::thread::sleep(after);
        process.kill().unwrap();
    }
    let output = process.wait_with_output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    let is_explained = match output.status.code() {
        None => matches!(fault, Fault::Killed(_) | Fault::KilledWriting(_)),
        Some(1) => stderr.contains("File too large") || stderr.contains("No space left"),
        code => matches!(code, Some(0 | 3)),
    };
    assert!(is_explained, "{line}, {fault:?}: {} {stderr}", output.status);
}

#[test]
fn a_killed_command_or_a_full_disk_loses_nothing_and_the_same_command_finishes_the_work() {
    let rounds = std::env::var("POSOLOGY_FAULT_ROUNDS").map_or(2, |rounds| rounds.parse().unwrap());
    let small_disk = std::env::var_os("POSOLOGY_SMALL_DISK").map(PathBuf::from);
    let (unbroken, temporary, mut random) = (Toy::new(), std::env::temp_dir(), ChaCha8Rng::seed_from_u64(1));
    for line in WRITES.lines() {
        let (start, before, had) =
            (Toy::copy_of(unbroken.0.path(), &temporary), contents(&unbroken), inventory(&unbroken));
        let started = Instant::now();
        unbroken.run(line);
        let (took, after, has) = (started.elapsed(), contents(&unbroken), inventory(&unbroken));
        assert!(before != after, "{line} wrote nothing");
        for round in 0..3 * rounds {
            let blocks = 2f64.powf(random.random_range(0.0..10.0)) as u32 - 1;
            let (fault, disk) = match (round % 3, &small_disk) {
                // Results are written at the end, so late moments are the likelier.
                (0, _) => (Fault::Killed(took.mul_f64(random.random::<f64>().sqrt())), &temporary),
                (1, _) => (Fault::KilledWriting(blocks), &temporary),
                (_, None) => (Fault::FileLimit(blocks), &temporary),
                (_, Some(disk)) => (Fault::FullDisk(blocks), disk),
            };
            let toy = Toy::copy_of(start.0.path(), disk);
            run_with_fault(&toy, line, fault);
            let (left, found) = (contents(&toy), inventory(&toy));
            assert!(had.iter().all(|old| found.contains(old) || !has.contains(old)), "{line}, {fault:?}: {found:?}");
            // The profile alone is written in several steps.
            for path in left.keys().chain(before.keys()).filter(|path| *path != Path::new("store/model_profile.json")) {
                assert!([before.get(path), after.get(path)].contains(&left.get(path)), "{line}, {fault:?}: {path:?}");
            }
            if left != after {
                toy.run(line);
                assert!(contents(&toy) == after, "{line}, {fault:?}: the second run ends otherwise");
            }
        }
    }
}

#[test]
fn two_who_run_every_command_at_once_leave_what_one_would() {
    let (alone, shared) = (Toy::new(), Toy::new());
    for line in WRITES.lines() {
        alone.run(line);
        let twins = [(); 2].map(|()| shared.command("", line).stdout(Stdio::null()).stderr(Stdio::piped()).spawn());
        let outputs = twins.map(|process| process.unwrap().wait_with_output().unwrap());
        let (done, refused): (Vec<_>, Vec<_>) =
            outputs.iter().partition(|end| matches!(end.status.code(), Some(0 | 3)));
        assert!(!done.is_empty(), "{line}: {refused:?}");
        for stderr in refused.iter().map(|output| String::from_utf8_lossy(&output.stderr)) {
            let causes = [
                "already has a vector",
                "exists; --force",
                "another process is training",
                "no fact",
                "no voice",
                "no vector",
            ];
            assert!(causes.iter().any(|cause| stderr.contains(cause)), "{line}: {stderr}");
        }
        assert_eq!(inventory(&shared), inventory(&alone), "{line}");
    }
}

#[test]
fn many_writers_of_a_new_store_lose_none_of_each_others_work() {
    let (alone, shared) = (Toy::new(), Toy::new());
    let mut lines = vec!["voice add dry.profile".to_owned()];
    for number in 0..3 {
        for toy in [&alone, &shared] {
            fs::copy(toy.path("mood.toml"), toy.path(&format!("mood{number}.toml"))).unwrap();
        }
        lines.push(format!("calibrate mood{number}.toml --stage intrinsic"));
        lines.push(format!("facts add Fact{number}"));
        lines.push(format!("vector train --pairs pairs.tsv --name glad{number}"));
        lines.push(format!("axis derive --axis cheer{number} --pairs pairs.tsv"));
    }
    lines.iter().for_each(|line| drop(alone.run(line)));
    std::thread::scope(|scope| lines.iter().for_each(|line| _ = scope.spawn(|| shared.run(line))));
    let [expected, found] = [&alone, &shared].map(|toy| std::collections::BTreeSet::from_iter(inventory(toy)));
    assert_eq!(found, expected);
    assert_eq!(shared.json("report")["orthogonality"]["names"], json!(["mood0", "mood1", "mood2"]));
}
