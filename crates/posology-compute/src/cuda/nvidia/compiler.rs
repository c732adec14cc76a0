//! Compiling modules with NVRTC, and keeping the results on disk.

use std::ffi::{CStr, CString};
use std::path::{Path, PathBuf};
use std::{fs, io, process, thread};

use cudarc::nvrtc::{result, sys};
use sha2::{Digest, Sha256};

use super::missing;
use crate::cuda::Module;

const OPTIONS: [&str; 2] = ["--std=c++17", "--device-as-default-execution-space"];

/// Holding one proves that NVRTC is installed. It needs no GPU.
pub struct Compiler {
    version: [i32; 2],
    cache: Option<PathBuf>,
}

struct Program(sys::nvrtcProgram);

impl Compiler {
    pub fn open(cache: Option<&Path>) -> io::Result<Self> {
        // SAFETY: this loads NVIDIA's library, if there is one, and calls nothing.
        if !unsafe { sys::is_culib_present() } {
            return Err(missing("NVRTC (libnvrtc)"));
        }
        let [mut major, mut minor] = [0; 2];
        // SAFETY: the library is present, and writes two integers.
        unsafe { sys::nvrtcVersion(&mut major, &mut minor) }.result().map_err(io::Error::other)?;
        Ok(Self { version: [major, minor], cache: cache.map(Path::to_owned) })
    }

    /// Machine code for an architecture, such as `sm_80` or `sm_90a`.
    pub fn compile(&self, module: Module, architecture: &str) -> io::Result<Vec<u8>> {
        let source = [include_str!("../kernels/ptx.cuh"), &module.source()].concat();
        let key = Sha256::digest(format!("{:?} {OPTIONS:?} {source}", self.version));
        let name: String = key[..16].iter().map(|byte| format!("{byte:02x}")).collect();
        let path = self.cache.as_ref().map(|folder| folder.join(format!("{architecture}-{name}")));
        if let Some(code) = path.as_deref().and_then(read_checked) {
            return Ok(code);
        }
        let code = Program::build(&CString::new(source)?, architecture).map_err(|log| {
            let [major, minor] = self.version;
            io::Error::other(format!("NVRTC {major}.{minor} could not compile {module:?} for {architecture}: {log}"))
        })?;
        // A cache that cannot be written only costs time.
        let _ = path.map(|path| write_checked(&path, &code));
        Ok(code)
    }
}

/// The driver trusts the code that it is given, so a file ends with its own hash.
fn read_checked(path: &Path) -> Option<Vec<u8>> {
    let bytes = fs::read(path).ok()?;
    let (code, hash) = bytes.split_last_chunk::<32>()?;
    (Sha256::digest(code)[..] == hash[..]).then(|| code.to_vec())
}

fn write_checked(path: &Path, code: &[u8]) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let partial = path.with_extension(format!("{}-{:?}", process::id(), thread::current().id()));
    fs::write(&partial, [code, &Sha256::digest(code)].concat())?;
    fs::rename(partial, path)
}

impl Program {
    fn build(source: &CStr, architecture: &str) -> Result<Vec<u8>, String> {
        let program = Self(result::create_program(source, Some(c"ptx.cuh")).map_err(|error| error.to_string())?);
        let architecture = format!("--gpu-architecture={architecture}");
        let options = [&OPTIONS[..], &[&architecture]].concat();
        // SAFETY: the program lives until it is dropped, and each buffer has the size that NVRTC gave for it.
        unsafe {
            if let Err(error) = result::compile_program(program.0, &options) {
                let log = result::get_program_log(program.0).unwrap_or_default();
                return Err(format!("{error} {}", String::from_utf8_lossy(bytemuck::cast_slice(&log))));
            }
            let mut size = 0;
            sys::nvrtcGetCUBINSize(program.0, &mut size).result().map_err(|error| error.to_string())?;
            let mut code = vec![0u8; size];
            sys::nvrtcGetCUBIN(program.0, code.as_mut_ptr().cast()).result().map_err(|error| error.to_string())?;
            Ok(code)
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: it was created, and is not used again.
        unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}
