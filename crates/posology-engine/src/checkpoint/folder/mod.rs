//! A checkpoint as transformers saves it: a folder of JSON and safetensors files.

pub(super) mod awq;
pub(super) mod config;

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::Path;

use posology_compute::Dtype;
use safetensors::SafeTensors;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::weights::{Element, Entry};
use super::{Contents, DeclaredSampling, TextSettings};
use crate::{LoadError, Token};

pub(super) const CONFIG: &str = "config.json";
pub(super) const GENERATION_CONFIG: &str = "generation_config.json";
pub(super) const TOKENIZER: &str = "tokenizer.json";
pub(super) const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub(super) const TEMPLATE: &str = "chat_template.jinja";
pub(super) const TOOL_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";
pub(super) const SPECIAL_TOKENS_MAP: &str = "special_tokens_map.json";
pub(super) const WEIGHTS: &str = "model.safetensors";
pub(super) const WEIGHTS_INDEX: &str = "model.safetensors.index.json";

pub(super) fn read(folder: &Path) -> Result<Contents, LoadError> {
    let config = config::read(&folder.join(CONFIG))?;
    let generation: Value = read_optional_json(&folder.join(GENERATION_CONFIG))?;
    let sampling = Option::<DeclaredSampling>::deserialize(&generation)
        .map_err(|error| LoadError::file(&folder.join(GENERATION_CONFIG), error))?;
    let settings: Map<String, Value> = read_optional_json(&folder.join(TOKENIZER_CONFIG))?;
    // As in transformers, a template file takes precedence over the templates in the tokenizer's config.
    let configured = settings.get("chat_template").filter(|_| !folder.join(TEMPLATE).exists());
    let read_template = |file: &str, name: &str| {
        if folder.join(file).exists() {
            read_text(&folder.join(file)).map(Some)
        } else {
            Ok(configured.and_then(|templates| find_template(templates, name)))
        }
    };
    let stored: Value = read_json(&folder.join(CONFIG))?;
    let text = TextSettings {
        template: read_template(TEMPLATE, "default")?,
        tool_template: read_template(TOOL_TEMPLATE, "tool_use")?,
        special_tokens: merge_special_tokens(&settings, &read_optional_json(&folder.join(SPECIAL_TOKENS_MAP))?),
        end_tokens: [&generation, &stored].into_iter().flat_map(|file| token_ids(&file["eos_token_id"])).collect(),
    };
    let weight_files = weight_names(folder)?.iter().map(|name| folder.join(name)).collect();
    Ok(Contents { config, sampling: sampling.unwrap_or_default(), text, weight_files })
}

/// `templates` is the default template's source, or a list of objects with `name` and `template`.
fn find_template(templates: &Value, name: &str) -> Option<String> {
    let source = match templates {
        Value::Array(named) => &named.iter().find(|entry| entry["name"] == name)?["template"],
        single if name == "default" => single,
        _ => return None,
    };
    source.as_str().map(String::from)
}

/// The texts of `bos_token` and the like. As in transformers, special_tokens_map.json overrides only a tokenizer config
/// that has no `added_tokens_decoder`.
fn merge_special_tokens(config: &Map<String, Value>, token_map: &Map<String, Value>) -> Map<String, Value> {
    let files = if config.contains_key("added_tokens_decoder") { [token_map, config] } else { [config, token_map] };
    let mut texts = Map::new();
    for file in files {
        let extra = file.get("extra_special_tokens").and_then(Value::as_object).into_iter().flatten();
        for (key, token) in file.iter().filter(|(key, _)| key.ends_with("_token")).chain(extra) {
            // A token is its text, or an object with the text as `content`.
            match token.get("content").unwrap_or(token) {
                text @ Value::String(_) => texts.insert(key.clone(), text.clone()),
                _ => texts.remove(key),
            };
        }
    }
    texts
}

/// The tensors in one file.
pub(super) fn index(bytes: &[u8], file: usize) -> Result<Vec<(String, Entry)>, String> {
    let truncated = |error| format!("the file is truncated or is not safetensors ({error}); download it again");
    let (header_bytes, header) = SafeTensors::read_metadata(bytes).map_err(truncated)?;
    let entry = |(name, info): (String, &safetensors::tensor::TensorInfo)| {
        let element = match info.dtype {
            safetensors::Dtype::F32 => Element::Weight(Dtype::F32),
            safetensors::Dtype::F16 => Element::Weight(Dtype::F16),
            safetensors::Dtype::BF16 => Element::Weight(Dtype::Bf16),
            other => Element::Other(other.to_string()),
        };
        let [start, end] =
            [info.data_offsets.0, info.data_offsets.1].map(|offset| size_of::<u64>() + header_bytes + offset);
        (name, Entry::new(file, start..end, element, info.shape.clone()))
    };
    Ok(header.tensors().into_iter().map(entry).collect())
}

/// One id, or a list of them.
fn token_ids(value: &Value) -> impl Iterator<Item = Token> {
    let ids = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    ids.iter().filter_map(|id| Token::try_from(id.as_u64()?).ok())
}

/// The one file of weights, or else the shards that the index names.
pub(super) fn weight_names(folder: &Path) -> Result<BTreeSet<String>, LoadError> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: HashMap<String, String>,
    }
    let index = folder.join(WEIGHTS_INDEX);
    if folder.join(WEIGHTS).exists() {
        return Ok([WEIGHTS.into()].into());
    } else if !index.exists() {
        return Err(LoadError::Unsupported(format!("it has neither {WEIGHTS} nor {WEIGHTS_INDEX}")));
    }
    let names: BTreeSet<_> = read_json::<Index>(&index)?.weight_map.into_values().collect();
    match names.iter().find(|name| Path::new(name).file_name() != Some(name.as_ref())) {
        Some(name) => Err(LoadError::file(&index, format!("the shard \"{name}\" is not in the model's folder"))),
        None => Ok(names),
    }
}

pub(super) fn read_text(path: &Path) -> Result<String, LoadError> {
    let mut text = fs::read_to_string(path).map_err(|error| LoadError::file(path, error))?;
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(text)
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, LoadError> {
    serde_json::from_str(&read_text(path)?).map_err(|error| LoadError::file(path, error))
}

fn read_optional_json<T: DeserializeOwned + Default>(path: &Path) -> Result<T, LoadError> {
    if path.exists() { read_json(path) } else { Ok(T::default()) }
}
