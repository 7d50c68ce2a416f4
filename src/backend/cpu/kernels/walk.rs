//! Walks through several strided tensors in step, a rectangle of values at a time.

use std::array;
use std::ops::Range;

use arrayvec::ArrayVec;

use crate::tensor::MAX_RANK;

/// A length, and the stride along it in each of `N` tensors. Strides count values.
#[derive(Clone, Copy)]
pub struct Axis<const N: usize> {
    pub len: usize,
    pub strides: [usize; N],
}

impl<const N: usize> Axis<N> {
    const SINGLE: Self = Self { len: 1, strides: [1; N] };

    /// The axes of tensors that share `shape`, outermost first.
    pub fn all(shape: &[usize], strides: [&[usize]; N]) -> ArrayVec<Self, MAX_RANK> {
        let axis = |(i, &len)| Self { len, strides: strides.map(|strides: &[usize]| strides[i]) };
        shape.iter().enumerate().map(axis).collect()
    }

    #[inline(always)]
    pub(super) fn advance(&self, at: [usize; N], steps: usize) -> [usize; N] {
        array::from_fn(|i| at[i] + steps * self.strides[i])
    }
}

/// Row-major order over some axes, with neighbours merged wherever every tensor allows it.
pub struct Walk<const N: usize> {
    pub len: usize,
    pub(super) inner: Axis<N>,
    /// Innermost first. Most walks have none, and then allocate nothing.
    pub(super) outer: Box<[Axis<N>]>,
}

impl<const N: usize> Walk<N> {
    /// `axes` come outermost first.
    pub fn new(axes: &[Axis<N>]) -> Self {
        let mut merged = ArrayVec::<Axis<N>, MAX_RANK>::new();
        for &axis in axes.iter().rev().filter(|axis| axis.len != 1) {
            match merged.last_mut() {
                Some(below) if below.advance([0; N], below.len) == axis.strides => {
                    below.len *= axis.len;
                }
                _ => merged.push(axis),
            }
        }
        let (&inner, outer) = merged.split_first().unwrap_or((&Axis::SINGLE, &[]));
        Self { len: axes.iter().map(|axis| axis.len).product(), inner, outer: outer.into() }
    }

    /// Whether every tensor has its values side by side, in the order of the walk.
    pub(super) fn is_dense(&self) -> bool {
        self.outer.is_empty() && self.inner.strides == [1; N]
    }

    /// Patches that cover `positions` in order. Division is paid for once a patch, not once a row.
    #[inline(always)]
    pub(super) fn patches(&self, mut positions: Range<usize>) -> impl Iterator<Item = Patch<N>> {
        std::iter::from_fn(move || {
            let patch = (!positions.is_empty()).then(|| self.first_patch(&positions))?;
            positions.start += patch.len();
            Some(patch)
        })
    }

    fn first_patch(&self, positions: &Range<usize>) -> Patch<N> {
        let inner = self.inner;
        let part_of_row = |at, column, len| Patch {
            at: inner.advance(at, column),
            rows: Axis::SINGLE,
            columns: Axis { len, ..inner },
        };
        let Some(&rows) = self.outer.first() else {
            return part_of_row([0; N], positions.start, positions.len());
        };
        let (row, column) = (positions.start / inner.len, positions.start % inner.len);
        let (mut at, mut above) = ([0; N], row);
        for axis in &self.outer {
            (at, above) = (axis.advance(at, above % axis.len), above / axis.len);
        }
        if column > 0 || positions.len() < inner.len {
            return part_of_row(at, column, positions.len().min(inner.len - column));
        }
        let len = (positions.len() / inner.len).min(rows.len - row % rows.len);
        Patch { at, rows: Axis { len, ..rows }, columns: inner }
    }
}

impl Walk<1> {
    /// Whether it never leaves its first value.
    pub(super) fn is_uniform(&self) -> bool {
        self.outer.is_empty() && self.inner.strides == [0]
    }

    /// Where each value lies, in order.
    pub(super) fn offsets(&self) -> impl Iterator<Item = usize> {
        let rows = self.patches(0..self.len).flat_map(|patch| patch.pieces(1, patch.columns.len));
        rows.flat_map(|row| (0..row.len()).map(move |column| row.position(0, column)[0]))
    }
}

/// A rectangle of values, never empty, and where it starts in each of `N` tensors.
#[derive(Clone, Copy)]
pub(super) struct Patch<const N: usize> {
    pub at: [usize; N],
    pub rows: Axis<N>,
    pub columns: Axis<N>,
}

impl<const N: usize> Patch<N> {
    pub fn len(&self) -> usize {
        self.rows.len * self.columns.len
    }

    #[inline(always)]
    pub fn position(&self, row: usize, column: usize) -> [usize; N] {
        self.columns.advance(self.rows.advance(self.at, row), column)
    }

    /// The positions from the first value to the last in tensor `side`.
    pub fn span(&self, side: usize) -> Range<usize> {
        self.at[side]..self.position(self.rows.len - 1, self.columns.len - 1)[side] + 1
    }

    /// Whether tensor `side` has these values in row-major order with no gaps.
    pub fn is_dense(&self, side: usize) -> bool {
        let Self { rows, columns, .. } = self;
        (columns.len == 1 || columns.strides[side] == 1)
            && (rows.len == 1 || rows.strides[side] == columns.len)
    }

    pub fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, ..self }
    }

    /// Smaller patches, of at most this height and width, from left to right and then downwards.
    #[inline(always)]
    pub fn pieces(self, height: usize, width: usize) -> impl Iterator<Item = Self> {
        let (mut top, mut left) = (0, 0);
        std::iter::from_fn(move || {
            let piece = (top < self.rows.len).then(|| Self {
                at: self.position(top, left),
                rows: Axis { len: height.min(self.rows.len - top), ..self.rows },
                columns: Axis { len: width.min(self.columns.len - left), ..self.columns },
            })?;
            left += width;
            if left >= self.columns.len {
                (top, left) = (top + height, 0);
            }
            Some(piece)
        })
    }

    /// Pairs tensor `side` with a dense one that holds just this patch.
    pub fn beside_dense(&self, side: usize) -> Patch<2> {
        let Self { at, rows, columns } = *self;
        Patch {
            at: [at[side], 0],
            rows: Axis { len: rows.len, strides: [rows.strides[side], columns.len] },
            columns: Axis { len: columns.len, strides: [columns.strides[side], 1] },
        }
    }
}

impl Patch<2> {
    /// The same with its two tensors in the other order.
    pub fn reversed(mut self) -> Self {
        for pair in [&mut self.at, &mut self.rows.strides, &mut self.columns.strides] {
            pair.reverse();
        }
        self
    }
}
