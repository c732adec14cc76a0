//! The real compiler, which needs no GPU. `.ci/cuda` installs it.

use std::fs;
use std::path::Path;

use posology_compute::Pool;
use posology_compute::cuda::{Compiler, Module};

use super::skip;

const ELF: &[u8] = b"\x7fELF";

/// With `POSOLOGY_TEST_NVRTC` set, its absence is a failure.
fn compiler(cache: Option<&Path>) -> Option<Compiler> {
    let compiler = Compiler::open(cache);
    if std::env::var_os("POSOLOGY_TEST_NVRTC").is_some() {
        Some(compiler.unwrap())
    } else {
        compiler.map_err(skip).ok()
    }
}

#[test]
fn every_kernel_compiles_for_ampere_and_hopper() {
    let Some(compiler) = compiler(None) else { return };
    let modules = Module::all();
    Pool::new(std::thread::available_parallelism().map_or(1, usize::from)).run(2 * modules.len(), |index| {
        let code = compiler
            .compile(modules[index / 2], ["sm_80", "sm_90a"][index % 2])
            .unwrap_or_else(|error| panic!("{error}"));
        assert!(code.starts_with(ELF));
    });
}

#[test]
fn compiled_kernels_are_kept_and_a_damaged_file_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let Some(compiler) = compiler(Some(folder.path())) else { return };
    let compile = || compiler.compile(*Module::all().last().unwrap(), "sm_90a").unwrap();
    let code = compile();
    let [file] = &fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>()[..]
    else {
        panic!("one module is one file");
    };
    let written = || fs::metadata(file).unwrap().modified().unwrap();
    let (whole, first_written) = (fs::read(file).unwrap(), written());
    assert!(compile() == code && written() == first_written);
    fs::write(file, &whole[..whole.len() / 2]).unwrap();
    assert!(compile() == code && fs::read(file).unwrap() == whole);
}
