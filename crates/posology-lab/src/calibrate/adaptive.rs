//! Tuning the adaptive controller, and trying it against constant steering.

use posology_engine::Probe;

use super::replies::Condition;
use super::trials::{mean_score, p_deg};
use super::{SIGNS, Study};
use crate::profile::{AdaptiveTrial, AdaptiveTuning, DoseCurve, Sweep};
use crate::steering::Adaptive;
use crate::{Result, curve, stats};

/// The strengths at which the injection's own effect on the probe is measured.
const DIRECT_ALPHAS: [f64; 4] = [-3.0, -1.0, 1.0, 3.0];
/// Smoothing is set so that the running effect wanders by this share of the way to a pole, on plain text.
const WANDER: f64 = 0.25;
/// Strong enough to break some replies when it is constant.
const TRIAL_ALPHA: f64 = 2.0;

impl Study<'_> {
    fn probe(&self) -> Result<Probe> {
        Ok(Probe {
            layer: self.intrinsic.probe_layer,
            direction: self.vector.at(self.intrinsic.probe_layer)?.direction.clone(),
        })
    }

    pub(super) fn tune_adaptive(&self) -> Result<AdaptiveTuning> {
        let plain = self.panel.write(&[(&Condition::plain(&self.panel.concept.questions.calibration), 0..1)])?;
        let moments = |alpha: Option<f64>| -> Result<[f64; 2]> {
            let push = alpha.map(|alpha| self.lab().push(self.vector, self.layer, alpha)).transpose()?;
            let read = self.read_probes(&plain, &[self.probe()?], push.as_ref())?;
            Ok([0, 1].map(|moment| stats::mean(&read.iter().map(|reply| reply[0][moment]).collect::<Vec<_>>())))
        };
        let [resting, variance] = moments(None)?;
        let mut direct = DIRECT_ALPHAS
            .iter()
            .map(|&alpha| Ok([alpha, moments(Some(alpha))?[0] - resting]))
            .collect::<Result<Vec<_>>>()?;
        direct.insert(DIRECT_ALPHAS.len() / 2, [0.0, 0.0]);
        // An average with smoothing β keeps (1 - β) / (1 + β) of the variance.
        let [negative, positive] = self.intrinsic.pole_cosines;
        let allowed = (WANDER * (positive - negative) / 2.0).powi(2);
        Ok(AdaptiveTuning {
            smoothing: ((variance - allowed) / (variance + allowed)).clamp(0.5, 0.95),
            direct,
            trials: Vec::new(),
        })
    }

    pub(super) fn try_adaptive(&self, sweep: &Sweep, doses: &DoseCurve) -> Result<Vec<AdaptiveTrial>> {
        let damage: Vec<_> = sweep.points.iter().map(|point| [point.alpha, point.fitted_deg]).collect();
        let mut trials = Vec::new();
        for alpha in SIGNS.map(|sign| sign * TRIAL_ALPHA).into_iter().filter(|_| self.plan.adaptive_blocks > 0) {
            let Some(settings) = Adaptive::calibrated(self.intrinsic, sweep, alpha) else { continue };
            let condition = Condition { feedback: Some(settings.feedback(self.probe()?.direction)), ..self.at(alpha)? };
            let scored = self.panel.score(&[(&condition, 0..self.plan.adaptive_blocks)])?.remove(0);
            let score = mean_score(&scored);
            let constant_alpha = score.and_then(|score| doses.alpha_for(score.value));
            let constant_p_deg = constant_alpha.map(|alpha| curve::interpolate(&damage, alpha));
            trials.push(AdaptiveTrial { alpha, score, p_deg: p_deg(&scored), constant_alpha, constant_p_deg });
        }
        Ok(trials)
    }
}
