//! The element types that files hold, of which Tannin's own are a few.

use crate::error::Result;
use crate::tensor::DType;

use super::damaged;
use super::packed::NumberKind;

#[derive(Debug, Clone, PartialEq)]
pub enum Stored {
    Native(DType),
    Converted(Number),
    /// It cannot be read. It has the file's name for it, and perhaps a known [block](Self::block).
    Other(String, Option<(usize, usize)>),
}

/// A type whose values change their width when they are read.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Number {
    F64,
    Bool,
    I8,
    I16,
    I64,
    U8,
    U16,
    U32,
    U64,
}

impl Number {
    pub fn kind(self) -> NumberKind {
        match self {
            Self::F64 => NumberKind::Float,
            Self::I8 | Self::I16 | Self::I64 => NumberKind::Signed,
            _ => NumberKind::Unsigned,
        }
    }

    pub fn size(self) -> usize {
        self.facts().1
    }

    /// Its name in NumPy, and its size.
    fn facts(self) -> (&'static str, usize) {
        match self {
            Self::F64 => ("float64", 8),
            Self::Bool => ("bool", 1),
            Self::I8 => ("int8", 1),
            Self::I16 => ("int16", 2),
            Self::I64 => ("int64", 8),
            Self::U8 => ("uint8", 1),
            Self::U16 => ("uint16", 2),
            Self::U32 => ("uint32", 4),
            Self::U64 => ("uint64", 8),
        }
    }
}

/// Each plain type, with its names in safetensors and in npy.
const SPELLINGS: [(Stored, &str, Option<&str>); 13] = [
    (Stored::Native(DType::F32), "F32", Some("f4")),
    (Stored::Native(DType::F16), "F16", Some("f2")),
    (Stored::Native(DType::BF16), "BF16", None),
    (Stored::Native(DType::I32), "I32", Some("i4")),
    (Stored::Converted(Number::F64), "F64", Some("f8")),
    (Stored::Converted(Number::Bool), "BOOL", Some("b1")),
    (Stored::Converted(Number::I8), "I8", Some("i1")),
    (Stored::Converted(Number::I16), "I16", Some("i2")),
    (Stored::Converted(Number::I64), "I64", Some("i8")),
    (Stored::Converted(Number::U8), "U8", Some("u1")),
    (Stored::Converted(Number::U16), "U16", Some("u2")),
    (Stored::Converted(Number::U32), "U32", Some("u4")),
    (Stored::Converted(Number::U64), "U64", Some("u8")),
];

impl Stored {
    /// How a tensor of `dtype` is saved.
    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self::Converted(Number::Bool),
            _ => Self::Native(dtype),
        }
    }

    pub fn from_safetensors(name: &str) -> Option<Self> {
        SPELLINGS.into_iter().find(|row| row.1 == name).map(|row| row.0)
    }

    pub fn from_npy(name: &str) -> Option<Self> {
        SPELLINGS.into_iter().find(|row| row.2 == Some(name)).map(|row| row.0)
    }

    pub fn in_safetensors(&self) -> Option<&'static str> {
        SPELLINGS.into_iter().find(|row| row.0 == *self).map(|row| row.1)
    }

    pub fn in_npy(&self) -> Option<&'static str> {
        SPELLINGS.into_iter().find(|row| row.0 == *self)?.2
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Native(dtype) => dtype.name(),
            Self::Converted(number) => number.facts().0,
            Self::Other(name, _) => name,
        }
    }

    /// The type that it is read as.
    pub fn dtype(&self) -> Option<DType> {
        match self {
            Self::Native(dtype) => Some(*dtype),
            Self::Converted(Number::F64) => Some(DType::F32),
            Self::Converted(Number::Bool) => Some(DType::Bool),
            Self::Converted(_) => Some(DType::I32),
            Self::Other(..) => None,
        }
    }

    /// The values and the bytes of the least piece of a row.
    pub fn block(&self) -> Option<(usize, usize)> {
        match self {
            Self::Native(dtype) => Some((dtype.block_len(), dtype.bytes(dtype.block_len()))),
            Self::Converted(number) => Some((1, number.size())),
            Self::Other(_, block) => *block,
        }
    }

    /// The bytes of the tensor `name`, if the type's size is known.
    pub fn bytes(&self, name: &str, shape: &[usize]) -> Result<Option<usize>> {
        let Some((values, bytes)) = self.block() else { return Ok(None) };
        let refuse = |fault| {
            damaged(format_args!("tensor {name:?} is {} {shape:?}, which {fault}", self.name()))
        };
        if !shape.last().unwrap_or(&1).is_multiple_of(values) {
            return Err(refuse("does not have whole blocks in a row"));
        }
        let count = shape.iter().try_fold(1usize, |count, &length| count.checked_mul(length));
        let size = count.and_then(|count| (count / values).checked_mul(bytes));
        size.map(Some).ok_or_else(|| refuse("is too large for any file"))
    }
}
