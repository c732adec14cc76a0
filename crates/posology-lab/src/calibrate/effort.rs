//! How much is sampled at each effort. Sizes are in blocks of replies.

use super::dose::TARGETS;
use super::replies::BLOCK;
use crate::{Effort, Stage};

/// A reply is written, scored for fluency, and scored under each pole.
const REQUESTS_PER_REPLY: usize = 4;
/// Its block is one unit to write, one for fluency and one to judge.
const UNITS_PER_BLOCK: usize = 3;

/// Steps past a plan's own alphas, for a sweep that is asked to go further.
const FURTHER_ALPHAS: [f64; 6] = [2.5, 3.0, 4.0, 6.0, 8.0, 12.0];

pub(super) struct Plan {
    pub(super) pole_blocks: usize,
    /// The shares of the model's depth at which injection is tried.
    pub(super) depths: &'static [f64],
    pub(super) layer_blocks: usize,
    /// Each is tried with both signs.
    pub(super) alphas: &'static [f64],
    pub(super) sweep_blocks: usize,
    pub(super) edge_rounds: usize,
    pub(super) edge_blocks: usize,
    pub(super) random_directions: u64,
    pub(super) control_blocks: usize,
    pub(super) dose_rounds: usize,
    pub(super) dose_blocks: usize,
    pub(super) held_out_blocks: usize,
    pub(super) adaptive_blocks: usize,
    /// Of each pole, for a controller to learn from.
    pub(super) example_blocks: usize,
}

pub(super) const QUICK: Plan = Plan {
    pole_blocks: 2,
    depths: &[0.42, 0.52, 0.62],
    layer_blocks: 1,
    alphas: &[0.5, 1.0, 1.5, 2.0],
    sweep_blocks: 1,
    edge_rounds: 2,
    edge_blocks: 1,
    random_directions: 2,
    control_blocks: 1,
    dose_rounds: 1,
    dose_blocks: 2,
    held_out_blocks: 2,
    adaptive_blocks: 0,
    example_blocks: 10,
};

const FULL: Plan = Plan {
    pole_blocks: 4,
    depths: &[0.42, 0.52, 0.62],
    layer_blocks: 2,
    alphas: &[0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0],
    sweep_blocks: 2,
    edge_rounds: 2,
    edge_blocks: 2,
    random_directions: 8,
    control_blocks: 1,
    dose_rounds: 3,
    dose_blocks: 4,
    held_out_blocks: 20,
    adaptive_blocks: 2,
    example_blocks: 16,
};

impl Plan {
    pub(super) fn of(effort: Effort) -> &'static Self {
        if effort == Effort::Full { &FULL } else { &QUICK }
    }

    /// The sizes of alpha that a sweep tries, in order.
    pub(super) fn alphas_up_to(&self, most: f64) -> Vec<f64> {
        self.alphas.iter().copied().chain(FURTHER_ALPHAS).filter(|&size| size < most).chain([most]).collect()
    }

    /// About how many requests the judge's check and the screening take.
    pub(super) fn opening_requests(&self) -> usize {
        Self::requests_for(2 * self.pole_blocks + 4)
    }

    pub(super) fn requests_for(blocks: usize) -> usize {
        blocks * BLOCK * REQUESTS_PER_REPLY
    }

    /// About how many requests a curve takes that has no sweep to build on.
    pub(super) fn dosing_requests(&self) -> usize {
        let grid = 2 * self.alphas.len() * self.sweep_blocks;
        self.opening_requests() + Self::requests_for(grid + self.count_target_blocks())
    }

    /// The blocks that refine and test all dose targets.
    fn count_target_blocks(&self) -> usize {
        TARGETS.len() * (self.dose_rounds * self.dose_blocks + self.held_out_blocks)
    }

    /// About how many units a concept takes in all.
    pub(super) fn units(&self, stage: Stage) -> usize {
        (self.opening_requests() + self.requests(stage)) * UNITS_PER_BLOCK / (BLOCK * REQUESTS_PER_REPLY)
    }

    /// About how many requests the stages after the intrinsic one take, with both windows found and all targets reached.
    pub(super) fn requests(&self, stage: Stage) -> usize {
        let layer_choice = (2 * self.depths.len() + 1) * self.layer_blocks;
        // Both signs, an alpha of 0, and the unsteered replies that they are compared with.
        let grid = (2 * self.alphas.len() + 2) * self.sweep_blocks;
        // Up to three strengths of each sign, and further unsteered replies.
        let edges = (2 * 3 + 1) * self.edge_rounds * self.edge_blocks;
        let sweep = layer_choice + grid + edges;
        let controls = 2 * (self.random_directions as usize + 2) * self.control_blocks;
        let dose = self.count_target_blocks() + 2 * self.adaptive_blocks;
        let blocks = match stage {
            Stage::Intrinsic => 0,
            Stage::Sweep => sweep + controls,
            Stage::Dose => sweep + controls + dose,
        };
        Self::requests_for(blocks).max(1)
    }
}
