//! The flags of every command that loads a model.

use std::num::NonZero;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use posology_engine::{Checkpoint, Device, Format, Options, TemplateMode};
use posology_lab::{Lab, LabOptions, ServedDoses, Store, VectorSpec};

use crate::terminal;

pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-360M-Instruct";
/// Enough for the prompts of one concept, under the neutral system message and each pole's.
const MEASURING_TOKENS: usize = 8192;

#[derive(Args, Clone)]
#[command(next_help_heading = "Model")]
pub struct ModelArgs {
    /// A hub id, owner/repo:Q4_K_M, a folder or a .gguf file [default: that of --store, or HuggingFaceTB/SmolLM2-360M-Instruct]
    #[arg(long, env = "POSOLOGY_MODEL")]
    pub model: Option<String>,
    /// A branch, tag or commit on the hub; a branch or tag is checked for updates [default: the cached model, or main]
    #[arg(long)]
    pub revision: Option<String>,
    /// auto is the CPU, and cuda is cuda:0, the first visible NVIDIA GPU
    #[arg(long, value_name = "auto|cpu|cuda|cuda:N", default_value = "auto", value_parser = parse_device)]
    device: Device,
    /// How the weights are held; auto keeps them as stored, and q8_0 is the fastest [default: that at which the doses to
    /// serve were calibrated, or else auto]
    #[arg(long, value_enum, env = "POSOLOGY_PRECISION")]
    precision: Option<Precision>,
    /// [default: one for each core]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Whether messages go through the model's chat template
    #[arg(long, value_name = "auto|off", default_value = "auto")]
    chat_template: String,
    /// Whether a thinking model thinks first [default: as its template has it, and off in measurements]
    #[arg(long, value_name = "on|off", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    thinking: Option<bool>,
    /// Where vectors and measurements are kept [default: the model's folder under POSOLOGY_HOME]
    #[arg(long, value_name = "DIR")]
    pub store: Option<PathBuf>,
}

fn parse_device(name: &str) -> Result<Device, &'static str> {
    match name {
        "auto" | "cpu" => Ok(Device::Cpu),
        "cuda" => Ok(Device::Cuda(0)),
        _ => {
            let index = name.strip_prefix("cuda:").and_then(|index| index.parse().ok());
            index.map(Device::Cuda).ok_or("expected auto, cpu, cuda, or cuda:N with a GPU's index")
        }
    }
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Precision {
    #[default]
    Auto,
    F32,
    F16,
    Bf16,
    #[value(name = "q8_0")]
    Q8_0,
}

impl ModelArgs {
    /// The model that was asked for, or else that of the store that was, or else the default.
    pub fn name(&self) -> Result<String> {
        let asked = self.model.clone().filter(|model| !model.is_empty());
        let of_store = self.lone_store()?.map(|store| store.binding().model.clone());
        Ok(asked.or(of_store).unwrap_or(DEFAULT_MODEL.into()))
    }

    /// A store that is given with no model.
    fn lone_store(&self) -> Result<Option<Store>> {
        let root = self.store.clone().filter(|_| self.model.as_deref().is_none_or(str::is_empty));
        Ok(root.map(Store::open_as_bound).transpose()?.flatten())
    }

    pub fn options(&self) -> Result<LabOptions> {
        let precision = match self.precision.unwrap_or_default() {
            Precision::Auto => None,
            Precision::F32 => Some(Format::F32),
            Precision::F16 => Some(Format::F16),
            Precision::Bf16 => Some(Format::Bf16),
            Precision::Q8_0 => Some(Format::Q8_0),
        };
        let template = match self.chat_template.as_str() {
            "auto" => TemplateMode::Auto,
            "off" => TemplateMode::Off,
            mode => bail!("unknown chat template mode {mode:?}; expected auto or off"),
        };
        let threads = self.threads.and_then(|threads| NonZero::new(threads.into()));
        Ok(LabOptions {
            revision: self.revision.clone(),
            engine: Options {
                limits: self.device.limits(),
                device: self.device.clone(),
                precision,
                threads,
                template,
                thinking: self.thinking,
                ..Options::default()
            },
            store: self.store.clone(),
            progress: terminal::progress(),
            ..LabOptions::default()
        })
    }

    /// As [`ModelArgs::options`], at the precision at which `doses` were calibrated unless one is given.
    pub fn build_serving_options(&self, doses: ServedDoses) -> Result<LabOptions> {
        Ok(LabOptions { doses: if self.precision.is_none() { doses } else { ServedDoses::None }, ..self.options()? })
    }

    /// For steering with `specs`, at the precision at which their doses were calibrated unless one is given.
    pub fn open_to_steer(&self, specs: &[VectorSpec]) -> Result<Lab> {
        Ok(Lab::open(&self.name()?, self.build_serving_options(ServedDoses::Requested(specs.into()))?)?)
    }

    /// The model's files and its store, without loading the weights.
    pub fn open_store(&self) -> Result<(Checkpoint, Store)> {
        Ok(self.options()?.open_store(&self.name()?)?)
    }

    /// The store, for a command that adds nothing to it, so that no model is downloaded. A store that is given with no
    /// model stands for itself.
    pub fn find_store(&self) -> Result<Store> {
        let store = self.lone_store()?.map_or_else(|| anyhow::Ok(self.options()?.find_store(&self.name()?)?), Ok)?;
        if self.store.is_some() && !store.exists() {
            terminal::note(format_args!("note: {} holds no store", store.root().display()));
        }
        Ok(store)
    }

    /// For measurements, which go over the same prompts again and again.
    pub fn build_measuring_options(&self) -> Result<LabOptions> {
        let mut options = self.options()?;
        options.engine.limits.idle_tokens = options.engine.limits.idle_tokens.max(MEASURING_TOKENS);
        options.engine.shares_gpu = true;
        Ok(options)
    }

    pub fn open_to_measure(&self) -> Result<Lab> {
        Ok(Lab::open(&self.name()?, self.build_measuring_options()?)?)
    }

    /// Such a model is likely to answer a chat with nothing, or to go on with the message.
    pub fn note_missing_template(&self, lab: &Lab) {
        if self.chat_template == "auto" && lab.engine().tokenizer().template().is_none() {
            terminal::note("note: the model has no chat template, so messages are given to it as plain text");
        }
    }

    pub fn open(&self) -> Result<Lab> {
        Ok(Lab::open(&self.name()?, self.options()?)?)
    }
}
