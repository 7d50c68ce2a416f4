//! Reads and writes packed weights as though they were plain, for any range of bytes.

use std::any::Any;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::super::Cpu;
use super::super::simd::with_simd;
use super::pack::{self, Becomes, Form};
use super::{Matrix, PANEL_VECTORS};
use crate::backend::Packing;

/// The panels in a unit of packing work.
const PANELS_PER_UNIT: usize = 8;
/// The values whose packing is worth another thread.
const GRAIN: usize = 16 << 10;

/// Panels one after another, each `k` rows of `panel` values. The last is padded, so
/// that a tile reads it like the others.
#[derive(Clone, Copy)]
pub struct PackedLayout {
    cpu: Cpu,
    matrix: Matrix,
    /// Plain, it is stored as `[n, k]` rather than `[k, n]`.
    transposed: bool,
    panel: usize,
}

impl PartialEq for PackedLayout {
    fn eq(&self, other: &Self) -> bool {
        let key = |&Self { matrix, transposed, panel, .. }: &Self| {
            (matrix.dtype, matrix.rows, matrix.columns, transposed, panel)
        };
        key(self) == key(other)
    }
}

impl PackedLayout {
    /// There is one if `matrix` is dense either way round.
    pub(super) fn new(cpu: Cpu, matrix: Matrix) -> Option<Self> {
        let (transposed, panel) = (!matrix.is_dense(), PANEL_VECTORS * cpu.isa.traits().lanes);
        let layout = Self { cpu, matrix, transposed, panel };
        (!transposed || matrix.transposed().is_dense()).then_some(layout)
    }

    /// That of the product by the transpose of the same plain bytes.
    pub fn transposed(self) -> Self {
        let matrix = self.matrix.transposed();
        Self { matrix, transposed: !matrix.is_dense(), ..self }
    }

    /// The largest part of `bytes` that holds whole panels, which start at the same byte when packed.
    fn whole_panels(&self, bytes: Range<usize>) -> Range<usize> {
        let (all, band) = (self.matrix.span(), self.band().max(1));
        let start = bytes.start.next_multiple_of(band).min(bytes.end);
        let end = if bytes.end == all { all } else { bytes.end - bytes.end % band };
        start..end.max(start)
    }

    /// Packs a run of whole panels, unless there are none or `plain` is not aligned.
    fn try_pack<T: Becomes<T> + Send>(&self, plain: &[u8], packed: &mut [u8]) -> bool {
        let Ok(plain @ [_, ..]) = bytemuck::try_cast_slice::<u8, T>(plain) else { return false };
        let (Self { cpu, matrix, .. }, k) = (*self, self.matrix.rows);
        let (width, unit) = (cpu.width(plain.len(), GRAIN), PANELS_PER_UNIT * self.panel * k);
        let packed = cast_slice_mut::<u8, T>(packed);
        cpu.for_each_part(width, &mut packed[..plain.len()], unit, |offset, part| {
            for (index, to) in part.chunks_mut(unit).enumerate() {
                let first = (offset + index * unit) / k;
                let part = [0..k, first..first + to.len() / k];
                with_simd!(cpu.isa, simd => pack::block(simd, plain, matrix, part, Form::Panels, to));
            }
        });
        let narrow = plain.len() / k % self.panel;
        let last = &mut packed[plain.len() - narrow * k..];
        for row in (1..k).rev().take_while(|_| narrow > 0) {
            last.copy_within(row * narrow..(row + 1) * narrow, row * self.panel);
        }
        true
    }

    /// The reverse, for plain bytes that are `[n, k]`. The others are quick to copy piece by piece.
    fn try_unpack<T: Becomes<T> + Send>(&self, packed: &[u8], plain: &mut [u8]) -> bool {
        let Ok(plain @ [_, ..]) = bytemuck::try_cast_slice_mut::<u8, T>(plain) else {
            return false;
        };
        let (Self { cpu, panel, .. }, k) = (*self, self.matrix.rows);
        cpu.for_each_part(cpu.width(plain.len(), GRAIN), plain, panel * k, |offset, part| {
            for (index, to) in part.chunks_mut(panel * k).enumerate() {
                let from = &cast_slice::<u8, T>(packed)[offset + index * panel * k..];
                let rows = to.len() / k;
                let matrix = Matrix { rows, columns: k, strides: [1, panel], ..self.matrix };
                with_simd!(cpu.isa, simd => pack::block(simd, from, matrix, [0..rows, 0..k], Form::Rows, to));
            }
        });
        true
    }

    /// Calls `copy(plain offset, packed offset, length)` on pieces that cover `bytes`.
    #[inline(always)]
    fn for_each_piece(&self, bytes: Range<usize>, copy: impl FnMut(usize, usize, usize)) {
        // With a length that is known here, the copy of one value is a move and not a call.
        match self.matrix.dtype.block_bytes() {
            2 => self.walk::<2>(bytes, copy),
            _ => self.walk::<4>(bytes, copy),
        }
    }

    #[inline(always)]
    fn walk<const VALUE: usize>(
        &self,
        mut bytes: Range<usize>,
        mut copy: impl FnMut(usize, usize, usize),
    ) {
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
        let Matrix { rows: k, columns: n, .. } = self.matrix;
        let (row, column) = match self.transposed {
            true => (index % k, index / k),
            false => (index / n, index % n),
        };
        let first = column - column % self.panel;
        let at = first * k + row * self.panel + column - first;
        match self.transposed {
            true => (at, self.panel, k - row),
            false => (at, 1, n.min(first + self.panel) - column),
        }
    }
}

impl Packing for PackedLayout {
    fn size(&self) -> usize {
        let Matrix { dtype, rows, columns, .. } = self.matrix;
        rows * columns.next_multiple_of(self.panel) * dtype.block_bytes()
    }

    fn write(&self, packed: &mut [u8], offset: usize, data: &[u8]) {
        let end = offset + data.len();
        let whole = self.whole_panels(offset..end);
        let (from, to) = (&data[whole.start - offset..][..whole.len()], &mut packed[whole.start..]);
        let done = match self.matrix.dtype.block_bytes() {
            2 => self.try_pack::<i16>(from, to),
            _ => self.try_pack::<f32>(from, to),
        };
        let rest = if done { [offset..whole.start, whole.end..end] } else { [offset..end, 0..0] };
        for range in rest {
            self.for_each_piece(range, |plain, at, len| {
                packed[at..][..len].copy_from_slice(&data[plain - offset..][..len]);
            });
        }
    }

    fn read(&self, packed: &[u8], offset: usize, data: &mut [u8]) {
        let end = offset + data.len();
        let whole = self.whole_panels(offset..end);
        let (from, to) = (&packed[whole.start..], &mut data[whole.start - offset..][..whole.len()]);
        let done = self.transposed
            && match self.matrix.dtype.block_bytes() {
                2 => self.try_unpack::<i16>(from, to),
                _ => self.try_unpack::<f32>(from, to),
            };
        let rest = if done { [offset..whole.start, whole.end..end] } else { [offset..end, 0..0] };
        for range in rest {
            self.for_each_piece(range, |plain, at, len| {
                data[plain - offset..][..len].copy_from_slice(&packed[at..][..len]);
            });
        }
    }

    /// The fewest that hold whole panels.
    fn band(&self) -> usize {
        match self.transposed {
            true => self.panel * self.matrix.rows * self.matrix.dtype.block_bytes(),
            false => self.matrix.span(),
        }
    }

    fn same_as(&self, other: &dyn Packing) -> bool {
        (other as &dyn Any).downcast_ref() == Some(self)
    }

    fn accepts(&self, other: &dyn Packing) -> bool {
        self.same_as(other) || self.transposed().same_as(other)
    }
}
