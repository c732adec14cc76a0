//! Plain and steered readings on the plane in which the plain ones vary most.

use posology_engine::{Capture, Direction, Layer, Pooling, Request};
use serde::Serialize;

use crate::encoding::Encoded;
use crate::error::require;
use crate::fit::linear;
use crate::{Lab, PairSet, Reading, Result, Vector};

/// A component with a smaller share of the variance is only rounding, and points anywhere.
const LEAST_SHARE: f64 = 1e-12;

#[derive(Debug, Serialize)]
pub struct Projection {
    pub steered_layer: Layer,
    pub read_layer: Layer,
    pub alpha: f64,
    /// Each component's share of the plain readings' variance.
    pub explained_variance: [f64; 2],
    pub points: Vec<Point>,
}

#[derive(Debug, Serialize)]
pub struct Point {
    /// Counted from 0.
    pub pair: usize,
    pub group: Group,
    pub x: f64,
    pub y: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Group {
    Positive,
    Negative,
    /// The side that the strength pushes toward the other: the negative, unless the strength is below zero.
    Steered,
}

impl Group {
    pub const ALL: [Self; 3] = [Self::Positive, Self::Negative, Self::Steered];

    pub fn name(self) -> &'static str {
        ["positive", "negative", "steered"][self as usize]
    }
}

impl Lab {
    pub fn project(
        &self,
        vector: &Vector,
        set: &PairSet,
        reading: Reading,
        [steered_layer, read_layer]: [Layer; 2],
        alpha: f64,
    ) -> Result<Projection> {
        require!(
            read_layer >= steered_layer,
            "layer {read_layer} comes before layer {steered_layer}, so steering cannot show in it"
        );
        require!(set.pairs.len() > 1, "two components need at least 2 pairs");
        let (push, texts) = (self.push(vector, steered_layer, alpha)?, self.encode_pairs(set, reading)?);
        let plain = self.read_texts(&texts, &[read_layer])?;
        let steer = |text: &Encoded| Request {
            tokens: text.tokens.clone(),
            captures: vec![Capture { layers: vec![read_layer], positions: text.read.clone(), pooling: Pooling::Mean }],
            interventions: vec![push.after(text.reply_start)],
            ..Request::default()
        };
        let steered = self
            .run_all("Reading steered", texts.iter().skip(usize::from(alpha >= 0.0)).step_by(2).map(steer).collect())?;
        let steered: Vec<&[f32]> = steered.iter().map(|text| text.outcome.captures[0].layers[0].as_slice()).collect();

        let sample = plain.sample(read_layer, |_| true);
        let rows = linear::matrix(&[&sample.positive[..], &sample.negative].concat());
        let mean: Vec<f64> = linear::mean_row(rows.as_ref()).iter().copied().collect();
        let components = linear::principal_axes(linear::centred(rows.as_ref()).as_ref(), 2);
        let axes: Vec<_> = components
            .iter()
            .filter(|(_, share)| *share > LEAST_SHARE)
            .filter_map(|(axis, _)| Direction::normalise(&axis.iter().copied().collect::<Vec<_>>()))
            .collect();
        require!(axes.len() == 2, "the readings do not vary in two directions");
        // A component's sign is arbitrary, so the positives are put to the right and above.
        let signs = [0, 1].map(|index| 1f64.copysign(sample.separation(&axes[index].0).margin.value));
        let coordinate = |index: usize, row| signs[index] * (axes[index].0.dot(row) - axes[index].0.dot(&mean));
        let groups =
            [(Group::Positive, &sample.positive), (Group::Negative, &sample.negative), (Group::Steered, &steered)];
        let points = groups.into_iter().flat_map(|(group, rows)| {
            rows.iter().enumerate().map(move |(pair, row)| Point {
                pair,
                group,
                x: coordinate(0, row),
                y: coordinate(1, row),
            })
        });
        Ok(Projection {
            steered_layer,
            read_layer,
            alpha,
            explained_variance: [components[0].1, components[1].1],
            points: points.collect(),
        })
    }
}
