//! Submitting steps to the model, and distributing their results.
//!
//! On an asynchronous model, step n + 1 is planned and submitted while step n runs, with placeholders for the tokens
//! that step n samples. A sequence that step n ends therefore runs one extra row, whose results are dropped.

use std::cmp::Reverse;
use std::time::Instant;

use posology_compute::{LayerWork, PAGE_TOKENS, Step};

use super::{Pages, Scheduler};
use crate::RequestError;
use crate::decoder::{PendingResults, guarded};
use crate::sequence::{Lane, Sequence};

pub(super) struct SubmittedStep {
    id: u64,
    results: PendingResults,
}

impl Scheduler {
    /// Submits a step, distributes a step's results, or both. Returns `false` if there was nothing to do.
    pub(super) fn run_step(&mut self) -> bool {
        let lane = if self.submitted.is_none() || self.can_run_ahead() { self.next_lane() } else { None };
        if lane.is_none() && self.submitted.is_none() {
            return false;
        }
        self.is_preemption_due = false;
        let submission = lane.map_or(Ok(None), |lane| self.submit_step(lane));
        let collected = self.collect_results();
        // A failed step's successor has read its pages, so the successor's results are dropped too.
        let outcome = collected.and(submission).and_then(|step| {
            self.submitted = step;
            if self.model.is_asynchronous() { Ok(()) } else { self.collect_results() }
        });
        if let Err(error) = outcome {
            self.fail_running(&error);
        }
        true
    }

    /// Whether the next step can be planned without the submitted one's results, and without a preemption.
    fn can_run_ahead(&self) -> bool {
        let free_page_count = self.totals.pages - self.pages.in_use();
        !self.is_preemption_due
            && free_page_count >= self.running.len()
            && !self.running.iter().any(Sequence::needs_results)
    }

    /// Whether a running sequence can lose its pages now. While a step is submitted none can, and the next call of
    /// `run_step` then only waits for that step.
    pub(super) fn request_preemption(&mut self) -> bool {
        self.is_preemption_due = self.submitted.is_some();
        !self.is_preemption_due
    }

    /// After a step that failed. Its pages were cached before they were filled, so the whole cache goes too.
    fn fail_running(&mut self, error: &RequestError) {
        self.pages = Pages::new(self.totals.pages, self.limits.idle_tokens / PAGE_TOKENS);
        self.running.iter_mut().for_each(|sequence| sequence.fail(error.clone()));
    }

    /// `None` if no sequence of the lane has a row to run.
    fn submit_step(&mut self, lane: Lane) -> Result<Option<SubmittedStep>, RequestError> {
        self.choose_rows(lane);
        let mut batch: Vec<_> = self.running.iter_mut().filter(|sequence| sequence.granted > 0).collect();
        if batch.is_empty() {
            return Ok(None);
        }
        batch.sort_by_key(|sequence| Reverse(sequence.depth));
        let started = Instant::now();
        self.model.pool().for_chunks(&mut batch, 1, |_, sequence| sequence[0].prepare_draw());
        self.totals.sampling_time += started.elapsed();

        self.step_count += 1;
        let mut step = Step {
            arithmetic: lane.arithmetic,
            first_layer: lane.first_layer,
            layers: std::mem::take(&mut self.layer_work),
            copies: std::mem::take(&mut self.copies),
            ..Step::default()
        };
        for sequence in batch {
            // Partial-page copies run before the forward pass. Cache a partial page only after all rows are chosen, so
            // that no request copies KV entries that this step has yet to write.
            if let Some((key, end)) = sequence.stem_in_step() {
                self.pages.publish(key, sequence.depth, sequence.table.ids[end / PAGE_TOKENS]);
            }
            sequence.plan(&mut step, self.step_count);
        }
        // A sequence that is read only at a low layer has left before any steering above it.
        for layer in 0..step.layers.len() {
            let row_count = step.rows_at(layer);
            step.layers[layer].flows.retain(|&(row, _)| row < row_count);
            step.layers[layer].edits.retain(|edit| edit.row < row_count);
        }
        self.totals.computed_tokens += step.tokens.len() as u64;

        let results = guarded(|| self.model.submit_step(&step));
        self.layer_work = step.layers;
        self.layer_work.iter_mut().for_each(LayerWork::clear);
        let results = results?;
        self.totals.sampling_time += results.sampling_time;
        Ok(Some(SubmittedStep { id: self.step_count, results }))
    }

    /// Waits for the submitted step, if there is one.
    fn collect_results(&mut self) -> Result<(), RequestError> {
        let Some(SubmittedStep { id, results }) = self.submitted.take() else { return Ok(()) };
        let (pool, model) = (self.model.pool().clone(), &mut self.model);
        let results = guarded(|| Ok(model.wait_for_results(results)))?;
        let started = Instant::now();
        pool.for_chunks(&mut self.running, 1, |_, sequence| sequence[0].collect_results(id, &results));
        self.totals.sampling_time += started.elapsed();
        Ok(())
    }
}
