//! What calibration found about reaching a concept's doses by other means than a vector.

use posology_engine::Format;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{DoseCurve, Effort, JudgeCheck, SamplingSettings, usual_reply_tokens};
use crate::Estimate;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Means {
    Vector,
    Flow,
    /// Asking for the trait in the system message. It is a control, and is never served.
    Prompt,
}

/// A curve's alpha is a signed flow time, or a rung of prompting from -3 to 3.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Dosing {
    /// For a flow, the controller that was measured. Once the store has another, all of this is stale.
    pub controller: Option<String>,
    pub concept_sha256: String,
    #[schema(value_type = String)]
    pub precision: Format,
    pub sampling: SamplingSettings,
    #[serde(default = "usual_reply_tokens")]
    pub reply_tokens: usize,
    pub effort: Effort,
    pub judge: JudgeCheck,
    /// For each further judge.
    pub order: Vec<Ordering>,
    /// Null if the judge failed its check, or too few replies were coherent.
    pub dose: Option<DoseCurve>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Ordering {
    pub judge: String,
    /// Of its definite verdicts on held-out replies at neighbouring doses, those that favour the higher dose.
    pub share: Estimate,
}

impl Dosing {
    pub(crate) fn is_of_same(&self, other: &Self) -> bool {
        (&self.controller, &self.concept_sha256, self.precision, self.reply_tokens, &self.judge.judge)
            == (&other.controller, &other.concept_sha256, other.precision, other.reply_tokens, &other.judge.judge)
    }
}
