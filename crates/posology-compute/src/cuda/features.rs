//! Optimisations that can be turned off, to isolate a fault or to get the same bits in any batch.

use std::io;

const VARIABLE: &str = "POSOLOGY_CUDA_DISABLE";

/// All are on by default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features {
    /// Replay recurring command lists as CUDA graphs.
    pub graphs: bool,
    /// Start a kernel while its predecessor runs, from sm_90 on.
    pub overlap: bool,
    /// Use Hopper's warpgroup instructions. Without them, the kernels are those of every other GPU.
    pub wgmma: bool,
    /// Queue a step while the previous one runs.
    pub run_ahead: bool,
    /// Choose kernels and splits by the batch's size. Without this, a row's bits do not depend on its batch.
    pub batch_tuning: bool,
}

impl Default for Features {
    fn default() -> Self {
        Self { graphs: true, overlap: true, wgmma: true, run_ahead: true, batch_tuning: true }
    }
}

impl Features {
    /// All but those that `POSOLOGY_CUDA_DISABLE` lists.
    pub fn from_environment() -> io::Result<Self> {
        let mut features = Self::default();
        for name in std::env::var(VARIABLE).unwrap_or_default().split_terminator(',') {
            let feature = match name {
                "graphs" => &mut features.graphs,
                "overlap" => &mut features.overlap,
                "wgmma" => &mut features.wgmma,
                "run-ahead" => &mut features.run_ahead,
                "batch-tuning" => &mut features.batch_tuning,
                _ => {
                    let expected = "graphs, overlap, wgmma, run-ahead or batch-tuning";
                    return Err(io::Error::other(format!("{VARIABLE} lists {name:?}; expected {expected}")));
                }
            };
            *feature = false;
        }
        Ok(features)
    }
}
