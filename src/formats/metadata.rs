//! The values that describe a file.

use crate::error::{Result, ensure};
use crate::fallible;

/// A value of a file's metadata. GGUF has all of these, and safetensors only strings.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the numbers speak for themselves")]
pub enum Metadata {
    U8(u8),
    I8(i8),
    U16(u16),
    I16(i16),
    U32(u32),
    I32(i32),
    U64(u64),
    I64(i64),
    F32(f32),
    F64(f64),
    Bool(bool),
    String(String),
    /// A string that is not UTF-8, as in some vocabularies.
    Bytes(Vec<u8>),
    /// Values of one type. With none, it is an array of strings.
    Array(Vec<Metadata>),
    /// An array with no values, of another type than strings. It has GGUF's number for that type.
    EmptyArray(u32),
}

/// GGUF's numbers for the types.
pub(super) mod tag {
    pub const U8: u32 = 0;
    pub const I8: u32 = 1;
    pub const U16: u32 = 2;
    pub const I16: u32 = 3;
    pub const U32: u32 = 4;
    pub const I32: u32 = 5;
    pub const F32: u32 = 6;
    pub const BOOL: u32 = 7;
    pub const STRING: u32 = 8;
    pub const ARRAY: u32 = 9;
    pub const U64: u32 = 10;
    pub const I64: u32 = 11;
    pub const F64: u32 = 12;
}

impl Metadata {
    /// Arrays may hold arrays, to this depth.
    pub(crate) const MAX_DEPTH: usize = 16;
    /// The most keys, tensors, axes and array items in a GGUF header. A byte of the file can take 32
    /// in memory, so its size alone is not bound enough. The largest vocabularies have a tenth of this.
    pub(crate) const MAX_ITEMS: usize = 1 << 24;
    /// The most bytes in a GGUF header, which is also the longest string that ggml reads.
    pub(crate) const MAX_BYTES: usize = 1 << 30;

    /// Checks the running totals of metadata that is to be saved: its items, the bytes of its
    /// strings, and how deep the array at hand is nested. Bindings count before they convert, since
    /// their arrays may share items or contain themselves.
    #[doc(hidden)] // For the Ruby gem; not part of the stable interface.
    pub fn check_size(items: usize, bytes: usize, depth: usize) -> Result<()> {
        let (most_items, most_bytes, deepest) = (Self::MAX_ITEMS, Self::MAX_BYTES, Self::MAX_DEPTH);
        ensure!(depth <= deepest, Argument, "it is nested over {deepest} deep; flatten it");
        ensure!(
            items <= most_items && bytes <= most_bytes,
            Argument,
            "the header would pass the limit of {most_items} items or {most_bytes} bytes; save long \
             arrays as tensors"
        );
        Ok(())
    }

    /// Room for a list or a string that a binding is about to fill, or else an error.
    #[doc(hidden)] // As `check_size`.
    pub fn reserve<T>(len: usize) -> Result<Vec<T>> {
        fallible::with_capacity(len).map_err(super::exhausted)
    }

    /// An array of `items`. If there are none it has the type that GGUF numbers `code`.
    pub fn array(code: u32, items: Vec<Self>) -> Self {
        match items.is_empty() && code != tag::STRING && code <= tag::F64 {
            true => Self::EmptyArray(code),
            false => Self::Array(items),
        }
    }

    /// The values of an array, whether it is empty or not.
    pub fn as_array(&self) -> Option<&[Self]> {
        match self {
            Self::Array(items) => Some(items),
            Self::EmptyArray(_) => Some(&[]),
            _ => None,
        }
    }

    /// GGUF's number for the type of an array's values.
    pub fn item_code(&self) -> Option<u32> {
        match self {
            Self::Array(items) => Some(items.first().map_or(tag::STRING, Self::code)),
            Self::EmptyArray(code) => Some(*code),
            _ => None,
        }
    }

    /// The text of a string.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// The bytes of a string, whether it is UTF-8 or not.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { self.as_str().map(str::as_bytes) }
    }

    /// The value of an integer of any type, if it fits.
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Self::U8(value) => Some(value.into()),
            Self::I8(value) => Some(value.into()),
            Self::U16(value) => Some(value.into()),
            Self::I16(value) => Some(value.into()),
            Self::U32(value) => Some(value.into()),
            Self::I32(value) => Some(value.into()),
            Self::U64(value) => value.try_into().ok(),
            Self::I64(value) => Some(value),
            _ => None,
        }
    }

    /// The value of a float of either type.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::F32(value) => Some(value.into()),
            Self::F64(value) => Some(value),
            _ => None,
        }
    }

    /// GGUF's number for its type.
    pub fn code(&self) -> u32 {
        match self {
            Self::U8(_) => tag::U8,
            Self::I8(_) => tag::I8,
            Self::U16(_) => tag::U16,
            Self::I16(_) => tag::I16,
            Self::U32(_) => tag::U32,
            Self::I32(_) => tag::I32,
            Self::U64(_) => tag::U64,
            Self::I64(_) => tag::I64,
            Self::F32(_) => tag::F32,
            Self::F64(_) => tag::F64,
            Self::Bool(_) => tag::BOOL,
            Self::String(_) | Self::Bytes(_) => tag::STRING,
            Self::Array(_) | Self::EmptyArray(_) => tag::ARRAY,
        }
    }
}

impl From<&str> for Metadata {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl From<String> for Metadata {
    fn from(text: String) -> Self {
        Self::String(text)
    }
}

/// A string, which is [`Bytes`](Metadata::Bytes) only if it is not UTF-8.
impl From<Vec<u8>> for Metadata {
    fn from(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes).map_or_else(|other| Self::Bytes(other.into_bytes()), Self::String)
    }
}
