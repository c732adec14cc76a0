//! Turning a step's results into a sequence's tokens and records.

use std::ops::Range;

use posology_compute::PENDING_TOKEN;

use super::{Readings, Sequence, overlap};
use crate::decoder::Results;
use crate::error::catch_panic;
use crate::{Event, Finish, Layer, RequestError, Token};

/// A sequence's rows in a step whose results have not arrived.
pub(super) struct SubmittedRows {
    pub(super) step_id: u64,
    pub(super) positions: Range<usize>,
    /// Those of `positions` that run for the first time, and are therefore read.
    pub(super) unobserved: Range<usize>,
    /// Where its own start among the step's readings, and among the returned rows of logits.
    pub(super) first_reading: usize,
    pub(super) first_logit_row: usize,
}

impl Sequence {
    /// Takes in its results from the oldest submitted step, if it has rows in that step.
    pub(crate) fn collect_results(&mut self, step_id: u64, results: &Results) {
        let Some(rows) = self.submitted.pop_front_if(|rows| rows.step_id == step_id) else { return };
        // A grammar and a detokenizer run here, and a panic in one must not stop the engine for everyone.
        let finish = catch_panic(|| self.emit_records(&rows, results));
        self.ending = finish.map_err(RequestError::Bug).flatten().transpose();
        if self.ending.is_none() && rows.positions.end == self.wanted() {
            self.ending = Some(Ok(Finish::Read));
        }
    }

    fn emit_records(&mut self, rows: &SubmittedRows, results: &Results) -> Result<Option<Finish>, RequestError> {
        let mut readings = Readings(&results.readings[rows.first_reading..]);
        let mut logits = results.logits.chunks_exact(results.vocab_size).skip(rows.first_logit_row);
        if let Some(row) = readings.take(rows.positions.len()).iter().position(|norm| !norm.is_finite()) {
            return Err(RequestError::NonFinite { layer: Layer(self.depth - 1), position: rows.positions.start + row });
        }
        self.captures.collect(&rows.unobserved, &mut readings);
        let mut finish = None;
        for position in overlap(&rows.unobserved, &self.recorded) {
            let token_index = self.get_recorded_index(position);
            let token = &mut self.tokens[token_index];
            let mut writer = self.writer.as_mut().filter(|_| *token >= PENDING_TOKEN);
            if let Some(writer) = &mut writer {
                *token = readings.take(1)[0] as Token;
                writer.accept_token(*token)?;
            }
            let mut record =
                self.recorder.record(position - self.recorded.start, position, *token, &mut logits, &mut readings);
            self.steering.collect_feedback(position, &mut readings, &mut record);
            if let Some(writer) = writer {
                finish = writer.write(&mut record);
            }
            (self.sink)(Event::Token(record));
        }
        Ok(finish)
    }
}
