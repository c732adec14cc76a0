//! A checkpoint as llama.cpp saves it: one GGUF file, or several numbered ones.

mod config;
pub(super) mod tokenizer;

use std::path::{Path, PathBuf};

use posology_compute::{Dtype, Quant};

use super::weights::{Element, Entry, map_file};
use super::{Contents, DeclaredSampling};
use crate::LoadError;
use crate::gguf::{Gguf, Value};

/// Runs `read` on a file's header.
pub(super) fn with_header<T>(path: &Path, read: impl FnOnce(&Gguf) -> Result<T, LoadError>) -> Result<T, LoadError> {
    read(&Gguf::parse(&map_file(path)?).map_err(|error| LoadError::file(path, error))?)
}

/// All parts of the model that `name` is one of: `NAME-00001-of-00003.gguf` and so on.
pub(super) fn parts(name: &str) -> Vec<String> {
    let numbered = name.strip_suffix(".gguf").and_then(|stem| {
        let (rest, count) = stem.rsplit_once("-of-").filter(|(_, count)| count.len() == 5)?;
        Some((rest.rsplit_once('-')?.0, count.parse::<u16>().ok().filter(|&count| count > 0)?))
    });
    numbered.map_or_else(
        || vec![name.into()],
        |(stem, count)| (1..=count).map(|part| format!("{stem}-{part:05}-of-{count:05}.gguf")).collect(),
    )
}

pub(super) fn read(path: &Path) -> Result<Contents, LoadError> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let weight_files: Vec<PathBuf> = parts(&name).iter().map(|part| path.with_file_name(part)).collect();
    let maps: Vec<_> = weight_files.iter().map(|path| map_file(path)).collect::<Result<_, _>>()?;
    let parse = |(path, bytes): (&PathBuf, _)| Gguf::parse(bytes).map_err(|error| LoadError::file(path, error));
    let headers: Vec<_> =
        weight_files.iter().zip(maps.iter().map(|map| &map[..])).map(parse).collect::<Result<_, _>>()?;
    let first = &headers[0];
    if let Some(count) =
        first.metadata.get("split.count").and_then(Value::as_size).filter(|&count| count > headers.len())
    {
        return Err(LoadError::file(
            path,
            format!("it is one of {count} parts; keep their names, which end in -0000N-of-{count:05}.gguf"),
        ));
    }
    let declared = |key: &str| number(first, &format!("general.sampling.{key}"));
    let sampling = DeclaredSampling {
        temperature: declared("temp"),
        top_k: declared("top_k").map(|k| k as usize),
        top_p: declared("top_p"),
        min_p: declared("min_p"),
        repetition_penalty: declared("penalty_repeat"),
        repeat_window: declared("penalty_last_n").filter(|&window| window >= 0.0).map(|window| window as usize),
    };
    let config = config::read(first, &headers.iter().flat_map(|header| &header.tensors).collect::<Vec<_>>())?;
    Ok(Contents { config, sampling, text: tokenizer::settings(first), weight_files })
}

fn number(header: &Gguf, key: &str) -> Option<f32> {
    match *header.metadata.get(key)? {
        Value::Float(value) => Some(value as f32),
        other => other.as_size().map(|value| value as f32),
    }
}

fn array<'a>(header: &Gguf<'a>, key: &str) -> Option<crate::gguf::Array<'a>> {
    if let Value::Array(array) = header.metadata.get(key)? { Some(*array) } else { None }
}

fn dtype(encoding: &str) -> Option<Dtype> {
    match encoding {
        "F32" => Some(Dtype::F32),
        "F16" => Some(Dtype::F16),
        "BF16" => Some(Dtype::Bf16),
        other => Quant::named(other).map(Dtype::Quant),
    }
}

/// The tensors in one file.
pub(super) fn index(bytes: &[u8], file: usize) -> Result<Vec<(String, Entry)>, String> {
    let entry = |tensor: crate::gguf::Tensor| {
        let start = tensor.data.as_ptr().addr() - bytes.as_ptr().addr();
        let element =
            dtype(tensor.encoding.name).map_or_else(|| Element::Other(tensor.encoding.name.into()), Element::Weight);
        (
            tensor.name.replace("token_embd_norm", "output_norm"),
            Entry::new(file, start..start + tensor.data.len(), element, tensor.shape),
        )
    };
    Ok(Gguf::parse(bytes).map_err(|error| error.to_string())?.tensors.into_iter().map(entry).collect())
}
