//! Sampling and the reduction of logits on the device, as records for the kernels of `sampling.cu`.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};

use super::arguments::{arguments, int};
use super::driver::Address;
use super::memory::View;
use super::module::{LOGIT_CHUNK_SIZE, LOGIT_THREADS};
use super::{Cuda, Module};
use crate::{Draw, LogitAdjustments, LogitReduction, PENDING_TOKEN, TokenSource};

const ADJUST_THREADS: usize = 1024;
const CHUNK_SUMMARY_BYTES: usize = 16;
const CANDIDATE_BYTES: usize = 8;
/// An absent index or token.
const NONE: i32 = -1;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct BiasRecord {
    token: i32,
    value: f32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct AdjustmentRecord {
    logits: Address,
    adjusted: Address,
    mask_start: i32,
    pending_draw: i32,
    is_pending_recent: u32,
    history_range: [u32; 2],
    bias_range: [u32; 2],
    /// Repeat, presence and frequency.
    penalties: [f32; 3],
    initial_bias: BiasRecord,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct DrawRecord {
    logits: Address,
    inverse_temperature: f32,
    is_greedy: u32,
    top_k: u32,
    output_index: u32,
    top_p: f32,
    min_p: f32,
    uniform: f64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ReductionRecord {
    logits: Address,
    inverse_temperature: f32,
    token: u32,
    top_k: u32,
    output_index: u32,
}

/// The tables of one launch of `adjust_logits`.
#[derive(Default)]
struct AdjustmentTables {
    records: Vec<AdjustmentRecord>,
    masks: Vec<u32>,
    histories: Vec<[u32; 3]>,
    biases: Vec<BiasRecord>,
}

fn get_row_address(rows: View, row: usize) -> Address {
    assert!(row < rows.count, "row {row} of logits is requested; expected less than {}", rows.count);
    rows.address + (4 * row * rows.width) as u64
}

fn check_token(token: u32, vocab_size: usize) -> u32 {
    assert!((token as usize) < vocab_size, "token id {token} is outside the vocabulary of {vocab_size}");
    token
}

fn check_readings(first_index: usize, count: usize, readings: View) -> u32 {
    let end = first_index + count;
    assert!(end <= readings.count, "readings {first_index}..{end} are requested; the step has {}", readings.count);
    int(first_index)
}

impl AdjustmentTables {
    /// `sampled_count` is the number of draws in the previous call, which a pending token indexes.
    fn push(
        &mut self,
        adjustments: &LogitAdjustments,
        [logits, adjusted]: [Address; 2],
        vocab_size: usize,
        sampled_count: usize,
    ) {
        let LogitAdjustments { initial_bias, mask, penalties, biases } = adjustments;
        let make_bias = |(token, value)| BiasRecord { token: check_token(token, vocab_size) as i32, value };
        let mut record = AdjustmentRecord {
            logits,
            adjusted,
            mask_start: NONE,
            pending_draw: NONE,
            initial_bias: initial_bias.map_or(BiasRecord { token: NONE, value: 0.0 }, make_bias),
            ..AdjustmentRecord::zeroed()
        };
        if let Some(mask) = mask {
            record.mask_start = int(self.masks.len()) as i32;
            self.masks.extend(mask.iter().copied().chain(std::iter::repeat(0)).take(vocab_size.div_ceil(32)));
        }
        if let Some(penalties) = penalties {
            record.penalties = [penalties.repeat, penalties.presence, penalties.frequency];
            record.history_range = [self.histories.len(), self.histories.len() + penalties.history.len()].map(int);
            for history in &penalties.history {
                self.histories.push([
                    check_token(history.token, vocab_size),
                    history.reply_count,
                    history.is_recent.into(),
                ]);
            }
            if let Some(pending) = penalties.pending {
                let draw = pending.token ^ PENDING_TOKEN;
                assert!((draw as usize) < sampled_count, "pending draw {draw}; expected less than {sampled_count}");
                (record.pending_draw, record.is_pending_recent) = (draw as i32, pending.is_recent.into());
            }
        }
        // The kernel adds the biases in parallel, so each token gets one.
        let mut totals = BTreeMap::new();
        for &(token, bias) in biases {
            *totals.entry(token).or_insert(0.0) += bias;
        }
        record.bias_range = [self.biases.len(), self.biases.len() + totals.len()].map(int);
        self.biases.extend(totals.into_iter().map(make_bias));
        self.records.push(record);
    }
}

impl Cuda {
    pub(super) fn sample_rows(&mut self, logits: View, draws: &[Draw], readings: View) {
        if draws.is_empty() {
            return;
        }
        let vocab_size = logits.width;
        let adjusted_count = draws.iter().filter(|draw| !draw.adjustments.is_empty()).count();
        let adjusted = View::in_scratch(&mut self.scratch.up, &self.memory, adjusted_count, vocab_size);
        let (mut tables, mut records) = (AdjustmentTables::default(), Vec::new());
        for draw in draws {
            let mut row = get_row_address(logits, draw.row);
            if !draw.adjustments.is_empty() {
                let adjusted_row = get_row_address(adjusted, tables.records.len());
                tables.push(&draw.adjustments, [row, adjusted_row], vocab_size, self.sampled_count);
                row = adjusted_row;
            }
            records.push(DrawRecord {
                logits: row,
                inverse_temperature: draw.temperature.recip().min(f32::MAX),
                is_greedy: (draw.temperature == 0.0).into(),
                top_k: int(draw.top_k.min(vocab_size)),
                output_index: check_readings(draw.output_index, 1, readings),
                top_p: draw.top_p,
                min_p: draw.min_p,
                uniform: draw.uniform,
            });
        }
        if adjusted_count > 0 {
            let queue = &mut self.queue;
            let mut arguments = arguments![
                queue.stage(&tables.records),
                queue.stage(&tables.masks),
                queue.stage(&tables.histories),
                queue.stage(&tables.biases)
            ];
            arguments.extend(arguments![self.scratch.sampled_ids.address(), vocab_size]);
            queue.launch(Module::SAMPLING, "adjust_logits", ([adjusted_count, 1], ADJUST_THREADS), arguments);
        }
        let has_filter = draws.iter().any(|draw| draw.top_k > 0 || draw.top_p < 1.0 || draw.min_p > 0.0);
        let mut arguments = self.summarize_rows(&records, vocab_size, has_filter, readings);
        arguments.push(self.scratch.sampled_ids.fit(&self.memory, 4 * draws.len().next_multiple_of(1024)));
        self.sampled_count = draws.len();
        self.queue.launch(Module::SAMPLING, "sample", ([draws.len(), 1], LOGIT_THREADS), arguments);
    }

    pub(super) fn reduce_rows(&mut self, logits: View, reductions: &[LogitReduction], readings: View) {
        if reductions.is_empty() {
            return;
        }
        let make_record = |reduction: &LogitReduction| ReductionRecord {
            logits: get_row_address(logits, reduction.row),
            inverse_temperature: 1.0,
            token: match reduction.token {
                TokenSource::Known(token) => check_token(token, logits.width),
                TokenSource::Reading(index) => !check_readings(index, 1, readings),
            },
            top_k: int(reduction.top_k),
            output_index: check_readings(
                reduction.output_index,
                LogitReduction::output_count(reduction.top_k),
                readings,
            ),
        };
        let records: Vec<_> = reductions.iter().map(make_record).collect();
        let has_top_k = reductions.iter().any(|reduction| reduction.top_k > 0);
        let arguments = self.summarize_rows(&records, logits.width, has_top_k, readings);
        self.queue.launch(Module::SAMPLING, "reduce_logits", ([records.len(), 1], LOGIT_THREADS), arguments);
    }

    /// Launches `summarize_chunks`, and returns the first arguments of the kernel that reads the summaries.
    fn summarize_rows<Record: Pod>(
        &mut self,
        records: &[Record],
        vocab_size: usize,
        needs_candidates: bool,
        readings: View,
    ) -> Vec<u64> {
        let (staged, chunk_count) = (self.queue.stage(records), vocab_size.div_ceil(LOGIT_CHUNK_SIZE));
        let summaries = self.scratch.split_results.fit(&self.memory, records.len() * chunk_count * CHUNK_SUMMARY_BYTES);
        let candidate_count = if needs_candidates { records.len() * vocab_size } else { 0 };
        let candidates = self.scratch.inner.fit(&self.memory, candidate_count * CANDIDATE_BYTES);
        let grid = ([records.len(), chunk_count.div_ceil(LOGIT_THREADS / 32)], LOGIT_THREADS);
        self.queue.launch(
            Module::SAMPLING,
            "summarize_chunks",
            grid,
            arguments![summaries, staged, size_of::<Record>(), vocab_size],
        );
        arguments![readings.address, staged, summaries, candidates, vocab_size]
    }
}
