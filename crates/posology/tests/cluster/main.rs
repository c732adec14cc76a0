//! `launch` and `calibrate --slurm`.
//!
//! The tests that need SLURM and sshd are ignored. To run them beside a private cluster:
//!
//! ```sh
//! .ci/with-cluster cargo test --workspace --all-features --test cluster -- --ignored
//! ```

#![cfg(target_os = "linux")]

mod launch;
mod mock_commands;
mod settings;
mod shards;
mod site;
#[allow(dead_code, reason = "it is shared with the tests of the other commands")]
#[path = "../cli/support.rs"]
mod support;
