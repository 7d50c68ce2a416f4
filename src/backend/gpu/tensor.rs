//! Tensors on a device before they have addresses, and the form in which kernels take them.

use arrayvec::ArrayVec;

use super::script::{Argument, Arguments};
use crate::error::Result;
use crate::tensor::{DType, Layout, MAX_RANK, Shape, TensorType};

/// Some bytes after one of the addresses that a run finds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Pointer {
    pub base: usize,
    pub offset: usize,
    /// The offset that its tensor ends at. A driver without pointers binds the bytes up to there.
    pub end: usize,
}

#[derive(Clone, Copy)]
pub struct Tensor {
    pub at: Pointer,
    pub layout: Layout,
}

/// A tensor as a kernel's `Rows`, or none.
pub struct Rows(pub Option<Tensor>);

/// A kernel's `View` of elements with these lengths and strides, outermost first.
pub struct View {
    at: Pointer,
    dtype: DType,
    axes: ArrayVec<(usize, usize), MAX_RANK>,
}

impl Pointer {
    pub const NULL: Self = Self { base: 0, offset: 0, end: 0 };
    pub const FAULT: Self = Self { base: 1, offset: 0, end: 0 };
    pub const SCRATCH: Self = Self { base: 2, offset: 0, end: 0 };
    /// The bases from here on are a plan's values.
    pub const FIRST_VALUE: usize = 3;

    pub fn is_null(self) -> bool {
        self.base == Self::NULL.base
    }

    pub fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }

    pub fn resolve(self, addresses: &[u64]) -> u64 {
        addresses[self.base] + self.offset as u64
    }
}

impl Tensor {
    /// The tensor with this layout whose first element is `offset` bytes after a base.
    pub fn new(base: usize, offset: usize, layout: Layout) -> Self {
        Self { at: Pointer { base, offset, end: offset + layout.span() }, layout }
    }

    pub fn dense(at: Pointer, dtype: DType, shape: &[usize]) -> Result<Self> {
        Ok(Self { at, layout: Layout::dense(TensorType::new(dtype, shape)?) })
    }

    pub fn dtype(&self) -> DType {
        self.layout.dtype()
    }

    pub fn shape(&self) -> &Shape {
        self.layout.shape()
    }

    pub fn count(&self) -> usize {
        self.shape().elements()
    }

    /// Whether both are dense, and have the same values.
    #[cfg(feature = "cuda")]
    pub fn is_all_of(&self, other: &Self) -> bool {
        let what = |x: &Self| (x.at, x.dtype(), x.count(), x.layout.is_dense());
        self.layout.is_dense() && what(self) == what(other)
    }

    pub fn broadcast_to(&self, shape: &Shape) -> Self {
        Self { layout: self.layout.broadcast_to(*shape), ..*self }
    }

    /// The same values in the same order, if strides can express that.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Option<Self>> {
        Ok(self.layout.reshaped(Shape::new(shape)?).map(|layout| Self { layout, ..*self }))
    }

    /// With its last two axes in each other's place.
    pub fn transposed(&self) -> Result<Self> {
        let rank = self.shape().len();
        let source = |axis: usize| if axis + 2 < rank { axis } else { 2 * rank - 3 - axis };
        let lengths: ArrayVec<_, MAX_RANK> = (0..rank).map(|at| self.shape()[source(at)]).collect();
        let stride = |axis| self.layout.strides()[source(axis)];
        Ok(Self { layout: self.layout.restrided(Shape::new(&lengths)?, stride), ..*self })
    }

    /// `count` positions along `axis`, from `start` and `step` apart.
    pub fn slice(&self, axis: usize, start: usize, step: usize, count: usize) -> Result<Self> {
        let strides = self.layout.strides();
        let stride = |at: usize| strides[at] * if at == axis && count > 1 { step } else { 1 };
        let layout = self.layout.restrided(self.shape().with_length(axis, count)?, stride);
        Ok(Self { at: self.at.plus(self.dtype().bytes(start * strides[axis])), layout })
    }

    /// Only the axes that are `chosen`.
    pub fn along(&self, chosen: impl Fn(usize) -> bool) -> View {
        let axes = self.layout.axes().enumerate().filter(|&(axis, _)| chosen(axis));
        View { at: self.at, dtype: self.dtype(), axes: axes.map(|(_, axis)| axis).collect() }
    }

    /// The bytes of a quantized tensor, as 16-bit values.
    pub fn raw(&self) -> Result<Self> {
        Ok(Self { layout: self.layout.raw()?, ..*self })
    }

    pub fn rows(&self) -> Rows {
        Rows(Some(*self))
    }
}

impl View {
    pub const NONE: Self =
        Self { at: Pointer::NULL, dtype: DType::F32, axes: ArrayVec::new_const() };

    pub fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.0).product()
    }

    /// Innermost first, and as few as will do.
    fn merged(&self) -> ArrayVec<(usize, usize), MAX_RANK> {
        let mut merged = ArrayVec::<(usize, usize), MAX_RANK>::new();
        for &(length, stride) in self.axes.iter().rev().filter(|axis| axis.0 != 1) {
            match merged.last_mut() {
                Some(inner) if stride == inner.0 * inner.1 => inner.0 *= length,
                _ => merged.push((length, stride)),
            }
        }
        merged
    }

    /// Whether its innermost axis has no gaps.
    pub fn has_neighbours(&self) -> bool {
        self.merged().first().is_some_and(|axis| axis.1 == 1)
    }
}

impl Argument for View {
    fn put(&self, to: &mut Arguments) {
        let axes = self.merged();
        let axis = |at: usize| axes.get(at).copied().unwrap_or((1, 0));
        to.all(&[&self.at, &self.dtype.code(), &axes.len()]);
        (0..MAX_RANK).for_each(|at| axis(at).0.put(to));
        (0..MAX_RANK).for_each(|at| axis(at).1.put(to));
    }
}

impl Argument for Tensor {
    fn put(&self, to: &mut Arguments) {
        self.along(|_| true).put(to);
    }
}

impl Argument for Rows {
    fn put(&self, to: &mut Arguments) {
        let Some(x) = self.0 else { return to.all(&[&View::NONE, &0usize, &0usize]) };
        let (length, step) = x.layout.axes().next_back().unwrap_or((1, 0));
        let step = if length > 1 { step } else { 1 };
        to.all(&[&x.along(|axis| axis + 1 < x.shape().len()), &length, &step]);
    }
}
