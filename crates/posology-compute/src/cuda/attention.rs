//! Attention over the KV cache: dividing the queries into runs and the keys into splits, and launching its kernels.

use super::arguments::{NULL, arguments, int};
use super::cache::Kv;
use super::memory::View;
use super::{Cuda, Module};
use crate::{Arithmetic, Attention, KvShape, Notes, Step};

const WARPGROUP_THREADS: usize = 128;
const WARPGROUP_QUERIES: usize = 64;
/// The keys that `attend_tiled` stages at once.
const TILE_KEYS: usize = 64;
const MAX_STAGE_COUNT: usize = 3;
/// `merge_splits` has a lane for each.
const MAX_SPLITS: usize = 32;
/// The floats of a `SplitResult` besides its values.
const SPLIT_RESULT_EXTRAS: usize = 4;
const STORE_THREADS: usize = 256;
/// From this many rows on, `rotate_and_store` has enough blocks with several heads a thread.
const MANY_ROWS: usize = 128;
const HEADS_PER_STORE_THREAD: usize = 4;

/// The cost of a block's start and end, of the launch of `merge_splits`, and the results that it merges in one unit,
/// where the unit is the time for one tile.
const BLOCK_COST: usize = 2;
const MERGE_COST: usize = 3;
const MERGED_RESULTS_PER_UNIT: usize = 2700;

/// The rows that attention reads and writes.
pub(super) struct AttentionRows {
    pub(super) qkv: View,
    pub(super) rotary: View,
    pub(super) out: View,
    pub(super) notes: View,
}

/// The blocks of one launch: each computes a run of one sequence's queries, given as its first query and its length.
struct QueryRuns {
    warpgroup_count: usize,
    runs: Vec<[u32; 2]>,
}

/// Short spans get one warpgroup for each block. Long ones get `max_warpgroups`, which share the staged keys.
fn divide_queries(step: &Step, layer: usize, group: usize, max_warpgroups: usize) -> [QueryRuns; 2] {
    let mut launches = [1, max_warpgroups].map(|warpgroup_count| QueryRuns { warpgroup_count, runs: Vec::new() });
    for span in step.spans_at(layer) {
        let (start, end) = (span.rows.start * group, span.rows.end * group);
        let launch = &mut launches[usize::from(end - start > 2 * WARPGROUP_QUERIES)];
        let run_length = launch.warpgroup_count * WARPGROUP_QUERIES;
        // Later queries have more keys, so they start first.
        launch
            .runs
            .extend((start..end).step_by(run_length).rev().map(|first| [first, run_length.min(end - first)].map(int)));
    }
    launches
}

impl Cuda {
    pub(super) fn attend_to_pages(&mut self, rows: AttentionRows, step: &Step, settings: &Attention, kv: &Kv) {
        let AttentionRows { qkv, rotary, out, notes } = rows;
        let Attention { layer, slot, scale, cap, window } = *settings;
        let (heads, row_count) = (kv.shape.heads, step.rows_at(layer));
        assert_eq!([qkv.width, out.width, notes.width], [heads.qkv_width(), heads.query * heads.size, heads.query]);
        assert!(row_count <= qkv.count.min(rotary.count) && rotary.width <= heads.size && slot < kv.shape.layers);
        let cache = self.cache_arguments(kv, KvShape { layers: slot, convolutions: (0, 0), ..kv.shape }, step, layer);

        let heads_per_thread = if row_count < MANY_ROWS { 1 } else { HEADS_PER_STORE_THREAD };
        let own = arguments![qkv.address, heads.query, heads.kv, rotary.address, rotary.width / 2, heads_per_thread];
        let sum = self.queue.take_deferred_sum(qkv).get_arguments();
        let thread_count = (heads.query + 2 * heads.kv).div_ceil(heads_per_thread) * heads.size / 2;
        let grid = ([row_count, thread_count.div_ceil(STORE_THREADS)], STORE_THREADS);
        self.queue.launch(kv.module(), "rotate_and_store", grid, [&cache[..], &own, &sum].concat());

        let is_tiled = kv.shape.half && step.arithmetic == Arithmetic::Native;
        // As many warpgroups as a multiprocessor's registers hold without spilling.
        let max_warpgroups = match heads.size {
            _ if !is_tiled => 1,
            ..=128 => 3,
            _ => 2,
        };
        let launches = divide_queries(step, layer, heads.group(), max_warpgroups);
        let split_count = self.select_split_count(step, settings, kv.shape, &launches);
        let result_count = if split_count > 1 { row_count * heads.query * split_count } else { 0 };
        let split_results =
            self.scratch.split_results.fit(&self.memory, result_count * 4 * (heads.size + SPLIT_RESULT_EXTRAS));
        let has_notes = step.spans_at(layer).iter().any(|span| span.notes != Notes::None);
        let notes = if has_notes { notes.address } else { NULL };
        let results =
            arguments![split_results, split_count, window.min(i32::MAX as usize), notes, step.notes_per_row()];
        let output = arguments![out.address, NULL, 0usize];

        let stage_bytes = 2 * TILE_KEYS * (heads.size.next_multiple_of(64) + heads.size);
        let stage_count = (self.memory.driver.properties().shared_memory_bytes / stage_bytes).min(MAX_STAGE_COUNT);
        assert!(stage_count > 0 || !is_tiled, "heads of size {} need {stage_bytes} bytes of shared memory", heads.size);
        let mut launch_count = 0;
        for QueryRuns { warpgroup_count, runs } in launches.iter().filter(|launch| !launch.runs.is_empty()) {
            let runs_address = self.queue.stage_shared(runs);
            let own = arguments![runs_address, qkv.address, heads.group(), scale, cap.unwrap_or(0.0), stage_count];
            let arguments = [&output[..], &cache, &own, &results].concat();
            let grid = ([runs.len() * split_count, heads.kv], warpgroup_count * WARPGROUP_THREADS);
            if is_tiled {
                let module = Module::tiled_attention(heads.size, *warpgroup_count, has_notes);
                self.queue.launch_with_shared_memory(
                    module,
                    "attend_tiled",
                    grid,
                    stage_count * stage_bytes,
                    arguments,
                );
            } else {
                self.queue.launch(kv.module(), "attend_f32", grid, arguments);
            }
            launch_count += 1;
        }
        if split_count > 1 {
            let grid = ([row_count, heads.query.div_ceil(WARPGROUP_THREADS / 32)], WARPGROUP_THREADS);
            self.queue.launch(
                kv.module(),
                "merge_splits",
                grid,
                [output, arguments![cache[2], heads.query], results].concat(),
            );
        }
        if split_count > 1 || launch_count == 1 {
            self.queue.mark_cast_fusable(View { count: row_count, ..out });
        }
    }

    /// The number of splits of the keys with the least estimated time.
    fn select_split_count(
        &self,
        step: &Step,
        settings: &Attention,
        shape: KvShape,
        launches: &[QueryRuns; 2],
    ) -> usize {
        if !self.features.batch_tuning {
            return 1;
        }
        let lengths = step.spans_at(settings.layer).iter().map(|span| span.position(span.rows.end));
        // Rounded up, so that the commands change only when a length doubles.
        let tile_count = lengths.max().unwrap_or(0).min(settings.window).div_ceil(TILE_KEYS).next_power_of_two();
        let query_count = step.rows_at(settings.layer) * shape.heads.query;
        // A multiprocessor holds two blocks of one warpgroup, or one larger block.
        let half_slot_count = (launches[0].runs.len() + 2 * launches[1].runs.len()) * shape.heads.kv;
        let estimate_cost = |&split_count: &usize| {
            let wave_count =
                (half_slot_count * split_count).div_ceil(2 * self.memory.driver.properties().multiprocessors);
            let merge_cost = MERGE_COST + query_count * split_count / MERGED_RESULTS_PER_UNIT;
            wave_count * (tile_count.div_ceil(split_count) + BLOCK_COST) + if split_count > 1 { merge_cost } else { 0 }
        };
        (1..=MAX_SPLITS.min(tile_count)).min_by_key(estimate_cost).unwrap_or(1)
    }
}
