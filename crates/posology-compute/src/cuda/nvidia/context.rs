//! Finding a GPU, and holding its context.

use std::ffi::CStr;
use std::io;
use std::ptr::null_mut;

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::{self, CUresult};

use super::unless_exiting;
use crate::cuda::Properties;

/// 12.3, from which graphs keep the overlap of kernels.
const OLDEST_DRIVER: i32 = 12_030;
/// Ampere, whose tensor cores are the first to take bf16.
const OLDEST_CAPABILITY: u32 = 80;

/// The primary context of a GPU. Holding one proves that the driver is installed.
pub(super) struct Context {
    device: sys::CUdevice,
    handle: sys::CUcontext,
    pub(super) capability: u32,
    pub(super) driver_major_version: i32,
    pub(super) properties: Properties,
}

// SAFETY: a context may be current on any number of threads.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

/// Turns the driver's status into an error that says what was being done.
pub(super) fn check(status: CUresult, doing: &str) -> io::Result<()> {
    status.result().map_err(|error| {
        let reason = error.error_string().map_or("an unknown error".into(), CStr::to_string_lossy);
        let is_memory = status == CUresult::CUDA_ERROR_OUT_OF_MEMORY;
        let kind = if is_memory { io::ErrorKind::OutOfMemory } else { io::ErrorKind::Other };
        io::Error::new(kind, format!("{doing}: {reason} ({status:?})"))
    })
}

impl Context {
    pub(super) fn open(device_index: usize) -> io::Result<Self> {
        // SAFETY: no function is called unless the library is present, and each writes only to the variable that it is
        // given, or to as many bytes of the name as it is told.
        unsafe {
            if !sys::is_culib_present() {
                return Err(io::Error::other("no NVIDIA driver (libcuda) is installed"));
            }
            check(sys::cuInit(0), "starting the NVIDIA driver")?;
            let (mut version, mut device, mut name, mut memory_bytes) = (0, 0, [0u8; 256], 0);
            check(sys::cuDriverGetVersion(&mut version), "asking the driver's version")?;
            if version < OLDEST_DRIVER {
                let (major, minor) = (version / 1000, version % 1000 / 10);
                return Err(io::Error::other(format!("the driver is for CUDA {major}.{minor}; install 12.3 or later")));
            }
            let mut device_count = 0;
            check(sys::cuDeviceGetCount(&mut device_count), "counting the GPUs")?;
            if device_index >= device_count as usize {
                return Err(io::Error::other(format!(
                    "there is no GPU of index {device_index}; the number of visible GPUs is {device_count}"
                )));
            }
            check(sys::cuDeviceGet(&mut device, device_index as i32), "finding a GPU")?;
            check(sys::cuDeviceGetName(name.as_mut_ptr().cast(), 255, device), "asking the GPU's name")?;
            check(sys::cuDeviceTotalMem_v2(&mut memory_bytes, device), "asking the GPU's memory")?;
            let name = CStr::from_bytes_until_nul(&name).map_err(io::Error::other)?.to_string_lossy().into_owned();
            let attribute = |attribute| {
                let mut value = 0;
                check(sys::cuDeviceGetAttribute(&mut value, attribute, device), "describing the GPU")?;
                io::Result::Ok(value as u32)
            };
            let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
            let capability = 10 * major + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            if capability < OLDEST_CAPABILITY {
                return Err(io::Error::other(format!("{name} is too old: compute capability 8.0 is the least")));
            }
            let multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize;
            let shared_memory_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize;
            let mut handle = null_mut();
            check(sys::cuDevicePrimaryCtxRetain(&mut handle, device), "opening the GPU")?;
            Ok(Self {
                device,
                handle,
                capability,
                driver_major_version: version / 1000,
                properties: Properties { name, multiprocessors, memory_bytes, shared_memory_bytes },
            })
        }
    }

    /// Makes it current on this thread.
    pub(super) fn enter(&self) -> io::Result<()> {
        // SAFETY: the context is retained.
        check(unsafe { sys::cuCtxSetCurrent(self.handle) }, "selecting the GPU")
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: it was retained once, and all that was made in it holds this value.
        unless_exiting(|| _ = unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) });
    }
}
