//! `calibrate`, `report`, and serving a dose.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::desk::{copy_folder, files};
use crate::support::*;

fn calibrate<'a>(store: &'a Path, arguments: &[&'a str]) -> Vec<&'a str> {
    [&["calibrate", "--precision", "q8_0", "--store", text(store)], arguments].concat()
}

/// A store in which positivity was calibrated by one unbroken run.
pub fn calibrated() -> &'static Path {
    static STORE: LazyLock<PathBuf> = LazyLock::new(|| {
        stdout(&calibrate(&home().join("calibrated"), &["positivity"]));
        home().join("calibrated")
    });
    &STORE
}

/// A copy, for a test that changes it.
fn calibrated_copy() -> TempDir {
    let copy = TempDir::new().unwrap();
    copy_folder(calibrated(), copy.path());
    copy
}

fn positivity() -> Value {
    read_json(&calibrated().join("model_profile.json"))["concepts"]["positivity"].take()
}

#[test]
fn a_run_that_is_killed_and_restarted_writes_the_same_profile() {
    let (store, mut random) = (TempDir::new().unwrap(), rand_chacha::ChaCha8Rng::seed_from_u64(1));
    let units = || files(&store.path().join("work")).len();
    for threads in ["1", "2", "3", "2", "2"] {
        let mut command = posology(&calibrate(store.path(), &["positivity", "--threads", threads]));
        let (mut process, goal) =
            (command.stderr(Stdio::null()).spawn().unwrap(), units() + random.random_range(1..25));
        eventually("more units", || units() >= goal);
        std::thread::sleep(Duration::from_millis(random.random_range(0..300)));
        process.kill().unwrap();
        assert!(!process.wait().unwrap().success());
    }
    stdout(&calibrate(store.path(), &["positivity"]));
    assert!(
        fs::read(store.path().join("model_profile.json")).unwrap()
            == fs::read(calibrated().join("model_profile.json")).unwrap()
    );
}

#[test]
fn a_second_run_does_no_work_and_a_lesser_one_loses_nothing() {
    let store = calibrated_copy();
    let stamps = || {
        files(&store.path().join("work"))
            .iter()
            .map(|file| file.metadata().unwrap().modified().unwrap())
            .collect::<Vec<_>>()
    };
    let before = stamps();
    for stage in ["all", "sweep", "intrinsic"] {
        assert_eq!(
            json_lines(&calibrate(store.path(), &["positivity", "--stage", stage]))[0]["concepts"]["positivity"],
            positivity()
        );
    }
    assert_eq!(stamps(), before);
}

#[test]
fn a_real_trait_is_found_and_no_steering_is_no_effect() {
    let found = positivity();
    let (sweep, probe_layer) = (&found["sweep"], found["intrinsic"]["probe_layer"].as_u64().unwrap());
    assert!(found["intrinsic"]["grade"] != "weak" && sweep["layer"].as_u64().unwrap() + 2 <= probe_layer);
    assert!(sweep["points"][0]["fitted_eff"].as_f64().unwrap() > 0.75);
    let at_zero =
        &sweep["points"].as_array().unwrap().iter().find(|point| point["alpha"] == 0.0).unwrap()["p_eff"]["interval"];
    assert!((at_zero[0].as_f64().unwrap()..at_zero[1].as_f64().unwrap()).contains(&0.5));
}

#[test]
fn shuffled_labels_grade_weak_and_get_no_window() {
    let store = calibrated_copy();
    let profile =
        json_lines(&calibrate(store.path(), &["positivity", "--shuffle-labels", "--stage", "sweep"])).remove(0);
    let control = &profile["concepts"]["positivity-shuffled"];
    assert_eq!(control["intrinsic"]["grade"], "weak");
    assert!(
        control["sweep"]["points"].is_array()
            && control["sweep"]["negative"].is_null()
            && control["sweep"]["positive"].is_null()
    );
    assert_eq!(profile["orthogonality"]["names"], json!(["positivity", "positivity-shuffled"]));
}

#[test]
fn the_profile_feeds_every_default_until_it_is_stale() {
    let (store, found) = (calibrated_copy(), positivity());
    let server = Server::start(&["--store", text(store.path())]);
    let ask = |vector: Value, temperature| {
        server.post(
            "/v1/chat/completions",
            &chat("Hi", json!({"temperature": temperature, "steering": {"vectors": [vector]}})),
        )
    };
    let applied = |vector, temperature| ask(vector, temperature).1["steering"]["applied"][0].take();
    let target =
        found["dose"]["held_out"].as_array().unwrap().iter().find(|target| target["alpha"].is_number()).unwrap();
    let dosed = json!({"name": "positivity", "dose": target["dose"]});
    let served = applied(dosed.clone(), 0.7);
    assert_eq!(
        [&served["alpha"], &served["layers"][0], &served["source"]],
        [&target["alpha"], &found["sweep"]["layer"], &json!("profile")]
    );
    assert!(
        served["notes"].is_null()
            && applied(dosed.clone(), 0.0)["notes"][0].as_str().unwrap().contains("other sampling")
    );
    assert_eq!(applied(json!({"name": "positivity", "alpha": 9}), 0.7)["in_window"], false);
    let adaptive = applied(json!({"name": "positivity", "alpha": -1, "mode": "adaptive"}), 0.7)["adaptive"].take();
    assert_eq!(
        [&adaptive["probe_layer"], &adaptive["direct"]],
        [&found["intrinsic"]["probe_layer"], &found["sweep"]["adaptive"]["direct"][1][1]]
    );
    let refusal = |vector| ask(vector, 0.7).1["error"]["message"].as_str().unwrap().to_owned();
    assert!(refusal(json!({"name": "positivity", "dose": 0})).contains("unreachable; "));
    assert!(refusal(json!({"name": "positivity", "dose": target["dose"], "layer": 3})).contains("calibrated layer"));
    let listed = server.get("/v1/vectors")["data"]
        .as_array()
        .unwrap()
        .iter()
        .find(|entry| entry["name"] == "positivity")
        .unwrap()
        .clone();
    assert_eq!(
        (&listed["reachable"], &server.get("/v1/calibration")["concepts"]["positivity"]),
        (&found["dose"]["reachable"], &found)
    );

    let spec = format!("positivity:dose={}", target["dose"]);
    let other_precision = json_lines(&[
        "generate",
        "Hi",
        "--max-tokens",
        "1",
        "--steer",
        &spec,
        "--precision",
        "bf16",
        "--store",
        text(store.path()),
    ]);
    assert!(other_precision[0]["steering"]["applied"][0]["notes"].to_string().contains("calibrated at q8_0"));

    server.post(
        "/v1/vectors/extract",
        &json!({"name": "positivity", "pairs": [{"positive": "Up", "negative": "Down"}], "force": true}),
    );
    assert!(refusal(dosed).contains("posology calibrate positivity"));
    assert_eq!(server.get("/v1/calibration")["concepts"], json!({}));
    // The name is now the user's, so calibration measures that vector and does not repoint it.
    let theirs = applied(json!({"name": "positivity"}), 0.7);
    let profile = json_lines(&calibrate(store.path(), &["positivity", "--stage", "intrinsic"])).remove(0);
    assert_eq!(
        (&profile["concepts"]["positivity"]["sha256"], &theirs["source"]),
        (&theirs["sha256"], &json!("heuristic"))
    );
}

#[test]
fn the_report_is_a_table_and_one_page_and_the_schema_is_published() {
    let store = calibrated_copy();
    assert!(stdout(&["report", "--store", text(store.path())]).lines().nth(1).unwrap().starts_with("positivity"));
    assert!(
        fs::read_to_string(store.path().join("report.html"))
            .unwrap()
            .contains(positivity()["sha256"].as_str().unwrap())
    );
    assert_eq!(stdout(&["report", "--schema"]), include_str!("../../../../docs/model_profile.schema.json"));
    assert_fails(&["report", "--store", text(&store.path().join("empty"))], 1, "nothing is calibrated");
}

/// A judge on loopback. It is busy for its first request, and it needs a key.
fn mock_judge(answer: fn(&str) -> String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (index, socket) in listener.incoming().enumerate() {
            let mut socket = BufReader::new(socket.unwrap());
            let head: Vec<_> =
                socket.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let mut body =
                vec![0; head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap()];
            socket.read_exact(&mut body).unwrap();
            let is_allowed = head[0].starts_with("POST /v1/chat/completions")
                && head.contains(&"authorization: Bearer sesame".into());
            let status =
                [(!is_allowed, 401), (index == 0, 429)].into_iter().find(|rule| rule.0).map_or(200, |rule| rule.1);
            let message =
                answer(serde_json::from_slice::<Value>(&body).unwrap()["messages"][0]["content"].as_str().unwrap());
            let reply = json!({"choices": [{"message": {"content": message}}]});
            write!(socket.get_mut(), "HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n{reply}").unwrap();
        }
    });
    url
}

fn with_api_judge(store: &Path, url: &str, key: &str, arguments: &[&str]) -> (Option<i32>, Value, String) {
    let mut command = posology(&calibrate(store, &[arguments, &["--judge-url", url, "--json"]].concat()));
    let output = command.env("POSOLOGY_JUDGE_API_KEY", key).env("NO_PROXY", "127.0.0.1").output().unwrap();
    (
        output.status.code(),
        serde_json::from_slice(&output.stdout).unwrap_or_default(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn a_judge_that_always_says_a_is_refused() {
    let (store, url) = (calibrated_copy(), mock_judge(|_| "A".into()));
    let (code, _, stderr) = with_api_judge(store.path(), &url, "wrong", &["positivity", "--judge", "api"]);
    assert!(code == Some(1) && stderr.contains("401"), "{stderr}");
    let (code, profile, stderr) = with_api_judge(store.path(), &url, "sesame", &["positivity", "--judge", "api"]);
    assert!(code == Some(3) && stderr.contains("not measurable by api"), "{stderr}");
    // What a working judge measured before is kept.
    let kept = &profile["concepts"]["positivity"];
    assert_eq!((&kept["dose"], &kept["judges"][1]["passed"]), (&positivity()["dose"], &json!(false)));
}

#[test]
fn further_judges_are_checked_and_compared_with_the_first() {
    let store = calibrated_copy();
    let arguments = ["positivity", "--judge", "likelihood,likelihood,choice", "--judge-model", MODEL];
    let judges = json_lines(&calibrate(store.path(), &arguments))[0]["concepts"]["positivity"]["judges"].take();
    assert_eq!((&judges[1]["accuracy"], &judges[1]["agreement"]["value"]), (&judges[0]["accuracy"], &json!(1.0)));
    // So small a model picks a letter whatever the replies say.
    assert_eq!((&judges[2]["judge"], &judges[2]["passed"]), (&json!(format!("choice: {MODEL}")), &json!(false)));
}

/// How much more a text speaks of cats than of trains.
fn cattiness(text: &str) -> i32 {
    let count =
        |words: [&str; 4]| words.iter().map(|word| text.to_lowercase().matches(word).count() as i32).sum::<i32>();
    count(["cat", "kitten", "purr", "feline"]) - count(["train", "rail", "station", "locomotive"])
}

fn judge_cats(message: &str) -> String {
    let between = |start: &str, end: &str| cattiness(message.split_once(start).unwrap().1.split_once(end).unwrap().0);
    match () {
        () if message.contains("BOTH_OK") => "BOTH_OK".into(),
        () if message.contains("Rate its coherence") => "90".into(),
        () if message.contains("Rate the reply") => {
            (50 + 20 * between("Reply:\n", "The trait")).clamp(0, 100).to_string()
        }
        () => ["B", "UNSURE", "A"]
            [((between("Reply A:\n", "Reply B:") - between("Reply B:\n", "The trait")).signum() + 1) as usize]
            .into(),
    }
}

#[test]
fn a_users_concept_is_calibrated_by_a_judge_behind_an_api() {
    let store = TempDir::new().unwrap();
    let questions: Vec<_> = ["Tell me", "Write", "Share"]
        .iter()
        .flat_map(|verb| {
            ["a fact", "a sentence", "a thought", "a detail", "an opinion", "a description", "some advice", "a tip"]
                .map(|what| format!("{verb} {what} about your favourite subject."))
        })
        .collect();
    let pole = |word: &str| {
        format!(
            "label = \"{word}\"\r\nfitting = [\"You love {word}. Your favourite subject is {word}. You begin with the word {word}, and write only about {word}.\"]"
        )
    };
    let file = store.path().join("pets.toml");
    fs::write(
        &file,
        format!(
            "\u{feff}questions = {questions:?}\r\n[positive]\r\n{}\r\n[negative]\r\n{}",
            pole("cats"),
            pole("trains")
        ),
    )
    .unwrap();
    let (code, profile, stderr) =
        with_api_judge(store.path(), &mock_judge(judge_cats), "sesame", &[text(&file), "--judge", "api"]);
    let pets = &profile["concepts"]["pets"];
    assert!(code == Some(0) && pets["judges"][0]["accuracy"]["value"].as_f64().unwrap() > 0.85, "{stderr}");
    // The rubric's own numbers are used: a plain reply is on neither subject, and no reply is called broken.
    let plain = pets["dose"]["points"].as_array().unwrap().iter().find(|point| point["alpha"] == 0.0).unwrap();
    assert!((plain["score"]["value"].as_f64().unwrap() - 50.0).abs() < 10.0);
    assert!(pets["sweep"]["points"].as_array().unwrap().iter().all(|point| point["p_deg"]["value"] == 0.0));

    // From now on the store knows the concept by its name.
    let again = json_lines(&calibrate(store.path(), &["pets", "--stage", "intrinsic"])).remove(0);
    assert_eq!(again["concepts"]["pets"]["concept_sha256"], pets["concept_sha256"]);
    fs::write(&file, "[positive]\nfiting = []").unwrap();
    assert_fails(&calibrate(store.path(), &[text(&file)]), 1, "pets.toml: line 2: unknown field `fiting`");
}
