//! Keeping a push within a budget of KL.

use serde::Serialize;

use super::controls::places;
use super::{Mode, Plan, Positions};
use crate::axis::{curvature, neutral_texts};
use crate::error::require;
use crate::push::Push;
use crate::variants::Variant;
use crate::{Lab, Result};

/// Vectors that are no calibrated axes get their K on first use, from pushes of this alpha.
const MEASURED_ALPHA: f64 = 0.5;
/// That takes a pass for each two of them.
const MAX_MEASURED: usize = 8;

/// What a budget did. Costs are in nats a token, as ½·dᵀKd predicts them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, utoipa::ToSchema)]
pub struct Budget {
    pub nats: f64,
    /// Of the push as it was asked for, and as it was applied.
    pub asked_nats: f64,
    pub applied_nats: f64,
    /// Every strength was multiplied by this.
    pub factor: f64,
}

impl Lab {
    pub(super) fn keep_to_budget(&self, plans: &mut [Plan], nats: f64) -> Result<Budget> {
        let mut pushing: Vec<_> = plans.iter_mut().filter(|plan| plan.applied.strength() != 0.0).collect();
        for Plan { applied, .. } in pushing.iter().map(|plan| &**plan) {
            require!(
                matches!(applied.mode, Mode::Add | Mode::Adaptive) && applied.positions == Positions::Response,
                "budget_nats can price only what is added to the response, and {} is steered otherwise",
                applied.name
            );
        }
        let asked_nats = self.price(&pushing.iter().map(|plan| &**plan).collect::<Vec<_>>())?;
        require!(asked_nats.is_finite(), "a strength is too large to price");
        let factor = curvature::shrinkage(asked_nats, nats);
        for plan in pushing.iter_mut().filter(|_| factor < 1.0) {
            let note = format!("its strength was multiplied by {factor:.3}, to keep to the budget");
            self.restrengthen(plan, plan.applied.strength() * factor, note)?;
        }
        Ok(Budget { nats, asked_nats, applied_nats: asked_nats * factor * factor, factor })
    }

    fn price(&self, plans: &[&Plan]) -> Result<f64> {
        let hashes: Vec<_> = plans.iter().map(|plan| &plan.applied.sha256).collect();
        let profile = self.store.profile()?;
        let mut matrices = profile
            .axis_runs
            .iter()
            .rev()
            .flat_map(|run| [(&run.vectors, &run.raw_curvature), (&run.composites, &run.curvature)]);
        let Some((places, k)) = matrices.find_map(|(known, k)| Some((places(known, &hashes)?, k))) else {
            return self.price_by_measuring(plans);
        };
        let mut push = vec![0.0; k.len()];
        for (Plan { applied, .. }, place) in plans.iter().zip(places) {
            let asset = self.store.asset(&applied.name, &applied.sha256)?;
            push[place] += applied.lengths[0] / asset.vector.at(applied.layers[0])?.length;
        }
        Ok(curvature::cost(k, &push))
    }

    fn price_by_measuring(&self, plans: &[&Plan]) -> Result<f64> {
        require!(
            plans.len() <= MAX_MEASURED,
            "budget_nats takes up to {MAX_MEASURED} vectors, unless all are calibrated axes"
        );
        if plans.is_empty() {
            return Ok(0.0);
        }
        let (mut units, mut push, mut keys) = (Vec::<Variant>::new(), Vec::new(), Vec::new());
        for plan @ Plan { applied, interventions, .. } in plans {
            let size = self.alpha_equivalent(plan)? / MEASURED_ALPHA;
            let layers = interventions.iter().zip(&applied.lengths);
            units.push(
                layers
                    .map(|(i, length)| Push { layer: i.layer, direction: i.direction.clone(), length: length / size })
                    .collect(),
            );
            push.push(size);
            let alpha_units = applied.layers.iter().map(|&layer| self.alpha_unit(layer, &mut Vec::new()));
            let alpha_units = alpha_units.collect::<Result<Vec<_>>>()?;
            keys.push((&applied.sha256, &applied.layers, alpha_units, applied.strength() < 0.0));
        }
        let (texts, precision) = (neutral_texts(), self.engine.precision());
        let measure = || {
            let effects =
                self.effects("Pricing the push", &self.encode_replies_of(&texts)?, &curvature::variants(&units), &[])?;
            Ok(curvature::values(&curvature::estimate(&effects.steered, units.len(), 1.0)))
        };
        let inputs = (precision, &texts, MEASURED_ALPHA, &keys);
        let k = self.in_turn(&format!("curvature {keys:?}"), || self.store.memo("curvature", &inputs, measure))?;
        Ok(curvature::cost(&k, &push))
    }
}
