//! Reading the residual stream on both sides of some pairs.

use std::ops::Range;

use posology_engine::{Capture, Captured, Direction, Layer, Pooling, Request};

use crate::encoding::Encoded;
use crate::fit::Sample;
use crate::{Lab, Result};

/// The task that reports each text read.
pub const READING_PAIRS: &str = "Reading pairs";

/// One text's reading at each layer.
pub(crate) struct Side {
    pub(crate) means: Vec<Vec<f32>>,
    /// The mean at unit length, whose projection is the mean cosine. Empty where it is just `means`, scaled.
    units: Vec<Vec<f32>>,
}

impl Side {
    pub(crate) fn captures(layers: &[Layer], positions: Range<usize>) -> Vec<Capture> {
        let capture = |&pooling| Capture { layers: layers.to_vec(), positions: positions.clone(), pooling };
        [Pooling::Mean, Pooling::MeanUnit].iter().take(positions.len().clamp(1, 2)).map(capture).collect()
    }

    fn from_captures(captures: Vec<Captured>) -> Option<Self> {
        let mut layers = captures.into_iter().filter(|captured| captured.positions > 0).map(|captured| captured.layers);
        Some(Self { means: layers.next()?, units: layers.next().unwrap_or_default() })
    }
}

pub(crate) struct Reads {
    pub(crate) layers: Vec<Layer>,
    /// The positive side, then the negative.
    pub(crate) sides: Vec<[Side; 2]>,
}

impl Reads {
    pub(crate) fn pairs(&self) -> usize {
        self.sides.len()
    }

    fn index(&self, layer: Layer) -> usize {
        self.layers.iter().position(|&read| read == layer).expect("only layers that were read are asked for")
    }

    /// One layer of the pairs whose index `keeps` accepts.
    pub(crate) fn sample(&self, layer: Layer, keeps: impl Fn(usize) -> bool) -> Sample<'_> {
        let (index, kept) = (self.index(layer), self.sides.iter().enumerate().filter(|&(pair, _)| keeps(pair)));
        let (positive, negative) =
            kept.map(|(_, [positive, negative])| (&*positive.means[index], &*negative.means[index])).unzip();
        Sample { layer, positive, negative }
    }

    /// Each positive's mean cosine with a direction, and each negative's.
    pub(crate) fn cosines(&self, layer: Layer, direction: &Direction) -> [Vec<f64>; 2] {
        let index = self.index(layer);
        let cosine = |text: &Side| {
            text.units.get(index).map_or_else(|| cosine(direction, &text.means[index]), |unit| direction.dot(unit))
        };
        [0, 1].map(|side| self.sides.iter().map(|sides| cosine(&sides[side])).collect())
    }
}

pub(crate) fn cosine(direction: &Direction, residual: &[f32]) -> f64 {
    direction.dot(residual) / residual.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt()
}

impl Lab {
    /// Runs requests that alternate between a positive and its negative. A pair with an empty reply is left out.
    pub(crate) fn read(
        &self,
        task: &str,
        layers: Vec<Layer>,
        requests: impl ExactSizeIterator<Item = Request>,
    ) -> Result<Reads> {
        let mut sides: Vec<[Option<Side>; 2]> = (0..requests.len() / 2).map(|_| [None, None]).collect();
        self.run_each(task, requests, |index, completion| {
            sides[index / 2][index % 2] = Side::from_captures(completion.outcome.captures);
            Ok(())
        })?;
        Ok(Reads {
            layers,
            sides: sides.into_iter().filter_map(|[positive, negative]| Some([positive?, negative?])).collect(),
        })
    }

    pub(crate) fn read_texts(&self, texts: &[Encoded], layers: &[Layer]) -> Result<Reads> {
        let request = |text: &Encoded| Request {
            tokens: text.tokens.clone(),
            captures: Side::captures(layers, text.read.clone()),
            ..Request::default()
        };
        self.read(READING_PAIRS, layers.to_vec(), texts.iter().map(request))
    }

    /// For each text and layer, the mean of its residuals at unit length.
    pub(crate) fn mean_units(&self, texts: &[Encoded], layers: &[Layer]) -> Result<Vec<Vec<Vec<f32>>>> {
        let request = |text: &Encoded| {
            let capture = Capture { layers: layers.to_vec(), positions: text.read.clone(), pooling: Pooling::MeanUnit };
            Request::capture(text.tokens.clone(), capture)
        };
        let read = self.run_all("Reading texts", texts.iter().map(request).collect())?;
        Ok(read.into_iter().map(|mut text| text.outcome.captures.remove(0).layers).collect())
    }
}
