//! Element types.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result, error};

/// The type of a tensor's elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// 32-bit floating point.
    F32,
    /// 32-bit signed integer.
    I32,
}

impl DType {
    const ALL: [Self; 2] = [Self::F32, Self::I32];

    /// The name that NumPy uses, such as `"float32"`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "float32",
            Self::I32 => "int32",
        }
    }

    /// The number that GGUF files and the C interface use.
    pub const fn code(self) -> i32 {
        match self {
            Self::F32 => 0,
            Self::I32 => 26,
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

mod sealed {
    pub trait Sealed: bytemuck::Pod {}
    impl Sealed for f32 {}
    impl Sealed for i32 {}
}
