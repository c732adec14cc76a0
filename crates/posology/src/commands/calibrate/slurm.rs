//! `posology calibrate --slurm`, and the shards that it starts.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use posology_lab::{Shard, Subject};

use super::Calibrate;
use crate::cluster::array::{self, Array};
use crate::cluster::run::Run;
use crate::cluster::{JobScript, ssh};
use crate::commands::judges::JUDGE_KEY;
use crate::terminal;

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub(super) struct Sharding {
    /// Divide the work among SLURM jobs. Ctrl-C leaves them running, and the same command attaches to them again
    #[arg(long, group = "sharded")]
    pub(super) slurm: bool,
    /// How many jobs
    #[arg(long, value_name = "N", default_value_t = 4, requires = "sharded")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1000))]
    shards: u16,
    /// Submit the jobs, and do not wait for them
    #[arg(long, requires = "slurm")]
    detach: bool,
    /// Cancel this calibration's jobs. Their finished work is kept
    #[arg(long, requires = "slurm", conflicts_with = "detach")]
    cancel: bool,
    /// Run for a Posology at the other end of ssh, whose flags are whole, and which has gone when stdin ends
    #[arg(long, hide = true, requires = "slurm")]
    relayed: bool,
    /// Be a shard of the run in this folder
    #[arg(long, hide = true, group = "sharded")]
    pub(super) run: Option<PathBuf>,
    #[arg(long, hide = true, default_value_t = 0, requires = "run")]
    shard: usize,
}

impl Calibrate {
    pub(super) fn run_on_slurm(&self) -> Result<()> {
        let Sharding { shards, detach, cancel, relayed, .. } = *self.sharding;
        let settings = if relayed { self.cluster.flags.clone() } else { self.cluster.settings()? };
        let study = self.study.words(&[]);
        let script = JobScript::shards(&settings, shards, &[&study[..], &self.model.words(&["--store"])].concat())?;
        if self.cluster.dry_run {
            return Ok(terminal::print(script)?);
        }
        if let Some(host) = &settings.ssh {
            let mut words = vec!["calibrate".into(), "--relayed".into()];
            words.extend([study, self.model.words(&[]), self.sharding.words(&[]), settings.words()].concat());
            words.extend(self.json.then(|| "--json".into()).into_iter().chain(["--".into()]));
            words.extend(self.concepts.iter().cloned());
            // The other end has said all that there is to say.
            std::process::exit(ssh::run_there(host, &settings, &words, JUDGE_KEY)?);
        }

        // Bad input is refused, and models are downloaded, once and before the wait in the queue.
        array::check_slurm_is_present()?;
        let (store, subjects) = self.subjects()?;
        // Shards are given only the concepts and the flags.
        let is_implied = |subject: &&Subject| subject.name != subject.concept_name;
        if let Some(Subject { name, concept_name, .. }) =
            subjects.iter().find(is_implied).filter(|_| self.study.vector.is_none() && !self.study.shuffle_labels)
        {
            bail!("under --slurm, ask for {name} as `{concept_name} --vector {name}`");
        }
        self.study.judges.fetch()?;
        let decisive = [study, self.model.words(&["--model", "--revision", "--store", "--threads", "--device"])];
        let run = Run::open(&store, &subjects, &decisive.concat())?;
        let array = Array::new(&run, &script);
        if cancel {
            return array.cancel();
        }
        let precision = self.model.options()?.engine.precision;
        let precision = precision.map_or_else(|| anyhow::Ok(self.model.open_store()?.0.stored_format()?), Ok)?;
        self.study.protocol(&[]).check(&store, &subjects, precision)?;
        if detach { array.start(&store) } else { array.finish(&store, relayed) }?;
        run.measurable().map_or(Ok(()), |measurable| self.conclude(&store, &subjects, measurable))
    }

    pub(super) fn run_shard(&self, run: &Run) -> Result<()> {
        if run.measurable().is_some() {
            return Ok(());
        }
        let (store, subjects) = self.subjects()?;
        let (index, count) = (self.sharding.shard, self.sharding.shards.into());
        let shard = Shard { index, count, report: &|event| run.hear(index, event) };
        run.finish(&store, self.calibrate(&subjects, Some(shard))?)
    }
}
