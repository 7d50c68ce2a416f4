//! Reads and writes packed weights as though they were plain, for any range of bytes.

use std::ops::Range;

use super::super::simd::with_simd;
use super::super::{Cpu, Isa};
use super::{Matrix, PANEL_VECTORS, pack};

const VALUE: usize = size_of::<f32>();

/// The panels in a unit of packing work.
const PANELS_PER_UNIT: usize = 8;
/// The values whose packing is worth another thread.
const GRAIN: usize = 16 << 10;

/// Panels one after another, each `k` rows of `panel` values. The last is only as wide as the
/// columns left for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PackedLayout {
    pub matrix: Matrix,
    panel: usize,
}

impl PackedLayout {
    pub fn new(isa: Isa, matrix: Matrix) -> Self {
        let panel = PANEL_VECTORS * isa.traits().lanes;
        Self { matrix, panel }
    }

    pub fn bytes(&self) -> usize {
        self.matrix.len() * VALUE
    }

    /// Stores `data` as the plain tensor's bytes from `offset`.
    pub fn write(&self, cpu: Cpu, packed: &mut [u8], offset: usize, data: &[u8]) {
        let end = offset + data.len();
        let whole = self.whole_panels(offset..end);
        let middle = &data[whole.start - offset..whole.end - offset];
        let rest = match bytemuck::try_cast_slice(middle) {
            Ok(values) if !values.is_empty() => {
                self.pack(cpu, values, bytemuck::cast_slice_mut(&mut packed[whole.clone()]));
                [offset..whole.start, whole.end..end]
            }
            _ => [offset..end, end..end],
        };
        for range in rest {
            self.for_each_piece(range, |plain, at, len| {
                packed[at..][..len].copy_from_slice(&data[plain - offset..][..len]);
            });
        }
    }

    /// Fetches the plain tensor's bytes from `offset` into `data`.
    pub fn read(&self, packed: &[u8], offset: usize, data: &mut [u8]) {
        self.for_each_piece(offset..offset + data.len(), |plain, at, len| {
            data[plain - offset..][..len].copy_from_slice(&packed[at..][..len]);
        });
    }

    /// The largest part of `bytes` that holds whole panels, which fill the same bytes when packed.
    fn whole_panels(&self, bytes: Range<usize>) -> Range<usize> {
        let all = self.matrix.len() * VALUE;
        let band = match self.matrix.transposed {
            true => self.panel * self.matrix.k * VALUE,
            false => all,
        }
        .max(1);
        let start = bytes.start.next_multiple_of(band).min(bytes.end);
        let end = if bytes.end == all { all } else { bytes.end - bytes.end % band };
        start..end.max(start)
    }

    /// Packs a run of whole panels.
    fn pack(&self, cpu: Cpu, plain: &[f32], packed: &mut [f32]) {
        let k = self.matrix.k;
        let n = plain.len() / k;
        let (matrix, width) = (Matrix { n, ..self.matrix }, cpu.width(plain.len(), GRAIN));
        let unit = PANELS_PER_UNIT * self.panel * k;
        cpu.for_each_part(width, packed, unit, |offset, part| {
            for (index, to) in part.chunks_mut(unit).enumerate() {
                let first = (offset + index * unit) / k;
                let columns = first..first + to.len() / k;
                with_simd!(cpu.isa, simd => pack::block(simd, plain, matrix, 0..k, columns, to));
            }
        });
    }

    /// Calls `copy(plain offset, packed offset, length)` on pieces that cover `bytes`.
    #[inline(always)]
    fn for_each_piece(&self, mut bytes: Range<usize>, mut copy: impl FnMut(usize, usize, usize)) {
        while !bytes.is_empty() {
            let (at, stride, count) = self.locate(bytes.start / VALUE);
            let skew = bytes.start % VALUE;
            if stride > 1 && skew == 0 && bytes.len() >= VALUE {
                for i in 0..count.min(bytes.len() / VALUE) {
                    copy(bytes.start, (at + i * stride) * VALUE, VALUE);
                    bytes.start += VALUE;
                }
            } else {
                let adjacent = if stride == 1 { count } else { 1 };
                let len = bytes.len().min(adjacent * VALUE - skew);
                copy(bytes.start, at * VALUE + skew, len);
                bytes.start += len;
            }
        }
    }

    /// Where the plain tensor's value `index` lies, and the stride and count of the evenly spaced
    /// run that starts with it.
    fn locate(&self, index: usize) -> (usize, usize, usize) {
        let Matrix { k, n, transposed } = self.matrix;
        let (row, column) = match transposed {
            true => (index % k, index / k),
            false => (index / n, index % n),
        };
        let first = column - column % self.panel;
        let width = self.panel.min(n - first);
        let at = first * k + row * width + column - first;
        match transposed {
            true => (at, width, k - row),
            false => (at, 1, first + width - column),
        }
    }
}
