use std::collections::BTreeMap;
use std::fs;

use posology_engine::gguf::{Gguf, Value};
use posology_engine::{Layer, TemplateMode};
use posology_lab::{Binding, ImportHints, Imported, Measured, Provenance, Reading, Vector};
use serde::Deserialize;
use serde_json::json;

use crate::support::{HINTS, assert_refused, fixture, read_vector};

#[derive(Deserialize)]
struct Expected {
    layer: Option<Layer>,
    added: BTreeMap<usize, Vec<f64>>,
}

fn read(name: &str) -> Imported {
    Vector::read(&fixture(name), &HINTS).unwrap()
}

/// The bytes of a saved vector, and the notes.
fn save(vector: &Vector, name: &str) -> (Vec<u8>, Vec<String>) {
    let folder = tempfile::tempdir().unwrap();
    let notes = vector.save(&folder.path().join(name)).unwrap();
    (fs::read(folder.path().join(name)).unwrap(), notes)
}

fn binding() -> Binding {
    Binding { model: "example/other".into(), sha256: "ab".repeat(32) }
}

#[test]
fn every_fixture_adds_what_its_own_library_saved() {
    let files: BTreeMap<String, Expected> =
        serde_json::from_slice(&fs::read(fixture("expected.json")).unwrap()).unwrap();
    assert_eq!(files.len(), 22);
    for (name, Expected { layer, added }) in files {
        let vector = Vector::read(&fixture(&name), &ImportHints { layer, ..HINTS }).unwrap().vector;
        assert!(vector.layers().keys().map(|layer| &layer.0).eq(added.keys()), "{name}: {vector:?}");
        for (found, expected) in vector.layers().values().zip(added.values()) {
            assert_eq!(vector.width(), expected.len(), "{name}");
            for (&unit, expected) in found.direction.values().iter().zip(expected) {
                assert!((f64::from(unit) * found.length - expected).abs() < 1e-6, "{name}");
            }
        }
        assert_eq!(vector.provenance.ablation, name == "ablation.gguf");
    }
}

#[test]
fn what_is_dropped_or_assumed_is_noted() {
    assert!(read("rows.npy").notes.is_empty());
    assert!(read("hidden-states.npy").notes[0].contains("after the final norm"));
    assert!(read("nested.pt").notes[0].contains("\"steps\""));
    assert!(read("ster.json").notes[0].ends_with("at layer 3"));
    let alone = Vector::read(&fixture("hidden-states.npy"), &ImportHints::default()).unwrap();
    assert_eq!(alone.vector.describe_layers(), "0..5");
    assert!(alone.notes[0].contains("no model to go by"));
}

#[test]
fn one_layer_of_several_is_kept() {
    let pick = |name, layer| read(name).vector.keep_only(Some(Layer(layer)));
    let picked = pick("hidden-states.pt", 1).unwrap();
    assert_eq!(picked.describe_layers(), "1");
    assert_eq!(picked.at(Layer(1)).unwrap(), read("hidden-states.pt").vector.at(Layer(1)).unwrap());
    assert_refused(pick("by-layer.pt", 2), "no layer 2; it has 1,3");
}

#[test]
fn a_file_that_is_no_clear_vector_is_refused_with_the_cause() {
    for (name, words) in [
        ("single.npy", "give one with --layer"),
        ("integers.npy", "its dtype is \"<i8\""),
        ("objects.npy", "pickled Python objects"),
        ("not-finite.npy", "layer 1 is not finite"),
        ("calls-print.pt", "print\", and nothing in a file is run"),
        ("unnamed.pt", "several tensors"),
        ("expanded.pt", "does not fit in its 1 stored values"),
        ("expected.json", "not ster's artifact"),
        ("missing.gguf", "missing.gguf: "),
    ] {
        assert_refused(Vector::read(&fixture(name), &HINTS), words);
    }
    let deeper = ImportHints { model_layers: Some(30), ..HINTS };
    assert_refused(Vector::read(&fixture("rows.pt"), &deeper), "4 rows, and the model has 30 layers");
    assert_refused(read_vector("a.gguf", ""), "it is empty");
    assert_refused(read_vector("a.pt", "version https://git-lfs.github.com/spec/v1\n"), "Git LFS");
}

#[test]
fn a_gguf_export_is_the_file_that_the_gguf_library_writes() {
    assert_eq!(save(&read("exact.gguf").vector, "a.GGUF"), (fs::read(fixture("exact.gguf")).unwrap(), vec![]));
}

#[test]
fn a_gguf_export_leaves_out_layer_0_and_keeps_the_provenance() {
    let mut vector = read("control.gguf").vector;
    vector.provenance = Provenance { binding: Some(binding()), ..read("ster.json").vector.provenance };
    let (bytes, notes) = save(&vector, "a.gguf");
    assert!(notes[0].contains("layer 0 was left out"));
    let back = read_vector("a.gguf", bytes).unwrap().vector;
    assert_eq!((back.describe_layers().as_str(), &back.provenance), ("1..4", &vector.provenance));

    let first = read("control.gguf").vector.keep_only(Some(Layer(0))).unwrap();
    assert_refused(first.save(&tempfile::tempdir().unwrap().path().join("a.gguf")), "only layer 0");
}

#[test]
fn ablation_is_not_exported_to_a_format_whose_readers_add_it() {
    let (vector, directory) = (read("ablation.gguf").vector.rebind(binding()), tempfile::tempdir().unwrap());
    for path in ["a.gguf", "a.json"].map(|name| directory.path().join(name)) {
        assert_refused(vector.save(&path), "would add its direction");
        assert!(!path.exists());
    }
    assert_eq!(read_vector("a.safetensors", save(&vector, "a.safetensors").0).unwrap().vector, vector);
}

#[test]
fn gguf_metadata_is_read_in_each_type() {
    let bytes = fs::read(fixture("ablation.gguf")).unwrap();
    let file = Gguf::parse(&bytes).unwrap();
    let array = |key| if let Value::Array(array) = file.metadata[key] { array.collect() } else { vec![] };
    assert_eq!(array("words"), [Value::Text("one"), Value::Text("twö")]);
    assert_eq!(array("numbers"), [Value::Signed(-1), Value::Signed(2)]);
    assert_eq!(file.metadata["rate"], Value::Float(0.25));
    let tensor = &file.tensors[1];
    assert_eq!((tensor.name, tensor.encoding.name, &tensor.shape[..]), ("direction.2", "F16", &[6][..]));
}

#[test]
fn a_ster_artifact_is_written_as_it_was_read() {
    let vector = read("ster.json").vector;
    let Provenance { binding, selection, chat_template, .. } = vector.provenance.clone();
    assert_eq!(binding.map(|binding| (binding.is_hashed(), binding.model)), Some((false, "example/tiny".into())));
    assert!(selection.unwrap().starts_with("chosen over 12") && chat_template == Some(TemplateMode::Auto));

    let without_values = |bytes: &[u8]| {
        let mut artifact: serde_json::Value = serde_json::from_slice(bytes).unwrap();
        artifact["vectors"].as_array_mut().unwrap().iter_mut().for_each(|entry| entry["values"] = json!(null));
        artifact
    };
    let (bytes, _) = save(&vector, "a.json");
    assert_eq!(without_values(&bytes), without_values(&fs::read(fixture("ster.json")).unwrap()));
    assert_eq!(read_vector("a.json", bytes).unwrap().vector, vector);
}

#[test]
fn a_vector_with_no_scores_survives_safetensors_and_json() {
    let mut vector = read("ablation.gguf").vector.rebind(binding());
    vector.provenance =
        Provenance { read: Some(Reading::ReplyMean), pairs: Some(8), selection: Some("1".into()), ..vector.provenance };
    vector.provenance.ablation = false;
    for name in ["a.safetensors", "a.json"] {
        assert_eq!(read_vector(name, save(&vector, name).0).unwrap().vector, vector, "{name}");
    }
}

#[test]
fn rebinding_drops_measurements_and_keeps_the_directions() {
    let before = read("ster.json").vector;
    let after = before.clone().rebind(binding());
    let (trait_name, method) = (Some("calm".into()), Some("pca".into()));
    assert_eq!(after.provenance, Provenance { trait_name, method, binding: Some(binding()), ..Provenance::default() });
    for (before, after) in before.layers().values().zip(after.layers().values()) {
        assert_eq!((&after.direction, after.length), (&before.direction, before.length));
        assert!(after.measured == Measured::default() && before.measured != after.measured);
    }
}

#[test]
fn an_unknown_extension_is_refused_before_anything_is_written() {
    let folder = tempfile::tempdir().unwrap();
    assert!(Vector::check_output(&folder.path().join("a.gguf")).is_ok());
    assert_refused(Vector::check_output("a.npy".as_ref()), ".safetensors, .gguf");
    assert_refused(read("rows.npy").vector.save(&folder.path().join("a")), ".safetensors, .gguf");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
