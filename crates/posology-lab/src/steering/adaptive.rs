//! The settings of a feedback loop.

use posology_engine::{Direction, Feedback, Layer, Probe};
use serde::{Deserialize, Serialize};

use super::{Applied, VectorSpec};
use crate::profile::{Intrinsic, Sweep};
use crate::{Calibration, Cosines, Lab, Result, Vector, curve, stats};

/// Where a pole is taken to be when none was measured, in standard deviations from the baseline.
const ASSUMED_POLE: f64 = 3.0;
const FLOOR: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Adaptive {
    #[schema(value_type = usize)]
    pub probe_layer: Layer,
    pub sensitivity: f64,
    pub floor: f64,
    pub smoothing: f64,
    /// The cosines that count as no effect and as full effect.
    pub baseline: f64,
    pub pole: f64,
    /// What the injection itself adds to the cosine at full strength. The loop feeds back on the rest.
    pub direct: f64,
}

impl Adaptive {
    fn usual(probe_layer: Layer, baseline: f64, pole: f64) -> Self {
        Self { probe_layer, sensitivity: 1.0, floor: FLOOR, smoothing: 0.7, baseline, pole, direct: 0.0 }
    }

    /// At the pole, the strength has fallen to the weakest that a reader notices.
    pub(crate) fn calibrated(intrinsic: &Intrinsic, sweep: &Sweep, alpha: f64) -> Option<Self> {
        let (baseline, pole) = (intrinsic.resting_cosine, intrinsic.pole_cosines[usize::from(alpha > 0.0)]);
        let floor = sweep.window(alpha).map_or(FLOOR, |window| (window.weakest / alpha).clamp(FLOOR, 1.0));
        let (smoothing, direct) = (sweep.adaptive.smoothing, curve::interpolate(&sweep.adaptive.direct, alpha));
        let usual = Self::usual(intrinsic.probe_layer, baseline, pole);
        ((pole - baseline) * alpha > 0.0).then_some(Self {
            sensitivity: 1.0 - floor,
            floor,
            smoothing,
            direct,
            ..usual
        })
    }

    pub(crate) fn feedback(&self, direction: Direction) -> Feedback {
        let [baseline, pole, direct, sensitivity, floor, smoothing] =
            [self.baseline, self.pole, self.direct, self.sensitivity, self.floor, self.smoothing]
                .map(|value| value as f32);
        Feedback {
            probe: Probe { layer: self.probe_layer, direction },
            baseline,
            pole,
            direct,
            sensitivity,
            floor,
            smoothing,
        }
    }
}

impl Lab {
    pub(super) fn adaptive(
        &self,
        spec: &VectorSpec,
        vector: &Vector,
        calibration: Option<&Calibration>,
        applied: &mut Applied,
    ) -> Result<Adaptive> {
        let usual_layer = calibration
            .map_or_else(|| vector.nearest_layer(self.probe_layer(applied.layers[0])), |c| c.intrinsic.probe_layer);
        let probe_layer = spec.probe_layer.unwrap_or(usual_layer);
        let calibrated = calibration.zip(applied.alpha).and_then(|(calibration, alpha)| {
            let sweep = calibration
                .sweep
                .as_ref()
                .filter(|sweep| applied.layers == [sweep.layer] && probe_layer == usual_layer)?;
            Adaptive::calibrated(&calibration.intrinsic, sweep, alpha)
        });
        let stored = vector.at(probe_layer)?;
        let sign = 1f64.copysign(applied.strength());
        let ends = |cosines: Cosines| (cosines.baseline, if sign > 0.0 { cosines.positive } else { cosines.negative });
        // A pole that lies on the other side of the baseline would turn the loop around.
        let fitted = stored.measured.cosines.map(ends).filter(|(baseline, pole)| (pole - baseline) * sign > 0.0);
        let requested = spec.baseline.zip(spec.pole);
        let defaults = match (calibrated, requested.or(fitted)) {
            (Some(calibrated), _) => calibrated,
            (None, Some((baseline, pole))) => Adaptive::usual(probe_layer, baseline, pole),
            (None, None) => {
                let cosines = self.baseline_spread(probe_layer, &stored.direction)?.cosines;
                applied.notes.push(format!("the pole is taken as {ASSUMED_POLE} SD from the baseline"));
                let baseline = stats::mean(&cosines);
                Adaptive::usual(
                    probe_layer,
                    baseline,
                    baseline + sign * ASSUMED_POLE * stats::standard_deviation(&cosines),
                )
            }
        };
        Ok(Adaptive {
            baseline: spec.baseline.unwrap_or(defaults.baseline),
            pole: spec.pole.unwrap_or(defaults.pole),
            sensitivity: spec.sensitivity.unwrap_or(defaults.sensitivity),
            floor: spec.floor.unwrap_or(defaults.floor),
            smoothing: spec.smoothing.unwrap_or(defaults.smoothing),
            direct: spec.direct.unwrap_or(defaults.direct),
            ..defaults
        })
    }
}
