//! Shapes: row-major, outermost axis first.

use std::fmt;
use std::ops::Deref;

use arrayvec::ArrayVec;

use crate::error::{Result, ensure, error};

/// The most axes that a tensor can have.
pub const MAX_RANK: usize = 8;

/// Far beyond any memory, yet small enough that byte counts and their sums cannot overflow.
const MAX_ELEMENTS: usize = 1 << 48;

/// The length of each axis, outermost first. It dereferences to a slice.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape {
    lengths: [usize; MAX_RANK],
    rank: usize,
    elements: usize,
}

impl Shape {
    /// Checks the rank and the element count. A length may be zero; no lengths make a scalar.
    pub fn new(lengths: &[usize]) -> Result<Self> {
        Self::check_rank(lengths.len())?;
        let mut shape = Self { lengths: [0; MAX_RANK], rank: lengths.len(), elements: 0 };
        shape.lengths[..lengths.len()].copy_from_slice(lengths);

        // Zeros count as ones, so that the product of any of the axes is in range too.
        let count = (lengths.iter()).fold(1usize, |count, &len| count.saturating_mul(len.max(1)));
        ensure!(
            count <= MAX_ELEMENTS,
            Memory,
            "shape {shape} is too large: a tensor holds at most 2^48 values"
        );
        shape.elements = lengths.iter().product();
        Ok(shape)
    }

    /// Like [`new`](Self::new), for lengths from a language whose integers are signed.
    pub fn from_signed(lengths: &[i64]) -> Result<Self> {
        Self::check_rank(lengths.len())?;
        let mut unsigned = [0; MAX_RANK];
        for (to, &length) in unsigned.iter_mut().zip(lengths) {
            *to = usize::try_from(length)
                .map_err(|_| error!(Shape, "shape {lengths:?} has a negative length"))?;
        }
        Self::new(&unsigned[..lengths.len()])
    }

    /// Like [`new`](Self::new), for lengths that are put together from several shapes.
    pub(crate) fn from_parts(parts: &[&[usize]]) -> Result<Self> {
        Self::check_rank(parts.iter().map(|part| part.len()).sum())?;
        let lengths: ArrayVec<_, MAX_RANK> = parts.iter().copied().flatten().copied().collect();
        Self::new(&lengths)
    }

    /// NumPy's broadcasting: axes pair off from the last, and a length of 1 stretches to its
    /// partner's. It gives `None` if a pair differs otherwise.
    pub(crate) fn broadcast(left: &[usize], right: &[usize]) -> Option<Result<Self>> {
        let mut lengths = ArrayVec::<_, MAX_RANK>::new();
        for back in (0..left.len().max(right.len())).rev() {
            let pair = [left, right].map(|own| own.iter().rev().nth(back).copied().unwrap_or(1));
            lengths.push(match pair {
                [1, length] | [length, 1] => length,
                [length, other] if length == other => length,
                _ => return None,
            });
        }
        Some(Self::new(&lengths))
    }

    /// This shape with one length changed.
    pub(crate) fn with_length(&self, axis: usize, length: usize) -> Result<Self> {
        Self::from_parts(&[&self[..axis], &[length], &self[axis + 1..]])
    }

    pub(crate) fn check_rank(rank: usize) -> Result<()> {
        ensure!(rank <= MAX_RANK, Shape, "a tensor has at most {MAX_RANK} axes, not {rank}");
        Ok(())
    }

    /// The number of values: the product of the lengths.
    pub fn elements(&self) -> usize {
        self.elements
    }

    /// The shape as a matrix: all the leading axes as rows, and the last as columns.
    pub(crate) fn as_matrix(&self) -> (usize, usize) {
        match self.split_last() {
            Some((&columns, leading)) => (leading.iter().product(), columns),
            None => (1, 1),
        }
    }

    /// The length of the axis that is `back` from the last; a missing axis has length 1.
    pub(crate) fn length_from_end(&self, back: usize) -> usize {
        self.iter().rev().nth(back).copied().unwrap_or(1)
    }
}

impl Deref for Shape {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.lengths[..self.rank]
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", &**self)
    }
}
