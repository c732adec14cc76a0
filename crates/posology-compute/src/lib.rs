//! Posology's numbers: a [`Backend`] offers coarse operations on flat rows, a [`Step`] describes one forward pass
//! over them, and a [`Pool`] runs the work.
//!
//! [`Reference`] is the naive backend that defines each operation, and [`Cpu`] is the tuned one. On both, a row's
//! result never depends on the other rows or on the number of threads. [`cuda::Cuda`] is for NVIDIA GPUs.
//!
//! ```
//! use posology_compute::{Arithmetic, Backend, Cpu, Format, Isa, Pool, Tensor};
//!
//! let mut cpu = Cpu::new(Pool::new(2), Isa::best());
//! let weights = cpu.matrix(&[Tensor::from_f32(&[1.0, 2.0, 3.0, 4.0], 2)], Format::F32)?;
//! let (mut x, mut y) = (cpu.rows(2), cpu.rows(2));
//! cpu.write(&[1.0, 1.0], &mut x);
//! cpu.matmul(&x, &weights, Arithmetic::Native, &mut y);
//! assert_eq!(cpu.read(&mut y), [3.0, 7.0]);
//! # Ok::<(), std::io::Error>(())
//! ```

mod backend;
mod cpu;
pub mod cuda;
mod direction;
mod experts;
mod flow;
mod gradient;
mod host_rows;
pub mod logits;
mod pool;
mod quants;
mod reference;
mod sampling;
mod simd;
mod step;
mod tensor;

pub use backend::{
    Activation, Arithmetic, Attention, Backend, Convolution, Heads, KvShape, Mlp, PAGE_TOKENS, PendingRead, Routing,
};
pub use cpu::{Cpu, Isa};
pub use direction::Direction;
pub use flow::{Dense, Flow};
pub use gradient::{Parameter, Recording, Value, Workspace};
pub use host_rows::HostRows;
pub use pool::Pool;
pub use quants::Quant;
pub use reference::Reference;
pub use sampling::{Draw, LogitAdjustments, LogitReduction, PENDING_TOKEN, Penalties, TokenHistory, TokenSource};
pub use step::{Edit, EditKind, LayerWork, Notes, Read, ReadKind, Span, Step};
pub use tensor::{Dtype, Format, Tensor};
