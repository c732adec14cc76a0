//! ster's artifact: JSON with a unit direction for each layer, whose margin stands for its length.

use std::collections::BTreeMap;

use posology_engine::{Direction, Layer, TemplateMode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::control::reject_ablation;
use super::import::{MODE_KEY, is_ablation};
use super::{Imported, Measured, Provenance, Vector, VectorLayer};
use crate::Binding;

const SCHEMA_VERSION: u32 = 1;
/// ster needs a text where Posology may have none.
const UNKNOWN: &str = "unknown";
/// ster needs scores too. This key says that they only carry the lengths.
const UNMEASURED_KEY: &str = "unmeasured";

#[derive(Serialize, Deserialize)]
struct Artifact {
    schema_version: u32,
    product: Option<String>,
    model: Option<String>,
    model_revision: Option<String>,
    precision: Option<String>,
    chat_template: Option<String>,
    trait_name: Option<String>,
    method: Option<String>,
    hidden_size: usize,
    vectors: Vec<Entry>,
    /// ster allows only strings as its values.
    #[serde(default)]
    metadata: Map<String, Value>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    layer: Layer,
    values: Vec<f32>,
    train_margin: Option<f64>,
    train_accuracy: Option<f64>,
}

pub(super) fn read(text: &str) -> Result<Imported, String> {
    let file: Artifact = serde_json::from_str(text).map_err(|error| format!("it is not ster's artifact: {error}"))?;
    if file.schema_version != SCHEMA_VERSION {
        return Err(format!("its schema_version is {}, and {SCHEMA_VERSION} is read", file.schema_version));
    }
    let metadata = |key: &str| file.metadata.get(key).and_then(Value::as_str);
    let (mut layers, mut without_length) = (BTreeMap::new(), Vec::new());
    for Entry { layer, values, train_margin, train_accuracy } in file.vectors {
        if values.len() != file.hidden_size {
            return Err(format!("layer {layer} has {} values, and hidden_size is {}", values.len(), file.hidden_size));
        }
        let (direction, norm) =
            Direction::normalise(&values).ok_or_else(|| format!("layer {layer} is zero or not finite"))?;
        let length = train_margin.filter(|&margin| margin > 0.0).unwrap_or_else(|| {
            without_length.push(layer.to_string());
            norm
        });
        let measured = match metadata(UNMEASURED_KEY) {
            Some(_) => Measured::default(),
            None => Measured { train_margin, train_accuracy, ..Measured::default() },
        };
        if layers.insert(layer, VectorLayer { direction, length, measured }).is_some() {
            return Err(format!("it has two directions for layer {layer}"));
        }
    }

    let known = |text: Option<String>| text.filter(|text| !text.is_empty() && text != UNKNOWN);
    let provenance = Provenance {
        thinking: None,
        trait_name: known(file.trait_name),
        method: known(file.method),
        read: metadata("read").and_then(keyword),
        pairs: metadata("pairs").and_then(|pairs| pairs.parse().ok()),
        binding: known(file.model).map(|model| match metadata("binding") {
            Some(sha256) => Binding { model, sha256: sha256.into() },
            None => Binding::by_name(model),
        }),
        model_revision: file.model_revision,
        precision: file.precision.as_deref().and_then(keyword),
        chat_template: file.chat_template.as_deref().and_then(|status| match status {
            "applied" | "absent" => Some(TemplateMode::Auto),
            mode => keyword(mode),
        }),
        selection: metadata("selection").map(String::from),
        ablation: is_ablation(metadata(MODE_KEY))?,
    };
    let notes = (!without_length.is_empty()).then(|| {
        format!(
            "with no positive train_margin, the length is that of the values at layer {}",
            without_length.join(", ")
        )
    });
    Ok(Imported { vector: Vector::new(layers, provenance)?, notes: notes.into_iter().collect() })
}

fn keyword<T: DeserializeOwned>(word: &str) -> Option<T> {
    serde_json::from_value(word.into()).ok()
}

pub(super) fn write(vector: &Vector, notes: &mut Vec<String>) -> Result<Vec<u8>, String> {
    reject_ablation(vector, "ster")?;
    let provenance = &vector.provenance;
    let scores = |layer: &VectorLayer| layer.measured.train_margin.zip(layer.measured.train_accuracy);
    let is_measured = vector.layers.values().all(|layer| scores(layer).is_some());
    let entry = |(&layer, stored): (&Layer, &VectorLayer)| {
        let (margin, accuracy) = scores(stored).filter(|_| is_measured).unwrap_or((stored.length, 0.0));
        let values = stored.direction.values().into();
        Entry { layer, values, train_margin: Some(margin), train_accuracy: Some(accuracy) }
    };
    let keeps_length =
        |layer: &VectorLayer| scores(layer).is_some_and(|(margin, _)| (margin / layer.length - 1.0).abs() < 1e-6);
    if !is_measured {
        notes
            .push("the vector has no training scores, so train_margin holds its length and train_accuracy is 0".into());
    } else if !vector.layers.values().all(keeps_length) {
        notes.push("the vector's length is not its train_margin, and this format has no other place for it".into());
    }

    let metadata = [
        ("selection", json!(provenance.selection)),
        ("binding", json!(provenance.binding.as_ref().filter(|binding| binding.is_hashed()).map(|b| &b.sha256))),
        ("read", json!(provenance.read)),
        ("pairs", json!(provenance.pairs.map(|pairs| pairs.to_string()))),
        (UNMEASURED_KEY, json!((!is_measured).then_some("true"))),
    ];
    let text = |text: Option<&String>| Some(text.map_or(UNKNOWN, String::as_str).into());
    let artifact = Artifact {
        schema_version: SCHEMA_VERSION,
        // ster opens nothing else.
        product: Some("ster".into()),
        model: text(provenance.binding.as_ref().map(|binding| &binding.model)),
        model_revision: provenance.model_revision.clone(),
        precision: provenance.precision.map(|precision| precision.to_string()),
        chat_template: (provenance.chat_template)
            .map(|mode| if mode == TemplateMode::Off { "off" } else { "applied" }.into()),
        trait_name: text(provenance.trait_name.as_ref()),
        method: text(provenance.method.as_ref()),
        hidden_size: vector.width(),
        vectors: vector.layers.iter().map(entry).collect(),
        metadata: metadata.into_iter().filter(|(_, value)| !value.is_null()).map(|(k, v)| (k.into(), v)).collect(),
    };
    serde_json::to_string(&artifact).map(|json| (json + "\n").into()).map_err(|error| error.to_string())
}
