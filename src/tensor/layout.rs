//! Where the elements of a tensor lie in memory.

use std::convert::Infallible;
use std::fmt;
use std::ops::Range;

use arrayvec::ArrayVec;

use super::{DType, MAX_RANK, Shape, TensorType};

/// A type, a shape, and the distance between neighbours along each axis, counted in elements.
/// A stride of 0 repeats an element. The stride of an axis of length 1 means nothing.
///
/// With a quantized type the last axis has no gaps, and every other stride is whole blocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Layout {
    pub(crate) ty: TensorType,
    strides: [usize; MAX_RANK],
}

impl Layout {
    /// Row-major, with no gaps.
    pub(crate) fn dense(ty: TensorType) -> Self {
        let (mut strides, mut below) = ([0; MAX_RANK], 1);
        for (stride, &length) in strides.iter_mut().zip(&*ty.shape).rev() {
            *stride = below;
            below *= length;
        }
        Self { ty, strides }
    }

    /// Elements of this type under another shape, with `stride` giving that of each axis.
    pub(crate) fn restrided(&self, shape: Shape, stride: impl Fn(usize) -> usize) -> Self {
        let strides = std::array::from_fn(|axis| if axis < shape.len() { stride(axis) } else { 0 });
        Self { ty: TensorType { shape, ..self.ty }, strides }
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.ty.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &Shape {
        &self.ty.shape
    }

    /// The stride of each axis, in elements.
    pub fn strides(&self) -> &[usize] {
        &self.strides[..self.ty.shape.len()]
    }

    /// Whether the elements are in row-major order with no gaps.
    pub fn is_dense(&self) -> bool {
        self.run() == self.shape().elements()
    }

    /// The bytes from the start of the first element to the end of the last.
    pub fn span(&self) -> usize {
        if self.shape().elements() == 0 {
            return 0;
        }
        let last: usize = self.axes().map(|(length, stride)| (length - 1) * stride).sum();
        self.dtype().bytes(last + 1)
    }

    /// The bytes of one element, which is what strides and offsets count. For a quantized
    /// type, it is the bytes of [one block](DType::block_len) of elements.
    pub fn element_size(&self) -> usize {
        self.dtype().block_bytes()
    }

    /// How many elements after the first lies the one with this row-major `index`.
    pub fn offset(&self, mut index: usize) -> usize {
        let mut offset = 0;
        for (length, stride) in self.axes().rev() {
            offset += index % length * stride;
            index /= length;
        }
        offset
    }

    /// Each length with its stride, outermost first.
    pub(crate) fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        self.shape().iter().copied().zip(self.strides().iter().copied())
    }

    /// Whether the last axis has no gaps.
    pub(crate) fn has_dense_rows(&self) -> bool {
        self.axes().next_back().is_none_or(|(length, stride)| length <= 1 || stride == 1)
    }

    /// Whether some element stands for several.
    pub(crate) fn repeats(&self) -> bool {
        self.shape().elements() > 0 && self.axes().any(|(length, stride)| length > 1 && stride == 0)
    }

    /// Whether a step along some axis falls short of the end of the axes with smaller strides.
    pub(crate) fn overlaps(&self) -> bool {
        let mut axes: ArrayVec<_, MAX_RANK> = self.axes().filter(|axis| axis.0 > 1).collect();
        axes.sort_unstable_by_key(|axis| axis.1);
        let extend = |last, &(length, stride): &(usize, usize)| {
            (stride > last).then(|| last + (length - 1) * stride)
        };
        self.shape().elements() > 0 && axes.iter().try_fold(0, extend).is_none()
    }

    /// The same elements, each of them once.
    pub(crate) fn without_repeats(&self) -> crate::Result<Self> {
        let once =
            |(length, stride): (usize, usize)| if stride == 0 { length.min(1) } else { length };
        let shape = Shape::new(&self.axes().map(once).collect::<ArrayVec<_, MAX_RANK>>())?;
        Ok(self.restrided(shape, |axis| self.strides[axis]))
    }

    /// The same elements repeated to fill `shape`, which this one must broadcast to.
    pub(crate) fn broadcast_to(&self, shape: Shape) -> Self {
        let added = shape.len() - self.shape().len();
        self.restrided(shape, |axis| match axis.checked_sub(added) {
            Some(own) if self.shape()[own] != 1 => self.strides[own],
            _ => 0,
        })
    }

    /// The same elements in the same order under `shape`, if strides can express that.
    pub(crate) fn reshaped(&self, shape: Shape) -> Option<Self> {
        let mut new = Self::dense(TensorType { shape, ..self.ty });
        if self.is_dense() {
            return Some(new);
        }
        let mut old = self.axes().rev().filter(|&(length, _)| length != 1);
        // What is left of the evenly spaced stretch of old axes that the new ones are cut from.
        let (mut left, mut stride) = (1, 1);
        for (axis, &length) in shape.iter().enumerate().rev() {
            while left % length != 0 {
                let (more, its_stride) = old.next()?;
                if left == 1 {
                    stride = its_stride;
                } else if its_stride != left * stride {
                    return None;
                }
                left *= more;
            }
            new.strides[axis] = stride;
            (left, stride) = (left / length, stride * length);
        }
        Some(new)
    }

    /// Calls `copy(at, range)` for pieces that cover `bytes` of the row-major form, where `at` is
    /// the byte at which the piece lies in memory.
    pub(crate) fn for_each_piece<E>(
        &self,
        mut bytes: Range<usize>,
        mut copy: impl FnMut(usize, Range<usize>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (dtype, values) = (self.dtype(), self.run());
        let run = dtype.bytes(values);
        while !bytes.is_empty() {
            let skew = bytes.start % run;
            let end = bytes.end.min(bytes.start - skew + run);
            copy(dtype.bytes(self.offset(bytes.start / run * values)) + skew, bytes.start..end)?;
            bytes.start = end;
        }
        Ok(())
    }

    /// Copies the elements from `bytes`, their span, into row-major order.
    pub(crate) fn gather(&self, bytes: &[u8], dense: &mut [u8]) {
        let Ok(()) = self.for_each_piece::<Infallible>(0..dense.len(), |at, piece| {
            dense[piece.clone()].copy_from_slice(&bytes[at..][..piece.len()]);
            Ok(())
        });
    }

    /// How many elements at a time are neighbours both in row-major order and in memory.
    pub(crate) fn run(&self) -> usize {
        let mut run = self.shape().elements().min(1);
        for (length, stride) in self.axes().rev() {
            if length != 1 && stride != run {
                break;
            }
            run *= length;
        }
        run
    }

    /// The same bytes as 16-bit values, if they are blocks. It is for moving them as they are.
    pub(crate) fn raw(&self) -> crate::Result<Self> {
        let (dtype, last) = (self.dtype(), self.shape().len().saturating_sub(1));
        if !dtype.is_quantized() {
            return Ok(*self);
        }
        let halves = |values: usize| dtype.bytes(values) / 2;
        let shape = self.shape().with_length(last, halves(self.shape()[last]))?;
        let moved = self
            .restrided(shape, |axis| if axis == last { 1 } else { halves(self.strides()[axis]) });
        Ok(Self { ty: TensorType { dtype: DType::F16, shape }, ..moved })
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_dense() {
            true => write!(f, "{}", self.ty),
            false => write!(f, "{} by {:?}", self.ty, self.strides()),
        }
    }
}
