//! What calibration found about one vector.

use std::collections::BTreeMap;

use posology_engine::{Format, Layer, Sampling};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Estimate, Name};

/// Where a sweep ends, unless it is asked to go further.
pub(crate) const MAX_ALPHA: f64 = 2.0;

pub(super) fn usual_reply_tokens() -> usize {
    crate::baseline::REPLY_TOKENS
}

fn usual_max_alpha() -> f64 {
    MAX_ALPHA
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Calibration {
    /// The vector that was measured. If its name now points to another, all of this is stale.
    pub sha256: String,
    pub concept: Name,
    pub concept_sha256: String,
    pub description: String,
    /// A word for the negative end, and one for the positive.
    pub poles: [String; 2],
    #[schema(value_type = String)]
    pub precision: Format,
    pub sampling: SamplingSettings,
    /// The longest reply that was judged.
    #[serde(default = "usual_reply_tokens")]
    pub reply_tokens: usize,
    /// The sweep went no further than this, though the text may have held.
    #[serde(default = "usual_max_alpha")]
    pub max_alpha: f64,
    pub effort: Effort,
    pub stage: Stage,
    pub intrinsic: Intrinsic,
    /// The first is the judge of the sweep and the doses. If it failed its check, there are none.
    pub judges: Vec<JudgeCheck>,
    pub sweep: Option<Sweep>,
    pub dose: Option<DoseCurve>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    Quick,
    Full,
}

/// Each stage includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Intrinsic,
    Sweep,
    #[serde(alias = "all")]
    Dose,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SamplingSettings {
    pub temperature: f32,
    pub top_k: usize,
    pub top_p: f32,
    pub min_p: f32,
    pub repeat_penalty: f32,
}

impl SamplingSettings {
    /// Measurements have no biases, and no penalties but the model's own.
    pub(crate) fn describes(self, sampling: &Sampling) -> bool {
        let Sampling { presence_penalty, frequency_penalty, logit_bias, .. } = sampling;
        self == sampling.into() && [*presence_penalty, *frequency_penalty] == [0.0; 2] && logit_bias.is_empty()
    }
}

impl From<&Sampling> for SamplingSettings {
    fn from(&Sampling { temperature, top_k, top_p, min_p, repeat_penalty, .. }: &Sampling) -> Self {
        Self { temperature, top_k, top_p, min_p, repeat_penalty }
    }
}

/// How well the activations tell the poles apart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Intrinsic {
    /// Questions that were left out, because the plain reply already sat at a pole.
    pub screened_out: usize,
    /// Each from held-out folds.
    pub layers: Vec<LayerGrade>,
    #[schema(value_type = usize)]
    pub probe_layer: Layer,
    pub grade: Grade,
    /// The probe's mean cosine on neutral replies.
    pub resting_cosine: f64,
    /// The probe's mean cosine on the negative pole's replies, and on the positive pole's.
    pub pole_cosines: [f64; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LayerGrade {
    #[schema(value_type = usize)]
    pub layer: Layer,
    pub d_prime: Option<Estimate>,
    pub accuracy: Estimate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    Weak,
    Moderate,
    Strong,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JudgeCheck {
    pub judge: String,
    /// The share of held-out pole replies that it put in the right order.
    pub accuracy: Estimate,
    pub passed: bool,
    /// With the first judge, on the trials where both were sure.
    pub agreement: Option<Estimate>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Sweep {
    /// Where the vector is injected.
    #[schema(value_type = usize)]
    pub layer: Layer,
    pub layers_tried: Vec<LayerTrial>,
    /// In order of alpha.
    pub points: Vec<SweepPoint>,
    /// Null where no strength of that sign is both effective and safe.
    pub negative: Option<Window>,
    pub positive: Option<Window>,
    pub adaptive: AdaptiveTuning,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LayerTrial {
    #[schema(value_type = usize)]
    pub layer: Layer,
    /// How many points an alpha of ±1 moved a reply its own way. A broken reply counts as none.
    pub effect: Estimate,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SweepPoint {
    pub alpha: f64,
    /// The share of coherent trials that the steered reply won. Null if none was coherent.
    pub p_eff: Option<Estimate>,
    /// The share of steered replies that were broken.
    pub p_deg: Estimate,
    /// Both, fitted as rising with the size of alpha.
    pub fitted_eff: f64,
    pub fitted_deg: f64,
    pub samples: Vec<SampleReply>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SampleReply {
    pub question: String,
    pub reply: String,
    pub broken: bool,
}

/// The alphas of one sign at which P_eff is above 0.75 and P_deg below 0.05.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Window {
    pub weakest: f64,
    pub strongest: f64,
    pub recommended: f64,
    pub firmness: Option<Firmness>,
    /// The P_eff of each of some random directions, at the recommended alpha.
    pub random: Vec<Estimate>,
    /// The P_eff of simply prompting for the pole.
    pub prompting: Option<Estimate>,
    /// How far the recommended alpha moved each other concept's probe, in points of the distance between its poles.
    pub side_effects: BTreeMap<Name, Estimate>,
    /// For those that moved most, the share of coherent trials in which the judge found more of them than in a plain reply.
    #[serde(default)]
    pub judged_side_effects: BTreeMap<Name, Estimate>,
}

/// What becomes of a window when its questions are drawn again, with replacement.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Firmness {
    pub questions: usize,
    /// The share of the draws that have a window.
    pub found: f64,
    /// The 95% interval of each edge, over those draws.
    pub weakest: [f64; 2],
    pub strongest: [f64; 2],
}

impl Window {
    pub fn contains(&self, alpha: f64) -> bool {
        alpha * self.strongest > 0.0 && (self.weakest.abs()..=self.strongest.abs()).contains(&alpha.abs())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AdaptiveTuning {
    pub smoothing: f64,
    /// Alphas, each with the shift that it gives the probe's cosine when the text is held fixed.
    pub direct: Vec<[f64; 2]>,
    pub trials: Vec<AdaptiveTrial>,
}

/// Adaptive steering at a strong alpha, beside constant steering that is judged to do as much.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AdaptiveTrial {
    pub alpha: f64,
    pub score: Option<Estimate>,
    pub p_deg: Estimate,
    /// Null if no coherent constant strength reaches that score.
    pub constant_alpha: Option<f64>,
    pub constant_p_deg: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DoseCurve {
    /// The coherent part of the grid, in order of alpha.
    pub points: Vec<DosePoint>,
    /// The least and the greatest dose.
    pub reachable: [f64; 2],
    pub held_out: Vec<HeldOut>,
    /// Over the reachable targets; as is `noise`, the error that sampling alone would give.
    pub mean_error: Option<f64>,
    pub noise: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DosePoint {
    pub alpha: f64,
    /// Of the coherent replies, from 0 to 100.
    pub score: Estimate,
    pub fitted: f64,
}

/// One target, measured once on questions that the curve never saw. All but `dose` is null if it is unreachable.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HeldOut {
    pub dose: f64,
    pub alpha: Option<f64>,
    pub score: Option<Estimate>,
    pub replies: Option<usize>,
    /// From 0 to 100.
    pub coherence: Option<f64>,
}

impl Calibration {
    /// Whether both are of one vector, concept, precision and length of reply.
    pub(crate) fn is_of_same(&self, other: &Self) -> bool {
        (&self.sha256, &self.concept_sha256, self.precision, self.reply_tokens)
            == (&other.sha256, &other.concept_sha256, other.precision, other.reply_tokens)
    }
}

impl Sweep {
    /// Whether a window ends only because no stronger alpha was tried.
    pub fn is_open(&self, window: &Window) -> bool {
        self.points.iter().all(|point| point.alpha / window.strongest <= 1.0)
    }

    /// The window of an alpha's sign.
    pub fn window(&self, alpha: f64) -> Option<&Window> {
        if alpha < 0.0 { self.negative.as_ref() } else { self.positive.as_ref() }
    }
}

impl DoseCurve {
    /// The alpha that serves a dose. One outside the curve is refused, never clamped.
    pub(crate) fn serve(&self, dose: f64) -> crate::Result<f64> {
        // Rounded inward, so that both ends as shown can be asked for.
        let (least, greatest) = ((self.reachable[0] * 10.0).ceil() / 10.0, (self.reachable[1] * 10.0).floor() / 10.0);
        let refusal = || format!("a dose of {dose} is unreachable; {least} to {greatest} is reachable");
        self.alpha_for(dose).ok_or_else(|| crate::Error::Invalid(refusal()))
    }

    /// The weakest alpha that gives a dose. `None` if it is unreachable.
    pub fn alpha_for(&self, dose: f64) -> Option<f64> {
        crate::curve::invert(&self.points.iter().map(|point| [point.alpha, point.fitted]).collect::<Vec<_>>(), dose)
    }
}
