//! Finding and tidying a store.

use std::fs;

use serde_json::{Value, json};

use crate::desk::copy_folder;
use crate::support::{chat, read_json};
use crate::toy::{SAY, Toy};

#[test]
fn a_store_is_read_without_its_model() {
    let toy = Toy::stocked();
    let expected = toy.json("report");
    assert!(toy.command("unset POSOLOGY_MODEL", SAY).output().unwrap().status.success(), "the store names its model");
    copy_folder(&toy.path("store"), &toy.path("home/stores/toy"));
    let listed = json!({"model": "toy", "path": "home/stores/toy", "vectors": 7, "calibrated": 1});
    assert_eq!(toy.json("stores")["stores"], json!([listed]));
    fs::remove_dir_all(toy.path("toy")).unwrap();
    let run = |prelude: &str, line: &str| {
        let output = toy.command(prelude, line).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    assert_eq!(serde_json::from_str::<Value>(&run("unset POSOLOGY_MODEL", "report --json")).unwrap(), expected);
    for line in ["vector inspect mood", "vector export mood --output m.gguf", "facts list", "controller inspect"] {
        run("unset POSOLOGY_MODEL", line);
    }

    // A model of the hub that is not in the cache, with a store and with none.
    let profile = fs::read_to_string(toy.path("store/model_profile.json")).unwrap();
    fs::write(toy.path("store/model_profile.json"), profile.replace("\"toy\"", "\"nobody/absent\"")).unwrap();
    assert!(run("", "report --model nobody/absent").contains("mood"));
    fs::remove_dir_all(toy.path("store")).unwrap();
    assert!(run("", "vector list --model nobody/absent").contains("formality"));
    toy.refuses("facts remove Any --model nobody/absent", "nothing is stored for nobody/absent");
    assert!(!toy.path("store").exists());
}

#[test]
fn a_renamed_vector_keeps_its_measurements_and_a_removed_one_its_hash() {
    let toy = Toy::stocked();
    let dosed = |name: &str| toy.json(&format!("{SAY} --steer {name}"))["steering"]["applied"][0].take();
    let before = dosed("mood:dose=60");
    toy.refuses("vector rename mood glad", "already has a vector");
    toy.refuses("vector rename cheer merry", "axis");
    toy.run("calibrate mood --vector glad --stage intrinsic");
    toy.run("vector rename glad temper");
    toy.run("vector remove temper");
    toy.run("vector rename mood temper");
    assert_eq!(toy.json("report")["orthogonality"]["names"], json!(["temper"]));
    assert_eq!(dosed("temper:dose=60")["alpha"], before["alpha"]);
    let asking = chat("Hi", json!({"steering": {"vectors": [{"name": "temper"}]}}));
    assert!(toy.ask("--qualified-only", &[("chat", asking)])[0]["result"].is_object());
    // Its name now stands for the concept that it was calibrated against.
    assert_eq!(toy.json("calibrate temper")["concepts"]["temper"]["concept"], "mood");
    toy.refuses("calibrate temper --means prompt", "calibrate mood");

    toy.run("vector remove temper");
    assert_eq!(toy.json("report")["concepts"], json!({}));
    toy.refuses("vector remove temper", "no vector named temper");
    assert_eq!(dosed(&format!("temper:sha256={:.12}", before["sha256"].as_str().unwrap()))["sha256"], before["sha256"]);
}

#[test]
fn a_hash_finds_an_earlier_vector_or_controller() {
    let toy = Toy::stocked();
    let applied = |spec: &str| toy.json(&format!("{SAY} --steer {spec}"))["steering"]["applied"][0]["sha256"].take();
    let (vector, controller) = (applied("glad"), applied("mood:mode=flow"));
    assert_eq!(applied(&format!("mood:mode=flow,sha256={:.8}", controller.as_str().unwrap())), controller);
    toy.run("vector train --pairs guard.tsv --name glad --force");
    toy.run(&format!("vector export glad:sha256={:.8} --output old.safetensors", vector.as_str().unwrap()));
    let layers = |file: &str| toy.json(&format!("vector inspect {file}"))["vectors"].take();
    assert!(layers("old.safetensors").is_array() && layers("old.safetensors") == layers("glad.safetensors"));
}

#[test]
fn a_lesser_run_that_fits_another_vector_keeps_the_calibration() {
    let toy = Toy::new();
    let before = toy.json("calibrate mood.toml")["concepts"].take();
    // A vector's file names its model, so under another name the same fit has another hash.
    fs::rename(toy.path("toy"), toy.path("moved")).unwrap();
    fs::remove_dir_all(toy.path("store/work")).unwrap();
    toy.refuses("calibrate mood --stage intrinsic --model moved", "fuller calibration");
    assert_eq!(toy.json("report --model moved")["concepts"], before);
    toy.run("calibrate mood --stage intrinsic --model moved --replace");
}

#[test]
fn two_first_uses_of_an_axis_both_get_it() {
    let toy = Toy::new();
    std::thread::scope(|scope| {
        for precision in ["f32", "q8_0"] {
            let toy = &toy;
            scope.spawn(move || toy.run(&format!("{SAY} --probe valence --precision {precision}")));
        }
    });
    assert!(read_json(&toy.path("store/model_profile.json"))["axes"]["valence"].is_object());
}
