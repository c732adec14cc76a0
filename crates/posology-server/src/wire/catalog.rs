//! What the server has: its model and its vectors.

use posology_engine::{Format, Layer};
use posology_lab::profile::{Grade, VoiceShift};
use posology_lab::{Method, Name, Origin, Pair, Reading, SamplingSettings};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Serialize, ToSchema)]
pub struct List<T> {
    pub object: &'static str,
    pub data: Vec<T>,
}

impl<T> From<Vec<T>> for List<T> {
    fn from(data: Vec<T>) -> Self {
        Self { object: "list", data }
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Model {
    pub id: String,
    pub object: &'static str,
    pub created: u64,
    pub owned_by: &'static str,
    pub binding: String,
    #[schema(value_type = String)]
    pub precision: Format,
    pub device: String,
    pub layers: usize,
    pub context_length: usize,
    /// What a request gets for the settings that it leaves out.
    pub sampling_defaults: SamplingSettings,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct VectorEntry {
    pub name: Name,
    /// False for a built-in concept that will be extracted on first use.
    pub extracted: bool,
    pub description: Option<String>,
    /// A word for the negative end, and one for the positive.
    pub poles: Option<[String; 2]>,
    pub sha256: Option<String>,
    pub origin: Option<Origin>,
    pub method: Option<String>,
    #[schema(value_type = Vec<usize>)]
    pub layers: Vec<Layer>,
    /// These come from its calibration, and are null without one.
    pub grade: Option<Grade>,
    #[schema(value_type = Option<usize>)]
    pub inject_layer: Option<Layer>,
    #[schema(value_type = Option<usize>)]
    pub probe_layer: Option<Layer>,
    pub windows: Option<Windows>,
    /// The least and the greatest dose.
    pub reachable: Option<[f64; 2]>,
    /// Whether the controller has learned its concept, and the doses that it reaches.
    pub flow: bool,
    pub flow_reachable: Option<[f64; 2]>,
    /// The alphas that qualification accepted, if it still holds.
    pub accepted: Vec<f64>,
    /// Why its qualification no longer holds, if so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub void: Option<String>,
    /// Why it cannot be used, if so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct VoiceEntry {
    pub name: Name,
    pub sha256: String,
    pub strings: usize,
    /// Null until it is measured.
    pub shift: Option<VoiceShift>,
}

/// The weakest, the recommended and the strongest alpha of each sign that has a window.
#[derive(Debug, Serialize, ToSchema)]
pub struct Windows {
    pub negative: Option<[f64; 3]>,
    pub positive: Option<[f64; 3]>,
    /// For the negative and the positive, whether it ends only because no stronger alpha was tried.
    pub open: [bool; 2],
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ExtractRequest {
    pub name: Name,
    pub pairs: Vec<Pair>,
    #[serde(default)]
    pub method: Method,
    pub read: Option<Reading>,
    /// Replaces a vector that has this name.
    #[serde(default)]
    pub force: bool,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Health {
    pub status: &'static str,
    /// Absent if the server has an API key and the request does not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Choices that are being written, and that wait for their turn.
    pub running: usize,
    pub waiting: usize,
    pub kv_pages: usize,
    pub kv_pages_in_use: usize,
    /// How many vectors the store has, and how many of them are calibrated.
    pub vectors: usize,
    pub calibrated: usize,
}
