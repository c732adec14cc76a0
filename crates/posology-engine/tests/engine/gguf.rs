//! GGUF models. The layouts are those that scripts/tiny_gguf.py has run in llama.cpp.

use std::fs;
use std::path::{Path, PathBuf};

use posology_engine::*;
use serde_json::{Value, from_value, json};
use tempfile::TempDir;

use crate::bad_input::assert_refused;
use crate::support::*;
use crate::transformers::assert_matches;

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

/// A metadata value's type, and its bytes.
fn encode(value: &Value) -> (u32, Vec<u8>) {
    match value {
        Value::String(string) => (8, text(string)),
        Value::Array(items) => {
            let head = [
                &items.first().map_or(8, |item| encode(item).0).to_le_bytes()[..],
                &(items.len() as u64).to_le_bytes(),
            ]
            .concat();
            (9, head.into_iter().chain(items.iter().flat_map(|item| encode(item).1)).collect())
        }
        number if number.is_u64() => (4, (number.as_u64().unwrap() as u32).to_le_bytes().into()),
        number => (6, (number.as_f64().unwrap() as f32).to_le_bytes().into()),
    }
}

fn values(entry: &Value, shape: &[usize]) -> Vec<f32> {
    let Ok(sources) = from_value::<Vec<String>>(entry["sources"].clone()) else {
        return from_value(entry["values"].clone()).unwrap();
    };
    let each = shape.iter().product::<usize>() / sources.len();
    let values: Vec<f32> =
        sources.iter().flat_map(|source| weights(source, each)).map(|v| v + f32::from(entry["add"] == 1)).collect();
    if entry["interleave"] != true {
        return values;
    }
    (0..shape[0])
        .flat_map(|row| &values[(row / 32 * 32 + row % 2 * 16 + row % 32 / 2) * shape[1]..][..shape[1]])
        .copied()
        .collect()
}

/// Writes a fixture's model in two parts, with `changes` to its metadata and this type number on its tensors.
fn write(fixture: &Value, changes: Value, kind: u32) -> (TempDir, PathBuf) {
    let (folder, mut metadata) = (TempDir::new().unwrap(), fixture["gguf"]["metadata"].as_object().unwrap().clone());
    let tokenizer = json!({
        "split.count": 2,
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": byte_symbols().chain(["<|im_end|>".into()]).collect::<Vec<_>>(),
        "tokenizer.ggml.token_type": ([vec![1; 256], vec![3]].concat()),
        "tokenizer.ggml.merges": [],
    });
    metadata.extend([tokenizer, changes].into_iter().flat_map(|keys| keys.as_object().unwrap().clone()));
    for part in [2, 1] {
        let tensors: Vec<_> =
            fixture["gguf"]["tensors"].as_object().unwrap().iter().skip(part - 1).step_by(2).collect();
        let keys: Vec<_> = metadata.iter().filter(|_| part == 1).collect();
        let (mut head, mut data) = (
            [&b"GGUF\x03\0\0\0"[..], &(tensors.len() as u64).to_le_bytes(), &(keys.len() as u64).to_le_bytes()]
                .concat(),
            Vec::new(),
        );
        for (key, (kind, bytes)) in keys.into_iter().map(|(key, value)| (key, encode(value))) {
            head.extend([text(key), kind.to_le_bytes().into(), bytes].concat());
        }
        for (name, entry) in tensors {
            let shape: Vec<usize> = from_value(entry["shape"].clone()).unwrap();
            head.extend(
                text(name)
                    .into_iter()
                    .chain((shape.len() as u32).to_le_bytes())
                    .chain(shape.iter().rev().flat_map(|&size| (size as u64).to_le_bytes())),
            );
            head.extend(kind.to_le_bytes().into_iter().chain((data.len() as u64).to_le_bytes()));
            data.extend(values(entry, &shape).into_iter().flat_map(f32::to_le_bytes));
            data.resize(data.len().next_multiple_of(32), 0);
        }
        head.resize(head.len().next_multiple_of(32), 0);
        fs::write(folder.path().join(format!("tiny-0000{part}-of-00002.gguf")), [head, data].concat()).unwrap();
    }
    let first = folder.path().join("tiny-00001-of-00002.gguf");
    (folder, first)
}

#[test]
fn each_family_matches_transformers_from_a_split_file() {
    let fixtures: Vec<_> = FAMILIES.map(family).into_iter().filter(|fixture| fixture["gguf"].is_object()).collect();
    assert_eq!(fixtures.len(), 10);
    for fixture in fixtures {
        let (_folder, path) = write(&fixture, json!({}), 0);
        assert_matches(&try_load(&path, &Options::default()).unwrap(), &fixture);
    }
}

#[test]
fn the_template_the_end_token_and_the_sampling_come_from_the_metadata() {
    let changes = json!({"tokenizer.chat_template": "{{ messages[0].content }}<|im_end|>", "general.sampling.temp": 0.25, "general.sampling.top_k": 20});
    let (_folder, path) = write(&family("qwen3"), changes, 0);
    let engine = try_load(&path, &Options::default()).unwrap();
    assert_eq!(engine.tokenizer().encode_chat(&[Message::user("é")]).unwrap(), [0xc3, 0xa9, 256]);
    assert_eq!(
        (engine.tokenizer().end_tokens(), engine.default_sampling().temperature, engine.default_sampling().top_k),
        (&[256][..], 0.25, 20)
    );
}

fn load_tokenizer(metadata: Value) -> Tokenizer {
    let (_directory, path) = write(&family("qwen3"), metadata, 0);
    Tokenizer::from_gguf(&path).unwrap()
}

#[test]
fn end_token_is_recognized_whatever_its_type() {
    for token_type in [1, 3, 4] {
        let tokenizer =
            load_tokenizer(json!({"tokenizer.ggml.token_type": ([vec![1; 256], vec![token_type]].concat())}));
        assert_eq!(tokenizer.end_tokens(), [256], "{token_type}");
        assert_eq!(tokenizer.encode_fragment("a<|im_end|>").unwrap(), [97, 256], "{token_type}");
    }
}

#[test]
fn only_phi3_strips_whitespace_after_special_tokens() {
    for (name, expected) in [("Phi 4", &[256, 10, 32, 97][..]), ("Phi-3.5-mini", &[256, 97]), ("Phi3", &[256, 97])] {
        let tokenizer = load_tokenizer(json!({"general.name": name}));
        assert_eq!(tokenizer.encode_fragment("<|im_end|>\n a").unwrap(), expected, "{name}");
    }
}

#[test]
fn tool_use_template_comes_from_the_metadata() {
    let tokenizer = load_tokenizer(json!({"tokenizer.chat_template": "a", "tokenizer.chat_template.tool_use": "b"}));
    assert_eq!((tokenizer.template(), tokenizer.get_tool_template()), (Some("a"), Some("b")));
}

#[test]
fn what_is_not_known_is_refused_by_name() {
    for (changes, kind, cause) in [
        (json!({"general.architecture": "mamba"}), 0, "\"mamba\""),
        (json!({"tokenizer.ggml.pre": "starlight"}), 0, "\"starlight\""),
        (json!({"tokenizer.ggml.model": "bert"}), 0, "\"bert\""),
        (json!({"qwen3.rope.scaling.type": "yarn"}), 0, "\"yarn\""),
        (json!({"qwen3.block_count": 4_000_000_000u32}), 0, "4000000000 layers"),
        (json!({"split.count": 3}), 0, "one of 3 parts"),
        (json!({}), 16, "IQ2_XXS"),
    ] {
        assert_refused(try_load(&write(&family("qwen3"), changes, kind).1, &Options::default()), cause);
    }
    let (folder, path) = write(&family("qwen3"), json!({}), 0);
    fs::remove_file(folder.path().join("tiny-00002-of-00002.gguf")).unwrap();
    assert_refused(try_load(&path, &Options::default()), "tiny-00002-of-00002.gguf");
}

#[test]
fn tokenizers_give_llama_cpps_ids() {
    let Some(corpus) = std::env::var_os("POSOLOGY_CORPUS").filter(|corpus| !corpus.is_empty()) else {
        // The test harness would capture `eprintln!`, and hide it for a test that passes.
        let note = b"skipped: the corpus's tokenizers, since POSOLOGY_CORPUS is not set\n";
        return std::io::Write::write_all(&mut std::io::stderr(), note).unwrap();
    };
    for name in ["gpt-2", "llama-spm"] {
        let path = |ending: &str| Path::new(&corpus).join(format!("tokenizers/ggml-vocab-{name}.gguf{ending}"));
        let tokenizer = Tokenizer::from_gguf(&path("")).unwrap();
        let [texts, ids] = [".inp", ".out"].map(|ending| fs::read_to_string(path(ending)).unwrap());
        assert!(ids.lines().count() > 40);
        for (text, ids) in texts.split("\n__ggml_vocab_test__\n").zip(ids.lines()) {
            let expected: Vec<Token> = ids.split_whitespace().map(|id| id.parse().unwrap()).collect();
            assert_eq!(
                (tokenizer.encode_fragment(text).unwrap(), tokenizer.decode(&expected)),
                (expected, text.into()),
                "{name}"
            );
        }
        let opening = |text| tokenizer.encode_text(text).unwrap().iter().filter(|&&id| id == 1).count();
        assert_eq!([opening("Hello"), opening("<s>Hello")], [usize::from(name == "llama-spm"); 2]);
    }
}
