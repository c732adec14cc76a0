//! Edits and reads, as data for one launch a layer.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::arguments::{NULL, arguments, int};
use super::driver::Address;
use super::grid::whole_rows;
use super::memory::{View, expect_device_ok};
use super::{Cuda, Module};
use crate::{Direction, Edit, EditKind, Read, ReadKind};

/// Small blocks let the thousand chains of a large batch run in one wave.
const MAX_CHAIN_THREADS: usize = 256;

/// An `Edit` or a `Read` of `kernels/steering.cu`, whose kinds are numbered there.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Record {
    direction: Address,
    row: u32,
    kind: u32,
    rest: [u32; 2],
}

/// Records whose targets overlap form a chain, which one block applies in their order. Chains run in parallel.
struct Chains {
    records: Vec<Record>,
    /// The index of each chain's first record.
    starts: Vec<u32>,
}

/// The indices at which a target starts past all those before it. The targets are sorted by their starts.
fn find_chain_starts(targets: impl ExactSizeIterator<Item = Range<u32>>) -> Vec<u32> {
    let (mut starts, mut max_end) = (Vec::with_capacity(targets.len()), 0);
    for (index, target) in (0..).zip(targets) {
        if target.start >= max_end {
            starts.push(index);
        }
        max_end = max_end.max(target.end);
    }
    starts
}

impl Chains {
    fn new(records: Vec<Record>, get_target: impl Fn(&Record) -> Range<u32>) -> Self {
        // A decode step's thousands of reads come in order.
        if records.is_sorted_by_key(|record| get_target(record).start) {
            return Self { starts: find_chain_starts(records.iter().map(get_target)), records };
        }
        let mut order: Vec<usize> = (0..records.len()).collect();
        order.sort_by_key(|&index| get_target(&records[index]).start);
        let starts = find_chain_starts(order.iter().map(|&index| get_target(&records[index])));
        let ends = starts[1..].iter().copied().chain([int(records.len())]);
        for (&start, end) in starts.iter().zip(ends) {
            order[start as usize..end as usize].sort_unstable();
        }
        Self { records: order.into_iter().map(|index| records[index]).collect(), starts }
    }
}

impl Cuda {
    pub(super) fn apply_edits(&mut self, hidden: View, edits: &[Edit]) {
        let record = |edit: &Edit| {
            let (kind, limit) = match edit.kind {
                EditKind::Add => (0, 0.0),
                EditKind::Ablate => (1, 0.0),
                EditKind::Cap { limit } => (2, limit),
            };
            let direction = self.resident(&edit.direction, hidden);
            let rest = [edit.amount, limit].map(f32::to_bits);
            Record { direction, row: int(edit.row), kind, rest }
        };
        let chains = Chains::new(edits.iter().map(record).collect(), |edit| edit.row..edit.row + 1);
        self.launch_chains("edit", hidden, hidden.address, chains, arguments![hidden.width]);
    }

    pub(super) fn apply_reads(&mut self, hidden: View, notes: View, reads: &[Read], readings: View) {
        let notes_per_row = notes.count / hidden.count.max(1);
        let record = |read: &Read| {
            let (kind, direction, count, noted) = match &read.kind {
                ReadKind::Norm => (0, NULL, 1, 0),
                ReadKind::Cosine(direction) => (1, self.resident(direction, hidden), 1, 0),
                ReadKind::AttentionEntropy => (2, NULL, 1, 1),
                &ReadKind::AttentionPages { count } => (3, NULL, count, 1 + count),
                ReadKind::Sum => (4, NULL, hidden.width, 0),
                ReadKind::UnitSum => (5, NULL, hidden.width, 0),
            };
            assert!(read.at + count <= readings.count && noted <= notes_per_row, "a read lacks its readings or notes");
            Record { direction, row: int(read.row), kind, rest: [int(read.at), int(count)] }
        };
        let chains = Chains::new(reads.iter().map(record).collect(), |read| read.rest[0]..read.rest[0] + read.rest[1]);
        let sources = arguments![hidden.address, hidden.width, notes.address, notes_per_row, notes.width];
        self.launch_chains("observe", hidden, readings.address, chains, sources);
    }

    fn launch_chains(&mut self, kernel: &'static str, hidden: View, out: Address, chains: Chains, rest: Vec<u64>) {
        let Chains { mut records, starts: mut bounds } = chains;
        if records.is_empty() {
            return;
        }
        assert!(records.iter().all(|record| (record.row as usize) < hidden.count), "the row is not in the step");
        // Empty chains keep the grid the same while requests come and go.
        bounds.resize(bounds.len().max(hidden.count).next_power_of_two() + 1, int(records.len()));
        records.resize(records.len().max(bounds.len() - 1), Record::zeroed());
        let chains = arguments![out, self.queue.stage(&records), self.queue.stage(&bounds)];
        let (grid, thread_count) = whole_rows(bounds.len() - 1, hidden.width);
        self.queue.launch(Module::ROWS, kernel, (grid, thread_count.min(MAX_CHAIN_THREADS)), [chains, rest].concat());
    }

    /// A direction is uploaded when it is first used.
    fn resident(&mut self, direction: &Direction, hidden: View) -> Address {
        assert_eq!(direction.values().len(), hidden.width, "the direction does not fit the rows");
        let upload = || {
            let bytes = bytemuck::cast_slice(direction.values());
            let buffer = self.memory.allocate_for_step(bytes.len());
            expect_device_ok(self.memory.driver.upload(bytes, buffer.address));
            buffer
        };
        self.directions.entry(*direction.digest()).or_insert_with(upload).address
    }
}
