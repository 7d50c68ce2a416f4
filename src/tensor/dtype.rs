//! Element types.

use std::fmt;
use std::str::FromStr;

use bytemuck::pod_read_unaligned;
use half::{bf16, f16};

use crate::error::{Error, Result, error};

/// The type of a tensor's elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// 32-bit floating point.
    F32,
    /// 32-bit signed integer.
    I32,
    /// IEEE half precision, for storage: arithmetic on it is done in, and gives, float32.
    F16,
    /// The upper half of a float32, for storage like [`F16`](Self::F16).
    BF16,
}

impl DType {
    const ALL: [Self; 4] = [Self::F32, Self::I32, Self::F16, Self::BF16];

    /// The name that NumPy uses, such as `"float32"`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "float32",
            Self::I32 => "int32",
            Self::F16 => "float16",
            Self::BF16 => "bfloat16",
        }
    }

    /// The number that GGUF files and the C interface use.
    pub const fn code(self) -> i32 {
        match self {
            Self::F32 => 0,
            Self::I32 => 26,
            Self::F16 => 1,
            Self::BF16 => 30,
        }
    }

    /// The type with the given [`code`](Self::code).
    pub fn from_code(code: i32) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|dtype| dtype.code() == code);
        found.ok_or_else(|| unsupported(code, |dtype| format!("{} ({dtype})", dtype.code())))
    }

    pub(crate) const fn size(self) -> usize {
        match self {
            Self::F32 | Self::I32 => 4,
            Self::F16 | Self::BF16 => 2,
        }
    }

    /// The type that arithmetic on this one is done in.
    pub(crate) const fn widened(self) -> Self {
        match self {
            Self::I32 => Self::I32,
            Self::F32 | Self::F16 | Self::BF16 => Self::F32,
        }
    }

    /// The value whose bytes begin `bytes`. An f64 holds every value of every type exactly.
    pub(crate) fn decode(self, bytes: &[u8]) -> f64 {
        let bytes = &bytes[..self.size()];
        match self {
            Self::F32 => pod_read_unaligned::<f32>(bytes).into(),
            Self::I32 => pod_read_unaligned::<i32>(bytes).into(),
            Self::F16 => pod_read_unaligned::<f16>(bytes).into(),
            Self::BF16 => pod_read_unaligned::<bf16>(bytes).into(),
        }
    }
}

fn unsupported(asked: impl fmt::Debug, spell: fn(DType) -> String) -> Error {
    let known = DType::ALL.map(spell).join(", ");
    error!(DType, "dtype {asked:?} is not supported; use one of {known}")
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|dtype| dtype.name() == name);
        found.ok_or_else(|| unsupported(name, |dtype| dtype.to_string()))
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A Rust type that a tensor can hold. It cannot be implemented outside this crate.
pub trait Element: sealed::Sealed {
    /// The matching element type.
    const DTYPE: DType;
}

impl Element for f32 {
    const DTYPE: DType = DType::F32;
}

impl Element for i32 {
    const DTYPE: DType = DType::I32;
}

impl Element for f16 {
    const DTYPE: DType = DType::F16;
}

impl Element for bf16 {
    const DTYPE: DType = DType::BF16;
}

mod sealed {
    pub trait Sealed: bytemuck::Pod {}
    impl Sealed for f32 {}
    impl Sealed for i32 {}
    impl Sealed for super::f16 {}
    impl Sealed for super::bf16 {}
}
