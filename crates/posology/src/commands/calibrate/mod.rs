//! `posology calibrate`

mod slurm;

use anyhow::{Result, ensure};
use clap::Args;
use posology_lab::profile::Means;
use posology_lab::{Concept, Effort, Judge, Name, Protocol, Shard, Stage, Store, Subject, SubjectOptions};

use self::slurm::Sharding;
use super::judges::JudgeArgs;
use super::keyword;
use crate::cluster::run::Run;
use crate::cluster::{ClusterArgs, Forwarded};
use crate::model::ModelArgs;
use crate::{ConditionFailed, Misuse, terminal};

const MOST_JUDGES: usize = 16;

/// Measure where to steer a concept, how strongly, and what each dose takes
///
/// Finished work is saved as it goes, so a run can be stopped, and a second run does only what is missing. It exits
/// with 3 if the judge can measure none of the concepts.
#[derive(Args)]
#[command(after_help = "Example:\n  \
    posology calibrate formality --precision q8_0\n  \
    posology generate Hello --steer formality:dose=60\n  \
    posology calibrate --effort full --slurm --shards 8 --partition requeue --cpus 16")]
pub struct Calibrate {
    /// Built-in names, TOML files, trait files (.json) or bare names [default: all that are built in]
    #[arg(value_name = "CONCEPT")]
    concepts: Vec<String>,
    #[command(flatten)]
    study: Forwarded<Study>,
    /// Only print each concept as a TOML file, with what it leaves out filled in
    #[arg(long, requires = "concepts", conflicts_with = "slurm")]
    print_concept: bool,
    /// Print the whole profile
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: Forwarded<ModelArgs>,
    #[command(flatten)]
    sharding: Forwarded<Sharding>,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Args)]
struct Study {
    /// The last stage to run
    #[arg(long, value_name = "intrinsic|sweep|dose|all", default_value = "all", value_parser = keyword::<Stage>)]
    stage: Stage,
    /// How many replies are sampled; full takes about three times as long
    #[arg(long, value_name = "quick|full", default_value = "quick", value_parser = keyword::<Effort>)]
    effort: Effort,
    /// The longest reply that is judged; time grows with it [default: as last time, or 40]
    #[arg(long, value_name = "N")]
    reply_tokens: Option<usize>,
    /// Sweep up to this strength, while the text holds [default: as last time, or 2]
    #[arg(long, value_name = "ALPHA")]
    max_alpha: Option<f64>,
    /// What doses are measured for; prompt is a control [default: vector, and flow if the controller has learned the concept]
    #[arg(long, value_name = "vector|flow|prompt", value_delimiter = ',', value_parser = keyword::<Means>)]
    means: Vec<Means>,
    #[command(flatten)]
    judges: JudgeArgs,
    /// Calibrate this vector of the store against the concept
    #[arg(long, value_name = "NAME", requires = "concepts")]
    vector: Option<Name>,
    /// As a control, fit CONCEPT-shuffled with half of the labels swapped
    #[arg(long, conflicts_with = "vector")]
    shuffle_labels: bool,
    /// Fit a concept's own vector, even if you gave its name to another
    #[arg(long)]
    force: bool,
    /// Give up a fuller calibration that was made with another precision, judge, concept or length of reply
    #[arg(long)]
    replace: bool,
}

impl Study {
    fn has_only_vectors(&self) -> bool {
        self.means.iter().all(|&means| means == Means::Vector)
    }

    fn protocol<'a>(&'a self, judges: &'a [Judge]) -> Protocol<'a> {
        let Self { ref means, stage, effort, reply_tokens, max_alpha, replace, .. } = *self;
        Protocol { stage, effort, means, judges, reply_tokens, max_alpha, replace }
    }
}

impl Calibrate {
    pub fn run(self) -> Result<()> {
        let Study { judges, vector, stage, shuffle_labels, reply_tokens, max_alpha, .. } = &*self.study;
        Protocol::check_reach(*reply_tokens, *max_alpha).map_err(|error| Misuse(error.to_string()))?;
        ensure!(
            vector.is_none() || self.concepts.len() == 1,
            Misuse("--vector is calibrated against one concept".into())
        );
        judges.check(MOST_JUDGES)?;
        let is_of_vectors = *stage != Stage::Dose || vector.is_some() || *shuffle_labels;
        ensure!(
            !is_of_vectors || self.study.has_only_vectors(),
            Misuse("--stage, --vector and --shuffle-labels apply only to --means vector".into())
        );
        if self.sharding.slurm {
            return self.run_on_slurm();
        }
        ensure!(self.cluster == ClusterArgs::default(), Misuse("the flags for a cluster need --slurm".into()));
        if let Some(folder) = &self.sharding.run {
            return self.run_shard(&Run::at(folder.clone()));
        }
        let (store, subjects) = self.subjects()?;
        if self.print_concept {
            return Ok(subjects.iter().try_for_each(|subject| terminal::print(subject.concept.to_toml()))?);
        }
        let measurable = self.calibrate(&subjects, None)?;
        self.conclude(&store, &subjects, measurable)
    }

    /// Returns how many subjects the judge can measure.
    fn calibrate(&self, subjects: &[Subject], shard: Option<Shard>) -> Result<usize> {
        let (lab, mut measurable) = (self.model.open_to_measure()?, 0);
        let judges = self.study.judges.open(&lab, &self.model)?;
        lab.calibrate(subjects, &self.study.protocol(&judges), shard, |name, finding| {
            measurable += usize::from(finding.is_measurable());
            terminal::note(format_args!("{name}: {}", terminal::headline(&finding)));
        })?;
        Ok(measurable)
    }

    fn conclude(&self, store: &Store, subjects: &[Subject], measurable: usize) -> Result<()> {
        let mut profile = store.current_profile()?;
        if self.json {
            terminal::print_json(&profile)?;
        } else {
            let is_asked = |name: &Name| subjects.iter().any(|subject| subject.name == *name);
            profile.concepts.retain(|name, _| is_asked(name));
            profile.flows.retain(|name, _| is_asked(name));
            profile.prompts.retain(|name, _| is_asked(name));
            terminal::print(terminal::profile_table(&profile))?;
        }
        let refusal = "the judge did not put the poles' own replies in order, so nothing was measured with it, \
                       and any earlier curve is kept";
        ensure!(measurable > 0 || self.study.stage == Stage::Intrinsic, ConditionFailed(refusal.into()));
        Ok(())
    }

    fn subjects(&self) -> Result<(Store, Vec<Subject>)> {
        let store = if self.print_concept { self.model.find_store()? } else { self.model.open_store()?.1 };
        let Study { vector, shuffle_labels, force, .. } = &*self.study;
        let options = SubjectOptions { vector: vector.clone(), shuffle_labels: *shuffle_labels, force: *force };
        let all: Vec<_> = Concept::built_in_names().map(|name| name.to_string()).collect();
        let subjects = subjects(if self.concepts.is_empty() { &all } else { &self.concepts }, &options, &store)?;
        for Subject { name, concept_name, .. } in &subjects {
            ensure!(
                name == concept_name || self.study.has_only_vectors(),
                "{name} is a vector, and has only --means vector; for the others, calibrate {concept_name}"
            );
        }
        Ok((store, subjects))
    }
}

pub(super) fn subjects(concepts: &[String], options: &SubjectOptions, store: &Store) -> Result<Vec<Subject>> {
    let mut subjects: Vec<Subject> = Vec::new();
    for concept in concepts {
        let subject = Subject::new(concept, options, store)?;
        ensure!(subjects.iter().all(|other| other.name != subject.name), "{} is given twice", subject.name);
        let (name, file) = (&subject.concept_name, format!("{concept}.toml"));
        if subject.is_generic {
            terminal::note(format_args!(
                "note: no concept is named {name}, so it gets generic poles; written ones, in a TOML file, work better"
            ));
        }
        if Concept::read(file.as_ref()).is_ok_and(|(_, written)| written != subject.concept) {
            terminal::note(format_args!(
                "note: {file} differs from the {name} that is used; give the file to use that"
            ));
        }
        subjects.push(subject);
    }
    Ok(subjects)
}
