//! A kernel's arguments, each in the low bytes of a 64-bit slot.

use super::driver::Address;

/// A kernel's argument.
pub(super) trait Argument {
    fn slot(self) -> u64;
}

impl Argument for Address {
    fn slot(self) -> u64 {
        self
    }
}

impl Argument for usize {
    fn slot(self) -> u64 {
        int(self) as u64
    }
}

impl Argument for bool {
    fn slot(self) -> u64 {
        self.into()
    }
}

impl Argument for f32 {
    fn slot(self) -> u64 {
        self.to_bits().into()
    }
}

pub(super) fn int(value: usize) -> u32 {
    i32::try_from(value).expect("a kernel counts in 31 bits") as u32
}

macro_rules! make_arguments {
    ($($argument:expr),* $(,)?) => {
        vec![$($crate::cuda::arguments::Argument::slot($argument)),*]
    };
}
pub(super) use make_arguments as arguments;

pub(super) const NULL: Address = 0;
