//! The forward pass: one for every family.

mod block;
mod flow;
mod learn;
mod parts;

use std::io;
use std::time::{Duration, Instant};

use posology_compute::{Backend, Dense, Format, KvShape, PendingRead, Pool, Step, Workspace};

use self::block::Buffers;
use self::flow::Flows;
use self::parts::{Block, Loader};
use crate::checkpoint::Weights;
use crate::error::catch_panic;
use crate::rotary::Rotary;
use crate::{Batch, Config, Gradient, Layer, LoadError, RequestError};

/// A model on some backend.
pub(crate) trait Forward: Send {
    fn pool(&self) -> &Pool;
    /// Whether a step can be submitted before the results of the previous one are read.
    fn is_asynchronous(&self) -> bool;
    fn submit_step(&mut self, step: &Step) -> io::Result<PendingResults>;
    fn wait_for_results(&mut self, pending: PendingResults) -> Results<'_>;
    fn layer_mlp(&mut self, layer: Layer) -> [Dense; 3];
    fn gradient(&mut self, batch: &Batch) -> io::Result<Gradient>;
    fn end_training(&mut self);
}

/// The results of a step that may still be running.
pub(crate) struct PendingResults {
    readings: PendingRead,
    /// `None` if the step returns no logits.
    logits: Option<PendingRead>,
    /// The host's time for sampling and for the reduction of logits.
    pub(crate) sampling_time: Duration,
}

pub(crate) struct Results<'a> {
    /// A row of `vocab_size` values for each of the step's `returned_logits`.
    pub(crate) logits: &'a [f32],
    pub(crate) vocab_size: usize,
    pub(crate) readings: &'a [f32],
}

/// Runs something on a model. A backend's operations have no way to fail but to panic, as when a GPU is out of memory,
/// so that is turned into an error too.
pub(crate) fn guarded<T>(run: impl FnOnce() -> io::Result<T>) -> Result<T, RequestError> {
    catch_panic(run).and_then(|result| result.map_err(|error| error.to_string())).map_err(RequestError::Step)
}

pub(crate) struct Decoder<B: Backend> {
    backend: B,
    config: Config,
    format: Format,
    kv_shape: KvShape,
    inner_width: usize,
    /// The config's ropes that a layer uses, and for each the angles of the step's rows.
    ropes: Vec<Rotary>,
    rotaries: Vec<B::Rows>,
    embedding: B::Matrix,
    blocks: Vec<Block<B::Matrix, B::Rows>>,
    final_norm: B::Rows,
    /// `None` when it is the embedding.
    output: Option<B::Matrix>,
    kv: B::Kv,
    buffers: Buffers<B::Rows>,
    flows: Flows<B::Matrix, B::Rows>,
    /// While it trains.
    workspace: Option<Workspace<B::Rows>>,
    logits: B::Rows,
    returned_logits: B::Rows,
    readings: B::Rows,
}

impl<B: Backend> Decoder<B> {
    pub(crate) fn load(
        mut backend: B,
        config: &Config,
        weights: Weights,
        format: Format,
        kv_shape: KvShape,
        pages: usize,
    ) -> Result<Self, LoadError> {
        let mut loader = Loader::new(&mut backend, config, weights, format)?;
        // The largest tensors come first, while the stored and the packed copy together are below the final size.
        let embedding = loader.table("token_embd")?;
        let output = (!config.tied_embeddings).then(|| loader.table("output")).transpose()?;
        let blocks = (0..config.layers).map(|layer| loader.block(layer)).collect::<Result<_, _>>()?;
        let (final_norm, inner_width) = (loader.norm(None, "output_norm")?, loader.inner_width);
        loader.finish()?;
        let kv = backend
            .kv(kv_shape, pages)
            .map_err(|error| LoadError::Memory(format!("reserving the KV cache: {error}")))?;
        let ropes = &config.ropes[..if config.ropes[0] == config.ropes[1] { 1 } else { 2 }];
        // A flow's MLP costs what a layer's does, so it is held as coarsely. Its cues are small.
        let flow_formats = match format {
            Format::F32 => [Format::F32; 2],
            Format::Stored => [Format::F16, Format::Q8_0],
            other => [Format::F16, other],
        };
        let (flows, mut readings) = (Flows::new(&mut backend, config, flow_formats), backend.rows(1));
        // A device may queue writes until something is read, and a first step that failed would lose the gains.
        catch_panic(|| _ = backend.read(&mut readings)).map_err(LoadError::Device)?;
        Ok(Self {
            flows,
            workspace: None,
            format,
            kv_shape,
            inner_width,
            ropes: ropes.iter().map(Rotary::new).collect(),
            rotaries: ropes.iter().map(|rope| backend.rows(rope.dimensions)).collect(),
            buffers: Buffers::new(&backend, config, inner_width),
            logits: backend.rows(config.vocabulary),
            returned_logits: backend.rows(config.vocabulary),
            readings,
            config: config.clone(),
            backend,
            embedding,
            blocks,
            final_norm,
            output,
            kv,
        })
    }
}

impl<B: Backend> Forward for Decoder<B> {
    fn pool(&self) -> &Pool {
        self.backend.pool()
    }

    fn is_asynchronous(&self) -> bool {
        self.backend.is_asynchronous()
    }

    fn submit_step(&mut self, step: &Step) -> io::Result<PendingResults> {
        step.copies.iter().for_each(|&(from, to)| self.backend.copy_page(&mut self.kv, from, to));
        write_angles(&mut self.backend, step, &mut self.ropes, &mut self.rotaries);
        self.backend.write(&step.readings, &mut self.readings);
        if step.first_layer > 0 {
            self.backend.write(&step.residuals, &mut self.buffers.hidden);
        } else {
            self.backend.embed(&self.embedding, &step.tokens, &mut self.buffers.hidden);
            if self.config.family.gemma {
                self.backend.scale(&mut self.buffers.hidden, (self.config.width as f32).sqrt(), None);
            }
        }

        // A step that starts from a layer's output still owes that layer its steering and taps.
        for layer in
            (step.first_layer.saturating_sub(1)..self.blocks.len()).take_while(|&layer| step.rows_at(layer) > 0)
        {
            self.backend.truncate(&mut self.buffers.hidden, step.rows_at(layer));
            if layer >= step.first_layer {
                let is_pruned = layer + 1 == self.blocks.len() && step.final_rows.len() < step.rows_at(layer);
                let (state, wanted) = ((&mut self.kv, &mut self.buffers), is_pruned.then_some(&step.final_rows[..]));
                self.blocks[layer].run(&mut self.backend, &self.config, (step, &self.rotaries), state, wanted);
            }
            let Buffers { hidden, notes, .. } = &mut self.buffers;
            self.flows.run(&mut self.backend, &step.layers[layer].flows, step.arithmetic, hidden, |_, _| ())?;
            self.backend.edit(hidden, &step.layers[layer].edits);
            self.backend.observe(hidden, notes, &step.layers[layer].reads, &mut self.readings);
        }

        let Self { backend, config, buffers, logits, returned_logits, readings, .. } = self;
        let mut sampling_time = Duration::ZERO;
        if !step.logit_rows.is_empty() {
            let weights = (&self.final_norm, self.output.as_ref().unwrap_or(&self.embedding));
            head(backend, config, weights, step, buffers, logits);
            let started = Instant::now();
            backend.sample(logits, config.vocabulary, &step.draws, readings);
            backend.reduce_logits(logits, config.vocabulary, &step.reductions, readings);
            sampling_time = started.elapsed();
            backend.gather(logits, &step.returned_logits, returned_logits);
        }
        let readings = backend.start_read(readings);
        let logits = (!step.returned_logits.is_empty()).then(|| backend.start_read(returned_logits));
        Ok(PendingResults { readings, logits, sampling_time })
    }

    fn wait_for_results(&mut self, pending: PendingResults) -> Results<'_> {
        let readings = self.backend.finish_read(pending.readings, &mut self.readings);
        let logits = pending.logits.map(|logits| &*self.backend.finish_read(logits, &mut self.returned_logits));
        Results { logits: logits.unwrap_or_default(), vocab_size: self.config.vocabulary, readings }
    }

    fn layer_mlp(&mut self, layer: Layer) -> [Dense; 3] {
        self.unpack_mlp(layer)
    }

    fn gradient(&mut self, batch: &Batch) -> io::Result<Gradient> {
        self.differentiate(batch)
    }

    fn end_training(&mut self) {
        self.workspace = None;
    }
}

fn write_angles<B: Backend>(backend: &mut B, step: &Step, ropes: &mut [Rotary], rotaries: &mut [B::Rows]) {
    for (rope, rows) in ropes.iter_mut().zip(rotaries) {
        let mut angles = Vec::new();
        for span in &step.spans {
            angles.extend_from_slice(rope.get_rows(span.start..span.position(span.rows.end)));
        }
        backend.write(&angles, rows);
    }
}

/// From the last block's output to the logits that a step wants.
fn head<B: Backend>(
    backend: &mut B,
    config: &Config,
    (final_norm, output): (&B::Rows, &B::Matrix),
    step: &Step,
    Buffers { hidden, normed, spare, .. }: &mut Buffers<B::Rows>,
    logits: &mut B::Rows,
) {
    backend.gather(hidden, &step.logit_rows, spare);
    backend.rms_norm(spare, final_norm, config.norm_epsilon, normed);
    backend.matmul(normed, output, step.arithmetic, logits);
    if config.logit_cap.is_some() {
        backend.scale(logits, 1.0, config.logit_cap);
    }
}
