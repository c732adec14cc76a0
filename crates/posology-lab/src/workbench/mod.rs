//! Studying vectors: choosing among them, testing them on new pairs, comparing and picturing them.

mod compare;
mod evaluate;
mod layers;
mod leakage;
mod log_odds;
mod optimize;
mod potency;
mod project;

pub use self::compare::{Comparison, compare};
pub use self::evaluate::{Evaluation, LayerScore, StrengthScore};
pub use self::layers::parse_layers;
pub(crate) use self::leakage::find_unseen_pairs;
pub use self::optimize::{Candidate, Holdout, Rank, Selection};
pub use self::potency::{Potency, PotencyTexts};
pub use self::project::{Group, Point, Projection};
pub use crate::reads::READING_PAIRS;
