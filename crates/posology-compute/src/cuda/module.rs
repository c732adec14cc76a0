//! The kernels' source, with the constants that each module is compiled for.

use super::driver::Float;
use super::packing::Layout;
use crate::quants::LEVELS;
use crate::{Dtype, Quant};

/// Activations are divided by this before they are rounded to f16, whose range some models exceed.
pub(super) const F16_HEADROOM: usize = 16;
pub(super) const COLUMNS_PER_THREAD: usize = 4;
pub(super) const MATMUL_THREADS: usize = 256;
/// The rows of a block of `matmul_streaming`.
pub(super) const STREAMING_ROWS: usize = 8;
/// The most splits of a matmul's inputs.
pub(super) const MAX_MATMUL_SPLITS: usize = 8;
/// The logits that one warp summarises.
pub(super) const LOGIT_CHUNK_SIZE: usize = 1024;
pub(super) const LOGIT_THREADS: usize = 256;

/// The blocks of `matmul_tiled` that a multiprocessor's registers hold.
pub(super) fn get_max_resident_blocks(tile_rows: usize) -> usize {
    match tile_rows {
        ..=32 => 4,
        64 => 3,
        _ => 2,
    }
}

/// Kernels that are compiled together, when one of them is first needed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Module(Kind);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Rows,
    Sampling,
    Cache { head_size: usize, half: bool },
    TiledAttention { head_size: usize, warpgroup_count: usize, has_notes: bool },
    Weights(Layout),
    TiledMatmul { layout: Layout, tile_rows: usize },
}

macro_rules! files {
    ($($name:literal),*) => {
        concat!($("#line 1 \"", $name, "\"\n", include_str!(concat!("kernels/", $name))),*)
    };
}

impl Module {
    pub(super) const ROWS: Self = Self(Kind::Rows);
    pub(super) const SAMPLING: Self = Self(Kind::Sampling);

    pub(super) fn cache(head_size: usize, half: bool) -> Self {
        Self(Kind::Cache { head_size, half })
    }

    pub(super) fn weights(layout: Layout) -> Self {
        Self(Kind::Weights(layout))
    }

    pub(super) fn tiled_attention(head_size: usize, warpgroup_count: usize, has_notes: bool) -> Self {
        Self(Kind::TiledAttention { head_size, warpgroup_count, has_notes })
    }

    pub(super) fn tiled_matmul(layout: Layout, tile_rows: usize) -> Self {
        Self(Kind::TiledMatmul { layout, tile_rows })
    }

    /// Every kernel for every type of weights, with each tile size at least once, and attention for common head sizes.
    pub fn all() -> Vec<Self> {
        let mut all = vec![Self::ROWS, Self::SAMPLING, Self::cache(128, true), Self::cache(64, false)];
        all.extend([
            Self::tiled_attention(128, 3, false),
            Self::tiled_attention(80, 1, true),
            Self::tiled_attention(256, 2, true),
        ]);
        let dtypes = [Dtype::F32, Dtype::F16, Dtype::Bf16].into_iter().chain(Quant::ALL.map(Dtype::Quant));
        for (layout, tile_rows) in dtypes.map(Layout::from).zip([16, 32, 64, 128].into_iter().cycle()) {
            if all.contains(&Self::weights(layout)) {
                continue;
            }
            if layout.operand() != Float::F32 {
                all.push(Self::tiled_matmul(layout, tile_rows));
            }
            all.push(Self::weights(layout));
        }
        all
    }

    /// CUDA C++ that lacks only what `kernels/ptx.cuh` defines.
    pub fn source(self) -> String {
        let shared = defines(&[
            ("F16_HEADROOM", F16_HEADROOM),
            ("COLUMNS_PER_THREAD", COLUMNS_PER_THREAD),
            ("MAX_MATMUL_SPLITS", MAX_MATMUL_SPLITS),
        ]);
        let own = match self.0 {
            Kind::Rows => files!("rows.cu", "steering.cu", "experts.cu").into(),
            Kind::Sampling => {
                defines(&[("LOGIT_CHUNK_SIZE", LOGIT_CHUNK_SIZE), ("LOGIT_THREADS", LOGIT_THREADS)])
                    + files!("logits.cuh", "sampling.cu")
            }
            Kind::Cache { head_size, half } => {
                get_attention_header(head_size, half) + files!("cache.cu", "attention_f32.cu", "attention_merge.cu")
            }
            Kind::TiledAttention { head_size, warpgroup_count, has_notes } => {
                let constants =
                    defines(&[("ATTENTION_WARPGROUPS", warpgroup_count), ("ATTENTION_HAS_NOTES", has_notes.into())]);
                constants + &get_attention_header(head_size, true) + files!("pipeline.cuh", "attention_tiled.cu")
            }
            Kind::Weights(layout) => {
                let constants = defines(&[
                    ("HAS_ROUNDED_PRODUCTS", (layout.operand() != Float::F32).into()),
                    ("STREAMING_ROWS", STREAMING_ROWS),
                ]);
                constants + &get_matmul_header(layout) + files!("unpack.cu", "matmul_streaming.cu")
            }
            Kind::TiledMatmul { layout, tile_rows } => {
                defines(&[("TILE_ROWS", tile_rows), ("RESIDENT_BLOCKS", get_max_resident_blocks(tile_rows))])
                    + &get_matmul_header(layout)
                    + files!("pipeline.cuh", "matmul_tiled.cu")
            }
        };
        shared + files!("common.cuh") + &own
    }
}

fn get_attention_header(head_size: usize, half: bool) -> String {
    defines(&[("SIZE", head_size), ("IS_HALF", half.into())]) + files!("cache.cuh", "attention.cuh")
}

fn get_matmul_header(layout: Layout) -> String {
    let constants = defines(&[("OPERAND", layout.operand() as usize), ("MATMUL_THREADS", MATMUL_THREADS)]);
    constants + &tile(layout) + files!("matmul_common.cuh")
}

fn tile(layout: Layout) -> String {
    let Layout::Coded(scheme) = layout else { return files!("dense_tile.cuh").into() };
    let levels: [u32; 4] = bytemuck::cast(LEVELS.map(|level| level as u8 ^ 0x80));
    defines(&[
        ("LOW_BITS", scheme.bits[0]),
        ("HIGH_BITS", scheme.bits[1]),
        ("PARTS", scheme.parts),
        ("HAS_MIN", scheme.has_min.into()),
        ("OFFSET", scheme.offset as usize),
        ("IS_INDEXED", scheme.is_indexed.into()),
        ("LEVELS_0", levels[0] as usize),
        ("LEVELS_1", levels[1] as usize),
        ("LEVELS_2", levels[2] as usize),
        ("LEVELS_3", levels[3] as usize),
    ]) + files!("coded_tile.cuh")
}

fn defines(constants: &[(&str, usize)]) -> String {
    constants.iter().map(|(name, value)| format!("#define {name} {value}\n")).collect()
}
