//! A model's files.

pub(crate) mod config;
mod family;
mod folder;
mod gguf;
mod hub;
mod weights;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

pub use self::config::Config;
pub use self::hub::model_folder;
pub(crate) use self::weights::{Role, Weights};
use crate::text::{Template, Templates};
use crate::{Format, LoadError, Progress, Sampling, TemplateMode, Token, Tokenizer};

/// Tokens that end a turn in every model that has them, though checkpoints do not always declare them.
const END_TOKEN_TEXTS: [&str; 9] = [
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|end|>",
    "<end_of_turn>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<｜end▁of▁sentence｜>",
];

/// A model on disk, with its small files read.
#[derive(Clone)]
pub struct Checkpoint {
    name: String,
    revision: Option<String>,
    /// `None` for GGUF.
    folder: Option<PathBuf>,
    contents: Contents,
}

#[derive(Clone)]
struct Contents {
    config: Config,
    sampling: DeclaredSampling,
    text: TextSettings,
    weight_files: Vec<PathBuf>,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct DeclaredSampling {
    temperature: Option<f32>,
    top_k: Option<usize>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    repetition_penalty: Option<f32>,
    /// Only GGUF declares it.
    #[serde(skip)]
    repeat_window: Option<usize>,
}

#[derive(Clone)]
struct TextSettings {
    template: Option<String>,
    /// The template named `tool_use`.
    tool_template: Option<String>,
    /// `bos_token` and the like, as text.
    special_tokens: Map<String, Value>,
    /// Those that the checkpoint declares by id.
    end_tokens: BTreeSet<Token>,
}

impl Checkpoint {
    /// Opens a folder, a GGUF file, or a model of the Hugging Face hub, as `owner/repo` or `owner/repo:QUANTISATION`.
    /// That is downloaded unless it is cached.
    pub fn open(model: &str, revision: Option<&str>, progress: &Progress) -> Result<Self, LoadError> {
        let not_found = |reason: &str| LoadError::NotFound { model: model.into(), reason: reason.into() };
        let is_gguf = |path: &Path| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"));
        let (path, revision) = match (Path::new(model), revision) {
            (path, Some(_)) if path.exists() => return Err(not_found("only a model of the hub has revisions")),
            (path, _) if path.join(folder::CONFIG).is_file() || (path.is_file() && is_gguf(path)) => {
                (path.to_owned(), None)
            }
            (path, _) if path.is_dir() => return Err(not_found("the folder has no config.json")),
            (path, _) if path.is_file() => {
                return Err(not_found("give a .gguf file, or the folder that holds config.json"));
            }
            (path, _) if is_gguf(path) => return Err(not_found("there is no such file")),
            _ => hub::fetch(model, revision, progress).map(|(path, commit)| (path, Some(commit)))?,
        };
        let contents = if path.is_dir() { folder::read(&path) } else { gguf::read(&path) }?;
        Ok(Self { name: model.into(), revision, folder: path.is_dir().then_some(path), contents })
    }

    /// Whether it is a model of the hub that [`Checkpoint::open`] would have to download.
    pub fn is_absent(model: &str, revision: Option<&str>) -> bool {
        !Path::new(model).exists() && hub::is_absent(model, revision)
    }

    /// The hub id or the path, as it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The hub commit.
    pub fn revision(&self) -> Option<&str> {
        self.revision.as_deref()
    }

    /// The precision that it runs at, unless another is asked for.
    pub fn stored_format(&self) -> Result<Format, LoadError> {
        Ok(Weights::open(self)?.stored_format())
    }

    pub fn config(&self) -> &Config {
        &self.contents.config
    }

    pub(crate) fn default_sampling(&self) -> Sampling {
        let (declared, usual) = (self.contents.sampling, Sampling::default());
        Sampling {
            temperature: declared.temperature.unwrap_or(usual.temperature),
            top_k: declared.top_k.unwrap_or(usual.top_k),
            top_p: declared.top_p.unwrap_or(usual.top_p),
            min_p: declared.min_p.unwrap_or(usual.min_p),
            repeat_penalty: declared.repetition_penalty.unwrap_or(usual.repeat_penalty),
            repeat_window: declared.repeat_window,
            ..usual
        }
    }

    fn weight_files(&self) -> &[PathBuf] {
        &self.contents.weight_files
    }

    /// The files of the weights, the config and the tokenizer.
    pub fn files(&self) -> Vec<PathBuf> {
        let small =
            self.folder.iter().flat_map(|folder| [folder::CONFIG, folder::TOKENIZER].map(|file| folder.join(file)));
        self.weight_files().iter().cloned().chain(small).collect()
    }

    /// The tokenizer, in the format of `tokenizer.json`.
    pub fn tokenizer_json(&self) -> Result<String, LoadError> {
        match &self.folder {
            Some(folder) => folder::read_text(&folder.join(folder::TOKENIZER)),
            None => gguf::with_header(&self.weight_files()[0], gguf::tokenizer::to_json),
        }
    }

    pub fn tokenizer(&self, mode: TemplateMode) -> Result<Tokenizer, LoadError> {
        let path = self
            .folder
            .as_ref()
            .map_or_else(|| self.weight_files()[0].clone(), |folder| folder.join(folder::TOKENIZER));
        self.contents.text.tokenizer(&self.tokenizer_json()?, &path, mode)
    }

    /// The source of the default chat template that a mode uses. Stores are bound to it, so it must not change for
    /// a checkpoint that an earlier release could open.
    pub fn template(&self, mode: TemplateMode) -> Option<&str> {
        self.contents.text.template(mode)
    }
}

impl TextSettings {
    fn template(&self, mode: TemplateMode) -> Option<&str> {
        self.template.as_deref().filter(|_| mode != TemplateMode::Off)
    }

    fn tokenizer(&self, json: &str, path: &Path, mode: TemplateMode) -> Result<Tokenizer, LoadError> {
        let inner = tokenizers::from_str(json).map_err(|error| LoadError::file(path, error))?;
        let mut end_tokens = self.end_tokens.clone();
        end_tokens.extend(
            self.special_tokens.get("eos_token").and_then(Value::as_str).and_then(|text| inner.token_to_id(text)),
        );
        // The declared tokens come first, because the first end token is used wherever one must be chosen.
        let recognized = END_TOKEN_TEXTS.iter().filter_map(|text| inner.token_to_id(text));
        let end_tokens = end_tokens.iter().copied().chain(recognized.filter(|id| !end_tokens.contains(id))).collect();
        let compile = |source: &str| Template::new(source.into(), self.special_tokens.clone());
        let templates = Templates {
            mode,
            default: self.template(mode).map(compile).transpose()?,
            tool_use: self.tool_template.as_deref().filter(|_| mode != TemplateMode::Off).map(compile),
        };
        Tokenizer::new(inner, templates, end_tokens)
    }
}

impl Tokenizer {
    /// The tokenizer of a GGUF file, which need hold no weights.
    pub fn from_gguf(path: &Path) -> Result<Self, LoadError> {
        gguf::with_header(path, |header| {
            gguf::tokenizer::settings(header).tokenizer(&gguf::tokenizer::to_json(header)?, path, TemplateMode::Auto)
        })
    }
}
