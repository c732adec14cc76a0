//! Choosing a layer and a method on held-out pairs.

use std::num::NonZero;

use posology_engine::Layer;
use serde::{Deserialize, Serialize, Serializer};

use super::find_unseen_pairs;
use crate::encoding::spaced_pairs;
use crate::error::require;
use crate::push::Push;
use crate::stats::Estimate;
use crate::{Lab, Method, PairSet, Provenance, Result, Separation, Training, Vector};

/// The KL a token at which candidates are compared by their steering, in nats: felt, and far from breaking the text.
const STEERING_KL: f64 = 0.05;
/// The fitting pairs on which each candidate's push is set to that KL.
const KL_PAIRS: usize = 3;
const KL_ROUNDS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rank {
    /// By accuracy, then margin. Margin grows with depth, so this favours layers that read well.
    Accuracy,
    /// By the change in log P(positive) - log P(negative), at equal KL.
    Steering,
}

/// The last pairs of a set, in file order, are held out.
#[derive(Clone, Debug, Serialize)]
pub struct Holdout {
    pub fit_pairs: usize,
    /// The number of pairs that candidates are ranked on.
    pub holdout_pairs: usize,
    pub fraction: f64,
    /// The number of held-out pairs that are not ranked on, because they repeat other pairs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeated_pairs: Option<NonZero<usize>>,
    /// The indices in the set of the pairs that are ranked on, in ascending order.
    #[serde(skip)]
    ranked_indices: Vec<usize>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Selection {
    pub holdout: Holdout,
    /// By layer, then by method.
    pub candidates: Vec<Candidate>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Candidate {
    pub layer: Layer,
    pub method: Method,
    #[serde(flatten, serialize_with = "without_intervals")]
    pub holdout: Separation,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holdout_log_odds_shift: Option<Estimate>,
    /// The length that was pushed for that shift.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steering_length: Option<f64>,
    pub selected: bool,
}

/// ster's JSON has no place for them.
fn without_intervals<S: Serializer>(scores: &Separation, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map([
        ("holdout_accuracy", Some(scores.accuracy.value)),
        ("holdout_margin", Some(scores.margin.value)),
        ("holdout_effect_size", scores.effect_size.map(|size| size.value)),
    ])
}

impl Holdout {
    pub fn new(fraction: f64, set: &PairSet) -> Result<Self> {
        let pairs = set.pairs.len();
        require!(fraction > 0.0 && fraction < 1.0, "the held-out fraction must be above zero and below one");
        let holdout_pairs = (fraction * pairs as f64).round() as usize;
        let fit_pairs = pairs - holdout_pairs;
        require!(
            fit_pairs > 0 && holdout_pairs > 0,
            "a held-out fraction of {fraction} over {pairs} contrastive pairs leaves {fit_pairs} pairs to fit and \
             {holdout_pairs} to rank on; both need at least one"
        );
        let (fitting, held_out) = set.pairs.split_at(fit_pairs);
        let ranked_indices: Vec<_> =
            find_unseen_pairs(fitting, held_out)?.into_iter().map(|index| fit_pairs + index).collect();
        let repeated_pairs = NonZero::new(holdout_pairs - ranked_indices.len());
        Ok(Self { fit_pairs, holdout_pairs: ranked_indices.len(), fraction, repeated_pairs, ranked_indices })
    }
}

impl Lab {
    /// Ranks every method at every layer of `training`, and refits the winner on all pairs. `on_read` is called
    /// between reading and fitting.
    pub fn optimize(
        &self,
        set: &PairSet,
        training: &Training,
        fraction: f64,
        rank: Rank,
        on_read: impl FnOnce(),
    ) -> Result<(Vector, Selection)> {
        let holdout = Holdout::new(fraction, set)?;
        let (reads, provenance) = self.read_for_training(set, training)?;
        on_read();
        let search: Vec<_> = reads
            .layers
            .iter()
            .flat_map(|&layer| [Method::Caa, Method::Pca, Method::Logistic].map(|method| (layer, method)))
            .collect();
        let fitted = self.in_parallel(&search, |&(layer, method)| {
            let (direction, length) = reads.sample(layer, |pair| pair < holdout.fit_pairs).fit(method, 0)?;
            let scores =
                reads.sample(layer, |pair| holdout.ranked_indices.binary_search(&pair).is_ok()).separation(&direction);
            let candidate = Candidate {
                layer,
                method,
                holdout: scores,
                holdout_log_odds_shift: None,
                steering_length: None,
                selected: false,
            };
            Ok((candidate, Push { layer, direction, length }))
        })?;
        let (mut candidates, pushes): (Vec<_>, Vec<_>) = fitted.into_iter().unzip();
        if rank == Rank::Steering {
            self.measure_steering(set, &holdout, pushes, &mut candidates)?;
        }

        let merit = |c: &Candidate| {
            (c.holdout_log_odds_shift.map_or(c.holdout.accuracy.value, |shift| shift.value), c.holdout.margin.value)
        };
        let count = candidates.len();
        let winner = candidates.iter_mut().reduce(|best, other| if merit(other) > merit(best) { other } else { best });
        let winner = winner.ok_or_else(|| crate::Error::Invalid("no layer is selected".into()))?;
        winner.selected = true;
        let (held, all) = (holdout.holdout_pairs, set.pairs.len());
        let selection =
            Some(format!("chosen over {count} candidates on a {held}-pair holdout, then refitted on all {all} pairs"));
        let refit = Training { method: winner.method, ..Training::default() };
        let vector = self.fit_vector(&reads, &[winner.layer], &refit, Provenance { selection, ..provenance })?;
        Ok((vector, Selection { holdout, candidates }))
    }

    fn measure_steering(
        &self,
        set: &PairSet,
        holdout: &Holdout,
        mut pushes: Vec<Push>,
        candidates: &mut [Candidate],
    ) -> Result<()> {
        let texts = self.encode_pairs_as_replies(set)?;
        let fitting = &texts[..2 * holdout.fit_pairs];
        let held_out: Vec<_> =
            holdout.ranked_indices.iter().flat_map(|index| &texts[2 * index..][..2]).cloned().collect();
        let (sample, profile) = (spaced_pairs(fitting, KL_PAIRS), self.profile_with_scale()?);
        pushes.iter_mut().for_each(|push| push.length = profile.unit_length(push.layer).unwrap_or(push.length) / 2.0);
        for round in 1..=KL_ROUNDS {
            let variants: Vec<_> = pushes.iter().map(|push| vec![push.clone()]).collect();
            let divergences =
                self.divergences(&format!("Equalising KL, round {round} of {KL_ROUNDS}"), &sample, &variants)?;
            for (push, divergence) in pushes.iter_mut().zip(divergences) {
                // KL grows with the square of a small push.
                push.length *= (STEERING_KL / divergence.value).sqrt().clamp(0.1, 10.0);
            }
        }
        let shifts = self.log_odds_shifts("Steering the holdout", &held_out, &pushes)?;
        for ((candidate, push), shifts) in candidates.iter_mut().zip(pushes).zip(shifts) {
            (candidate.holdout_log_odds_shift, candidate.steering_length) =
                (Some(Estimate::mean(&shifts)), Some(push.length));
        }
        Ok(())
    }
}
