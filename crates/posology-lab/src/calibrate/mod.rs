//! Calibration: which layer, how strong, and whether a reader can tell.
//!
//! The procedure is a pure function of its inputs. All sampling and judging is done in saved units, so running it again
//! repeats only the arithmetic, and a run that was killed ends as an unbroken one would. Units are claimed before they
//! are done, so several processes divide them.

mod adaptive;
mod bench;
mod controls;
mod divide;
mod dose;
mod effort;
mod examples;
mod intrinsic;
mod means;
mod protocol;
mod replies;
mod shard;
mod side_effects;
mod study;
mod subject;
mod sweep;
mod trials;
mod window;

pub(crate) use self::bench::{Bench, mean_logprob};
use self::effort::Plan;
pub use self::protocol::Protocol;
pub(crate) use self::replies::{BLOCK, Condition, Reply};
use self::shard::Rota;
pub use self::shard::{Shard, ShardEvent};
use self::study::Study;
use self::subject::Source;
pub use self::subject::{Subject, SubjectOptions};
pub(crate) use self::trials::{Panel, p_eff};
use crate::error::require;
use crate::profile::{Dosing, Means};
use crate::{Calibration, Lab, Name, Result};

const SIGNS: [f64; 2] = [-1.0, 1.0];

/// What was measured of one subject by one means.
pub enum Finding<'a> {
    Vector(&'a Calibration),
    Other(Means, &'a Dosing),
}

impl Finding<'_> {
    /// Whether the deciding judge passed its check.
    pub fn is_measurable(&self) -> bool {
        match self {
            Self::Vector(calibration) => calibration.judges[0].passed,
            Self::Other(_, dosing) => dosing.judge.passed,
        }
    }
}

impl Lab {
    /// Calibrates each subject, saves what is found in the profile, and tells `done`.
    ///
    /// A `shard` also returns only once all is done, by itself or by the others.
    pub fn calibrate(
        &self,
        subjects: &[Subject],
        protocol: &Protocol,
        shard: Option<Shard>,
        mut done: impl FnMut(&Name, Finding),
    ) -> Result<()> {
        let Protocol { stage, effort, judges, .. } = *protocol;
        require!(!judges.is_empty(), "there is no judge");
        protocol.check(&self.store, subjects, self.engine.precision())?;
        let (subjects, others) = (protocol.vectors(subjects), protocol.other_means(&self.store, subjects)?);
        let flows = others.iter().any(|&(_, means)| means == Means::Flow);
        let controller = flows.then(|| self.store.required_controller()).transpose()?;
        let (plan, tasks) = (Plan::of(effort), subjects.len() + others.len());
        self.profile_with_scale()?;
        let bench = Bench::new(self, shard.map(|shard| Rota::new(shard, tasks, plan.units(stage))))?;

        // Every probe is found first, so that each sweep can say how far it moved the others.
        let opened = bench.each_subject(subjects.len(), |index| self.open_study(&bench, &subjects[index], protocol))?;
        let gauges = self.gauges(subjects, &opened, &judges[0])?;
        let requests: usize = opened.iter().map(|opening| opening.requests()).sum();
        bench.begin("Calibrating".into(), requests + others.len() * plan.dosing_requests());
        bench.each_subject(tasks, |task| {
            if let Some(subject) = subjects.get(task) {
                let calibration = self.finish_study(&bench, subject, &opened[task], judges, &gauges)?;
                done(&subject.name, Finding::Vector(&calibration));
            } else {
                let (subject, means) = others[task - subjects.len()];
                let controller = controller.as_deref().filter(|_| means == Means::Flow);
                done(
                    &subject.name,
                    Finding::Other(means, &self.calibrate_means(&bench, subject, controller, protocol)?),
                );
            }
            bench.rota.iter().for_each(|rota| rota.advance(1.0));
            Ok(())
        })?;
        Ok(())
    }
}
