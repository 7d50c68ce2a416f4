//! Finds the rows of several operands together, and shares rows out among the threads.

use arrayvec::ArrayVec;

use super::Cpu;
use crate::tensor::MAX_RANK;

/// The values that are summed in float32, before the sum is carried on in float64.
pub(super) const STRETCH: usize = 4096;

/// Where each row starts in `N` operands.
pub struct Rows<const N: usize> {
    /// Innermost first, merged where possible, and never empty.
    axes: ArrayVec<(usize, [usize; N]), MAX_RANK>,
}

impl<const N: usize> Rows<N> {
    /// From the length of each axis, outermost first, and its stride in each operand.
    pub fn new(outer: impl DoubleEndedIterator<Item = (usize, [usize; N])>) -> Self {
        let mut axes = ArrayVec::<(usize, [usize; N]), MAX_RANK>::new();
        for (len, strides) in outer.rev().filter(|&(len, _)| len != 1) {
            match axes.last_mut() {
                Some((inner, steps)) if steps.map(|step| step * *inner) == strides => *inner *= len,
                _ => axes.push((len, strides)),
            }
        }
        if axes.is_empty() {
            axes.push((1, [0; N]));
        }
        Self { axes }
    }

    pub fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.0).product()
    }

    pub(super) fn at(&self, mut row: usize) -> [usize; N] {
        let mut starts = [0; N];
        for &(len, strides) in &self.axes {
            starts = std::array::from_fn(|i| starts[i] + row % len * strides[i]);
            row /= len;
        }
        starts
    }

    /// The rows from `first` on, without end. It divides only when the innermost axis runs out.
    #[inline(always)]
    pub(super) fn starting(&self, first: usize) -> impl Iterator<Item = [usize; N]> {
        let ((len, strides), mut starts, mut left) = (self.axes[0], [0; N], 0);
        (first..).map(move |row| {
            match left {
                0 => (starts, left) = (self.at(row), len - row % len),
                _ => starts = std::array::from_fn(|i| starts[i] + strides[i]),
            }
            left -= 1;
            starts
        })
    }
}

impl Cpu {
    /// Splits `out` between its rows of `len`, and calls `task` with each part and its first row.
    pub(super) fn for_each_band(
        self,
        width: usize,
        out: &mut [f32],
        len: usize,
        task: impl Fn(usize, &mut [f32]) + Sync,
    ) {
        const UNIT: usize = 1024;
        if !out.is_empty() {
            let chunk = UNIT.next_multiple_of(len);
            self.for_each_part(width, out, chunk, |offset, part| task(offset / len, part));
        }
    }
}
