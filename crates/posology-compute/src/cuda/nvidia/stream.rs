//! Sending commands to a GPU, at once or into a graph.

use std::ffi::{CString, c_void};
use std::io;
use std::ptr::{from_ref, null_mut};

use cudarc::driver::sys;

use super::blas::{Blas, WORKSPACE_BYTES};
use super::context::{Context, check};
use super::{Compiler, Features, Owned};
use crate::cuda::{Address, Command, Launch, Module};

/// Its functions need the context to be current, and so does dropping it.
pub(super) struct Stream {
    pub(super) handle: Owned<sys::CUstream>,
    blas: Blas,
    workspace: Owned<Address>,
    compiler: Compiler,
    architecture: String,
    shared_memory_bytes: usize,
    /// Whether a kernel may start before the one before it ends.
    overlaps: bool,
    modules: Vec<(Module, Owned<sys::CUmodule>)>,
    functions: Vec<((&'static str, Module), sys::CUfunction)>,
}

// SAFETY: the handles belong to the context, not to a thread.
unsafe impl Send for Stream {}

impl Stream {
    /// # Safety
    /// cuBLASLt is present.
    pub(super) unsafe fn new(context: &Context, compiler: Compiler, features: Features) -> io::Result<Self> {
        context.enter()?;
        let (mut handle, mut workspace) = (null_mut(), 0);
        // SAFETY: the context is current, and `Owned` destroys each thing once.
        unsafe {
            let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
            check(sys::cuStreamCreate(&mut handle, flags), "making a stream")?;
            let handle = Owned(handle, |handle| _ = sys::cuStreamDestroy_v2(handle));
            check(sys::cuMemAlloc_v2(&mut workspace, WORKSPACE_BYTES), "making a workspace")?;
            Ok(Self {
                handle,
                workspace: Owned(workspace, |address| _ = sys::cuMemFree_v2(address)),
                blas: Blas::new().map_err(|error| io::Error::other(format!("starting cuBLASLt: {error}")))?,
                compiler,
                architecture: match context.capability {
                    90 if features.wgmma => "sm_90a".into(),
                    capability => format!("sm_{capability}"),
                },
                shared_memory_bytes: context.properties.shared_memory_bytes,
                overlaps: features.overlap && context.capability >= 90,
                modules: Vec::new(),
                functions: Vec::new(),
            })
        }
    }

    /// Compiles and loads a module, the first time.
    pub(super) fn module(&mut self, module: Module) -> io::Result<sys::CUmodule> {
        if let Some((_, loaded)) = self.modules.iter().find(|(known, _)| *known == module) {
            return Ok(loaded.0);
        }
        let (code, mut loaded) = (self.compiler.compile(module, &self.architecture)?, null_mut());
        // SAFETY: the code is NVRTC's, whole, and `Owned` unloads it once.
        unsafe {
            let status = sys::cuModuleLoadData(&mut loaded, code.as_ptr().cast());
            check(status, "loading kernels, which needs a driver of NVRTC's major version or later")?;
            self.modules.push((module, Owned(loaded, |loaded| _ = sys::cuModuleUnload(loaded))));
        }
        Ok(loaded)
    }

    fn function(
        &mut self,
        &Launch { kernel, module, shared_memory_bytes, .. }: &Launch,
    ) -> io::Result<sys::CUfunction> {
        if let Some(&(_, function)) = self.functions.iter().find(|(known, _)| *known == (kernel, module)) {
            return Ok(function);
        }
        let (loaded, name, mut function) = (self.module(module)?, CString::new(kernel)?, null_mut());
        // SAFETY: the module is loaded, and the name ends with a zero.
        check(unsafe { sys::cuModuleGetFunction(&mut function, loaded, name.as_ptr()) }, kernel)?;
        if shared_memory_bytes > 0 {
            use sys::CUfunction_attribute::*;
            for (attribute, value) in [
                (CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, self.shared_memory_bytes as i32),
                // In percent. The pipelines' depths assume all of a multiprocessor's shared memory.
                (CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 100),
            ] {
                // SAFETY: the function is loaded.
                check(unsafe { sys::cuFuncSetAttribute(function, attribute, value) }, kernel)?;
            }
        }
        self.functions.push(((kernel, module), function));
        Ok(function)
    }

    /// # Safety
    /// `address` has room for `bytes`, which stay unchanged until the stream has run the copy.
    pub(super) unsafe fn upload(&mut self, bytes: &[u8], address: Address) -> io::Result<()> {
        // SAFETY: as the caller promises.
        check(
            unsafe { sys::cuMemcpyHtoDAsync_v2(address, bytes.as_ptr().cast(), bytes.len(), self.handle.0) },
            "uploading",
        )
    }

    /// # Safety
    /// Each launch has its kernel's arguments, and all memory that the commands use is allocated.
    pub(super) unsafe fn send(&mut self, commands: &[Command]) -> io::Result<()> {
        let mut follows_launch = false;
        for command in commands {
            match command {
                // SAFETY: as the caller promises.
                Command::Launch(launch) => unsafe { self.launch(launch, self.overlaps && follows_launch) }?,
                // SAFETY: as the caller promises.
                Command::Gemm(gemm) => unsafe { self.blas.multiply(gemm, self.workspace.0, self.handle.0.cast()) }
                    .map_err(|error| io::Error::other(format!("cuBLASLt refused {:?}: {error}", gemm.shape)))?,
            }
            follows_launch = matches!(command, Command::Launch(_));
        }
        Ok(())
    }

    unsafe fn launch(&mut self, launch: &Launch, overlaps: bool) -> io::Result<()> {
        let function = self.function(launch)?;
        let mut value = sys::CUlaunchAttributeValue { pad: [0; 64] };
        value.programmaticStreamSerializationAllowed = 1;
        let id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        let mut overlap = sys::CUlaunchAttribute { id, pad: [0; 4], value };
        let config = sys::CUlaunchConfig {
            gridDimX: launch.grid[0],
            gridDimY: launch.grid[1],
            gridDimZ: 1,
            blockDimX: launch.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: launch.shared_memory_bytes,
            hStream: self.handle.0,
            attrs: &mut overlap,
            numAttrs: overlaps.into(),
        };
        let mut pointers: Vec<*mut c_void> = launch.arguments.iter().map(|slot| from_ref(slot) as _).collect();
        // SAFETY: the driver copies each parameter from the low bytes of its slot before it returns.
        check(unsafe { sys::cuLaunchKernelEx(&config, function, pointers.as_mut_ptr(), null_mut()) }, launch.kernel)
    }

    /// # Safety
    /// As for `send`.
    pub(super) unsafe fn record(&mut self, commands: &[Command]) -> io::Result<sys::CUgraphExec> {
        let doing = "recording a graph, which POSOLOGY_CUDA_DISABLE=graphs avoids";
        let (mut graph, mut runnable) = (null_mut(), null_mut());
        // SAFETY: the capture ends whatever happens in it, and its graph is not needed once it is instantiated.
        unsafe {
            let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
            check(sys::cuStreamBeginCapture_v2(self.handle.0, mode), doing)?;
            let sent = self.send(commands).map_err(|error| io::Error::other(format!("{doing}: {error}")));
            sent.and(check(sys::cuStreamEndCapture(self.handle.0, &mut graph), doing))?;
            let graph = Owned(graph, |graph| _ = sys::cuGraphDestroy(graph));
            check(sys::cuGraphInstantiateWithFlags(&mut runnable, graph.0, 0), doing)?;
        }
        Ok(runnable)
    }
}
