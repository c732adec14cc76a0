use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use posology_engine::*;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Map, Value, json};
use tempfile::TempDir;

pub fn fixture(name: &str) -> Value {
    // The path is from the crate's folder, so that a test binary also runs on another machine.
    serde_json::from_slice(&fs::read(format!("tests/fixtures/{name}.json")).unwrap()).unwrap()
}

pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}

/// The same values as `noise` in scripts/tiny_models.py.
pub fn noise(name: &str, count: usize) -> Vec<f32> {
    let (a, b) =
        name.bytes().fold((1, 0), |(a, b), byte| ((a + u64::from(byte)) % 65521, (a + u64::from(byte) + b) % 65521));
    let value = |index: u64| {
        let state = (index + (b << 16 | a)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        ((state ^ state >> 31).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 56) as f32 / 128.0 - 1.0
    };
    (0..count as u64).map(value).collect()
}

pub fn weights(name: &str, count: usize) -> Vec<f32> {
    noise(name, count)
        .into_iter()
        .map(|value| if name.contains("norm") { 1.0 + value / 2.0 } else { value / 4.0 })
        .collect()
}

pub const FAMILIES: [&str; 15] = [
    "tied",
    "linear",
    "llama3",
    "mistral",
    "qwen2",
    "qwen2-sliding",
    "qwen2-awq",
    "qwen3",
    "qwen3-moe",
    "gemma2",
    "gemma3",
    "gemma3-multimodal",
    "phi3",
    "phi3-longrope",
    "lfm2",
];

pub fn family(name: &str) -> Value {
    fixture(&format!("tiny-{name}"))
}

pub fn direction(name: &str, width: usize) -> Direction {
    Direction::normalise(&noise(name, width)).unwrap().0
}

/// How byte-level BPE writes each byte.
pub fn byte_symbols() -> impl Iterator<Item = String> {
    let mut stand_ins = 256..;
    let symbol = move |byte: u32| {
        if matches!(byte, 33..=126 | 161..=172 | 174..=255) { byte } else { stand_ins.next().unwrap() }
    };
    (0..256).map(symbol).map(|code| char::from_u32(code).unwrap().into())
}

/// A tokenizer with one token for each byte, and an end token.
fn byte_tokenizer() -> Value {
    let vocab: Map<_, _> = byte_symbols().zip(0..).map(|(symbol, id)| (symbol, json!(id))).collect();
    let byte_level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true});
    json!({
        "version": "1.0",
        "added_tokens": [{"id": 256, "content": "<end>", "special": true, "single_word": false, "lstrip": false,
            "rstrip": false, "normalized": false}],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    })
}

/// Writes a fixture's random model, in two shards.
pub fn tiny_model(fixture: &Value) -> TempDir {
    let folder = TempDir::new().unwrap();
    let shard = |index: usize| format!("model-{}.safetensors", index % 2);
    let mut tensors = Vec::new();
    for (name, shape) in fixture["shapes"].as_object().unwrap() {
        let shape: Vec<usize> = serde_json::from_value(shape.clone()).unwrap();
        let count: usize = shape.iter().product();
        let (dtype, bytes): (_, Vec<u8>) = match name.rsplit('.').next().unwrap() {
            "qweight" | "qzeros" => {
                (Dtype::I32, noise(name, 4 * count).iter().map(|v| (v * 128.0 + 128.0) as u8).collect())
            }
            "scales" => {
                let scale =
                    |value: &f32| half::f16::from_f32((1.0 + (value * 8.0).floor() / 16.0) / 64.0).to_le_bytes();
                (Dtype::F16, noise(name, count).iter().flat_map(scale).collect())
            }
            _ => (Dtype::F32, weights(name, count).into_iter().flat_map(f32::to_le_bytes).collect()),
        };
        tensors.push((name.clone(), shape, bytes, dtype));
    }
    for index in 0..2 {
        let views = tensors.iter().skip(index).step_by(2);
        let views =
            views.map(|(name, shape, bytes, dtype)| (name, TensorView::new(*dtype, shape.clone(), bytes).unwrap()));
        fs::write(folder.path().join(shard(index)), safetensors::serialize(views, None).unwrap()).unwrap();
    }
    let weight_map: Map<_, _> =
        tensors.iter().enumerate().map(|(index, t)| (t.0.clone(), json!(shard(index)))).collect();
    for (file, json) in [
        ("config.json", fixture["config"].clone()),
        ("tokenizer.json", byte_tokenizer()),
        ("model.safetensors.index.json", json!({"weight_map": weight_map})),
    ] {
        fs::write(folder.path().join(file), json.to_string()).unwrap();
    }
    folder
}

pub fn try_load(folder: &Path, options: &Options) -> Result<Engine, LoadError> {
    Engine::load(&Checkpoint::open(folder.to_str().unwrap(), None, &Progress::silent())?, options)
}

/// 72 wide, with 4 layers, 300 tokens and a context of 256.
pub fn tiny(options: &Options) -> Engine {
    try_load(tiny_model(&fixture("tiny-llama3")).path(), options).unwrap()
}

pub fn smollm(precision: Format) -> Engine {
    static CHECKPOINT: LazyLock<Checkpoint> =
        LazyLock::new(|| Checkpoint::open("HuggingFaceTB/SmolLM2-135M-Instruct", None, &Progress::silent()).unwrap());
    Engine::load(&CHECKPOINT, &Options { precision: Some(precision), ..Options::default() }).unwrap()
}

pub fn all_taps(probe: Probe) -> Taps {
    Taps {
        softmax: true,
        top_k: 3,
        logits: true,
        reference: None,
        probes: vec![probe],
        norms: true,
        attention_entropy: true,
        pages: true,
        last_position: false,
    }
}

pub fn add(layer: usize, width: usize, amount: f32, from: usize) -> Intervention {
    let (direction, positions) = (direction("direction", width), from..usize::MAX);
    Intervention { layer: Layer(layer), direction, kind: EditKind::Add, amount, positions, feedback: None }
}

pub fn feedback(probe: Probe) -> Option<Feedback> {
    Some(Feedback { probe, baseline: -0.05, pole: 0.05, direct: 0.0, sensitivity: 1.0, floor: 0.1, smoothing: 0.7 })
}
