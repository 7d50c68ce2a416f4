//! For kernels that work a row at a time, on a [`Walk`] over the axes before the last.

use std::ops::Range;

use super::Cpu;
use super::walk::Walk;

/// The values that are summed in float32, before the sum is carried on in float64.
pub(super) const STRETCH: usize = 4096;

impl<const N: usize> Walk<N> {
    /// Where `row` starts in each tensor.
    pub(super) fn start(&self, mut row: usize) -> [usize; N] {
        let mut at = [0; N];
        for axis in [&self.inner].into_iter().chain(&self.outer) {
            (at, row) = (axis.advance(at, row % axis.len), row / axis.len);
        }
        at
    }

    /// The same for each of `rows`. It divides only when the innermost axis runs out.
    #[inline(always)]
    pub(super) fn starts(&self, rows: Range<usize>) -> impl Iterator<Item = [usize; N]> {
        let (inner, mut at, mut left) = (self.inner, [0; N], 0);
        rows.map(move |row| {
            match left {
                0 => (at, left) = (self.start(row), inner.len - row % inner.len),
                _ => at = inner.advance(at, 1),
            }
            left -= 1;
            at
        })
    }
}

impl Cpu {
    /// Splits `out` between its rows of `len`, and calls `task` with each part and its rows.
    pub(super) fn for_each_band(
        self,
        width: usize,
        out: &mut [f32],
        len: usize,
        task: impl Fn(Range<usize>, &mut [f32]) + Sync,
    ) {
        const UNIT: usize = 1024;
        if !out.is_empty() {
            let chunk = UNIT.next_multiple_of(len);
            self.for_each_part(width, out, chunk, |offset, part| {
                task(offset / len..(offset + part.len()) / len, part);
            });
        }
    }
}
