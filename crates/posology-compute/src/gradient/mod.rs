//! Gradients: a backend that records what is done with it, and can then run that backwards.
//!
//! Matrix products, which are nearly all of the work, run on the device that holds the weights. The rest runs on the
//! host, with the CPU's kernels.

mod derivatives;
mod operations;
mod workspace;

use std::cell::Cell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::sync::Arc;

use self::workspace::Buffer;
pub use self::workspace::Workspace;
use crate::cpu::Kv;
use crate::{Arithmetic, Backend, Cpu, Format, HostRows, Isa, KvShape, Tensor, logits};

/// A batch is padded to a multiple of this before it is transposed, so that buffers of few widths serve every batch.
const PADDED_ROWS: usize = 64;

/// Names one value of the pass.
type Node = usize;
/// Takes a value's gradient, and passes it on to the values that it was made from.
type Reverse<'a, B> = Box<dyn FnOnce(&mut Machine<'a, B>, Buffer) -> io::Result<()> + Send + 'a>;

/// Rows, as they are at one moment of the pass. A clone keeps that moment.
#[derive(Clone)]
pub struct Value {
    node: Node,
    rows: Arc<Buffer>,
}

/// A matrix on the device. One that was made through the recording is learned, and gets a gradient.
#[derive(Clone)]
pub struct Parameter<Matrix> {
    matrix: Matrix,
    learned: Option<(Node, Format)>,
}

impl<Matrix> Parameter<Matrix> {
    pub fn frozen(matrix: Matrix) -> Self {
        Self { matrix, learned: None }
    }
}

impl Value {
    pub fn values(&self) -> &[f32] {
        self.rows.values()
    }

    /// Enough to give it a gradient, without keeping its rows.
    fn slot(&self) -> (Node, [usize; 2]) {
        (self.node, self.rows.shape())
    }
}

pub struct Recording<'a, B: Backend> {
    machine: Machine<'a, B>,
    tape: Vec<(Node, Reverse<'a, B>)>,
    nodes: Cell<Node>,
}

/// What both directions compute with.
struct Machine<'a, B: Backend> {
    device: &'a mut B,
    host: Cpu,
    space: &'a mut Workspace<B::Rows>,
    gradients: HashMap<Node, Buffer>,
}

impl<'a, B: Backend> Recording<'a, B> {
    /// The pass has a KV cache of its own, with at least so many pages. A workspace serves one shape.
    pub fn new(device: &'a mut B, space: &'a mut Workspace<B::Rows>, shape: KvShape, pages: usize) -> io::Result<Self> {
        let host = Cpu::new(device.pool().clone(), Isa::best());
        if space.kv.as_ref().is_none_or(|&(_, held)| held < pages) {
            space.kv = Some((host.kv(shape, 2 * pages)?, 2 * pages));
        }
        Ok(Self {
            machine: Machine { device, host, space, gradients: HashMap::new() },
            tape: Vec::new(),
            nodes: Cell::new(0),
        })
    }

    /// A copy of some of the device's rows.
    pub fn fetch(&mut self, rows: &mut B::Rows, width: usize) -> Value {
        let values = self.machine.device.read(rows);
        self.leaf(self.machine.copy(values, width))
    }

    /// Makes all that has been computed so far a constant, keys and values included.
    pub fn forget(&mut self) {
        self.tape.clear();
    }

    /// Makes the loss the mean cross-entropy of these logits, and returns that.
    pub fn cross_entropy(&mut self, mut logits: Value, targets: &[u32]) -> f64 {
        let (node, mut rows) = (logits.node, self.unshare(&mut logits));
        let mut losses = vec![0.0; targets.len()];
        let mut each: Vec<_> = rows.rows_mut().zip(targets).zip(&mut losses).collect();
        self.pool().for_chunks(&mut each, 1, |_, entry| {
            let ((row, target), loss) = &mut entry[0];
            let (target, share) = (**target as usize, (targets.len() as f32).recip());
            let logit = row[target];
            **loss = logits::normalise(row, share) - f64::from(logit);
            row[target] -= share;
        });
        self.machine.pass(node, rows);
        losses.iter().sum::<f64>() / losses.len() as f64
    }

    /// Adds a term to the loss, by its gradient at one value.
    pub fn add_gradient(&mut self, at: &Value, gradient: &[f32]) {
        let gradient = self.machine.copy(gradient, at.rows.width());
        self.machine.pass(at.node, gradient);
    }

    /// Takes the loss's gradient back to the learned matrices, and to the rows that were written.
    pub fn backward(&mut self) -> io::Result<()> {
        while let Some((node, reverse)) = self.tape.pop() {
            if let Some(gradient) = self.machine.gradients.remove(&node) {
                reverse(&mut self.machine, gradient)?;
            }
        }
        Ok(())
    }

    /// After [`Recording::backward`], for rows that were written.
    pub fn gradient_at(&self, written: &Value) -> Option<&[f32]> {
        self.machine.gradients.get(&written.node).map(|gradient| gradient.values())
    }

    /// After [`Recording::backward`], for a learned matrix.
    pub fn gradient_of(&self, parameter: &Parameter<B::Matrix>) -> Option<&[f32]> {
        self.machine.gradients.get(&parameter.learned?.0).map(|gradient| gradient.values())
    }

    fn next_node(&self) -> Node {
        self.nodes.replace(self.nodes.get() + 1)
    }

    fn leaf(&self, rows: Buffer) -> Value {
        Value { node: self.next_node(), rows: Arc::new(rows) }
    }

    fn record(
        &mut self,
        rows: impl Into<Arc<Buffer>>,
        reverse: impl FnOnce(&mut Machine<'a, B>, Buffer) + Send + 'a,
    ) -> Value {
        let node = self.next_node();
        let infallible = |machine: &mut Machine<'a, B>, gradient| {
            reverse(machine, gradient);
            Ok(())
        };
        self.tape.push((node, Box::new(infallible)));
        Value { node, rows: rows.into() }
    }

    /// Takes a value's rows to change them, or a copy if the tape still needs them.
    fn unshare(&self, value: &mut Value) -> Buffer {
        let empty = Arc::new(Buffer::empty(value.rows.width()));
        Arc::try_unwrap(std::mem::replace(&mut value.rows, empty))
            .unwrap_or_else(|shared| self.machine.copy(shared.values(), shared.width()))
    }

    /// `x · wᵀ`, of this width.
    fn product(&mut self, x: &Value, w: &Parameter<B::Matrix>, arithmetic: Arithmetic, width: usize) -> Value {
        let rows =
            self.machine.on_device(&x.rows, width, |device, x, out| device.matmul(x, &w.matrix, arithmetic, out));
        let (result, (node, [_, inputs]), w) = (self.leaf(rows), x.slot(), w.clone());
        let learned = w.learned.map(|learned| (learned, Arc::clone(&x.rows)));
        let reverse = move |machine: &mut Machine<B>, gradient: Buffer| {
            let back = machine.times(&gradient, &w.matrix, arithmetic, inputs);
            machine.pass(node, back);
            if let Some(((node, format), x)) = learned {
                let rows = gradient.count().next_multiple_of(PADDED_ROWS);
                let padding = vec![0.0; (rows - gradient.count()) * inputs];
                let x = machine
                    .device
                    .matrix(&[x.values(), &padding].map(|part| Tensor::from_f32(part, inputs)), format)?;
                let mut transposed = machine.space.spares.take([width, rows]);
                derivatives::transpose(machine.host.pool(), &gradient, &mut transposed);
                let of_weights = machine.times(&transposed, &x, arithmetic, inputs);
                machine.pass(node, of_weights);
            }
            Ok(())
        };
        self.tape.push((result.node, Box::new(reverse)));
        result
    }
}

impl<B: Backend> Machine<'_, B> {
    fn on_device(&mut self, x: &HostRows, width: usize, run: impl FnOnce(&mut B, &B::Rows, &mut B::Rows)) -> Buffer {
        let ([operands, results], device) = (&mut self.space.on_device, &mut *self.device);
        let operand = operands.entry(x.width()).or_insert_with(|| device.rows(x.width()));
        let result = results.entry(width).or_insert_with(|| device.rows(width));
        device.write(x.values(), operand);
        run(device, operand, result);
        self.space.spares.copy(self.host.pool(), device.read(result), width)
    }

    /// `x · w`, of this width.
    fn times(&mut self, x: &HostRows, w: &B::Matrix, arithmetic: Arithmetic, width: usize) -> Buffer {
        self.on_device(x, width, |device, x, out| device.matmul_transposed(x, w, arithmetic, out))
    }

    fn copy(&self, values: &[f32], width: usize) -> Buffer {
        self.space.spares.copy(self.host.pool(), values, width)
    }

    fn host_and_kv(&mut self) -> (&mut Cpu, &mut Kv) {
        (&mut self.host, &mut self.space.kv.as_mut().expect("a recording starts with a cache").0)
    }

    /// Adds to a node's gradient.
    fn pass(&mut self, node: Node, gradient: Buffer) {
        match self.gradients.entry(node) {
            Entry::Occupied(mut sum) => sum.get_mut().add(&gradient),
            Entry::Vacant(first) => _ = first.insert(gradient),
        }
    }

    /// A node's gradient so far, to add to in place.
    fn gradient(&mut self, (node, shape): (Node, [usize; 2])) -> &mut HostRows {
        self.gradients.entry(node).or_insert_with(|| {
            let mut zeros = self.space.spares.take(shape);
            zeros.values_mut().fill(0.0);
            zeros
        })
    }
}
