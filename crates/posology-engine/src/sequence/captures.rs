//! Reading the residual stream over spans of positions.

use std::ops::Range;

use posology_compute::{Read, ReadKind, Step};

use super::{Readings, overlap, plan_reading};
use crate::{Capture, Captured, Pooling};

pub(super) struct Captures {
    captures: Vec<(Capture, Captured)>,
    width: usize,
}

impl Captures {
    pub(super) fn new(captures: Vec<Capture>, width: usize) -> Self {
        let with_result = |capture: Capture| {
            let layers = vec![Vec::new(); capture.layers.len()];
            (capture, Captured { positions: 0, layers })
        };
        Self { captures: captures.into_iter().map(with_result).collect(), width }
    }

    /// How many layers must run.
    pub(super) fn depth(&self) -> usize {
        self.captures.iter().flat_map(|(capture, _)| &capture.layers).map(|layer| layer.0 + 1).max().unwrap_or(0)
    }

    /// From the first position that is read to the end of the last.
    pub(super) fn positions(&self) -> Range<usize> {
        let spans = || self.captures.iter().map(|(capture, _)| &capture.positions).filter(|span| !span.is_empty());
        spans().map(|span| span.start).min().unwrap_or(usize::MAX)..spans().map(|span| span.end).max().unwrap_or(0)
    }

    /// Whether a step that starts at `position` continues a sum from the step before it.
    pub(super) fn has_open_sum(&self, position: usize) -> bool {
        self.captures.iter().any(|(capture, _)| {
            matches!(capture.pooling, Pooling::Mean | Pooling::MeanUnit)
                && capture.positions.start < position
                && position < capture.positions.end
        })
    }

    pub(super) fn plan(&self, positions: &Range<usize>, row_of: impl Fn(usize) -> usize, step: &mut Step) {
        for (capture, captured) in &self.captures {
            let positions = overlap(positions, &capture.positions);
            for (&layer, values) in capture.layers.iter().zip(&captured.layers) {
                for position in positions.clone() {
                    let row = row_of(position);
                    if capture.pooling == Pooling::Norms {
                        plan_reading(step, layer, row, ReadKind::Norm);
                        continue;
                    }
                    if capture.pooling == Pooling::Each || position == positions.start {
                        // A sum goes on from where the last step left it, so that chunking cannot change its bits.
                        let end = step.readings.len() + self.width;
                        step.readings.extend(if capture.pooling == Pooling::Each { &[] } else { values.as_slice() });
                        step.readings.resize(end, 0.0);
                    }
                    let kind = if capture.pooling == Pooling::MeanUnit { ReadKind::UnitSum } else { ReadKind::Sum };
                    step.layers[layer.0].reads.push(Read { row, kind, at: step.readings.len() - self.width });
                }
            }
        }
    }

    pub(super) fn collect(&mut self, positions: &Range<usize>, readings: &mut Readings) {
        for (capture, captured) in &mut self.captures {
            let count = overlap(positions, &capture.positions).len();
            captured.positions += count;
            for values in captured.layers.iter_mut().filter(|_| count > 0) {
                match capture.pooling {
                    Pooling::Each => values.extend(readings.take(count * self.width)),
                    Pooling::Norms => values.extend(readings.take(count)),
                    Pooling::Mean | Pooling::MeanUnit => readings.take(self.width).clone_into(values),
                }
            }
        }
    }

    pub(super) fn finish(self) -> Vec<Captured> {
        let finish = |(capture, mut captured): (Capture, Captured)| {
            if matches!(capture.pooling, Pooling::Mean | Pooling::MeanUnit) {
                captured.layers.iter_mut().flatten().for_each(|sum| *sum /= captured.positions as f32);
            }
            captured
        };
        self.captures.into_iter().map(finish).collect()
    }
}
