//! A GGUF file's tokenizer, written as the `tokenizer.json` that means the same.

use std::collections::HashMap;

use serde_json::{Map, Value as Json, json};

use super::array;
use crate::checkpoint::{END_TOKEN_TEXTS, TextSettings};
use crate::gguf::{Gguf, Value};
use crate::{LoadError, Token};

/// Token types.
const UNKNOWN: usize = 2;
const CONTROL: usize = 3;
const USER_DEFINED: usize = 4;
/// The added tokens of Phi-3 that keep the whitespace after them.
const PHI3_UNSTRIPPED_TOKENS: [&str; 3] = ["<unk>", "<s>", "<|endoftext|>"];

const CONTRACTIONS: &str = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const LEAD: &str = r"[^\r\n\p{L}\p{N}]?";
const UPPER: &str = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]";
const LOWER: &str = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]";
const SPACES: &str = r"\s*[\r\n]+|\s+(?!\S)|\s+";

/// Each token's text and type. An end token is a control token, whatever type the file gives it.
fn vocabulary<'a>(header: &Gguf<'a>) -> Vec<(&'a str, usize)> {
    let kinds =
        array(header, "tokenizer.ggml.token_type").into_iter().flatten().map(|kind| kind.as_size().unwrap_or(1));
    let texts =
        array(header, "tokenizer.ggml.tokens").into_iter().flatten().map(|token| token.as_text().unwrap_or_default());
    let tokens = texts.zip(kinds.chain(std::iter::repeat(1)));
    tokens.map(|(text, kind)| (text, if END_TOKEN_TEXTS.contains(&text) { CONTROL } else { kind })).collect()
}

fn special_id(header: &Gguf, role: &str) -> Option<usize> {
    header.metadata.get(&*format!("tokenizer.ggml.{role}_token_id"))?.as_size()
}

pub(in crate::checkpoint) fn settings(header: &Gguf) -> TextSettings {
    let tokens = vocabulary(header);
    let roles = [("bos_token", "bos"), ("eos_token", "eos"), ("unk_token", "unknown"), ("pad_token", "padding")];
    let named =
        |(variable, role): (&str, &str)| Some((variable.into(), tokens.get(special_id(header, role)?)?.0.into()));
    let declared =
        ["eos", "eot", "eom"].into_iter().filter_map(|role| special_id(header, role)).filter(|&id| id < tokens.len());
    TextSettings {
        template: header.text("tokenizer.chat_template").map(String::from),
        tool_template: header.text("tokenizer.chat_template.tool_use").map(String::from),
        special_tokens: roles.into_iter().filter_map(named).collect(),
        end_tokens: declared.map(|id| id as Token).collect(),
    }
}

pub(in crate::checkpoint) fn to_json(header: &Gguf) -> Result<String, LoadError> {
    let tokens = vocabulary(header);
    let flag = |key: &str, usual: bool| {
        header.metadata.get(&*format!("tokenizer.ggml.{key}")).map_or(usual, |value| *value == Value::Bool(true))
    };
    let (mut json, usually_adds_bos) = match header.text("tokenizer.ggml.model").unwrap_or_default() {
        "gpt2" => byte_level(header)?,
        "llama" => (sentence_piece(header, &tokens, flag("add_space_prefix", true)), true),
        other => {
            return Err(LoadError::Unsupported(format!(
                "its tokenizer model is {other:?}, and \"gpt2\" and \"llama\" can run"
            )));
        }
    };
    json["version"] = "1.0".into();
    // In reverse, so that a text which occurs twice has its first id.
    json["model"]["vocab"] = Json::Object(
        tokens.iter().enumerate().rev().map(|(id, token)| (token.0.into(), id.into())).collect::<Map<_, _>>(),
    );
    // The format has no flag for this, so llama.cpp goes by the model's name.
    let name = header.text("general.name").unwrap_or_default().to_lowercase();
    let is_phi3 = name.contains("phi-3") || name.contains("phi3");
    let added = tokens.iter().enumerate().filter(|(_, token)| matches!(token.1, UNKNOWN | CONTROL | USER_DEFINED));
    let entry = |(id, &(text, kind)): (usize, &(&str, usize))| {
        let strips_whitespace = is_phi3 && !PHI3_UNSTRIPPED_TOKENS.contains(&text);
        json!({"id": id, "content": text, "special": kind != USER_DEFINED, "single_word": false, "lstrip": false, "rstrip": strips_whitespace, "normalized": false})
    };
    json["added_tokens"] = added.map(entry).collect();
    if let Some(id) =
        special_id(header, "bos").filter(|&id| id < tokens.len() && flag("add_bos_token", usually_adds_bos))
    {
        let [bos, a, b] = [("SpecialToken", tokens[id].0), ("Sequence", "A"), ("Sequence", "B")]
            .map(|(kind, id)| json!({kind: {"id": id, "type_id": 0}}));
        let special = json!({tokens[id].0: {"id": tokens[id].0, "ids": [id], "tokens": [tokens[id].0]}});
        json["post_processor"] = json!({"type": "TemplateProcessing", "single": [bos, a], "pair": [bos, a, bos, b], "special_tokens": special});
    }
    Ok(json.to_string())
}

/// Byte-level BPE, and whether such a tokenizer usually adds BOS. The file only names how text is split.
fn byte_level(header: &Gguf) -> Result<(Json, bool), LoadError> {
    let split = |pattern: String| json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
    let words = |digits: &str| {
        split(format!(r"{CONTRACTIONS}|{LEAD}\p{{L}}+|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"))
    };
    let cased = |tail: &str, digits: &str| {
        split(format!(
            r"{LEAD}{UPPER}*{LOWER}+{tail}|{LEAD}{UPPER}+{LOWER}*{tail}|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}"
        ))
    };
    let name = header.text("tokenizer.ggml.pre").unwrap_or("default");
    // The first split, whether GPT-2's pattern follows it, and whether a word that is a token is never merged.
    let (first, gpt2_pattern, whole_words) = match name {
        "gpt-2" => (None, true, false),
        "smollm" => (Some(json!({"type": "Digits", "individual_digits": true})), true, false),
        "llama-bpe" | "llama3" | "llama-v3" | "lfm2" => (Some(words("{1,3}")), false, true),
        "qwen2" | "deepseek-r1-qwen" => (Some(words("")), false, false),
        "tekken" => (Some(cased("", "")), false, true),
        "gpt-4o" => (Some(cased(&format!("{CONTRACTIONS}?"), "{1,3}")), false, false),
        _ => return Err(LoadError::Unsupported(format!("its pre-tokenizer, {name:?}, is not known"))),
    };
    let bytes =
        json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": gpt2_pattern});
    let merges: Vec<_> = array(header, "tokenizer.ggml.merges")
        .into_iter()
        .flatten()
        .filter_map(|merge| merge.as_text()?.split_once(' '))
        .collect();
    let json = json!({
        "normalizer": name.contains("qwen").then(|| json!({"type": "NFC"})),
        "pre_tokenizer": first.map_or(bytes.clone(), |first| json!({"type": "Sequence", "pretokenizers": [first, bytes]})),
        "decoder": bytes,
        "model": {"type": "BPE", "merges": merges, "ignore_merges": whole_words},
    });
    Ok((json, whole_words))
}

/// SentencePiece joins the two neighbours that make the token of highest score, which is BPE with merges in that order.
fn sentence_piece(header: &Gguf, tokens: &[(&str, usize)], adds_space: bool) -> Json {
    let ids: HashMap<&str, usize> = tokens.iter().enumerate().map(|(id, token)| (token.0, id)).collect();
    let scores = array(header, "tokenizer.ggml.scores")
        .into_iter()
        .flatten()
        .map(|score| if let Value::Float(score) = score { score } else { 0.0 });
    let mut merges = Vec::new();
    for (&(text, _), score) in tokens.iter().zip(scores) {
        let cuts = text.char_indices().rev().map(|(at, _)| text.split_at(at));
        merges.extend(
            cuts.filter(|(left, right)| ids.contains_key(left) && ids.contains_key(right)).map(|pair| (score, pair)),
        );
    }
    // Runs of spaces all have one score. There the longest left part goes first, as joining from the left gives.
    merges.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.0.len().cmp(&a.1.0.len())));
    let replace = |from: &str, to: &str| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
    let mut normalizers = Vec::from_iter(adds_space.then(|| json!({"type": "Prepend", "prepend": "▁"})));
    normalizers.push(replace(" ", "▁"));
    let mut decoders = vec![replace("▁", " "), json!({"type": "ByteFallback"}), json!({"type": "Fuse"})];
    decoders.extend(adds_space.then(|| json!({"type": "Strip", "content": " ", "start": 1, "stop": 0})));
    let unknown = tokens.iter().find(|token| token.1 == UNKNOWN).map(|token| token.0);
    json!({
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": {"type": "BPE", "merges": merges.iter().map(|merge| merge.1).collect::<Vec<_>>(), "byte_fallback": true, "fuse_unk": true, "unk_token": unknown},
    })
}
