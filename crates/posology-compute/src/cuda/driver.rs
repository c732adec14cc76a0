//! All that the backend asks of a GPU. Tests put an emulator here.

use std::any::Any;
use std::io;

use super::Module;

/// In the device's memory. Zero is a null pointer.
pub type Address = u64;
/// Host memory that the device copies to and from at full speed, aligned for any number.
pub type Pinned = Box<dyn AsMut<[u8]> + Send>;
/// Recorded commands, which only the driver that recorded them can read.
pub type Graph = Box<dyn Any + Send>;

/// A device, which runs work in the order of the calls. Only [`Driver::submit`] returns before its work is done. A lack
/// of memory is [`io::ErrorKind::OutOfMemory`].
pub trait Driver: Send + Sync {
    fn properties(&self) -> &Properties;
    fn free_bytes(&self) -> io::Result<usize>;
    fn allocate(&self, bytes: usize) -> io::Result<Address>;
    fn free(&self, address: Address);
    fn pin(&self, bytes: usize) -> io::Result<Pinned>;
    fn clear(&self, address: Address, bytes: usize) -> io::Result<()>;
    /// Records commands that have run before, without running them. `None` if this driver keeps no graphs.
    fn record(&self, commands: &[Command]) -> io::Result<Option<Graph>>;
    fn upload(&self, bytes: &[u8], address: Address) -> io::Result<()>;
    /// Starts the uploads, the work and the download, in that order.
    fn submit(&self, transfers: Transfers, work: Work) -> io::Result<Box<dyn Submission>>;
}

/// Work in progress, which owns the host memory that the device uses. Dropping it waits for the device.
pub trait Submission: Send {
    /// Waits for the work, and gives access to its host memory.
    fn wait(&mut self) -> io::Result<&mut Transfers>;
}

/// The copies before and after some work.
#[derive(Default)]
pub struct Transfers {
    pub uploads: Vec<Transfer>,
    pub download: Option<Transfer>,
}

/// A copy between the first `byte_count` bytes of `host` and the device.
pub struct Transfer {
    pub host: Pinned,
    pub byte_count: usize,
    pub address: Address,
}

impl Transfer {
    pub fn get_bytes(&mut self) -> &mut [u8] {
        &mut (*self.host).as_mut()[..self.byte_count]
    }
}

pub struct Properties {
    pub name: String,
    pub multiprocessors: usize,
    pub memory_bytes: usize,
    /// The most dynamic shared memory of one block, which is 1 KiB less than a multiprocessor has.
    pub shared_memory_bytes: usize,
}

#[derive(Clone, Copy)]
pub enum Work<'a> {
    Commands(&'a [Command]),
    Graph(&'a Graph),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    Launch(Launch),
    Gemm(Gemm),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub grid: [u32; 2],
    pub threads: u32,
    /// Dynamic shared memory for each block.
    pub shared_memory_bytes: u32,
    /// One for each parameter, in its low bytes.
    pub arguments: Vec<u64>,
    pub module: Module,
    pub kernel: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Float {
    F32,
    F16,
    Bf16,
}

impl Float {
    pub fn bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }
}

/// `c = alpha · op(a) · b + beta · c`, in the terms of BLAS, whose matrices are stored column by column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gemm {
    pub shape: GemmShape,
    /// Of `a`, `b` and `c`.
    pub addresses: [Address; 3],
    pub alpha: f32,
    pub beta: f32,
}

/// `op(a)` is `m` by `k`, and `b` is `k` by `n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GemmShape {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub transposes_a: bool,
    /// From one column to the next, in `a`, `b` and `c`.
    pub strides: [usize; 3],
    /// The type of `a` and `b`. Sums are f32.
    pub operands: Float,
    /// The type of `c`: f32, or that of the operands.
    pub result: Float,
}
