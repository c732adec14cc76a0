//! Tiles of quantised weights. One layout serves every format, with as many bits and scales as its scheme needs.
//!
//! A tile is planes of bits, then f16 scales, then f16 mins. A plane gives each output four bytes side by side, and
//! each byte holds that plane's bits of several inputs. So one shift and one mask give four inputs' codes for 16
//! outputs: the unsigned operand of a byte dot product.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16, u8x64, u32x16};
use half::f16;

use super::tiles::{BLOCK, F32Tile, PANEL};
use crate::quants::{Codes, LEVELS, Scheme};
use crate::simd::{self, LANES};

/// A scheme that is known at compile time.
pub(super) trait Coding {
    const SCHEME: Scheme;
    /// The same with a byte for each code.
    type Bytes: Coding;
}

/// Codes of a byte each. Their offset is whatever the activations were prepared for.
pub(super) struct Unpacked<const PARTS: usize, const HAS_MIN: bool>;

impl<const PARTS: usize, const HAS_MIN: bool> Coding for Unpacked<PARTS, HAS_MIN> {
    const SCHEME: Scheme = Scheme { parts: PARTS, has_min: HAS_MIN, ..crate::Quant::Q8_0.scheme() };
    type Bytes = Self;
}

pub(super) type Q8 = Unpacked<1, false>;

macro_rules! codings {
    ($($name:ident = $quant:ident),*) => {
        $(pub(super) struct $name;

        impl Coding for $name {
            const SCHEME: Scheme = crate::Quant::$quant.scheme();
            type Bytes = Unpacked<{ crate::Quant::$quant.scheme().parts }, { crate::Quant::$quant.scheme().has_min }>;
        })*
    };
}
codings!(Q6 = Q6_K, Q5 = Q5_0, Q5Min = Q5_K, Q4 = Q4_0, Q4Min = Q4_K, Q4Indexed = IQ4_NL, Q3 = Q3_K, Q2 = Q2_K);

/// Evaluates `$body` with `$coding` as the type of a scheme.
macro_rules! with_coding {
    ($scheme:expr, $coding:ident => $body:expr) => {
        $crate::cpu::coded::with_coding!($scheme, $coding, $body, Q8 Q6 Q5 Q5Min Q4 Q4Min Q4Indexed Q3 Q2)
    };
    ($scheme:expr, $coding:ident, $body:expr, $($name:ident)*) => {
        match $scheme {
            $(scheme if scheme == <$crate::cpu::coded::$name as $crate::cpu::coded::Coding>::SCHEME => {
                type $coding = $crate::cpu::coded::$name;
                $body
            })*
            scheme => unreachable!("no coding for {scheme:?}"),
        }
    };
}
pub(super) use with_coding;

/// One cache line: four bytes for each of half the outputs, or an f16 for each of them all.
pub(super) type Line = [u32; LANES];

/// [`LEVELS`] as unsigned bytes.
pub(super) const UNSIGNED_LEVELS: [u8; 16] = {
    let (mut levels, mut index) = ([0; 16], 0);
    while index < 16 {
        levels[index] = LEVELS[index] as u8 ^ 0x80;
        index += 1;
    }
    levels
};

/// Where one plane's bits of four inputs are: `(tile[line + half] >> right & mask) << left`.
#[derive(Clone, Copy)]
pub(super) struct Field {
    pub(super) line: usize,
    pub(super) right: u32,
    /// Zero for a plane that the scheme lacks.
    pub(super) mask: u32,
    pub(super) left: u32,
}

impl Scheme {
    pub(super) const fn lines(self) -> usize {
        self.block_bytes() * PANEL / size_of::<Line>()
    }

    /// The low and the high bits of inputs `4 · quad` to `4 · quad + 3`.
    #[inline(always)]
    pub(super) const fn fields(self, quad: usize) -> [Field; 2] {
        const fn field(below: usize, bits: usize, quad: usize) -> Field {
            let line = if bits == 0 { 0 } else { 2 * (below + quad * bits / 8) };
            Field { line, right: (quad * bits % 8) as u32, mask: ((1 << bits) - 1) * 0x0101_0101, left: below as u32 }
        }
        [field(0, self.bits[0], quad), field(self.bits[0], self.bits[1], quad)]
    }

    /// The quads that share one scale.
    #[inline(always)]
    pub(super) const fn quads(self, part: usize) -> std::ops::Range<usize> {
        part * BLOCK / 4 / self.parts..(part + 1) * BLOCK / 4 / self.parts
    }

    pub(super) const fn scale_line(self, part: usize) -> usize {
        2 * (self.bits[0] + self.bits[1]) + part
    }

    #[inline(always)]
    pub(super) fn scales(self, tile: &[Line], part: usize) -> &[f16; PANEL] {
        bytemuck::cast_ref(&tile[self.scale_line(part)])
    }

    /// Only a scheme that has mins has these.
    #[inline(always)]
    pub(super) fn mins(self, tile: &[Line], part: usize) -> &[f16; PANEL] {
        self.scales(tile, self.parts + part)
    }

    /// Fills a tile with one block for each output.
    #[inline(always)]
    pub(super) fn put<S: Simd>(self, simd: S, tile: &mut [Line], blocks: &[Codes; PANEL]) {
        tile.fill([0; LANES]);
        for (half, blocks) in blocks.as_chunks::<LANES>().0.iter().enumerate() {
            for (quad, codes) in by_quad(simd, blocks).into_iter().enumerate() {
                for Field { line, right, mask, left } in self.fields(quad) {
                    let line = &mut tile[line + half];
                    (u32x16::load_array(simd, *line) | (((codes >> left) & mask) << right)).store_array(line);
                }
            }
            for (index, line) in tile[self.scale_line(0)..].iter_mut().enumerate() {
                let mut numbers = [0.0; LANES];
                for (number, block) in numbers.iter_mut().zip(blocks) {
                    *number = if index < self.parts { block.scales[index] } else { block.mins[index - self.parts] };
                }
                bytemuck::cast_mut::<_, [[f16; LANES]; 2]>(line)[half] = simd::narrow(simd, &numbers);
            }
        }
    }

    /// Four inputs' codes for one output.
    #[inline(always)]
    fn quad(self, tile: &[Line], output: usize, quad: usize) -> u32 {
        let [low, high] =
            self.fields(quad).map(|f| (tile[f.line + output / LANES][output % LANES] >> f.right & f.mask) << f.left);
        low | high
    }

    pub(super) fn get(self, tile: &[Line], output: usize) -> [f32; BLOCK] {
        let codes: [u32; BLOCK / 4] = std::array::from_fn(|quad| self.quad(tile, output, quad));
        let parts = [0, self.parts - 1];
        let scales = parts.map(|part| self.scales(tile, part)[output].to_f32());
        let mins = parts.map(|part| if self.has_min { self.mins(tile, part)[output].to_f32() } else { 0.0 });
        self.weights(&Codes { codes: bytemuck::cast(codes), scales, mins })
    }

    /// Four inputs' codes for half the outputs, a byte each.
    #[inline(always)]
    pub(super) fn unpack<S: Simd>(self, simd: S, tile: &[Line], half: usize, fields: [Field; 2]) -> i32x16<S> {
        let mut codes = i32x16::splat(simd, 0);
        for Field { line, right, mask, left } in fields {
            codes |= ((i32x16::load_array(simd, bytemuck::cast(tile[line + half])) >> right) & mask as i32) << left;
        }
        if !self.is_indexed {
            return codes;
        }
        let indices: [u8; 64] = bytemuck::cast(codes.to_array());
        i32x16::load_array(simd, bytemuck::cast(indices.map(|index| UNSIGNED_LEVELS[usize::from(index & 15)])))
    }

    /// All of a tile's weights, for a product with f32 activations.
    #[inline(always)]
    pub(super) fn widen<S: Simd>(self, simd: S, tile: &[Line], out: &mut F32Tile) {
        for (half, part) in (0..2).flat_map(|half| (0..self.parts).map(move |part| (half, part))) {
            let scales = simd::widen(simd, &self.scales(tile, part).as_chunks().0[half]);
            let mins = if self.has_min {
                simd::widen(simd, &self.mins(tile, part).as_chunks().0[half])
            } else {
                f32x16::splat(simd, 0.0)
            };
            for quad in self.quads(part) {
                let codes = self.unpack(simd, tile, half, self.fields(quad));
                for input in 0..4 {
                    let levels: f32x16<S> = (((codes >> (8 * input as u32)) & 255) - self.offset).to_float();
                    (levels * scales + mins).store_slice(&mut out.0[4 * quad + input][half * LANES..][..LANES]);
                }
            }
        }
    }
}

/// For each quad of inputs, the codes of 16 outputs side by side.
#[inline(always)]
fn by_quad<S: Simd>(simd: S, blocks: &[Codes; LANES]) -> [u32x16<S>; BLOCK / 4] {
    let mut vectors = [u32x16::splat(simd, 0); BLOCK / 4];
    for (vector, [even, odd]) in vectors.iter_mut().zip(blocks.as_chunks().0) {
        *vector = u32x16::load_array(simd, bytemuck::cast([even.codes, odd.codes]));
    }
    simd::transpose(vectors)
}

/// A block scaled to lie from -127 to 127, and the scale that restores it.
#[inline(always)]
pub(super) fn to_byte_range<S: Simd>(simd: S, values: &[f32; BLOCK]) -> ([f32x16<S>; 2], f32) {
    let (low, high) = (f32x16::from_slice(simd, &values[..LANES]), f32x16::from_slice(simd, &values[LANES..]));
    // Magnitudes compare as integers, where a NaN is the largest, so that it reaches the scale and is not lost.
    let largest = low.abs().bitcast::<i32x16<S>>().max(high.abs().bitcast::<i32x16<S>>()).reduce_max();
    let scale = f32::from_bits(largest as u32) / 127.0;
    let inverse = if scale < f32::MIN_POSITIVE { 0.0 } else { 1.0 / scale };
    ([low * inverse, high * inverse], scale)
}

/// The low byte of each integer.
#[inline(always)]
pub(super) fn low_bytes<S: Simd>(integers: [i32x16<S>; 2]) -> [u8; BLOCK] {
    let [low, high] = integers.map(|integers| integers.bitcast::<u8x64<S>>());
    let even = low.unzip_low(high);
    even.unzip_low(even).split().0.to_array()
}
