//! A GPU made of the host's C++ compiler, which runs the real kernels under the real backend.
//!
//! An allocation ends at a page that cannot be touched, starts as NaNs, and is unmapped when it is freed.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::CString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::Path;
use std::process::{self, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use half::{bf16, f16};
use posology_compute::cuda::*;

/// A multiple of any system's page.
const GUARD: usize = 64 << 10;
const FLAGS: &str = "-x c++ -std=c++17 -O1 -shared -fPIC -w -fno-strict-aliasing -U_FORTIFY_SOURCE \
    -fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error";

pub struct Emulator {
    properties: Properties,
    /// Sizes by address.
    allocations: Mutex<BTreeMap<Address, usize>>,
    pub replays: AtomicUsize,
    /// Makes the next run fail.
    pub refuses_once: AtomicBool,
}

type Kernel = unsafe extern "C" fn(*const u32, *const u64);

struct HostMemory(Vec<u64>);

impl AsMut<[u8]> for HostMemory {
    fn as_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}

/// Says so where a test's output is not captured.
pub fn skip(reason: impl std::fmt::Display) {
    writeln!(io::stderr().lock(), "skipped: {reason}").unwrap();
}

/// Whether tests take more cases and real widths, which an emulator needs minutes for.
pub fn is_thorough() -> bool {
    std::env::var_os("POSOLOGY_TEST_CUDA").is_some()
}

/// Whether tests take the real GPU, and fail without one.
pub fn on_gpu() -> bool {
    std::env::var_os("POSOLOGY_TEST_CUDA").is_some_and(|device| device != "emulator")
}

fn compile(source: &str, to: &Path) -> io::Result<bool> {
    let mut compiler = process::Command::new("c++");
    let mut compiler = compiler.args(FLAGS.split(' ')).arg("-o").arg(to).arg("-").stdin(Stdio::piped()).spawn()?;
    compiler.stdin.take().unwrap().write_all(source.as_bytes())?;
    Ok(compiler.wait()?.success())
}

/// A module's library, which is compiled once for all runs.
fn load(module: Module) -> usize {
    let architecture = if Features::from_environment().unwrap().wgmma { "#define HAS_WGMMA 1\n" } else { "" };
    let (source, mut hasher) =
        ([architecture, include_str!("emulator.h"), &module.source()].concat(), DefaultHasher::new());
    (&source, FLAGS).hash(&mut hasher);
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("emulated-{:x}.so", hasher.finish()));
    if !path.exists() {
        let partial = path.with_extension(process::id().to_string());
        assert!(compile(&source, &partial).unwrap(), "{module:?} does not compile for the host");
        std::fs::rename(partial, &path).unwrap();
    }
    let path = CString::new(path.to_str().unwrap()).unwrap();
    // SAFETY: the library runs no code when it is loaded.
    let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
    assert!(!library.is_null(), "{path:?} does not load");
    library as usize
}

fn launch(Launch { grid, threads, shared_memory_bytes, arguments, module, kernel }: &Launch) {
    // A library's fibers and shared memory are static, so one launch runs at a time.
    static LIBRARIES: Mutex<Vec<(Module, usize)>> = Mutex::new(Vec::new());
    let mut libraries = LIBRARIES.lock().unwrap();
    let known = libraries.iter().find(|(known, _)| known == module).map(|&(_, library)| library);
    let library = known.unwrap_or_else(|| libraries.push_mut((*module, load(*module))).1);
    let name = CString::new(format!("launch_{kernel}")).unwrap();
    // SAFETY: `KERNEL` gives the function this type. A kernel that strays meets a guard page, which ends the tests.
    unsafe {
        let function: Option<Kernel> = std::mem::transmute(libc::dlsym(library as _, name.as_ptr()));
        let sizes = [grid[0], grid[1], *threads, arguments.len() as u32, *shared_memory_bytes];
        function.expect(kernel)(sizes.as_ptr(), arguments.as_ptr());
    }
}

impl Emulator {
    /// `None`, with a note, if there is no compiler for it.
    pub fn with_memory(memory_bytes: usize) -> Option<Arc<Self>> {
        static HAS_COMPILER: LazyLock<bool> = LazyLock::new(|| {
            let probe = Path::new(env!("CARGO_TARGET_TMPDIR")).join("emulated-probe.so");
            compile("_Float16 half;", &probe).unwrap_or(false)
        });
        if on_gpu() {
            skip("a test that needs the emulated GPU, since POSOLOGY_TEST_CUDA asks for a real one");
            return None;
        }
        if !*HAS_COMPILER {
            skip("a test on the emulated GPU, which needs a C++ compiler that has _Float16");
            return None;
        }
        // An H100's figures, or a small GPU with the shared memory of sm_86. They decide the splits and the stages.
        let (multiprocessors, shared_memory_bytes) = if is_thorough() { (132, 227 << 10) } else { (4, 99 << 10) };
        let properties = Properties { name: "emulated".into(), multiprocessors, memory_bytes, shared_memory_bytes };
        let (allocations, replays, refuses_once) = Default::default();
        Some(Arc::new(Self { properties, allocations, replays, refuses_once }))
    }

    /// Panics unless the bytes are within one allocation.
    fn with_bytes<T>(&self, address: Address, count: usize, work: impl FnOnce(&mut [u8]) -> T) -> T {
        let allocations = self.allocations.lock().unwrap();
        let (&start, &size) = allocations.range(..=address).next_back().expect("the address is allocated");
        assert!((address - start) as usize + count <= size, "{count} bytes do not fit their allocation");
        // SAFETY: they are mapped, and the lock keeps them so, and unshared.
        work(unsafe { std::slice::from_raw_parts_mut(address as *mut u8, count) })
    }

    fn gemm(&self, &Gemm { shape, addresses, alpha, beta }: &Gemm) {
        let GemmShape { m, n, k, transposes_a, strides, operands, result } = shape;
        let sizes = [if transposes_a { (k, m) } else { (m, k) }, (k, n), (m, n)];
        let [a, b, mut c] = [(0, operands), (1, operands), (2, result)].map(|(index, float)| {
            let (rows, columns) = sizes[index];
            assert!(rows > 0 && strides[index] >= rows, "{shape:?} is not legal");
            let widen = |bytes: &[u8]| match float {
                Float::F32 => bytemuck::pod_read_unaligned(bytes),
                Float::F16 => bytemuck::pod_read_unaligned::<f16>(bytes).to_f32(),
                Float::Bf16 => bytemuck::pod_read_unaligned::<bf16>(bytes).to_f32(),
            };
            let bytes = ((columns - 1) * strides[index] + rows) * float.bytes();
            self.with_bytes(addresses[index], bytes, |bytes| bytes.chunks(float.bytes()).map(widen).collect::<Vec<_>>())
        });
        for (row, column) in (0..n).flat_map(|column| (0..m).map(move |row| (row, column))) {
            let in_a = |i: usize| a[if transposes_a { row * strides[0] + i } else { i * strides[0] + row }];
            let sum: f32 = (0..k).map(|i| in_a(i) * b[column * strides[1] + i]).sum();
            let out = &mut c[column * strides[2] + row];
            *out = alpha * sum + if beta == 0.0 { 0.0 } else { beta * *out };
        }
        let narrow = |value: f32| match result {
            Float::F32 => value.to_le_bytes().to_vec(),
            Float::F16 => f16::from_f32(value).to_le_bytes().to_vec(),
            Float::Bf16 => bf16::from_f32(value).to_le_bytes().to_vec(),
        };
        let c: Vec<u8> = c.into_iter().flat_map(narrow).collect();
        self.with_bytes(addresses[2], c.len(), |bytes| bytes.copy_from_slice(&c));
    }
}

impl Driver for Emulator {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn free_bytes(&self) -> io::Result<usize> {
        Ok(self.properties.memory_bytes - self.allocations.lock().unwrap().values().sum::<usize>())
    }

    fn allocate(&self, bytes: usize) -> io::Result<Address> {
        if bytes > self.free_bytes()? {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let open = bytes.next_multiple_of(GUARD);
        // SAFETY: only the new mapping is opened and written.
        let address = unsafe {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            let start = libc::mmap(std::ptr::null_mut(), open + 2 * GUARD, libc::PROT_NONE, flags, -1, 0).add(GUARD);
            assert_eq!(libc::mprotect(start, open, libc::PROT_READ | libc::PROT_WRITE), 0);
            start.write_bytes(0xFF, open);
            start.add(open - bytes.next_multiple_of(16)) as Address
        };
        self.allocations.lock().unwrap().insert(address, bytes);
        Ok(address)
    }

    fn free(&self, address: Address) {
        let bytes = self.allocations.lock().unwrap().remove(&address).expect("the address is allocated");
        let open = bytes.next_multiple_of(GUARD);
        let start = address as usize + bytes.next_multiple_of(16) - open - GUARD;
        // SAFETY: this is the mapping that `allocate` made.
        assert_eq!(unsafe { libc::munmap(start as _, open + 2 * GUARD) }, 0);
    }

    fn pin(&self, bytes: usize) -> io::Result<Pinned> {
        Ok(Box::new(HostMemory(vec![0; bytes.div_ceil(8)])))
    }

    fn clear(&self, address: Address, bytes: usize) -> io::Result<()> {
        self.with_bytes(address, bytes, |bytes| bytes.fill(0));
        Ok(())
    }

    fn record(&self, commands: &[Command]) -> io::Result<Option<Graph>> {
        Ok(Some(Box::new(commands.to_vec())))
    }

    fn upload(&self, bytes: &[u8], address: Address) -> io::Result<()> {
        self.with_bytes(address, bytes.len(), |to| to.copy_from_slice(bytes));
        Ok(())
    }

    fn submit(&self, mut transfers: Transfers, work: Work) -> io::Result<Box<dyn Submission>> {
        if self.refuses_once.swap(false, Ordering::Relaxed) {
            return Err(io::Error::other("refused"));
        }
        for upload in &mut transfers.uploads {
            let address = upload.address;
            self.upload(upload.get_bytes(), address)?;
        }
        let commands = match work {
            Work::Commands(commands) => commands,
            Work::Graph(graph) => {
                self.replays.fetch_add(1, Ordering::Relaxed);
                (**graph).downcast_ref::<Vec<Command>>().unwrap()
            }
        };
        for command in commands {
            match command {
                Command::Launch(command) => {
                    assert!(command.shared_memory_bytes as usize <= self.properties.shared_memory_bytes, "{command:?}");
                    launch(command);
                }
                Command::Gemm(gemm) => self.gemm(gemm),
            }
        }
        if let Some(download) = &mut transfers.download {
            self.with_bytes(download.address, download.byte_count, |from| download.get_bytes().copy_from_slice(from));
        }
        Ok(Box::new(FinishedSubmission(transfers)))
    }
}

struct FinishedSubmission(Transfers);

impl Submission for FinishedSubmission {
    fn wait(&mut self) -> io::Result<&mut Transfers> {
        Ok(&mut self.0)
    }
}
