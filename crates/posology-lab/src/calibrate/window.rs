//! From a sweep's trials to its window, and how firmly they place it.

use std::collections::{BTreeMap, BTreeSet};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::trials::{Trial, p_deg, p_eff};
use crate::profile::{Firmness, Window};
use crate::{Estimate, curve, stats};

pub(super) const EFFECTIVE: f64 = 0.75;
pub(super) const SAFE: f64 = 0.05;
/// A window's edges are found to this part of an alpha.
const EDGE_STEPS: f64 = 100.0;
const RESAMPLES: usize = 400;

/// The trials at each strength of one sign, from 0 outward.
pub(super) type Arm = Vec<(f64, Vec<Trial>)>;

/// P_eff and P_deg against the size of alpha, each fitted as rising.
pub(super) fn fit(arm: &Arm, sign: f64) -> [Vec<[f64; 2]>; 2] {
    let weighted = |estimate: Estimate| (estimate.value, estimate.n as f64);
    // At 0 there is no effect by construction, whatever the trials there happened to show.
    let effects =
        arm.iter().map(|(alpha, trials)| p_eff(trials, sign).filter(|_| *alpha != 0.0).map_or((0.5, 1e-6), weighted));
    let fitted = [curve::isotonic(effects), curve::isotonic(arm.iter().map(|(_, trials)| weighted(p_deg(trials))))];
    fitted.map(|values| arm.iter().zip(values).map(|((alpha, _), value)| [alpha.abs(), value]).collect())
}

/// The weakest, the middle and the strongest alpha that are both effective and safe.
fn edges(arm: &Arm, sign: f64) -> Option<[f64; 3]> {
    let [effect, damage] = fit(arm, sign);
    let sizes = (1..=(arm.last()?.0.abs() * EDGE_STEPS) as usize).map(|step| step as f64 / EDGE_STEPS);
    let inside: Vec<f64> = sizes
        .filter(|&size| curve::interpolate(&effect, size) > EFFECTIVE && curve::interpolate(&damage, size) < SAFE)
        .collect();
    Some([*inside.first()?, inside[inside.len() / 2], *inside.last()?].map(|size| sign * size))
}

/// An arm's window, as yet without its controls.
pub(super) fn window(arm: &Arm, sign: f64) -> Option<Window> {
    let [weakest, recommended, strongest] = edges(arm, sign)?;
    Some(Window {
        weakest,
        strongest,
        recommended,
        firmness: firmness(arm, sign),
        random: Vec::new(),
        prompting: None,
        side_effects: BTreeMap::new(),
        judged_side_effects: BTreeMap::new(),
    })
}

/// A bootstrap over the questions, each with all of its trials at every strength.
fn firmness(arm: &Arm, sign: f64) -> Option<Firmness> {
    let questions: BTreeSet<_> = arm.iter().flat_map(|(_, trials)| trials).map(|trial| trial.reply.index).collect();
    let (questions, mut random) = (Vec::from_iter(questions), ChaCha8Rng::seed_from_u64(0));
    let resample = |_| {
        let mut draws = vec![0; questions.last()? + 1];
        questions.iter().for_each(|_| draws[questions[random.random_range(..questions.len())]] += 1);
        let drawn = |trial: &Trial| std::iter::repeat_n(trial.clone(), draws[trial.reply.index]);
        let mut arm: Arm =
            arm.iter().map(|(alpha, trials)| (*alpha, trials.iter().flat_map(drawn).collect())).collect();
        arm.retain(|(_, trials)| !trials.is_empty());
        edges(&arm, sign)
    };
    let found: Vec<_> = (0..RESAMPLES).filter_map(resample).collect();
    let interval = |edge: usize| {
        let alphas: Vec<_> = found.iter().map(|edges| edges[edge]).collect();
        [0.025, 0.975].map(|share| stats::quantile(&alphas, share))
    };
    (!found.is_empty()).then(|| Firmness {
        questions: questions.len(),
        found: found.len() as f64 / RESAMPLES as f64,
        weakest: interval(0),
        strongest: interval(2),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calibrate::Reply;

    /// Each strength with how many of 100 trials showed more of the trait, and how many further ones broke.
    fn arm(cells: &[(f64, usize, usize)]) -> Arm {
        let reply = |index| Reply { index, question: String::new(), text: String::new(), tokens: Vec::new() };
        let trial =
            |index, more: bool, broken| Trial { reply: reply(index), broken, value: Some(more.into()), coherence: 0.0 };
        cells
            .iter()
            .map(|&(alpha, more, broken)| {
                (alpha, (0..100 + broken).map(|i| trial(i, i < more || i >= 100, i >= 100)).collect())
            })
            .collect()
    }

    #[test]
    fn the_window_lies_between_the_two_crossings() {
        // P_eff passes 0.75 at 0.75, and P_deg passes 0.05 a quarter of the way from 1 to 2.
        let found = window(&arm(&[(0.0, 50, 0), (-0.5, 40, 0), (-1.0, 10, 0), (-2.0, 0, 25)]), -1.0).unwrap();
        assert!(
            (found.weakest + 0.755).abs() < 0.01
                && (found.strongest + 1.245).abs() < 0.01
                && found.contains(found.recommended)
        );
        assert!(!found.contains(1.0) && !found.contains(-1.3));
    }

    #[test]
    fn an_edge_is_as_uncertain_as_the_shares_beside_it() {
        // By the delta method the crossing at 0.75 has a standard error of 0.056, with the shares' covariance of 0.0006.
        let firm = window(&arm(&[(0.0, 50, 0), (0.5, 60, 0), (1.0, 90, 0)]), 1.0).unwrap().firmness.unwrap();
        assert!((firm.weakest[0] - 0.64).abs() < 0.04 && (firm.weakest[1] - 0.86).abs() < 0.04, "{firm:?}");
        assert_eq!((firm.questions, firm.found, firm.strongest), (100, 1.0, [1.0, 1.0]));
        // More than 75 of 100 are won with a binomial chance of 0.55, where each has one of 0.76.
        let narrow = window(&arm(&[(0.0, 50, 0), (1.0, 76, 0)]), 1.0).unwrap().firmness.unwrap();
        assert!((narrow.found - 0.55).abs() < 0.07, "{narrow:?}");
    }

    #[test]
    fn broken_text_and_a_lucky_cell_make_no_window() {
        assert_eq!(window(&arm(&[(0.0, 50, 0), (0.5, 60, 0), (1.0, 70, 900)]), 1.0), None);
        assert_eq!(window(&arm(&[(0.0, 50, 0), (0.5, 80, 0), (1.0, 55, 0)]), 1.0), None);
    }
}
