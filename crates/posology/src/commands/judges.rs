//! The flags of every command that has replies judged.

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, ValueEnum};
use posology_engine::{Checkpoint, Device, LoadError, Options};
use posology_lab::{ApiJudge, Judge, Lab, LabOptions};
use posology_server::client::ChatClient;

use crate::model::ModelArgs;
use crate::{Misuse, terminal};

pub(super) const JUDGE_KEY: &str = "POSOLOGY_JUDGE_API_KEY";

#[derive(Args)]
pub(super) struct JudgeArgs {
    /// Who judges replies. `calibrate` takes several: the first decides, and the others are compared with it
    #[arg(long, value_enum, value_delimiter = ',', default_value = "likelihood")]
    judge: Vec<JudgeKind>,
    /// The model of the judge `choice`, or its name at --judge-url
    #[arg(long, value_name = "MODEL")]
    judge_model: Option<String>,
    /// The OpenAI-compatible server of the judge `api`. Its key is POSOLOGY_JUDGE_API_KEY
    #[arg(long, value_name = "URL")]
    judge_url: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum JudgeKind {
    /// The model's own likelihood of a reply under each pole
    Likelihood,
    /// A second local model picks A or B
    Choice,
    /// A model behind an API
    Api,
}

impl JudgeArgs {
    /// Refuses flags that do not go together, or more than `most` judges, before any model is loaded.
    pub(super) fn check(&self, most: usize) -> Result<()> {
        let [choice, api] = [JudgeKind::Choice, JudgeKind::Api].map(|kind| self.judge.contains(&kind));
        ensure!(self.judge.len() <= most, Misuse(format!("give at most {most} --judge")));
        ensure!(self.judge_url.is_some() == api, Misuse("--judge api and --judge-url go together".into()));
        ensure!(self.judge_model.is_some() || !choice, Misuse("--judge choice needs --judge-model".into()));
        ensure!(
            self.judge_model.is_none() || choice || api,
            Misuse("--judge-model needs --judge choice or api".into())
        );
        api.then(|| self.client()).transpose().map(drop)
    }

    /// Downloads the judge's model, if it has one.
    pub(super) fn fetch(&self) -> Result<()> {
        if self.judge.contains(&JudgeKind::Choice) {
            Checkpoint::open(self.model(), None, &terminal::progress()).context("the judge")?;
        }
        Ok(())
    }

    /// There is at least one.
    pub(super) fn open(&self, lab: &Lab, flags: &ModelArgs) -> Result<Vec<Judge>> {
        let open = |kind: &JudgeKind| {
            Ok(match kind {
                JudgeKind::Likelihood => Judge::likelihood(),
                JudgeKind::Choice => Judge::choice(self.open_local_model(lab, flags).context("the judge")?),
                JudgeKind::Api => {
                    let client = self.client()?;
                    let warn: fn(&str) = |warning| terminal::note(format_args!("note: {warning}"));
                    let (name, endpoint) = (client.name(), client.get_endpoint());
                    Judge::api(ApiJudge {
                        name,
                        endpoint,
                        ask: Box::new(move |message| client.ask(message, warn)),
                        warn,
                    })
                }
            })
        };
        self.judge.iter().map(open).collect()
    }

    /// Loads the judge's model with the lab's precision flag: on the lab's GPU if it fits there, and else on its
    /// threads.
    fn open_local_model(&self, lab: &Lab, flags: &ModelArgs) -> Result<Lab> {
        let LabOptions { engine: Options { device, precision, .. }, progress, .. } = flags.options()?;
        let open_on = |device: Device| {
            let engine = Options { limits: device.limits(), device, precision, shares_gpu: true, ..Options::default() };
            Lab::open(self.model(), LabOptions { engine, progress: progress.clone(), ..LabOptions::default() })
        };
        if matches!(device, Device::Cuda(_)) {
            match open_on(device) {
                Err(posology_lab::Error::Load(LoadError::Memory(cause))) => {
                    terminal::note(format_args!("note: the judge runs on the CPU, because on the GPU {cause}"));
                }
                opened => return Ok(opened?),
            }
        }
        Ok(open_on(Device::Sharing(lab.engine().pool().clone()))?)
    }

    fn model(&self) -> &str {
        self.judge_model.as_deref().unwrap_or_default()
    }

    fn client(&self) -> Result<ChatClient> {
        let key = std::env::var(JUDGE_KEY).ok().filter(|key| !key.is_empty());
        ChatClient::new(self.judge_url.as_deref().unwrap_or_default(), self.judge_model.clone(), key)
            .map_err(|problem| anyhow!("--judge-url: {problem}"))
    }
}
