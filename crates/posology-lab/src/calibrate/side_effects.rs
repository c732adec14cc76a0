//! How far steering one concept moves the others.

use std::collections::BTreeMap;

use posology_engine::Probe;

use super::Study;
use super::replies::Condition;
use super::trials::p_eff;
use crate::profile::Window;
use crate::{Concept, Estimate, Name, Result};

/// All probes are read in one pass, but each concept that is judged takes passes of its own.
const JUDGED: usize = 3;

/// What measures one concept in any reply.
pub(super) struct Gauge {
    pub(super) probe: Probe,
    /// Between its poles' cosines.
    pub(super) distance: f64,
    /// If the judge is known to measure it.
    pub(super) judged: Option<Concept>,
}

impl Study<'_> {
    /// Reads every other probe at the recommended alpha, and has the judge look at the concepts that moved most.
    pub(super) fn add_side_effects(&self, window: &mut Window, gauges: &BTreeMap<Name, Gauge>) -> Result<()> {
        let others: Vec<_> = gauges.iter().filter(|(name, gauge)| *name != self.name && gauge.distance > 0.0).collect();
        if others.is_empty() {
            return Ok(());
        }
        let (steered, blocks) = (self.at(window.recommended)?, 0..self.plan.control_blocks);
        let plain = Condition::plain(steered.questions);
        let replies = self.panel.write(&[(&steered, blocks.clone()), (&plain, blocks.clone())])?;
        let probes: Vec<_> = others.iter().map(|(_, gauge)| gauge.probe.clone()).collect();
        let read = self.read_probes(&replies, &probes, None)?;
        let pairs = read.iter().zip(&read[read.len() / 2..]);
        for (index, (name, gauge)) in others.iter().enumerate() {
            let moved: Vec<_> =
                pairs.clone().map(|(a, b)| 100.0 * (a[index][0] - b[index][0]) / gauge.distance).collect();
            window.side_effects.insert(Name::clone(name), Estimate::mean(&moved));
        }

        let mut judged: Vec<_> =
            others.iter().filter_map(|&(name, gauge)| Some((name, gauge.judged.as_ref()?))).collect();
        let size = |name: &Name| window.side_effects[name].value.abs();
        judged.sort_by(|(a, _), (b, _)| size(b).total_cmp(&size(a)));
        for (name, concept) in judged.into_iter().take(JUDGED) {
            let trials = self.panel.about(concept).compare(&[(&steered, blocks.clone())])?;
            window.judged_side_effects.extend(p_eff(&trials[0], 1.0).map(|more| (name.clone(), more)));
        }
        Ok(())
    }
}
