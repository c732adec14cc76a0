//! The `steering` field of a request, and of its reply.

use std::sync::Arc;

use indexmap::IndexMap;
use posology_engine::Token;
use posology_lab::facts::Fact;
use posology_lab::{Applied, Budget, Name, ProbeSpec, VectorSpec};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SteeringRequest {
    /// Applied in this order.
    pub vectors: Vec<VectorSpec>,
    /// Vectors whose cosine is read at each token, steered with or not: `NAME`, `NAME@8`, `NAME@8..16` or `NAME@all`.
    #[schema(value_type = Vec<String>)]
    pub probes: Vec<ProbeSpec>,
    pub telemetry: Vec<Telemetry>,
    pub halt: Vec<HaltRule>,
    /// The most KL a token that the vectors may cost. A push that would cost more is shrunk.
    pub budget_nats: Option<f64>,
    pub voice: Option<Name>,
    /// Put at the head of the context, and never steered.
    pub facts: Vec<String>,
    /// Adds the stored facts that match the last user message.
    pub recall: bool,
    /// The reply is made to begin with this.
    pub phrase: Option<String>,
    /// The bias on the phrase's next token: 20 unless given.
    pub phrase_bias: Option<f32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Telemetry {
    Logprob,
    Entropy,
    TopK,
    Norms,
    AttentionEntropy,
    Pages,
}

impl Telemetry {
    pub const ALL: [Self; 6] =
        [Self::Logprob, Self::Entropy, Self::TopK, Self::Norms, Self::AttentionEntropy, Self::Pages];
}

/// Ends the reply once a signal has been above, or below, a value for some tokens in a row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HaltRule {
    /// `probe:NAME`, `readout:NAME`, `entropy`, `logprob` or `repetition`.
    pub signal: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub above: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub below: Option<f32>,
    /// 1 unless given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub for_tokens: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct SteeringReport {
    #[schema(value_type = Vec<Applied>)]
    pub applied: Arc<[Applied]>,
    pub tokens: Vec<TokenReport>,
    /// With `echo` and a probe or telemetry: those of the prompt, from its second token on. Their probes, readouts and
    /// norms are those at their own position.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub prompt_tokens: Vec<TokenReport>,
    pub halted: Option<Halted>,
    /// The seed of the first choice. Each further choice takes the next.
    pub seed: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub voice: Option<VoiceUsed>,
    /// In a stream, only a choice's first chunk has these, and `facts`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub probes: Vec<ProbeUsed>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub facts: Vec<FactUsed>,
    /// In a stream, only a choice's last chunk has this, and `pages`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phrase: Option<PhraseReport>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pages: Vec<PageReport>,
}

/// What a key of the tokens' `probes` stands for.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ProbeUsed {
    pub name: String,
    pub sha256: String,
    pub layer: usize,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct VoiceUsed {
    pub name: Name,
    pub sha256: String,
    /// For a record, since the store's voice may have changed by the time that the reply ends.
    #[serde(skip)]
    pub biases: Vec<(Token, f32)>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct FactUsed {
    #[serde(flatten)]
    pub fact: Fact,
    /// It came from the store, not from the request.
    pub recalled: bool,
}

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct PhraseReport {
    pub tokens: usize,
    /// How many of them the reply began with.
    pub matched: usize,
}

/// One page of the KV cache.
#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct PageReport {
    /// Its positions, half-open, counted from the start of the prompt.
    pub start: usize,
    pub end: usize,
    pub residency: Residency,
    /// Whether it holds any of the prompt, and any facts.
    pub prompt: bool,
    pub facts: bool,
    /// Its share of attention, as the mean over the reply's tokens.
    pub mass: f32,
}

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Residency {
    /// It was in the cache already, and is shared.
    Cached,
    /// Its start was copied from the cache.
    Copied,
    Computed,
}

/// One token, and the forward pass that chose it.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct TokenReport {
    pub id: Token,
    /// The characters that the token completes.
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logprob: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entropy: Option<f32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub top_k: Vec<AlternativeReport>,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub probes: IndexMap<String, f32>,
    /// For the probes of axes: the cosine in SDs from the standardisation texts.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub readouts: IndexMap<String, f32>,
    /// The share of its strength that each adaptive or eased vector had.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub modulation: IndexMap<Name, f32>,
    /// The strength that each added vector had, in the unit that it was asked in.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub effective_alpha: IndexMap<Name, f32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub norms: Vec<f32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attention_entropy: Vec<f32>,
    /// The share of attention on each page of 16 positions, as the mean over layers and heads.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pages: Vec<f32>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct AlternativeReport {
    pub id: Token,
    pub text: String,
    pub logprob: f32,
}

/// The rule that ended a reply.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Halted {
    #[serde(flatten)]
    pub rule: HaltRule,
    /// The signal at the last token.
    pub value: f32,
    /// The index of that token in the reply.
    pub token: usize,
}
