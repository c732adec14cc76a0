//! The backend for NVIDIA GPUs.
//!
//! Operations queue [`Command`]s, which a [`Driver`] runs when something is read. The kernels are CUDA C++ in
//! `kernels/`, compiled by NVRTC one [`Module`] at a time.

mod arguments;
mod attention;
mod cache;
mod driver;
mod experts;
mod features;
mod fusion;
mod grid;
mod matmul;
mod matmul_plan;
mod matrix;
mod memory;
mod mlp;
mod module;
mod nvidia;
mod packing;
mod queue;
mod rowwise;
mod sampling;
mod steering;

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use self::arguments::{NULL, arguments};
use self::attention::AttentionRows;
use self::cache::Kv;
pub use self::driver::{
    Address, Command, Driver, Float, Gemm, GemmShape, Graph, Launch, Pinned, Properties, Submission, Transfer,
    Transfers, Work,
};
pub use self::features::Features;
use self::fusion::DeferredSum;
use self::grid::whole_rows;
use self::matrix::Matrix;
use self::memory::{Buffer, Memory, Rows, Scratch, take_pinned};
pub use self::module::Module;
pub use self::nvidia::Compiler;
use self::nvidia::Nvidia;
use self::queue::Queue;
use crate::{
    Arithmetic, Attention, Backend, Convolution, Draw, Edit, Format, KvShape, LogitReduction, Mlp, PendingRead, Pool,
    Read, Routing, Step, Tensor,
};

/// With more directions than this on the device, all are dropped, and those in use are uploaded again.
const RESIDENT_DIRECTIONS: usize = 8192;

/// Runs a decoder on one GPU. What [`Backend::read`] returns is a copy, so changing it does not change the rows.
pub struct Cuda {
    pool: Pool,
    memory: Arc<Memory>,
    queue: Queue,
    scratch: Scratches,
    features: Features,
    next_operand: usize,
    /// The number of ids in `scratch.sampled_ids`.
    sampled_count: usize,
    /// By their digests.
    directions: FxHashMap<[u8; 32], Buffer>,
    /// Where small matrices go, and how much of it they have used.
    open_slab: Mutex<Option<(Arc<Buffer>, usize)>>,
}

#[derive(Default)]
struct Scratches {
    operands: [Scratch; 2],
    unpacked: Scratch,
    up: Scratch,
    inner: Scratch,
    routes: Scratch,
    partials: Scratch,
    split_results: Scratch,
    /// The tokens of the last call to `sample`, for the next step's pending tokens.
    sampled_ids: Scratch,
}

impl Cuda {
    /// Takes the visible GPU of this index, or says what is missing. Compiled kernels are kept in `kernel_cache`.
    pub fn open(pool: Pool, device_index: usize, kernel_cache: Option<&Path>, features: Features) -> io::Result<Self> {
        Ok(Self::new(pool, Arc::new(Nvidia::open(device_index, kernel_cache, features)?), features))
    }

    pub fn new(pool: Pool, driver: Arc<dyn Driver>, features: Features) -> Self {
        let memory = Memory::new(driver);
        let (scratch, directions, open_slab) = Default::default();
        let queue = Queue::new(Arc::clone(&memory));
        Self { pool, queue, memory, scratch, features, next_operand: 0, sampled_count: 0, directions, open_slab }
    }

    pub fn free_bytes(&self) -> io::Result<usize> {
        self.memory.driver.free_bytes()
    }

    /// Sets memory aside for steps whose rows take so many bytes, so that a lack of it shows now, not in a step.
    pub fn reserve(&self, row_bytes: usize) -> io::Result<()> {
        self.memory.reserve(row_bytes + row_bytes / 4 + 4 * self.memory.slab_bytes())
    }

    fn submit_queue(&mut self, download: Option<Transfer>) -> Box<dyn Submission> {
        if self.directions.len() > RESIDENT_DIRECTIONS {
            self.directions.clear();
        }
        self.next_operand = 0;
        self.queue.submit(download)
    }
}

impl Backend for Cuda {
    type Matrix = Matrix;
    type Rows = Rows;
    type Kv = Kv;

    fn describe(&self) -> String {
        format!("cuda ({})", self.memory.driver.properties().name)
    }

    fn pool(&self) -> &Pool {
        &self.pool
    }

    fn matrix(&self, parts: &[Tensor], format: Format) -> io::Result<Matrix> {
        self.pack(parts, format)
    }

    fn rows(&self, width: usize) -> Rows {
        Rows::new(width)
    }

    fn kv(&self, shape: KvShape, pages: usize) -> io::Result<Kv> {
        Kv::new(&self.memory, shape, pages)
    }

    fn copy_page(&mut self, kv: &mut Kv, from: u32, to: u32) {
        self.copy(kv.page(from), kv.page(to), kv.page_bytes() / 4);
    }

    fn write(&mut self, values: &[f32], rows: &mut Rows) {
        assert!(values.len().is_multiple_of(rows.width), "the values are not whole rows");
        if self.queue.has_backlog() {
            let mut submission = self.submit_queue(None);
            self.queue.wait(&mut *submission);
        }
        let (staged, rows) = (self.queue.stage(values), rows.resize(&self.memory, values.len() / rows.width));
        self.copy(staged, rows.address, values.len());
    }

    fn read<'a>(&mut self, rows: &'a mut Rows) -> &'a mut [f32] {
        let pending = self.start_read(rows);
        self.finish_read(pending, rows)
    }

    fn is_asynchronous(&self) -> bool {
        self.features.run_ahead
    }

    fn start_read(&mut self, rows: &mut Rows) -> PendingRead {
        let (address, byte_count) = (rows.address(), 4 * rows.count * rows.width);
        let host = (byte_count > 0).then(|| take_pinned(&mut rows.host_buffers, &self.memory, byte_count));
        PendingRead(Some(Box::new(self.submit_queue(host.map(|host| Transfer { host, byte_count, address })))))
    }

    fn finish_read<'a>(&mut self, pending: PendingRead, rows: &'a mut Rows) -> &'a mut [f32] {
        let submission = pending.0.and_then(|pending| pending.downcast::<Box<dyn Submission>>().ok());
        let mut submission = submission.expect("`pending` comes from `start_read` of a CUDA backend");
        let Some(Transfer { host, byte_count, .. }) = self.queue.wait(&mut **submission) else { return &mut [] };
        bytemuck::cast_slice_mut(&mut (**rows.host_buffers.push_mut(host)).as_mut()[..byte_count])
    }

    fn truncate(&mut self, rows: &mut Rows, count: usize) {
        rows.resize(&self.memory, count);
    }

    fn embed(&mut self, table: &Matrix, ids: &[u32], out: &mut Rows) {
        self.look_up(table, ids, out.resize(&self.memory, ids.len()));
    }

    fn gather(&mut self, x: &Rows, indices: &[u32], out: &mut Rows) {
        assert_eq!(x.width, out.width);
        let (staged, out) = (self.stage_indices(indices, x.count), out.resize(&self.memory, indices.len()));
        self.for_each_value("gather", out, arguments![out.address, x.address(), staged]);
    }

    fn scatter(&mut self, x: &Rows, indices: &[u32], factors: &[f32], out: &mut Rows) {
        assert!(x.width == out.width && indices.len() <= x.count.min(factors.len()));
        let added = memory::View { count: indices.len(), ..x.view() };
        let (indices, factors) = (self.stage_indices(indices, out.count), self.queue.stage(factors));
        self.for_each_value("scatter", added, arguments![out.address(), added.address, indices, factors]);
    }

    fn add(&mut self, x: &Rows, out: &mut Rows) {
        assert!(x.width == out.width && (x.count == 1 || x.count == out.count));
        if x.count > 1 {
            return self.for_each_value("add", out.view(), arguments![out.address(), x.address()]);
        }
        let mut sum = self.queue.take_deferred_sum(out.view());
        if sum.bias != NULL {
            self.queue.defer_sum(sum);
            sum = DeferredSum::new(out.view());
        }
        self.queue.defer_sum(DeferredSum { bias: x.address(), ..sum });
    }

    fn scale(&mut self, x: &mut Rows, factor: f32, cap: Option<f32>) {
        self.for_each_value("scale", x.view(), arguments![x.address(), factor, cap.unwrap_or(0.0)]);
    }

    fn softmax(&mut self, x: &mut Rows, size: usize) {
        let grid = whole_rows(x.count * x.width / size, size);
        self.queue.launch(Module::ROWS, "softmax", grid, arguments![x.address(), size]);
    }

    fn norm_heads(&mut self, qkv: &mut Rows, gains: &Rows, epsilon: f32) {
        self.normalise(qkv.view(), gains, epsilon, qkv.view());
    }

    fn rms_norm(&mut self, x: &Rows, gain: &Rows, epsilon: f32, out: &mut Rows) {
        assert_eq!((gain.count, gain.width), (1, x.width));
        self.normalise(x.view(), gain, epsilon, out.resize(&self.memory, x.count));
    }

    fn matmul(&mut self, x: &Rows, w: &Matrix, arithmetic: Arithmetic, out: &mut Rows) {
        self.multiply(x.view(), &[(w, out.resize(&self.memory, x.count))], arithmetic, false);
    }

    fn matmul_add(&mut self, x: &Rows, w: &Matrix, arithmetic: Arithmetic, out: &mut Rows) {
        self.multiply(x.view(), &[(w, out.resize(&self.memory, x.count))], arithmetic, true);
    }

    fn matmul_transposed(&mut self, x: &Rows, w: &Matrix, arithmetic: Arithmetic, out: &mut Rows) {
        self.multiply_transposed(x.view(), w, arithmetic, out.resize(&self.memory, x.count));
    }

    fn gated_matmul(&mut self, x: &Rows, mlp: &Mlp<Matrix>, arithmetic: Arithmetic, out: &mut Rows) {
        self.multiply_gated(x.view(), mlp, arithmetic, out.resize(&self.memory, x.count));
    }

    fn run_mlp(
        &mut self,
        x: &Rows,
        mlp: &Mlp<Matrix>,
        arithmetic: Arithmetic,
        inner: &mut Rows,
        accumulate: bool,
        out: &mut Rows,
    ) {
        let [inner, out] = [inner, out].map(|rows| rows.resize(&self.memory, x.count));
        self.multiply_mlp(x.view(), mlp, arithmetic, inner, accumulate, out);
    }

    fn add_experts(
        &mut self,
        (x, router_logits): (&Rows, &Rows),
        experts: &[Mlp<Matrix>],
        routing: Routing,
        arithmetic: Arithmetic,
        out: &mut Rows,
    ) {
        self.mix_experts((x.view(), router_logits.view()), experts, routing, arithmetic, out.view());
    }

    fn attend(
        &mut self,
        qkv: &mut Rows,
        rotary: &Rows,
        step: &Step,
        layer: &Attention,
        kv: &mut Kv,
        out: &mut Rows,
        notes: &mut Rows,
    ) {
        let out = out.resize(&self.memory, qkv.count);
        let notes = notes.resize(&self.memory, qkv.count * step.notes_per_row());
        self.attend_to_pages(AttentionRows { qkv: qkv.view(), rotary: rotary.view(), out, notes }, step, layer, kv);
    }

    fn convolve(&mut self, gates: &Rows, step: &Step, layer: &Convolution<Rows>, kv: &mut Kv, out: &mut Rows) {
        self.convolve_pages(gates.view(), step, layer, kv, out.resize(&self.memory, gates.count));
    }

    fn edit(&mut self, hidden: &mut Rows, edits: &[Edit]) {
        self.apply_edits(hidden.view(), edits);
    }

    fn observe(&mut self, hidden: &Rows, notes: &Rows, reads: &[Read], readings: &mut Rows) {
        self.apply_reads(hidden.view(), notes.view(), reads, readings.view());
    }

    fn sample(&mut self, logits: &mut Rows, vocab_size: usize, draws: &[Draw], readings: &mut Rows) {
        assert_eq!(logits.width, vocab_size);
        self.sample_rows(logits.view(), draws, readings.view());
    }

    fn reduce_logits(
        &mut self,
        logits: &mut Rows,
        vocab_size: usize,
        reductions: &[LogitReduction],
        readings: &mut Rows,
    ) {
        assert_eq!(logits.width, vocab_size);
        self.reduce_rows(logits.view(), reductions, readings.view());
    }
}
