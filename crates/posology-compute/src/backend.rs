//! The operations that a decoder is written in.

use std::any::Any;
use std::io;

use crate::sampling::HostLogits;
use crate::{Draw, Edit, Format, LogitReduction, Pool, Read, Step, Tensor};

/// Positions in one KV page.
pub const PAGE_TOKENS: usize = 16;

/// How activations enter a matrix product.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Arithmetic {
    /// Rounded to the weights' own format, where that is faster.
    #[default]
    Native,
    /// Kept in f32, for measurements that rounding would drown.
    F32,
}

/// The attention heads of a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heads {
    pub query: usize,
    /// Divides `query`.
    pub kv: usize,
    /// A multiple of 16.
    pub size: usize,
}

impl Heads {
    /// The width of a row that holds every query, then every key, then every value.
    pub fn qkv_width(self) -> usize {
        (self.query + 2 * self.kv) * self.size
    }

    /// Query heads that share one key and value.
    pub fn group(self) -> usize {
        self.query / self.kv
    }
}

/// What the KV cache holds for each position.
#[derive(Clone, Copy, Debug)]
pub struct KvShape {
    pub heads: Heads,
    /// Of attention.
    pub layers: usize,
    /// Layers that convolve, and their width, a multiple of 16. Each keeps one row of its input.
    pub convolutions: (usize, usize),
    /// Stored as f16, not f32.
    pub half: bool,
}

impl KvShape {
    pub fn bytes_per_token(self) -> usize {
        self.elements_per_token() * if self.half { 2 } else { 4 }
    }

    pub(crate) fn elements_per_token(self) -> usize {
        2 * self.layers * self.heads.kv * self.heads.size + self.convolutions.0 * self.convolutions.1
    }
}

/// One layer's attention.
#[derive(Clone, Copy, Debug)]
pub struct Attention {
    pub layer: usize,
    /// Its index among the layers that attend.
    pub slot: usize,
    /// Multiplies each score.
    pub scale: f32,
    /// A score `s` then becomes `cap · tanh(s / cap)`.
    pub cap: Option<f32>,
    /// How many positions a query sees, its own among them.
    pub window: usize,
}

/// One layer's causal convolution.
pub struct Convolution<Rows> {
    pub layer: usize,
    /// Its index among the layers that convolve.
    pub slot: usize,
    /// A row of weights for each position that it sees, the earliest first.
    pub taps: Rows,
}

/// `down(activation(gate(x)) ∘ up(x))`
#[derive(Clone)]
pub struct Mlp<Matrix> {
    pub gate: Matrix,
    pub up: Matrix,
    pub down: Matrix,
    pub activation: Activation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Silu,
    /// In its tanh approximation.
    Gelu,
}

/// How rows choose among experts: the likeliest few of a softmax.
#[derive(Clone, Copy, Debug)]
pub struct Routing {
    pub chosen: usize,
    /// The weights of the chosen are scaled to sum to one.
    pub normalise: bool,
    pub inner_width: usize,
}

/// A copy to the host that [`Backend::start_read`] began. Dropping it waits for the device.
pub struct PendingRead(pub(crate) Option<Box<dyn Any + Send>>);

/// A device that runs a decoder. Buffers are opaque, and only [`Backend::read`] brings numbers back to the host.
///
/// Each operation sizes its output to the rows of its input. A mismatch of widths is the caller's bug, and panics.
pub trait Backend: Send {
    /// Weights of shape `[outputs, inputs]`. Clones share them.
    type Matrix: Clone + Send;
    /// Any number of f32 rows of one width.
    type Rows: Send;
    type Kv: Send;

    /// The device, in words.
    fn describe(&self) -> String;
    /// The threads for the host's share of the work.
    fn pool(&self) -> &Pool;

    /// Stacks `parts`, which have the same number of columns, into one matrix.
    fn matrix(&self, parts: &[Tensor], format: Format) -> io::Result<Self::Matrix>;
    fn rows(&self, width: usize) -> Self::Rows;
    fn kv(&self, shape: KvShape, pages: usize) -> io::Result<Self::Kv>;

    /// Copies one page over another, at every layer.
    fn copy_page(&mut self, kv: &mut Self::Kv, from: u32, to: u32);

    fn write(&mut self, values: &[f32], rows: &mut Self::Rows);
    fn read<'a>(&mut self, rows: &'a mut Self::Rows) -> &'a mut [f32];
    /// Whether [`Backend::start_read`] returns before the work is done, so that the next step can be queued meanwhile.
    fn is_asynchronous(&self) -> bool {
        false
    }
    /// Starts all queued work, and a copy of `rows`. On a synchronous backend, `rows` must not change until it is
    /// finished.
    fn start_read(&mut self, _rows: &mut Self::Rows) -> PendingRead {
        PendingRead(None)
    }
    /// Waits for the values that the same `rows` had at [`Backend::start_read`].
    fn finish_read<'a>(&mut self, _pending: PendingRead, rows: &'a mut Self::Rows) -> &'a mut [f32] {
        self.read(rows)
    }
    /// Drops all but the first `count` rows.
    fn truncate(&mut self, rows: &mut Self::Rows, count: usize);
    /// `out[i] = table[ids[i]]`
    fn embed(&mut self, table: &Self::Matrix, ids: &[u32], out: &mut Self::Rows);
    /// `out[i] = x[indices[i]]`
    fn gather(&mut self, x: &Self::Rows, indices: &[u32], out: &mut Self::Rows);
    /// `out[indices[i]] += factors[i] · x[i]`. No index comes twice, and `out` keeps its size.
    fn scatter(&mut self, x: &Self::Rows, indices: &[u32], factors: &[f32], out: &mut Self::Rows);

    /// `out += x`, where `x` has as many rows as `out`, or one for all.
    fn add(&mut self, x: &Self::Rows, out: &mut Self::Rows);
    /// `x = factor · x`, and then `x = cap · tanh(x / cap)`.
    fn scale(&mut self, x: &mut Self::Rows, factor: f32, cap: Option<f32>);
    /// Takes the softmax of each run of `size` values, in place.
    fn softmax(&mut self, x: &mut Self::Rows, size: usize);
    /// Normalises the first heads of each row in place, one for each row of `gains`.
    fn norm_heads(&mut self, qkv: &mut Self::Rows, gains: &Self::Rows, epsilon: f32);
    /// `out = x / sqrt(mean(x²) + epsilon) · gain`
    fn rms_norm(&mut self, x: &Self::Rows, gain: &Self::Rows, epsilon: f32, out: &mut Self::Rows);
    /// `out = x · wᵀ`
    fn matmul(&mut self, x: &Self::Rows, w: &Self::Matrix, arithmetic: Arithmetic, out: &mut Self::Rows);
    /// `out += x · wᵀ`
    fn matmul_add(&mut self, x: &Self::Rows, w: &Self::Matrix, arithmetic: Arithmetic, out: &mut Self::Rows);
    /// `out = x · w`, which takes a gradient back through a product.
    fn matmul_transposed(&mut self, x: &Self::Rows, w: &Self::Matrix, arithmetic: Arithmetic, out: &mut Self::Rows);
    /// `out = activation(x · gateᵀ) ∘ (x · upᵀ)`
    fn gated_matmul(&mut self, x: &Self::Rows, mlp: &Mlp<Self::Matrix>, arithmetic: Arithmetic, out: &mut Self::Rows);
    /// `out = down(gated_matmul(x))`, added to `out` if `accumulate`. `inner` is left unspecified.
    fn run_mlp(
        &mut self,
        x: &Self::Rows,
        mlp: &Mlp<Self::Matrix>,
        arithmetic: Arithmetic,
        inner: &mut Self::Rows,
        accumulate: bool,
        out: &mut Self::Rows,
    ) {
        self.gated_matmul(x, mlp, arithmetic, inner);
        if accumulate {
            self.matmul_add(inner, &mlp.down, arithmetic, out);
        } else {
            self.matmul(inner, &mlp.down, arithmetic, out);
        }
    }
    /// Adds to each row of `out` the experts that its router logits choose, by weight.
    fn add_experts(
        &mut self,
        x_and_router_logits: (&Self::Rows, &Self::Rows),
        experts: &[Mlp<Self::Matrix>],
        routing: Routing,
        arithmetic: Arithmetic,
        out: &mut Self::Rows,
    );

    /// Rotates queries and keys, stores keys and values in the step's pages, and attends causally.
    ///
    /// A row of `rotary` is cosines, then as many sines, for the first dimensions of a head.
    /// `notes` gets [`Step::notes_per_row`] rows for each row, filled as far as its span asks. `qkv` is left
    /// unspecified.
    #[expect(clippy::too_many_arguments, reason = "one fused operation, so that a backend can keep it in one kernel")]
    fn attend(
        &mut self,
        qkv: &mut Self::Rows,
        rotary: &Self::Rows,
        step: &Step,
        layer: &Attention,
        kv: &mut Self::Kv,
        out: &mut Self::Rows,
        notes: &mut Self::Rows,
    );

    /// For rows of three parts `b`, `c` and `x`: `out = c ∘ convolution(b ∘ x)`, with `b ∘ x` kept in the step's pages.
    fn convolve(
        &mut self,
        gates: &Self::Rows,
        step: &Step,
        layer: &Convolution<Self::Rows>,
        kv: &mut Self::Kv,
        out: &mut Self::Rows,
    );

    /// Applies `edits` in order.
    fn edit(&mut self, hidden: &mut Self::Rows, edits: &[Edit]);
    /// Applies `reads` in order. `readings` has a width of 1.
    fn observe(&mut self, hidden: &Self::Rows, notes: &Self::Rows, reads: &[Read], readings: &mut Self::Rows);

    /// Writes each draw's token id to its reading. The default suits a backend whose rows are in host memory.
    fn sample(&mut self, logits: &mut Self::Rows, vocab_size: usize, draws: &[Draw], readings: &mut Self::Rows) {
        let logits = HostLogits { values: self.read(logits), vocab_size };
        let readings = self.read(readings);
        logits.sample(self.pool(), draws, readings);
    }
    /// Writes each reduction's results to its readings. The default suits a backend whose rows are in host memory.
    fn reduce_logits(
        &mut self,
        logits: &mut Self::Rows,
        vocab_size: usize,
        reductions: &[LogitReduction],
        readings: &mut Self::Rows,
    ) {
        let logits = HostLogits { values: self.read(logits), vocab_size };
        let readings = self.read(readings);
        logits.reduce(self.pool(), reductions, readings);
    }
}
