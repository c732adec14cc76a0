//! Commands wait here until something is read, and then run at once.
//!
//! What differs from one decode step to the next (tokens, positions, pages, edits and reads) is staged as data at
//! steady addresses. So the commands themselves repeat, and a list that keeps coming back is replayed as a graph.

use std::sync::Arc;

use bytemuck::Pod;

use super::Module;
use super::arguments::{Argument, NULL, arguments, int};
use super::driver::{Address, Command, Gemm, Graph, Launch, Pinned, Submission, Transfer, Transfers, Work};
use super::fusion::{DeferredSum, OperandFormat};
use super::grid::{Grid, split_rows};
use super::memory::{Buffer, Memory, View, expect_device_ok, take_pinned};

const CHUNK_BYTES: usize = 1 << 20;
const SMALLEST_ROOM: usize = 256;
/// The most that is staged before it is sent, when nothing is read.
const BACKLOG_BYTES: usize = 64 << 20;
const REMEMBERED_LISTS: usize = 128;
/// Recording costs about as much as a step, so a list must first prove that it recurs.
const RUNS_BEFORE_RECORDING: usize = 2;

pub(super) struct Queue {
    memory: Arc<Memory>,
    commands: Vec<Command>,
    /// What the last command writes, if its kernel can round that too.
    roundable: Option<View>,
    /// Due before the next command, unless that command takes it.
    deferred_sum: Option<DeferredSum>,
    chunks: Vec<Chunk>,
    /// Host memory for chunks, which no submission uses.
    idle_host_buffers: Vec<Pinned>,
    /// The first chunk that may have room.
    open_chunk: usize,
    /// Tables that each layer stages anew.
    shared: Vec<(Vec<u8>, Address)>,
    /// The latest last.
    history: Vec<Remembered>,
}

/// Host memory, and its mirror on the device.
struct Chunk {
    /// `None` until something is staged, and again once it is submitted.
    host: Option<Pinned>,
    device: Buffer,
    used: usize,
}

struct Remembered {
    commands: Vec<Command>,
    runs: usize,
    graph: Option<Graph>,
}

impl Queue {
    pub(super) fn new(memory: Arc<Memory>) -> Self {
        let (commands, chunks, idle_host_buffers, shared, history) = Default::default();
        Self {
            memory,
            commands,
            roundable: None,
            deferred_sum: None,
            chunks,
            idle_host_buffers,
            open_chunk: 0,
            shared,
            history,
        }
    }

    pub(super) fn launch(&mut self, module: Module, kernel: &'static str, grid: Grid, arguments: Vec<u64>) {
        self.launch_with_shared_memory(module, kernel, grid, 0, arguments);
    }

    pub(super) fn launch_with_shared_memory(
        &mut self,
        module: Module,
        kernel: &'static str,
        (grid, threads): Grid,
        shared_memory_bytes: usize,
        arguments: Vec<u64>,
    ) {
        self.flush_deferred_sum();
        self.roundable = None;
        if !grid.contains(&0) {
            let (grid, threads, shared_memory_bytes) = (grid.map(int), int(threads), int(shared_memory_bytes));
            self.commands.push(Command::Launch(Launch {
                module,
                kernel,
                grid,
                threads,
                shared_memory_bytes,
                arguments,
            }));
        }
    }

    pub(super) fn gemm(&mut self, gemm: Gemm) {
        self.flush_deferred_sum();
        self.roundable = None;
        self.commands.push(Command::Gemm(gemm));
    }

    /// Leaves `sum` to the next command, which saves a launch if that command reads the same rows.
    pub(super) fn defer_sum(&mut self, sum: DeferredSum) {
        self.flush_deferred_sum();
        self.roundable = None;
        self.deferred_sum = Some(sum);
    }

    /// The additions that `rows` still lack, which the caller must perform or defer again.
    pub(super) fn take_deferred_sum(&mut self, rows: View) -> DeferredSum {
        self.deferred_sum.take_if(|sum| sum.rows == rows).unwrap_or(DeferredSum::new(rows))
    }

    fn flush_deferred_sum(&mut self) {
        if let Some(sum) = self.deferred_sum.take() {
            let View { address, width, count } = sum.rows;
            let arguments = [arguments![address], sum.get_arguments(), arguments![width]].concat();
            self.launch(Module::ROWS, "finish_sum", split_rows(count, width), arguments);
        }
    }

    /// Notes that the kernel just launched starts with the parameters `OUTPUT`, and writes all of `rows`.
    pub(super) fn mark_cast_fusable(&mut self, rows: View) {
        self.roundable = Some(rows).filter(|rows| rows.count > 0);
    }

    /// Has the kernel that writes `rows` write them as a matmul operand too, if it can, which saves a launch. Unless
    /// `keeps_rows`, it then writes only the operand, which suits only a kernel that does not read `rows`.
    pub(super) fn try_fuse_cast(&mut self, rows: View, to: Address, format: OperandFormat, keeps_rows: bool) -> bool {
        let is_fusable = self.roundable.take() == Some(rows);
        let Some(Command::Launch(launch)) = self.commands.last_mut().filter(|_| is_fusable) else { return false };
        launch.arguments[1..3].copy_from_slice(&[to, format.slot()]);
        if !keeps_rows {
            launch.arguments[0] = NULL;
        }
        true
    }

    /// Where `values` will be while the queued commands run. They get room to grow, so that what follows seldom moves.
    pub(super) fn stage<T: Pod>(&mut self, values: &[T]) -> Address {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        let room = bytes.len().next_power_of_two().min(bytes.len().next_multiple_of(CHUNK_BYTES)).max(SMALLEST_ROOM);
        while self.chunks.get(self.open_chunk).is_some_and(|chunk| chunk.used > 0 && !chunk.has(room)) {
            self.open_chunk += 1;
        }
        if !self.chunks.get(self.open_chunk).is_some_and(|chunk| chunk.has(room)) {
            let device = self.memory.allocate_for_step(room.max(CHUNK_BYTES));
            self.chunks.truncate(self.open_chunk);
            self.chunks.push(Chunk { host: None, device, used: 0 });
        }
        let chunk = &mut self.chunks[self.open_chunk];
        let host = chunk
            .host
            .get_or_insert_with(|| take_pinned(&mut self.idle_host_buffers, &self.memory, chunk.device.bytes));
        (**host).as_mut()[chunk.used..][..bytes.len()].copy_from_slice(bytes);
        chunk.used += room;
        chunk.device.address + (chunk.used - room) as u64
    }

    /// As `stage`, for what kernels only read, and is likely to be staged already.
    pub(super) fn stage_shared<T: Pod>(&mut self, values: &[T]) -> Address {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        self.shared.iter().rfind(|(staged, _)| staged == bytes).map(|&(_, address)| address).unwrap_or_else(|| {
            let address = self.stage(bytes);
            self.shared.push((bytes.to_vec(), address));
            address
        })
    }

    pub(super) fn has_backlog(&self) -> bool {
        self.chunks.iter().map(|chunk| chunk.used).sum::<usize>() > BACKLOG_BYTES
    }

    /// Starts all that is queued, and then the download.
    pub(super) fn submit(&mut self, download: Option<Transfer>) -> Box<dyn Submission> {
        self.flush_deferred_sum();
        // The staged data is gone even if the submission fails, and the next step must not be pointed at it.
        let uploads = self.chunks.iter_mut().filter_map(Chunk::take_upload).collect();
        (self.roundable, self.open_chunk) = (None, 0);
        self.shared.clear();

        let driver = &self.memory.driver;
        let mut work = Work::Commands(&[]);
        if !self.commands.is_empty() {
            let commands = std::mem::take(&mut self.commands);
            let mut list = match self.history.iter().rposition(|list| list.commands == commands) {
                Some(index) => self.history.remove(index),
                None => Remembered { commands, runs: 0, graph: None },
            };
            if list.runs == RUNS_BEFORE_RECORDING {
                list.graph = expect_device_ok(driver.record(&list.commands));
            }
            list.runs += 1;
            self.history.drain(..(self.history.len() + 1).saturating_sub(REMEMBERED_LISTS));
            let list = self.history.push_mut(list);
            work = list.graph.as_ref().map_or(Work::Commands(&list.commands), Work::Graph);
        }
        let mut submission = expect_device_ok(driver.submit(Transfers { uploads, download }, work));
        if self.memory.has_retired() {
            expect_device_ok(submission.wait());
            self.memory.free_retired();
        }
        submission
    }

    /// Waits for a submission, and returns its download.
    pub(super) fn wait(&mut self, submission: &mut dyn Submission) -> Option<Transfer> {
        let Transfers { uploads, download } = std::mem::take(expect_device_ok(submission.wait()));
        self.idle_host_buffers.extend(uploads.into_iter().map(|upload| upload.host));
        download
    }
}

impl Chunk {
    fn take_upload(&mut self) -> Option<Transfer> {
        Some(Transfer {
            host: self.host.take()?,
            byte_count: std::mem::take(&mut self.used),
            address: self.device.address,
        })
    }

    fn has(&self, room: usize) -> bool {
        self.used + room <= self.device.bytes
    }
}
