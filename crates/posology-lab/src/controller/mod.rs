//! The flow controller: one small network for all of a model's traits, which it is told of by description.

mod examples;
pub(crate) mod file;
mod lessons;
mod network;
mod optimiser;
mod train;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use posology_engine::{Capture, Dense, Flowing, Format, Layer, Pooling, Request, Token};
use serde::{Deserialize, Serialize};

pub use self::examples::Example;
pub(crate) use self::examples::tidy_description;
use self::network::{Network, Shape};
pub use self::train::{CheckpointPolicy, Course};
use crate::error::require;
use crate::{Binding, Lab, Result};

/// A description is encoded by the model's layers up to this one.
const ENCODING_LAYER: Layer = Layer(1);
const DESCRIPTION_TOKENS: usize = 256;
/// Descriptions kept in memory, ready to run.
const CACHED_CUES: usize = 256;

/// All that is known of a controller, besides its parameters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Card {
    pub format_version: u32,
    pub binding: Binding,
    pub layer: Layer,
    #[serde(flatten)]
    pub(crate) shape: Shape,
    /// Of the model, in the last round.
    pub precision: Format,
    /// What it was trained on, each with its number of examples.
    pub descriptions: BTreeMap<String, usize>,
    /// The hash of the file of those examples.
    pub examples: String,
    /// The controller that this one continued.
    pub parent: Option<String>,
    /// How often it has been trained.
    pub rounds: usize,
    /// Of the last round; as is the history.
    pub steps: usize,
    pub history: Vec<Losses>,
}

/// Cross-entropies, in nats a token.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Losses {
    pub step: usize,
    /// The mean since the last entry. The first entry has none.
    pub training: Option<f64>,
    /// On prompts that it does not learn from, at a flow time of 1.
    pub validation: f64,
}

pub struct Controller {
    pub sha256: String,
    pub card: Card,
    network: Network,
    mlp: Arc<[Dense; 3]>,
    cues: Mutex<HashMap<String, Arc<[Dense; 2]>>>,
}

impl Controller {
    pub(crate) fn from_bytes(sha256: String, bytes: &[u8]) -> Result<Self, String> {
        let (card, [network]) = file::read(bytes)?;
        Ok(Self { sha256, card, mlp: network.mlp(), network, cues: Mutex::default() })
    }

    pub fn was_trained_on(&self, description: &str) -> bool {
        self.card.descriptions.contains_key(description)
    }
}

impl Lab {
    /// What the engine must do to flow toward a description for some time, as yet at no position.
    pub(crate) fn flowing(&self, controller: &Controller, description: &str, time: f64) -> Result<Flowing> {
        let cues = || controller.cues.lock().unwrap_or_else(PoisonError::into_inner);
        let known = || cues().get(description).cloned();
        let encode = || {
            let cue = controller.network.cue(&self.encode_description(description)?);
            let mut cues = cues();
            if cues.len() >= CACHED_CUES {
                cues.clear();
            }
            Ok::<_, crate::Error>(Arc::clone(cues.entry(description.into()).or_insert(cue)))
        };
        let cue = known().map_or_else(|| self.in_turn("description", || known().map_or_else(encode, Ok)), Ok)?;
        let flow = controller.network.flow(&controller.mlp, &cue, time as f32);
        Ok(Flowing { layer: controller.card.layer, flow, positions: 0..0 })
    }

    fn description_tokens(&self, description: &str) -> Result<Vec<Token>> {
        let tokens = self.engine.tokenizer().encode_literal(description)?;
        require!(
            (1..=DESCRIPTION_TOKENS).contains(&tokens.len()),
            "a description may have from 1 to {DESCRIPTION_TOKENS} tokens, and the one that starts {:?} has {}",
            description.chars().take(30).collect::<String>(),
            tokens.len()
        );
        Ok(tokens)
    }

    /// A row for each token, with a root mean square of 1.
    fn encode_description(&self, description: &str) -> Result<Vec<f32>> {
        let (config, tokens) = (self.engine.config(), self.description_tokens(description)?);
        let layers = vec![ENCODING_LAYER.min(Layer(config.layers - 1))];
        let capture = Capture { layers, positions: 0..tokens.len(), pooling: Pooling::Each };
        let mut rows = self.engine.run(Request::capture(tokens, capture))?.outcome.captures.remove(0).layers.remove(0);
        for row in rows.chunks_mut(config.width) {
            let size = (row.iter().map(|value| value * value).sum::<f32>() / row.len() as f32).sqrt().max(1e-12);
            row.iter_mut().for_each(|value| *value /= size);
        }
        Ok(rows)
    }
}
