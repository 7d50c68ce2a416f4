//! One tensor of a file, and the reading of its value.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::contents::Contents;
use super::stored::Stored;
use super::{convert, gguf};
use crate::backend::memory::HostMemory;
use crate::error::{Error, Result, error};
use crate::tensor::{DType, TensorType};

/// What a file's header says of one tensor.
#[derive(Clone)]
pub struct TensorInfo {
    pub(super) name: String,
    pub(super) shape: Vec<usize>,
    pub(super) stored: Stored,
    pub(super) order: Order,
    pub(super) contents: Arc<Contents>,
    /// Within the contents, and of the size that the shape and a known type call for.
    pub(super) range: Range<usize>,
}

/// How the bytes differ from those of an array.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Order {
    pub big_endian: bool,
    pub column_major: bool,
}

impl Order {
    pub fn is_native(self) -> bool {
        self == Self::default()
    }
}

impl TensorInfo {
    /// The name. That of an npy file's tensor is the file's, without its extension.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The length of each axis, outermost first, in every format.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The type that the tensor is read as, or `None` if Tannin cannot read it.
    pub fn dtype(&self) -> Option<DType> {
        self.ty().ok().map(|ty| ty.dtype)
    }

    /// The type in the file, such as `"float32"` or `"int64"`. One that Tannin cannot read has the
    /// format's own name, such as `"F8_E4M3"`.
    pub fn stored_type(&self) -> &str {
        self.stored.name()
    }

    /// Where its bytes are in the file.
    pub(crate) fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// Its type, if its bytes need no conversion.
    pub(crate) fn native_type(&self) -> Result<TensorType> {
        let (ty, stored) = (self.ty()?, self.stored_type());
        match matches!(self.stored, Stored::Native(_)) && self.order.is_native() {
            true => Ok(ty),
            false => Err(self.blame(error!(DType, "it holds {stored}; load it as an array"))),
        }
    }

    /// Fills each of `parts` with the tensor's bytes in the file, from the offset that it comes with.
    pub(crate) fn read_parts<'a>(
        &self,
        mut parts: impl Iterator<Item = (usize, &'a mut [u8])>,
    ) -> Result<()> {
        let read = self.contents.read(|file| {
            parts.try_for_each(|(offset, out)| file.fill(self.range.start + offset, out))
        });
        read.map_err(|error| self.blame(error))
    }

    /// GGUF's number for the type in the file.
    pub(crate) fn gguf_type(&self) -> Option<u32> {
        gguf::code(&self.stored)
    }

    pub(super) fn read(&self) -> Result<(TensorType, HostMemory)> {
        let ty = self.ty()?;
        Ok((ty, self.memory(ty).map_err(|error| self.blame(error))?))
    }

    pub(crate) fn ty(&self) -> Result<TensorType> {
        let dtype = self.stored.dtype().ok_or_else(|| {
            let stored = self.stored_type();
            error!(DType, "its type, {stored}, is not supported; convert it to a float type")
        });
        let ty = dtype.and_then(|dtype| TensorType::new(dtype, &self.shape));
        ty.map_err(|error| self.blame(error))
    }

    fn blame(&self, error: Error) -> Error {
        error.within(format_args!("{}: tensor {:?}", self.contents.path.display(), self.name))
    }

    fn memory(&self, ty: TensorType) -> Result<HostMemory> {
        let mut memory = HostMemory::zeroed(ty.bytes())?;
        self.contents.read(|file| convert::fill(file, self, memory.bytes_mut()?))?;
        Ok(memory)
    }
}

impl fmt::Debug for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TensorInfo({:?}, {} {:?})", self.name, self.stored_type(), self.shape)
    }
}
