//! Choosing a device, a precision and the size of the cache, and loading a checkpoint with them.

mod host_memory;

use std::io;
use std::num::NonZero;
use std::sync::Arc;

use posology_compute::cuda::{Cuda, Driver, Features};
use posology_compute::{Backend, Cpu, Format, Isa, KvShape, PAGE_TOKENS, Pool, Reference};
use sysinfo::System;

pub(crate) use self::host_memory::{HostMemory, limit_malloc_arenas};
use crate::checkpoint::Weights;
use crate::decoder::{Decoder, Forward};
use crate::{Checkpoint, Limits, LoadError, TemplateMode};

/// The KV cache may grow to this share of the memory that the weights leave.
const KV_SHARE: f64 = 0.4;
/// The fraction on a GPU that has no other work. The rest is for steps that exceed their reserve.
const EXCLUSIVE_GPU_KV_FRACTION: f64 = 0.9;
/// All of a step's buffers for one row, as a multiple of the model's width.
const WIDTHS_PER_ROW: usize = 32;
/// The logits, their adjusted copy, and the 8-byte candidates of top-k and top-p, in floats for each token.
const LOGIT_COPIES: usize = 4;

#[derive(Clone, Default)]
pub struct Options {
    pub device: Device,
    /// `None` keeps the weights as they are stored.
    pub precision: Option<Format>,
    /// `None` takes one for each physical core.
    pub threads: Option<NonZero<usize>>,
    pub template: TemplateMode,
    /// Whether a template that can have the model think first does so. `None` leaves that to the template.
    pub thinking: Option<bool>,
    /// The most positions that the KV cache holds. `None` sizes it by the device's memory.
    pub kv_tokens: Option<usize>,
    /// Whether a judge model or a training will need memory on the same GPU, so that the KV cache must leave room.
    pub shares_gpu: bool,
    pub limits: Limits,
}

#[derive(Clone, Default)]
pub enum Device {
    /// The CPU, with its best instruction set, or the one that `POSOLOGY_ISA` names.
    #[default]
    Cpu,
    /// The CPU, on threads that another engine uses too.
    Sharing(Pool),
    /// The naive backend, for tests.
    Reference,
    /// The NVIDIA GPU of this index, among those that `CUDA_VISIBLE_DEVICES` leaves.
    Cuda(usize),
    /// The CUDA backend on something else than a GPU, for tests.
    Emulated(Arc<dyn Driver>),
}

impl Device {
    /// The limits that suit it. A GPU needs long steps to be busy, and has its whole cache from the start.
    pub fn limits(&self) -> Limits {
        match self {
            Self::Cuda(_) => Limits { rows: 2048, sequences: 256, idle_tokens: usize::MAX },
            _ => Limits::default(),
        }
    }
}

/// The memory that weights and the cache can take.
struct Room {
    bytes: usize,
    place: &'static str,
    /// The KV cache's fraction of what the weights leave.
    kv_fraction: f64,
}

pub(crate) struct Loaded {
    pub(crate) model: Box<dyn Forward>,
    pub(crate) device: String,
    pub(crate) precision: Format,
    pub(crate) weight_bytes: usize,
    pub(crate) kv: KvShape,
    pub(crate) pages: usize,
}

pub(crate) fn load(checkpoint: &Checkpoint, options: &Options) -> Result<Loaded, LoadError> {
    let pool = || Pool::new(options.threads.map_or_else(physical_cores, NonZero::get));
    match &options.device {
        Device::Cpu => load_on(Cpu::new(pool(), isa()?), host_room(checkpoint)?, checkpoint, options),
        Device::Sharing(pool) => load_on(Cpu::new(pool.clone(), isa()?), host_room(checkpoint)?, checkpoint, options),
        Device::Reference => load_on(Reference::default(), host_room(checkpoint)?, checkpoint, options),
        &Device::Cuda(index) => {
            let kernel_cache = dirs::cache_dir().map(|cache| cache.join("posology/kernels"));
            let cuda = Features::from_environment()
                .and_then(|features| Cuda::open(pool(), index, kernel_cache.as_deref(), features));
            load_on_gpu(cuda.map_err(gpu_error)?, checkpoint, options)
        }
        Device::Emulated(driver) => {
            load_on_gpu(Cuda::new(pool(), Arc::clone(driver), Features::default()), checkpoint, options)
        }
    }
}

fn load_on_gpu(cuda: Cuda, checkpoint: &Checkpoint, options: &Options) -> Result<Loaded, LoadError> {
    let (config, limits) = (checkpoint.config(), options.limits);
    let values = limits.rows * WIDTHS_PER_ROW * config.width + limits.sequences * LOGIT_COPIES * config.vocabulary;
    cuda.reserve(values * size_of::<f32>()).map_err(gpu_error)?;
    let kv_fraction = if options.shares_gpu { KV_SHARE } else { EXCLUSIVE_GPU_KV_FRACTION };
    let room = Room { bytes: cuda.free_bytes().map_err(gpu_error)?, place: "the GPU", kv_fraction };
    load_on(cuda, room, checkpoint, options)
}

fn gpu_error(error: io::Error) -> LoadError {
    match error.kind() {
        io::ErrorKind::OutOfMemory => LoadError::Memory(format!("{error}; free some of it, or use --device cpu")),
        _ => LoadError::Device(format!("CUDA cannot be used: {error}; --device cpu needs no GPU")),
    }
}

fn load_on(
    backend: impl Backend + 'static,
    Room { bytes, place, kv_fraction }: Room,
    checkpoint: &Checkpoint,
    options: &Options,
) -> Result<Loaded, LoadError> {
    let config = checkpoint.config();
    let weights = Weights::open(checkpoint)?;
    let precision = options.precision.unwrap_or(weights.stored_format());
    let weight_bytes = weights.bytes(precision);
    let (needed, memory) = (weight_bytes as f64, bytes as f64);
    if needed > memory {
        let [needed, memory] = [needed, memory].map(|bytes| bytes / 1e9);
        return Err(LoadError::Memory(format!(
            "the weights take {needed:.1} GB at {precision}, and {place} has room for {memory:.1} GB; try a smaller quantisation"
        )));
    }
    let (layers, convolutions) = config.layers_by_mixer();
    let kv = KvShape {
        heads: config.heads,
        layers,
        convolutions: (convolutions, config.width),
        half: precision != Format::F32,
    };
    let fitting = (kv_fraction * (memory - needed)) as usize / kv.bytes_per_token();
    let useful = config.context.saturating_mul(options.limits.sequences);
    let asked = options.kv_tokens.unwrap_or(fitting).min(useful);
    let pages = asked.div_ceil(PAGE_TOKENS).max(1);
    let device = backend.describe();
    let model = Box::new(Decoder::load(backend, config, weights, precision, kv, pages)?);
    Ok(Loaded { model, device, precision, weight_bytes, kv, pages })
}

fn isa() -> Result<Isa, LoadError> {
    let Some(wanted) = std::env::var_os("POSOLOGY_ISA") else { return Ok(Isa::best()) };
    Isa::available().into_iter().find(|isa| isa.name() == wanted).ok_or_else(|| {
        let names: Vec<_> = Isa::available().into_iter().map(Isa::name).collect();
        LoadError::Device(format!("POSOLOGY_ISA is {wanted:?}, and this CPU has: {}", names.join(", ")))
    })
}

/// Two threads on one core share its vector units, so the second gains nothing.
fn physical_cores() -> usize {
    let allowed = std::thread::available_parallelism().map_or(1, NonZero::get);
    System::physical_core_count().map_or(allowed, |cores| cores.min(allowed))
}

/// The checkpoint's files stay mapped while the weights and the KV cache are allocated.
fn host_room(checkpoint: &Checkpoint) -> Result<Room, LoadError> {
    let file_bytes: u64 = checkpoint.files().iter().filter_map(|path| Some(path.metadata().ok()?.len())).sum();
    let memory = HostMemory::read_limits()?;
    let bytes = memory.get_allocatable_bytes(file_bytes as usize);
    Ok(Room {
        bytes,
        kv_fraction: KV_SHARE,
        place: if bytes < memory.max_resident_bytes { "the process's ulimit" } else { "this machine" },
    })
}

/// Parsing a tokenizer leaves tens of megabytes of holes in the heap, which glibc would keep.
#[allow(unsafe_code)]
pub(crate) fn release_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it touches only memory that has been freed, under the allocator's own locks.
    unsafe {
        libc::malloc_trim(0);
    }
}
