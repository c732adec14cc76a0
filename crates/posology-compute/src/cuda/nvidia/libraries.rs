//! Finding NVRTC and cuBLASLt where the dynamic linker does not look: in pip's wheels and in toolkit directories.

use std::env;
use std::path::{Path, PathBuf};

/// The oldest major version of the libraries that the backend runs on, and the newest that `cudarc` asks for.
const MAJOR_VERSIONS: std::ops::RangeInclusive<i32> = 12..=13;
const PREFIX_VARIABLES: [&str; 4] = ["VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"];
const TOOLKIT_PREFIXES: [&str; 2] = ["/usr/local/cuda*", "/opt/cuda"];
/// The directories of libraries under a prefix.
const LIBRARY_DIRECTORIES: [&str; 3] = ["lib/python3*/*-packages/nvidia/*/lib", "lib64", "lib"];

/// Glob patterns of installation prefixes, in order of preference. A relative path is ignored, so that the working
/// directory never supplies code.
fn list_prefix_patterns() -> Vec<String> {
    let named = PREFIX_VARIABLES.into_iter().filter_map(env::var_os).map(PathBuf::from);
    let own_directory = env::current_exe().ok().and_then(|program| Some(program.parent()?.to_owned()));
    let search_path = env::var_os("PATH").unwrap_or_default();
    let program_directories = own_directory.into_iter().chain(env::split_paths(&search_path));
    // Only a `bin` directory implies a prefix: the parent of another, such as /tmp, may be writable by anyone.
    let implied =
        program_directories.filter(|path| path.ends_with("bin")).filter_map(|path| path.parent().map(Path::to_owned));
    let prefixes = named.chain(implied).chain(env::home_dir().map(|home| home.join(".local")));
    let patterns =
        prefixes.filter(|prefix| prefix.is_absolute()).filter_map(|prefix| prefix.to_str().map(glob::Pattern::escape));
    patterns.chain(TOOLKIT_PREFIXES.map(String::from)).collect()
}

/// The files `lib{name}.so.{major}` under the prefixes, with the newest version that the driver supports first.
fn find_library_files(name: &str, prefix_patterns: &[String], driver_major_version: i32) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for major in MAJOR_VERSIONS.rev().filter(|&major| major <= driver_major_version) {
        for prefix in prefix_patterns {
            for directory in LIBRARY_DIRECTORIES {
                let matches = glob::glob(&format!("{prefix}/{directory}/lib{name}.so.{major}"));
                files.extend(matches.into_iter().flatten().flatten());
            }
        }
    }
    files
}

/// Loads a library for the rest of the process, after which the dynamic linker finds it by its name.
pub(super) fn preload_library(name: &str, driver_major_version: i32) {
    // SAFETY: these are NVIDIA's libraries, from the user's own installations, and they are never unloaded.
    let load = |path: &Path| unsafe { libloading::Library::new(path) }.map(std::mem::forget).is_ok();
    let files = find_library_files(name, &list_prefix_patterns(), driver_major_version);
    let Some(file) = files.iter().find(|file| load(file)) else { return };
    // NVRTC loads `libnvrtc-builtins.so.MAJOR.MINOR` by name when it compiles.
    let directory = glob::Pattern::escape(&file.with_file_name("").to_string_lossy());
    for builtins in glob::glob(&format!("{directory}lib{name}-builtins.so.*")).into_iter().flatten().flatten() {
        load(&builtins);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn find_library_files_prefers_the_newest_version_that_the_driver_supports() {
        let prefix = tempfile::tempdir().unwrap();
        let paths = [
            "lib/python3.12/site-packages/nvidia/cu13/lib/libnvrtc.so.13",
            "lib/python3.11/dist-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
            "lib64/libnvrtc.so.12",
            "lib64/libnvrtc.so.11",
        ]
        .map(|path| prefix.path().join(path));
        for path in &paths {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, "").unwrap();
        }
        let patterns = [glob::Pattern::escape(prefix.path().to_str().unwrap())];
        assert_eq!(find_library_files("nvrtc", &patterns, 13), paths[..3]);
        assert_eq!(find_library_files("nvrtc", &patterns, 12), paths[1..3]);
    }
}
