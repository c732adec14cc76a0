//! llama.cpp's control vector: a GGUF file with a tensor `direction.L` for each layer, which a scale of 1 adds.

use posology_engine::Layer;
use posology_engine::gguf::{ALIGNMENT, Gguf, MAGIC};

use super::array::{Float, Storage};
use super::import::{MODE_KEY, is_ablation};
use super::{ImportHints, Imported, Provenance, Vector, tensors};

const ARCHITECTURE: &str = "controlvector";
/// Holds [`Provenance`] as JSON.
const PROVENANCE_KEY: &str = "posology.provenance";
const VERSION: u32 = 3;
const U32_VALUE: u32 = 4;
const TEXT_VALUE: u32 = 8;
const F32_TENSOR: u32 = 0;

pub(super) fn read(bytes: &[u8], hints: &ImportHints) -> Result<Imported, String> {
    let file = Gguf::parse(bytes).map_err(|error| error.to_string())?;
    if let Some(other) = file.text("general.architecture").filter(|&name| name != ARCHITECTURE) {
        return Err(format!("it is no control vector: its architecture is {other:?}"));
    }
    let mut provenance: Provenance = serde_json::from_str(file.text(PROVENANCE_KEY).unwrap_or("{}"))
        .map_err(|error| format!("{PROVENANCE_KEY}: {error}"))?;
    provenance.method = provenance.method.or(file.text("controlvector.method").map(String::from));
    provenance.ablation = is_ablation(file.metadata.get(MODE_KEY).map(|mode| mode.as_text().unwrap_or("not text")))?;

    let mut found = Vec::new();
    for tensor in &file.tensors {
        let storage = Float::named(tensor.encoding.name).map(|float| Storage::little_endian(tensor.data, float));
        found.push((tensor.name.into(), storage.map(|storage| storage.whole(&tensor.shape, false)).transpose()?));
    }
    tensors::to_vector(&found, provenance, hints)
}

/// Rejects an ablation for a format whose `reader` adds every direction, whatever the metadata says.
pub(super) fn reject_ablation(vector: &Vector, reader: &str) -> Result<(), String> {
    if vector.provenance.ablation {
        return Err(format!(
            "the vector is an ablation, and {reader} would add its direction instead of removing it; write \
             .safetensors, or export NAME:mode=add,scale=1 for a vector that is meant to be added"
        ));
    }
    Ok(())
}

pub(super) fn write(vector: &Vector, notes: &mut Vec<String>) -> Result<Vec<u8>, String> {
    reject_ablation(vector, "llama.cpp")?;
    let (layers, provenance) = (vector.layers.range(Layer(1)..), &vector.provenance);
    let count = layers.clone().count();
    if count == 0 {
        return Err("the vector has only layer 0, which llama.cpp cannot steer; write .safetensors".into());
    } else if count < vector.layers.len() {
        notes.push("layer 0 was left out, since llama.cpp refuses direction.0".into());
    }
    let json = serde_json::to_string(provenance).map_err(|error| error.to_string())?;
    let model = provenance.binding.as_ref().map_or("unknown", |binding| &binding.model);
    let mut texts = vec![("general.architecture", ARCHITECTURE), ("controlvector.model_hint", model)];
    if *provenance != Provenance::default() {
        texts.push((PROVENANCE_KEY, &json));
    }

    let size = |size: usize| (size as u64).to_le_bytes();
    let text = |text: &str| [&size(text.len()), text.as_bytes()].concat();
    let mut header = [&MAGIC[..], &VERSION.to_le_bytes(), &size(count), &size(texts.len() + 1)].concat();
    for (key, value) in texts {
        header.extend([text(key), TEXT_VALUE.to_le_bytes().into(), text(value)].concat());
    }
    header.extend(text("controlvector.layer_count"));
    header.extend([U32_VALUE, count as u32].map(u32::to_le_bytes).concat());
    let mut data = Vec::new();
    for (layer, stored) in layers {
        header.extend(text(&format!("direction.{layer}")));
        let dimensions = 1_u32.to_le_bytes();
        header.extend([&dimensions[..], &size(vector.width()), &F32_TENSOR.to_le_bytes(), &size(data.len())].concat());
        if !(stored.length as f32).is_normal() {
            return Err(format!("the length of layer {layer}, {:e}, does not fit in f32", stored.length));
        }
        let scaled = stored.direction.values().iter().map(|&value| (f64::from(value) * stored.length) as f32);
        data.extend(scaled.flat_map(f32::to_le_bytes));
        data.resize(data.len().next_multiple_of(ALIGNMENT), 0);
    }
    header.resize(header.len().next_multiple_of(ALIGNMENT), 0);
    Ok([header, data].concat())
}
