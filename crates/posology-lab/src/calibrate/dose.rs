//! The curve from strength to mean score, and its one test on held-out questions.

use super::replies::{BLOCK, Condition};
use super::trials::{Panel, Trial, mean_score, p_deg};
use super::{Plan, SIGNS, Study};
use crate::profile::{DoseCurve, DosePoint, HeldOut, Sweep};
use crate::{Result, curve, stats};

pub(super) const TARGETS: [f64; 4] = [20.0, 40.0, 60.0, 80.0];
/// The curve ends where more than this share of replies break.
const INCOHERENT: f64 = 0.25;
/// Further samples are taken on a grid of this step, so that those for one target gather on a few points.
const GRID: f64 = 0.125;
/// Tried beyond the sweep, while the text holds and a target is out of reach.
const FAR_ALPHAS: [f64; 3] = [2.5, 3.0, 4.0];

/// Each alpha, in order, with its number of blocks.
pub(super) type Design = Vec<(f64, usize)>;

fn add_blocks(design: &mut Design, alpha: f64, blocks: usize) {
    match design.iter().position(|&(other, _)| other >= alpha) {
        Some(index) if design[index].0 == alpha => design[index].1 += blocks,
        index => design.insert(index.unwrap_or(design.len()), (alpha, blocks)),
    }
}

impl Study<'_> {
    pub(super) fn dose(&self, sweep: &Sweep) -> Result<Option<DoseCurve>> {
        // The sweep's replies count here too.
        let design = sweep.points.iter().map(|point| (point.alpha, point.p_deg.n / BLOCK)).collect();
        Dial { panel: &self.panel, plan: self.plan, at: &|alpha| self.at(alpha), has_rungs: false }.dose(design)
    }
}

/// Any means of steering whose strength is one signed number.
pub(super) struct Dial<'a, 'c> {
    pub(super) panel: &'a Panel<'c>,
    pub(super) plan: &'a Plan,
    /// Replies to the calibration questions, at a strength.
    pub(super) at: &'a dyn Fn(f64) -> Result<Condition<'c>>,
    /// It has only the whole strengths of its design, and takes the nearest.
    pub(super) has_rungs: bool,
}

impl<'c> Dial<'_, 'c> {
    fn alpha_for(&self, curve: &DoseCurve, dose: f64) -> Option<f64> {
        curve.alpha_for(dose).map(|alpha| if self.has_rungs { alpha.round() + 0.0 } else { alpha })
    }

    pub(super) fn held_out(&self, alpha: f64) -> Result<Condition<'c>> {
        Ok(Condition { questions: &self.panel.concept.questions.held_out, ..(self.at)(alpha)? })
    }

    pub(super) fn dose(&self, mut design: Design) -> Result<Option<DoseCurve>> {
        for far in FAR_ALPHAS.into_iter().filter(|_| !self.has_rungs) {
            let Some(curve) = self.curve(&design)? else { return Ok(None) };
            let ends = [
                (curve.points[0], design[0].0, TARGETS[0]),
                (curve.points[curve.points.len() - 1], design[design.len() - 1].0, TARGETS[3]),
            ];
            for (sign, (end, tried, target)) in SIGNS.into_iter().zip(ends) {
                if end.alpha == tried && far > tried.abs() && sign * (target - end.fitted) > 0.0 {
                    add_blocks(&mut design, sign * far, self.plan.sweep_blocks);
                }
            }
        }
        // Samples go where the targets lie, which is where the curve is steep.
        for _ in 0..self.plan.dose_rounds {
            let Some(curve) = self.curve(&design)? else { return Ok(None) };
            for alpha in TARGETS.into_iter().filter_map(|target| self.alpha_for(&curve, target)) {
                add_blocks(&mut design, (alpha / GRID).round() * GRID + 0.0, self.plan.dose_blocks);
            }
        }
        self.curve(&design)?.map(|curve| self.test(curve)).transpose()
    }

    /// `None` if too little of the grid is coherent.
    fn curve(&self, design: &Design) -> Result<Option<DoseCurve>> {
        let conditions: Vec<_> = design.iter().map(|&(alpha, _)| (self.at)(alpha)).collect::<Result<_>>()?;
        let trials = self.panel.score(
            &conditions.iter().zip(design).map(|(condition, &(_, blocks))| (condition, 0..blocks)).collect::<Vec<_>>(),
        )?;
        let zero = design.partition_point(|&(alpha, _)| alpha < 0.0);
        let coherent = |outward: &mut dyn Iterator<Item = &Vec<Trial>>| {
            let damage = curve::isotonic(outward.map(|trials| (p_deg(trials).value, trials.len() as f64)));
            damage.partition_point(|&share| share <= INCOHERENT)
        };
        let kept = zero - coherent(&mut trials[..zero].iter().rev())..zero + coherent(&mut trials[zero..].iter());
        let scores: Vec<_> = kept
            .filter_map(|index| Some((design[index].0, mean_score(&trials[index])?, trials[index].len() as f64)))
            .collect();
        let fitted = curve::isotonic(scores.iter().map(|&(_, score, replies)| (score.value, replies)));
        let [least, .., greatest] = fitted[..] else { return Ok(None) };
        let points = scores
            .into_iter()
            .zip(fitted)
            .map(|((alpha, score, _), fitted)| DosePoint { alpha, score, fitted })
            .collect();
        Ok(Some(DoseCurve {
            points,
            reachable: [least, greatest],
            held_out: Vec::new(),
            mean_error: None,
            noise: None,
        }))
    }

    /// Fixes a strength for each target, and measures it once.
    fn test(&self, curve: DoseCurve) -> Result<DoseCurve> {
        let (mut held_out, mut errors, mut noises) = (Vec::new(), Vec::new(), Vec::new());
        for dose in TARGETS {
            let Some(alpha) = self.alpha_for(&curve, dose) else {
                held_out.push(HeldOut { dose, alpha: None, score: None, replies: None, coherence: None });
                continue;
            };
            let condition = self.held_out(alpha)?;
            let trials = self.panel.score(&[(&condition, 0..self.plan.held_out_blocks)])?.remove(0);
            let (score, scores) =
                (mean_score(&trials), trials.iter().filter_map(Trial::coherent_value).collect::<Vec<_>>());
            if let Some(score) = score {
                errors.push((score.value - dose).abs());
                // The mean absolute value of a normal error is √(2/π) of its standard deviation.
                noises.push(
                    stats::standard_deviation(&scores) * (std::f64::consts::FRAC_2_PI / scores.len() as f64).sqrt(),
                );
            }
            let coherence = stats::mean(&trials.iter().map(|trial| trial.coherence).collect::<Vec<_>>());
            held_out.push(HeldOut {
                dose,
                alpha: Some(alpha),
                score,
                replies: Some(trials.len()),
                coherence: Some(coherence),
            });
        }
        let mean = |values: &[f64]| (!values.is_empty()).then(|| stats::mean(values));
        Ok(DoseCurve { held_out, mean_error: mean(&errors), noise: mean(&noises), ..curve })
    }
}
