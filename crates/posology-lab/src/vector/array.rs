//! Numbers as files store them.

use half::{bf16, f16};

use super::Vector;

const MAX_DIMENSIONS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Float {
    F16,
    Bf16,
    F32,
    F64,
}

impl Float {
    /// As GGUF and safetensors spell it.
    pub(super) fn named(name: &str) -> Option<Self> {
        match name {
            "F16" => Some(Self::F16),
            "BF16" => Some(Self::Bf16),
            "F32" => Some(Self::F32),
            "F64" => Some(Self::F64),
            _ => None,
        }
    }

    pub(super) fn size(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }
}

/// A flat run of floats.
#[derive(Clone, Copy)]
pub(super) struct Storage<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) float: Float,
    pub(super) is_big_endian: bool,
}

/// Its values are in row-major order.
pub(super) struct Array {
    pub(super) shape: Vec<usize>,
    pub(super) values: Vec<f64>,
}

impl<'a> Storage<'a> {
    pub(super) fn little_endian(bytes: &'a [u8], float: Float) -> Self {
        Self { bytes, float, is_big_endian: false }
    }

    fn len(&self) -> usize {
        self.bytes.len() / self.float.size()
    }

    fn get(&self, index: usize) -> Option<f64> {
        let bytes = self.bytes.chunks_exact(self.float.size()).nth(index)?.iter();
        let append = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
        let bits = if self.is_big_endian { bytes.fold(0, append) } else { bytes.rfold(0, append) };
        Some(match self.float {
            Float::F16 => f16::from_bits(bits as u16).into(),
            Float::Bf16 => bf16::from_bits(bits as u16).into(),
            Float::F32 => f32::from_bits(bits as u32).into(),
            Float::F64 => f64::from_bits(bits),
        })
    }

    /// All of it, in row-major order unless it is in Fortran's.
    pub(super) fn whole(&self, shape: &[usize], is_fortran: bool) -> Result<Array, String> {
        if count(shape)?.checked_mul(self.float.size()) != Some(self.bytes.len()) {
            return Err(format!("its {} bytes of data do not match the shape {shape:?}", self.bytes.len()));
        }
        let faster = |axis: usize| if is_fortran { &shape[..axis] } else { &shape[axis + 1..] };
        let strides: Vec<_> = (0..shape.len()).map(|axis| count(faster(axis))).collect::<Result<_, _>>()?;
        self.view(shape, &strides, 0)
    }

    /// The offset and strides count values. A view is never larger than its storage, whatever its shape claims.
    pub(super) fn view(&self, shape: &[usize], strides: &[usize], offset: usize) -> Result<Array, String> {
        let outside = || format!("a tensor of shape {shape:?} does not fit in its {} stored values", self.len());
        let count = count(shape)?;
        if count > self.len() || strides.len() != shape.len() {
            return Err(outside());
        }
        let value = |mut position: usize| {
            let mut index = offset;
            for (size, stride) in shape.iter().zip(strides).rev() {
                index = index.checked_add((position % size).checked_mul(*stride)?)?;
                position /= size;
            }
            self.get(index)
        };
        Ok(Array { shape: shape.into(), values: (0..count).map(value).collect::<Option<_>>().ok_or_else(outside)? })
    }
}

fn count(shape: &[usize]) -> Result<usize, String> {
    if shape.len() > MAX_DIMENSIONS {
        return Err(format!("a tensor has {} dimensions", shape.len()));
    }
    let count = shape.iter().try_fold(1_usize, |count, &size| count.checked_mul(size));
    count.ok_or_else(|| format!("the shape {shape:?} is too large"))
}

impl Array {
    /// Its rows, leaving dimensions of size 1 aside.
    pub(super) fn rows(&self) -> Result<Vec<&[f64]>, String> {
        match self.shape.iter().copied().filter(|&size| size != 1).collect::<Vec<_>>()[..] {
            [width @ (1..)] | [1..=Vector::MAX_LAYERS, width @ (1..)] => Ok(self.values.chunks(width).collect()),
            _ => Err(format!("the shape {:?} is neither one direction, nor a row for each layer", self.shape)),
        }
    }
}
