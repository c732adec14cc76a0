//! How weights lie in the device's memory. Outputs are padded with zeros to whole panels, and inputs to whole tiles.
//!
//! Floats are stored row by row, as cuBLASLt takes them. Quantised weights are stored tile by tile: the plane of low
//! bits, the plane of high bits, then scales and mins as f16. In a plane, each of a warp's 32 lanes has 16 pairs of
//! codes, with a pair's bits at the same place in the two halves of a word. So one shift and one mask give two f16s.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::driver::Float;
use crate::quants::{BLOCK, Codes, Scheme};
use crate::{Dtype, Tensor};

/// Outputs in a panel.
pub(super) const PANEL: usize = 16;
/// Inputs in a tile.
pub(super) const TILE: usize = 2 * BLOCK;
const LANES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Layout {
    Dense(Float),
    Coded(Scheme),
}

impl From<Dtype> for Layout {
    fn from(dtype: Dtype) -> Self {
        match dtype {
            Dtype::F32 => Self::Dense(Float::F32),
            Dtype::F16 => Self::Dense(Float::F16),
            Dtype::Bf16 => Self::Dense(Float::Bf16),
            Dtype::Quant(quant) => Self::Coded(quant.scheme()),
        }
    }
}

impl Layout {
    /// The type in which these weights meet their activations, unless f32 is asked for.
    pub(super) fn operand(self) -> Float {
        match self {
            Self::Dense(float) => float,
            Self::Coded(_) => Float::F16,
        }
    }

    pub(super) fn get_tile_bytes(self) -> usize {
        match self {
            Self::Dense(float) => PANEL * TILE * float.bytes(),
            Self::Coded(scheme) => PANEL * TILE / BLOCK * scheme.block_bytes(),
        }
    }
}

/// Writes row `row` of a tensor as one output of a panel, which is zero there.
pub(super) fn put_row(panel: &mut [u32], dtype: Dtype, output: usize, tensor: &Tensor, row: usize) {
    let widened = || {
        let mut values = vec![0.0; tensor.columns];
        tensor.read_row(row, &mut values);
        values
    };
    let Dtype::Quant(quant) = dtype else {
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(panel);
        let start = output * bytes.len() / PANEL;
        let out = &mut bytes[start..][..dtype.stored_bytes(tensor.columns)];
        return match dtype {
            _ if dtype == tensor.dtype => out.copy_from_slice(tensor.row(row)),
            Dtype::F16 => bytemuck::cast_slice_mut::<_, f16>(out).convert_from_f32_slice(&widened()),
            Dtype::Bf16 => bytemuck::cast_slice_mut::<_, bf16>(out).convert_from_f32_slice(&widened()),
            _ => tensor.read_row(row, bytemuck::cast_slice_mut(out)),
        };
    };
    let tile_words = dtype.packed_bytes(PANEL * TILE) / 4;
    let mut put = |(index, codes): (usize, Codes)| {
        put_block(&mut panel[index / 2 * tile_words..][..tile_words], quant.scheme(), output, index % 2, &codes);
    };
    if dtype == tensor.dtype {
        (0..tensor.columns / BLOCK).for_each(|index| put((index, quant.codes(tensor.row(row), index))));
    } else {
        widened().chunks(BLOCK).map(to_q8_0).enumerate().for_each(put);
    }
}

fn to_q8_0(values: &[f32]) -> Codes {
    let scale = values.iter().map(|value| value.abs()).max_by(f32::total_cmp).unwrap_or(0.0) / 127.0;
    let inverse = if scale < f32::MIN_POSITIVE { 0.0 } else { scale.recip() };
    let code = |index| values.get(index).map_or(0, |value: &f32| (value * inverse).round() as i8) as u8 ^ 0x80;
    Codes { codes: std::array::from_fn(code), scales: [scale; 2], mins: [0.0; 2] }
}

fn put_block(tile: &mut [u32], scheme: Scheme, output: usize, block: usize, codes: &Codes) {
    let (quad, side) = (output % 8, output / 8);
    let mut below = 0;
    for bits in scheme.bits.into_iter().filter(|&bits| bits > 0) {
        // A lane loads up to four words at once, so that many of its words are neighbours.
        let (plane, at_once, mask) = (&mut tile[LANES * below..], bits.min(4), ((1 << bits) - 1) * 0x1_0001);
        for (index, &[first, second]) in codes.codes.as_chunks().0.iter().enumerate() {
            let (lane, bit) = (4 * quad + index / 4, (8 * block + 4 * side + index % 4) * bits);
            let (word, pair) = (bit / 16, u32::from(first) | u32::from(second) << 16);
            plane[word / 4 * 4 * LANES + lane * at_once + word % 4] |= (pair >> below & mask) << (bit % 16);
        }
        below += bits;
    }
    let number_words = if scheme.has_min { 4 } else { 2 };
    for part in 0..scheme.parts {
        let words = &mut tile[LANES * below + (quad * scheme.parts + part) * number_words..][..number_words];
        for (by_block, number) in words.chunks_mut(2).zip([codes.scales[part], codes.mins[part]]) {
            by_block[block] |= u32::from(f16::from_f32(number).to_bits()) << (16 * side);
        }
    }
}
