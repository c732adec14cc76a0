//! The real [`Driver`]: NVIDIA's libraries, found at run time.
//!
//! It is private to the backend, which checks every size and index that its commands carry, and frees no memory that
//! a queued command uses. That is what makes its safe functions safe.
#![allow(unsafe_code)]

mod blas;
mod compiler;
mod context;
mod libraries;
mod owned;
mod stream;

use std::ffi::c_void;
use std::io;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use cudarc::driver::sys;

pub use self::compiler::Compiler;
use self::context::{Context, check};
use self::libraries::preload_library;
use self::owned::{Owned, unless_exiting, watch_for_exit};
use self::stream::Stream;
use super::memory::lock;
use super::{Address, Command, Driver, Features, Graph, Module, Pinned, Properties, Submission, Transfers, Work};

pub(super) struct Nvidia {
    stream: Mutex<Stream>,
    uses_graphs: bool,
    /// Dropped last.
    context: Arc<Context>,
}

/// A handle that may outlive the driver, and be dropped on any thread.
struct Held<T: Copy> {
    handle: Owned<T>,
    context: Arc<Context>,
}

// SAFETY: the handle belongs to the context, which is made current before the handle is destroyed.
unsafe impl<T: Copy> Send for Held<T> {}

impl<T: Copy> Drop for Held<T> {
    fn drop(&mut self) {
        unless_exiting(|| _ = self.context.enter());
    }
}

struct HostMemory(Held<*mut c_void>, usize);

impl AsMut<[u8]> for HostMemory {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: it owns so many bytes, which were zeroed. While the device uses them, a submission owns `self`.
        unsafe { std::slice::from_raw_parts_mut(self.0.handle.0.cast(), self.1) }
    }
}

struct StreamSubmission {
    /// Recorded after the work.
    event: Held<sys::CUevent>,
    transfers: Transfers,
}

impl Submission for StreamSubmission {
    fn wait(&mut self) -> io::Result<&mut Transfers> {
        self.event.context.enter()?;
        // SAFETY: the context is current, and the event exists.
        check(unsafe { sys::cuEventSynchronize(self.event.handle.0) }, "running on the GPU")?;
        Ok(&mut self.transfers)
    }
}

impl Drop for StreamSubmission {
    fn drop(&mut self) {
        unless_exiting(|| _ = self.wait());
    }
}

fn missing(library: &str) -> io::Error {
    io::Error::other(format!(
        "{library} was not found; install CUDA 12 or 13, as the toolkit or with \
         `pip install nvidia-cuda-nvrtc nvidia-cublas`, or add its directory to LD_LIBRARY_PATH"
    ))
}

impl Nvidia {
    pub(super) fn open(device_index: usize, kernel_cache: Option<&Path>, features: Features) -> io::Result<Self> {
        let context = Arc::new(Context::open(device_index)?);
        // SAFETY: each check loads NVIDIA's library, if there is one, and calls nothing.
        let [has_nvrtc, has_blas] = [
            || unsafe { cudarc::nvrtc::sys::is_culib_present() },
            || unsafe { cudarc::cublaslt::sys::is_culib_present() },
        ];
        for (name, is_present) in [("nvrtc", has_nvrtc), ("cublasLt", has_blas)] {
            if !is_present() {
                preload_library(name, context.driver_major_version);
            }
        }
        let compiler = Compiler::open(kernel_cache)?;
        if !has_blas() {
            return Err(missing("cuBLASLt (libcublasLt)"));
        }
        // SAFETY: it is present.
        let mut stream = unsafe { Stream::new(&context, compiler, features) }?;
        // A compiler that does not suit the GPU or the driver shows now, not in the first request.
        stream.module(Module::ROWS)?;
        watch_for_exit();
        Ok(Self { stream: Mutex::new(stream), uses_graphs: features.graphs, context })
    }

    fn held<T: Copy>(&self, handle: T, destroy: fn(T)) -> Held<T> {
        Held { handle: Owned(handle, destroy), context: Arc::clone(&self.context) }
    }

    /// Waits for the stream even if `work` fails, because copies that it began still use the caller's memory.
    fn complete(&self, work: impl FnOnce(&mut Stream) -> io::Result<()>) -> io::Result<()> {
        self.context.enter()?;
        let mut stream = lock(&self.stream);
        let sent = work(&mut stream);
        // SAFETY: the context is current.
        sent.and(check(unsafe { sys::cuStreamSynchronize(stream.handle.0) }, "running on the GPU"))
    }
}

impl Drop for Nvidia {
    fn drop(&mut self) {
        unless_exiting(|| _ = self.context.enter());
    }
}

impl Driver for Nvidia {
    fn properties(&self) -> &Properties {
        &self.context.properties
    }

    fn free_bytes(&self) -> io::Result<usize> {
        self.context.enter()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: the context is current.
        check(unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) }, "asking for the free memory")?;
        Ok(free)
    }

    fn allocate(&self, bytes: usize) -> io::Result<Address> {
        self.context.enter()?;
        let mut address = 0;
        // SAFETY: the context is current.
        let status = unsafe { sys::cuMemAlloc_v2(&mut address, bytes.max(1)) };
        check(status, &format!("taking {} MB of the GPU's memory", bytes.div_ceil(1_000_000))).map(|()| address)
    }

    fn free(&self, address: Address) {
        // SAFETY: the context is current, and the backend frees an allocation once, when nothing uses it.
        unless_exiting(|| _ = self.context.enter().map(|()| unsafe { sys::cuMemFree_v2(address) }));
    }

    fn pin(&self, bytes: usize) -> io::Result<Pinned> {
        self.context.enter()?;
        let mut start = null_mut();
        // SAFETY: the context is current, and the memory is written only once it is there.
        unsafe {
            check(sys::cuMemHostAlloc(&mut start, bytes, 0), "pinning host memory")?;
            start.cast::<u8>().write_bytes(0, bytes);
            Ok(Box::new(HostMemory(self.held(start, |start| _ = sys::cuMemFreeHost(start)), bytes)))
        }
    }

    fn clear(&self, address: Address, bytes: usize) -> io::Result<()> {
        // SAFETY: the backend clears only what it has allocated.
        self.complete(|stream| check(unsafe { sys::cuMemsetD8Async(address, 0, bytes, stream.handle.0) }, "clearing"))
    }

    fn record(&self, commands: &[Command]) -> io::Result<Option<Graph>> {
        if !self.uses_graphs {
            return Ok(None);
        }
        self.context.enter()?;
        // SAFETY: the backend's commands are sound, and it replays a graph only in place of the very same commands.
        unsafe {
            let graph = lock(&self.stream).record(commands)?;
            Ok(Some(Box::new(self.held(graph, |graph| _ = sys::cuGraphExecDestroy(graph)))))
        }
    }

    fn upload(&self, bytes: &[u8], address: Address) -> io::Result<()> {
        // SAFETY: the backend uploads only to what it has allocated, and `bytes` outlives the copy.
        self.complete(|stream| unsafe { stream.upload(bytes, address) })
    }

    fn submit(&self, mut transfers: Transfers, work: Work) -> io::Result<Box<dyn Submission>> {
        self.context.enter()?;
        let mut event = null_mut();
        // SAFETY: the context is current, and `Owned` destroys the event once.
        let event = unsafe {
            check(
                sys::cuEventCreate(&mut event, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32),
                "creating an event",
            )?;
            self.held(event, |event| _ = sys::cuEventDestroy_v2(event))
        };
        // SAFETY: the backend's addresses and commands are sound. The host memory is freed only after a wait for the
        // copies: here on an error, and otherwise by the submission.
        let send = |stream: &mut Stream, transfers: &mut Transfers| unsafe {
            let handle = stream.handle.0;
            for upload in &mut transfers.uploads {
                let address = upload.address;
                stream.upload(upload.get_bytes(), address)?;
            }
            match work {
                Work::Commands(commands) => stream.send(commands)?,
                Work::Graph(graph) => {
                    let graph: &Held<sys::CUgraphExec> = (**graph).downcast_ref().expect("this driver recorded it");
                    check(sys::cuGraphLaunch(graph.handle.0, handle), "launching a graph")?;
                }
            }
            if let Some(download) = &mut transfers.download {
                let to = download.get_bytes().as_mut_ptr().cast();
                check(sys::cuMemcpyDtoHAsync_v2(to, download.address, download.byte_count, handle), "downloading")?;
            }
            check(sys::cuEventRecord(event.handle.0, handle), "recording an event")
        };
        let sent = send(&mut lock(&self.stream), &mut transfers);
        sent.or_else(|error| self.complete(|_| Err(error)))?;
        Ok(Box::new(StreamSubmission { event, transfers }))
    }
}
