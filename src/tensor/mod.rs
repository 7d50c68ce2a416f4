//! Element types, shapes and their checked sizes.

pub(crate) mod blocks;
mod dtype;
mod element;
mod layout;
mod random;
mod shape;

use std::fmt;

pub use dtype::DType;
pub use element::{Bool, Element};
pub use layout::Layout;
pub use random::{Distribution, Mask, Random};
pub use shape::{MAX_RANK, Shape};

use crate::error::{Result, ensure};

/// All that the graph and the planner know about a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct TensorType {
    pub dtype: DType,
    pub shape: Shape,
}

impl TensorType {
    pub fn new(dtype: DType, lengths: &[usize]) -> Result<Self> {
        let (shape, block) = (Shape::new(lengths)?, dtype.block_len());
        ensure!(
            shape.length_from_end(0).is_multiple_of(block),
            Shape,
            "{dtype} has blocks of {block} values along the last axis, which shape {shape} does \
             not fill; make that axis a multiple of {block}, or use a float type"
        );
        Ok(Self { dtype, shape })
    }

    /// Cannot overflow: a [`Shape`] bounds its element count.
    pub fn bytes(&self) -> usize {
        self.dtype.bytes(self.shape.elements())
    }

    /// Checks that `count` values of `T` are exactly one tensor of this type.
    pub fn check_values<T: Element>(&self, count: usize) -> Result<()> {
        let (dtype, shape, given) = (self.dtype, self.shape, T::DTYPE);
        let elements = shape.elements();
        ensure!(
            !dtype.is_quantized(),
            DType,
            "the tensor holds {dtype}, which is quantized; cast it, or move its blocks as bytes"
        );
        ensure!(
            dtype == given || (dtype, given) == (DType::Bool, DType::I32),
            DType,
            "the tensor holds {dtype}, but the data is {given}; pass {dtype} values"
        );
        ensure!(
            count == elements,
            Shape,
            "shape {shape} holds {elements} values, but the data has {count}; pass {elements}"
        );
        Ok(())
    }

    /// Checks that a value of this type can be that of a tensor of type `wanted`.
    pub fn check_is(&self, wanted: Self) -> Result<()> {
        ensure!(
            self.dtype == wanted.dtype,
            DType,
            "expected {wanted}, but the value is {self}; pass {} values",
            wanted.dtype
        );
        ensure!(
            self.shape == wanted.shape,
            Shape,
            "expected shape {}, but the value has shape {}; pass one that matches",
            wanted.shape,
            self.shape
        );
        Ok(())
    }

    /// Checks that `size` bytes from `offset` lie inside a tensor of this type.
    pub fn check_range(&self, offset: usize, size: usize) -> Result<()> {
        let bytes = self.bytes();
        ensure!(
            offset.checked_add(size).is_some_and(|end| end <= bytes),
            Argument,
            "{size} bytes at offset {offset} run past the end of {self}, which has {bytes} bytes"
        );
        Ok(())
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.dtype, self.shape)
    }
}
