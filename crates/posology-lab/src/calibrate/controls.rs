//! What a window is set beside: random directions, prompting, and other judges.

use posology_engine::{Probe, Request, Taps};
use serde_json::json;

use super::replies::{Block, Condition};
use super::trials::{Panel, p_eff};
use super::{SIGNS, Study};
use crate::baseline::NEUTRAL_SYSTEM;
use crate::fit::random_direction;
use crate::profile::Window;
use crate::push::Push;
use crate::{Estimate, Result, stats};

impl Study<'_> {
    pub(super) fn add_controls(&self, window: &mut Window) -> Result<()> {
        let (alpha, blocks) = (window.recommended, 0..self.plan.control_blocks);
        let (steered, push) = (self.at(alpha)?, self.lab().push(self.vector, self.layer, alpha)?);
        let random = |seed| Push { direction: random_direction(seed, self.layer, self.vector.width()), ..push.clone() };
        let mut conditions: Vec<_> = (0..self.plan.random_directions)
            .map(|seed| Condition::steered(steered.questions, random(seed), "random"))
            .collect();
        conditions.push(self.panel.pole(alpha));
        let mut trials =
            self.panel.compare(&conditions.iter().map(|condition| (condition, blocks.clone())).collect::<Vec<_>>())?;
        window.prompting = trials.pop().and_then(|prompted| p_eff(&prompted, alpha));
        window.random = trials.iter().filter_map(|trials| p_eff(trials, alpha)).collect();
        Ok(())
    }

    /// For each reply and probe, the mean and the variance of the cosine over its tokens, with the text held fixed.
    pub(super) fn read_probes(
        &self,
        blocks: &[Block],
        probes: &[Probe],
        push: Option<&Push>,
    ) -> Result<Vec<Vec<[f64; 2]>>> {
        let bench = self.panel.bench;
        let directions: Vec<_> =
            probes.iter().map(|probe| (probe.layer, hex::encode(probe.direction.digest()))).collect();
        let keys: Vec<_> =
            blocks.iter().map(|block| json!([NEUTRAL_SYSTEM, block, directions, push.map(Push::key)])).collect();
        let request = |reply| {
            let request = bench.scoring(NEUTRAL_SYSTEM, reply)?;
            let interventions =
                push.map(|push| push.after(request.tokens.len() - request.scored)).into_iter().collect();
            Ok(Request { interventions, taps: Taps { probes: probes.to_vec(), ..Taps::default() }, ..request })
        };
        let read: Vec<Vec<_>> = bench.units(
            &self.lab().engine,
            "probes",
            &keys,
            |unit| blocks[unit].iter().map(request).collect(),
            |_, replies| {
                let moments = |reply: &posology_engine::Completion, probe: usize| {
                    let cosines: Vec<f64> = reply.tokens.iter().map(|token| token.probes[probe].into()).collect();
                    [stats::mean(&cosines), stats::standard_deviation(&cosines).powi(2)]
                };
                replies.iter().map(|reply| (0..probes.len()).map(|probe| moments(reply, probe)).collect()).collect()
            },
        )?;
        Ok(read.concat())
    }

    /// How often another judge agrees with the first at an alpha of ±1, on coherent trials where both are sure.
    pub(super) fn agreement(&self, other: &Panel) -> Result<Option<Estimate>> {
        let conditions = [self.at(SIGNS[0])?, self.at(SIGNS[1])?];
        let wanted = conditions.each_ref().map(|condition| (condition, 0..self.plan.sweep_blocks));
        let (first, second) = (self.panel.compare(&wanted)?, other.compare(&wanted)?);
        let both =
            first.iter().flatten().zip(second.iter().flatten()).filter_map(|(a, b)| a.coherent_value().zip(b.value));
        let same: Vec<f64> = both.filter(|&(a, b)| a != 0.5 && b != 0.5).map(|(a, b)| f64::from(a == b)).collect();
        Ok((!same.is_empty()).then(|| Estimate::share(same)))
    }
}
