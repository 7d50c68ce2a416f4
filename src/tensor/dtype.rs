//! Element types.

use std::fmt;
use std::str::FromStr;

use bytemuck::pod_read_unaligned;
use half::{bf16, f16};

use super::Bool;
use super::blocks::{self, STRIP};
use crate::error::{Error, Result, error};

/// The type of a tensor's elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(non_camel_case_types, reason = "they are GGUF's names")]
pub enum DType {
    /// 32-bit floating point.
    F32,
    /// 32-bit signed integer.
    I32,
    /// IEEE half precision, for storage: arithmetic on it is done in, and gives, float32.
    F16,
    /// The upper half of a float32, for storage like [`F16`](Self::F16).
    BF16,
    /// Blocks of 32 eight-bit values with a scale, in 34 bytes. Like the types below, it is
    /// [quantized](Self::is_quantized), and has the bytes that it has in a GGUF file.
    Q8_0,
    /// Blocks of 32 four-bit values with a scale, in 18 bytes.
    Q4_0,
    /// Blocks of 32 four-bit values with a scale and an offset, in 20 bytes.
    Q4_1,
    /// Blocks of 32 five-bit values with a scale, in 22 bytes.
    Q5_0,
    /// Blocks of 32 five-bit values with a scale and an offset, in 24 bytes.
    Q5_1,
    /// Blocks of 256 four-bit values with eight scales and offsets, in 144 bytes.
    Q4_K,
    /// Blocks of 256 five-bit values with eight scales and offsets, in 176 bytes.
    Q5_K,
    /// Blocks of 256 six-bit values with sixteen scales, in 210 bytes.
    Q6_K,
    /// Blocks of 256 two-bit values with sixteen scales and offsets, in 84 bytes.
    Q2_K,
    /// Blocks of 256 three-bit values with sixteen scales, in 110 bytes.
    Q3_K,
    /// Blocks of 32 four-bit indices into a fixed table, with a scale, in 18 bytes.
    IQ4_NL,
    /// Blocks of 256 such indices with eight scales, in 136 bytes.
    IQ4_XS,
    /// True or false, as comparisons give. Each takes the four bytes of an int32, which is 0 for
    /// false, and can be moved in and out as one. In arithmetic it counts as 0 or 1.
    Bool,
}

impl DType {
    /// Every type.
    pub const ALL: [Self; 17] = {
        use DType::*;
        [
            F32, I32, Bool, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K, Q6_K, Q2_K, Q3_K,
            IQ4_NL, IQ4_XS,
        ]
    };

    /// The name that NumPy uses, such as `"float32"`, or else GGUF's, such as `"q8_0"`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "float32",
            Self::I32 => "int32",
            Self::Bool => "bool",
            Self::F16 => "float16",
            Self::BF16 => "bfloat16",
            Self::Q8_0 => "q8_0",
            Self::Q4_0 => "q4_0",
            Self::Q4_1 => "q4_1",
            Self::Q5_0 => "q5_0",
            Self::Q5_1 => "q5_1",
            Self::Q4_K => "q4_k",
            Self::Q5_K => "q5_k",
            Self::Q6_K => "q6_k",
            Self::Q2_K => "q2_k",
            Self::Q3_K => "q3_k",
            Self::IQ4_NL => "iq4_nl",
            Self::IQ4_XS => "iq4_xs",
        }
    }

    /// The number that the C interface uses. It is GGUF's, but for bool, which GGUF lacks.
    pub const fn code(self) -> i32 {
        match self {
            Self::F32 => 0,
            Self::I32 => 26,
            Self::Bool => 1000,
            Self::F16 => 1,
            Self::BF16 => 30,
            Self::Q8_0 => 8,
            Self::Q4_0 => 2,
            Self::Q4_1 => 3,
            Self::Q5_0 => 6,
            Self::Q5_1 => 7,
            Self::Q4_K => 12,
            Self::Q5_K => 13,
            Self::Q6_K => 14,
            Self::Q2_K => 10,
            Self::Q3_K => 11,
            Self::IQ4_NL => 20,
            Self::IQ4_XS => 23,
        }
    }

    /// The type with the given [`code`](Self::code).
    pub fn from_code(code: i32) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|dtype| dtype.code() == code);
        found.ok_or_else(|| unsupported(code, |dtype| format!("{} ({dtype})", dtype.code())))
    }

    /// Whether values are stored in blocks, which share a scale. Blocks run along the last axis,
    /// whose length is therefore a multiple of [`block_len`](Self::block_len).
    pub const fn is_quantized(self) -> bool {
        self.block_len() > 1
    }

    /// The values in a block: 32 or 256 for a quantized type, and otherwise 1.
    pub const fn block_len(self) -> usize {
        match self {
            Self::F32 | Self::I32 | Self::Bool | Self::F16 | Self::BF16 => 1,
            Self::Q8_0 | Self::Q4_0 | Self::Q4_1 | Self::Q5_0 | Self::Q5_1 | Self::IQ4_NL => 32,
            Self::Q4_K | Self::Q5_K | Self::Q6_K | Self::Q2_K | Self::Q3_K | Self::IQ4_XS => 256,
        }
    }

    /// Whether it is a quantized type that floats can be cast to.
    pub(crate) const fn has_quantizer(self) -> bool {
        matches!(self, Self::Q8_0 | Self::Q4_0)
    }

    /// The bytes of a block, which are those of one value unless the type is quantized.
    pub const fn block_bytes(self) -> usize {
        match self {
            Self::F32 | Self::I32 | Self::Bool => 4,
            Self::F16 | Self::BF16 => 2,
            Self::Q8_0 => 34,
            Self::Q4_0 | Self::IQ4_NL => 18,
            Self::Q4_1 => 20,
            Self::Q5_0 => 22,
            Self::Q5_1 => 24,
            Self::Q4_K => 144,
            Self::Q5_K => 176,
            Self::Q6_K => 210,
            Self::Q2_K => 84,
            Self::Q3_K => 110,
            Self::IQ4_XS => 136,
        }
    }

    /// The bytes of `count` values, which fill whole blocks.
    pub(crate) const fn bytes(self, count: usize) -> usize {
        (count >> self.block_len().trailing_zeros()) * self.block_bytes()
    }

    /// What the address of a tensor is a multiple of.
    pub(crate) const fn alignment(self) -> usize {
        if self.is_quantized() { 2 } else { self.block_bytes() }
    }

    /// The type that arithmetic on this one is done in.
    pub(crate) const fn widened(self) -> Self {
        if self.is_float() { Self::F32 } else { Self::I32 }
    }

    /// The type of values that an op picks from a tensor of this one. A bool stays a bool.
    pub(crate) const fn picked(self) -> Self {
        if self.is_float() { Self::F32 } else { self }
    }

    /// Whether it holds real numbers, in any form.
    pub(crate) const fn is_float(self) -> bool {
        !matches!(self, Self::I32 | Self::Bool)
    }

    #[cfg(feature = "cuda")]
    pub(crate) const fn is_unquantized_float(self) -> bool {
        self.is_float() && !self.is_quantized()
    }

    /// Whether a cast to it from `source` can meet a number that it does not hold.
    pub(crate) const fn can_overflow_from(self, source: Self) -> bool {
        match (self, source) {
            (_, Self::Bool) | (Self::F16, Self::F16) => false,
            (Self::I32, _) => source.is_float(),
            (Self::BF16, Self::F32) | (Self::F16, _) => true,
            _ => false,
        }
    }

    /// The value whose bytes begin `bytes`. An f64 holds every value of every type exactly.
    pub(crate) fn decode(self, bytes: &[u8]) -> f64 {
        let bytes = &bytes[..self.block_bytes()];
        match self {
            Self::F32 => pod_read_unaligned::<f32>(bytes).into(),
            Self::I32 => pod_read_unaligned::<i32>(bytes).into(),
            Self::Bool => pod_read_unaligned::<Bool>(bytes).into(),
            Self::F16 => pod_read_unaligned::<f16>(bytes).into(),
            Self::BF16 => pod_read_unaligned::<bf16>(bytes).into(),
            _ => blocks::strip(self, bytes, 0)[0].into(),
        }
    }

    /// Gives the value at any index of `bytes`, and is quickest when asked in order.
    pub(crate) fn reader(self, bytes: &[u8]) -> impl FnMut(usize) -> f64 + Clone {
        let mut latest = None;
        move |index| {
            if !self.is_quantized() {
                return self.decode(&bytes[index * self.block_bytes()..]);
            }
            let strip = index / STRIP;
            latest.take_if(|(number, _)| *number != strip);
            let decode = || (strip, blocks::strip(self, bytes, strip));
            latest.get_or_insert_with(decode).1[index % STRIP].into()
        }
    }

    /// All the values in `bytes`.
    pub(crate) fn values(self, bytes: &[u8]) -> impl ExactSizeIterator<Item = f64> {
        (0..bytes.len() / self.block_bytes() * self.block_len()).map(self.reader(bytes))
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
