//! Choosing the layer by what steering there does, and running trials at each strength.

use std::collections::BTreeMap;

use posology_engine::Layer;

use super::replies::Condition;
use super::trials::{Trial, p_deg, p_eff};
use super::window::{Arm, EFFECTIVE, SAFE, fit};
use super::{SIGNS, Study};
use crate::profile::{LayerTrial, SampleReply, SweepPoint};
use crate::steering::PROBE_GAP;
use crate::{Result, stats};

/// A sweep goes no further out once this share of replies break.
const HOPELESS: f64 = 0.3;
/// Replies kept at each strength, for people to read.
const SAMPLES: usize = 2;

impl<'a> Study<'a> {
    /// Replies to the calibration questions, at the inject layer.
    pub(super) fn at(&self, alpha: f64) -> Result<Condition<'a>> {
        Ok(Condition::steered(
            &self.panel.concept.questions.calibration,
            self.lab().push(self.vector, self.layer, alpha)?,
            "sweep",
        ))
    }

    /// Tries a few middle layers, on trials that the sweep does not use, and takes the one that moves replies most.
    pub(super) fn choose_layer(&mut self) -> Result<Vec<LayerTrial>> {
        let mut layers: Vec<Layer> =
            self.plan.depths.iter().map(|&depth| self.vector.nearest_layer(self.lab().layer_at(depth))).collect();
        layers.dedup();
        layers.truncate(layers.partition_point(|layer| layer.0 + PROBE_GAP <= self.intrinsic.probe_layer.0).max(1));
        let questions = &self.panel.concept.questions.calibration;
        let steered =
            |layer, sign| Ok(Condition::steered(questions, self.lab().push(self.vector, layer, sign)?, "layer"));
        let mut conditions =
            layers.iter().flat_map(|&layer| SIGNS.map(|sign| steered(layer, sign))).collect::<Result<Vec<_>>>()?;
        conditions.push(Condition::plain(questions));
        let blocks = self.plan.sweep_blocks..self.plan.sweep_blocks + self.plan.layer_blocks;
        let mut scored =
            self.panel.score(&conditions.iter().map(|condition| (condition, blocks.clone())).collect::<Vec<_>>())?;
        let plain = scored.pop().unwrap_or_default();

        let trial = |(&layer, arms): (&Layer, &[Vec<Trial>])| {
            let moved = SIGNS.iter().zip(arms).flat_map(|(sign, trials)| {
                trials.iter().zip(&plain).map(move |(t, plain)| {
                    (t.reply.index, t.coherent_value().zip(plain.value).map_or(0.0, |(a, b)| sign * (a - b)))
                })
            });
            Some(LayerTrial { layer, effect: stats::mean_by_group(moved)? })
        };
        let trials: Vec<_> = layers.iter().zip(scored.chunks(2)).filter_map(trial).collect();
        self.layer = trials
            .iter()
            .fold(trials[0], |best, &other| if other.effect.value > best.effect.value { other } else { best })
            .layer;
        Ok(trials)
    }

    /// Goes outward from 0 in both directions, and then adds trials where the window's edges lie.
    pub(super) fn sweep(&self) -> Result<[Arm; 2]> {
        let mut blocks = BTreeMap::from([(0, self.plan.sweep_blocks)]);
        let mut open = SIGNS.to_vec();
        for step in 1..=self.alphas.len() as i32 {
            blocks.extend(open.iter().map(|&sign| (sign as i32 * step, self.plan.sweep_blocks)));
            let arms = self.arms(&blocks)?;
            open.retain(|&sign| {
                arms[usize::from(sign > 0.0)].last().is_some_and(|(_, trials)| p_deg(trials).value <= HOPELESS)
            });
        }
        for _ in 0..self.plan.edge_rounds {
            for (sign, arm) in SIGNS.into_iter().zip(self.arms(&blocks)?) {
                let [effect, damage] = fit(&arm, sign);
                let Some(first_effective) = effect.iter().position(|point| point[1] > EFFECTIVE) else { continue };
                let first_unsafe = damage.iter().position(|point| point[1] >= SAFE).unwrap_or(damage.len());
                // Damage is rare, so its edge needs the trials on both sides of it.
                let mut edges = vec![first_effective, first_unsafe.saturating_sub(1), first_unsafe];
                edges.sort_unstable();
                edges.dedup();
                for step in edges.into_iter().filter(|step| (1..arm.len()).contains(step)) {
                    *blocks.entry(sign as i32 * step as i32).or_default() += self.plan.edge_blocks;
                }
            }
        }
        self.arms(&blocks)
    }

    /// The trials of so many blocks at each signed step of the grid. Both arms start with those at 0.
    fn arms(&self, blocks: &BTreeMap<i32, usize>) -> Result<[Arm; 2]> {
        let alpha = |step: i32| {
            if step == 0 { 0.0 } else { self.alphas[step.unsigned_abs() as usize - 1].copysign(step.into()) }
        };
        let conditions: Vec<_> = blocks.keys().map(|&step| self.at(alpha(step))).collect::<Result<_>>()?;
        let trials = self.panel.compare(
            &conditions
                .iter()
                .zip(blocks.values())
                .map(|(condition, &count)| (condition, 0..count))
                .collect::<Vec<_>>(),
        )?;
        let mut negative: Arm = blocks.keys().map(|&step| alpha(step)).zip(trials).collect();
        let positive = negative.split_off(negative.partition_point(|(alpha, _)| *alpha < 0.0));
        negative.push(positive[0].clone());
        negative.reverse();
        Ok([negative, positive])
    }
}

/// Both arms as one list, in order of alpha.
pub(super) fn points(arms: &[Arm; 2]) -> Vec<SweepPoint> {
    let [mut negative, positive] = [0, 1].map(|side| {
        let (arm, sign) = (&arms[side], SIGNS[side]);
        let [effect, damage] = fit(arm, sign);
        let sample = |t: &Trial| SampleReply {
            question: t.reply.question.clone(),
            reply: t.reply.text.clone(),
            broken: t.broken,
        };
        let point = |(index, (alpha, trials)): (usize, &(f64, Vec<Trial>))| SweepPoint {
            alpha: *alpha,
            p_eff: p_eff(trials, sign),
            p_deg: p_deg(trials),
            fitted_eff: effect[index][1],
            fitted_deg: damage[index][1],
            samples: trials.iter().take(SAMPLES).map(sample).collect(),
        };
        arm.iter().enumerate().map(point).collect::<Vec<_>>()
    });
    negative.remove(0);
    negative.into_iter().rev().chain(positive).collect()
}
