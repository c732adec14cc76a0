//! One forward pass, described as data.

use std::ops::Range;
use std::sync::Arc;

use crate::{Arithmetic, Direction, Draw, Flow, LogitReduction, PAGE_TOKENS};

/// A flat batch of rows, with all that is done to each.
#[derive(Debug, Default)]
pub struct Step {
    pub arithmetic: Arithmetic,
    /// One token a row. For an asynchronous backend, it can be a [`crate::PENDING_TOKEN`].
    pub tokens: Vec<u32>,
    /// The first layer to run. Above 0, the rows start as `residuals`, not as embeddings.
    pub first_layer: usize,
    pub residuals: Vec<f32>,
    /// The deepest spans come first, so that leaving early is dropping the last rows.
    pub spans: Vec<Span>,
    /// The page tables of all spans, end to end.
    pub pages: Vec<u32>,
    /// Pages to copy before anything else, in this order, each as `(from, to)`.
    pub copies: Vec<(u32, u32)>,
    /// One entry for each layer of the model.
    pub layers: Vec<LayerWork>,
    /// The rows whose output from the model's last layer is used. It need not be computed for the others.
    pub final_rows: Vec<u32>,
    /// The rows whose logits are wanted.
    pub logit_rows: Vec<u32>,
    /// The tokens to sample. Their rows, like those of the next two fields, index `logit_rows`.
    pub draws: Vec<Draw>,
    pub reductions: Vec<LogitReduction>,
    /// The rows of logits that are returned whole.
    pub returned_logits: Vec<u32>,
    /// The readings' values before the step, which sums start from.
    pub readings: Vec<f32>,
}

impl Step {
    /// The spans that run `layer`.
    pub fn spans_at(&self, layer: usize) -> &[Span] {
        &self.spans[..self.spans.partition_point(|span| span.depth > layer)]
    }

    /// How many rows run `layer`.
    pub fn rows_at(&self, layer: usize) -> usize {
        self.spans_at(layer).last().map_or(0, |span| span.rows.end)
    }

    /// How many rows of notes each row has: one of entropies, then one for each page. They have a column a head.
    pub fn notes_per_row(&self) -> usize {
        let mapped = self.spans.iter().filter(|span| span.notes == Notes::Pages);
        1 + mapped.map(|span| span.pages.len()).max().unwrap_or(0)
    }

    /// The page that holds `position` of a span, and the slot within it.
    pub fn locate(&self, span: &Span, position: usize) -> (usize, usize) {
        (self.pages[span.pages.clone()][position / PAGE_TOKENS] as usize, position % PAGE_TOKENS)
    }
}

/// Consecutive positions of one sequence.
#[derive(Clone, Debug)]
pub struct Span {
    pub rows: Range<usize>,
    /// The position of the first row.
    pub start: usize,
    /// Where in [`Step::pages`] the sequence's pages are, from position 0 on.
    pub pages: Range<usize>,
    /// The span runs the layers below this one.
    pub depth: usize,
    pub notes: Notes,
}

/// What attention notes of each of a span's queries. Each kind includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Notes {
    #[default]
    None,
    /// The entropy of its weights, in nats.
    Entropy,
    /// The sum of its weights in each of the span's pages.
    Pages,
}

impl Span {
    pub fn position(&self, row: usize) -> usize {
        self.start + row - self.rows.start
    }
}

/// What happens to the residual stream after one layer: the flows, then the edits, then the reads.
#[derive(Debug, Default)]
pub struct LayerWork {
    /// Each with its row.
    pub flows: Vec<(usize, Arc<Flow>)>,
    pub edits: Vec<Edit>,
    pub reads: Vec<Read>,
}

impl LayerWork {
    /// Removes all work, and keeps the allocations.
    pub fn clear(&mut self) {
        self.flows.clear();
        self.edits.clear();
        self.reads.clear();
    }
}

#[derive(Clone, Debug)]
pub struct Edit {
    pub row: usize,
    pub direction: Direction,
    pub kind: EditKind,
    pub amount: f32,
}

/// What an edit does to a row `h`, along a unit direction `v`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EditKind {
    /// `h += amount · v`
    Add,
    /// `h -= amount · (h·v) v`
    Ablate,
    /// `h -= amount · max(h·v - limit, 0) v`
    Cap { limit: f32 },
}

impl Edit {
    /// The multiple of the direction to add, given a way to project the row on it.
    #[inline(always)]
    pub(crate) fn push(&self, projection: impl FnOnce() -> f32) -> f32 {
        match self.kind {
            EditKind::Add => self.amount,
            EditKind::Ablate => -self.amount * projection(),
            EditKind::Cap { limit } => -self.amount * (projection() - limit).max(0.0),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Read {
    pub row: usize,
    pub kind: ReadKind,
    /// Where in the readings the result goes.
    pub at: usize,
}

#[derive(Clone, Debug)]
pub enum ReadKind {
    /// The row's length.
    Norm,
    Cosine(Direction),
    /// The mean over this layer's heads, in nats.
    AttentionEntropy,
    /// Adds to each of `count` readings one page's share of this layer's attention, as the mean over its heads.
    AttentionPages {
        count: usize,
    },
    /// Adds the row to as many readings as it is wide.
    Sum,
    /// As `Sum`, with the row scaled to unit length.
    UnitSum,
}
