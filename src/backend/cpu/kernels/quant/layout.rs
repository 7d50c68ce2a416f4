//! The order in which quantized weights are best kept, and the way to it from the plain one.

use std::any::Any;
use std::ops::Range;
use std::ptr;

use bytemuck::{bytes_of, pod_read_unaligned};

use super::super::simd::prefetch;
use super::super::{Cpu, transpose};
use super::{PANEL_VECTORS, with_type};
use crate::backend::Packing;
use crate::tensor::DType;
use crate::tensor::blocks::fields;

/// The least number of bytes ahead that plain rows are prefetched.
const AHEAD: usize = 4 << 10;
/// The bytes whose packing is worth another thread.
const GRAIN: usize = 32 << 10;

/// Rows in *panels* of `width`. A panel has the first block of all its rows, then the second, and
/// so on. Within those, each 16-bit float and each word of other bytes lies beside the same one of
/// the other rows. The last panel is padded with rows of zeros.
#[derive(Clone, Copy)]
pub struct Interleaved {
    cpu: Cpu,
    dtype: DType,
    row_bytes: usize,
    /// With the padding.
    rows: usize,
    pub(super) width: usize,
}

impl Interleaved {
    /// For `rows` of `k` values.
    pub(super) fn new(cpu: Cpu, dtype: DType, rows: usize, k: usize) -> Self {
        let width = PANEL_VECTORS * cpu.isa.traits().lanes;
        Self { cpu, dtype, row_bytes: dtype.bytes(k), rows: rows.next_multiple_of(width), width }
    }

    /// [`Packing::write`] on this thread.
    pub(super) fn write_alone(&self, packed: &mut [u8], offset: usize, data: &[u8]) {
        let (bytes, band) = (self.checked(packed, offset, data), (4 * self.row_bytes).max(1));
        let start = bytes.start.next_multiple_of(band).min(bytes.end);
        let end = (bytes.end / band * band).max(start);
        let (before, rest) = data.split_at(start - offset);
        let (bands, after) = rest.split_at(end - start);
        self.write_pieces(packed, offset, before);
        for (rows, first) in bands.chunks_exact(band).zip((start / band * 4..).step_by(4)) {
            with_type!(self.dtype, DTYPE => self.write_four(DTYPE, packed, first, rows));
        }
        self.write_pieces(packed, end, after);
    }

    /// Stores four `rows` from the `first`, transposing their words a square at a time.
    #[inline(always)]
    fn write_four(&self, dtype: DType, packed: &mut [u8], first: usize, rows: &[u8]) {
        let (Self { row_bytes, width, .. }, size) = (*self, dtype.block_bytes());
        let (lane, (halves, words)) = (first & (width - 1), fields(dtype));
        let panel = &mut packed[(first - lane) * row_bytes..][..width * row_bytes];
        for (index, to) in panel.chunks_exact_mut(size * width).enumerate() {
            // Rows are too short for the hardware to follow, so ask for the next ones in order.
            for line in (0..4 * size).step_by(64) {
                let ahead = rows.len().max(AHEAD) + 4 * index * size + line;
                prefetch(rows.as_ptr().wrapping_add(ahead).cast());
            }
            let from = [0, 1, 2, 3].map(|row| &rows[row * row_bytes + index * size..][..size]);
            for at in halves.clone().step_by(2) {
                let four: [u16; 4] = from.map(|block| pod_read_unaligned(&block[at..at + 2]));
                to[at * width + lane * 2..][..8].copy_from_slice(bytes_of(&four));
            }
            // The last square may overlap the one before it.
            for at in words.clone().step_by(16).map(|at| at.min(words.end - 16)) {
                let square = from.map(|block| pod_read_unaligned(&block[at..at + 16]));
                for (word, four) in transpose::words(square).iter().enumerate() {
                    to[(at + 4 * word) * width + lane * 4..][..16].copy_from_slice(bytes_of(four));
                }
            }
        }
    }

    fn write_pieces(&self, packed: &mut [u8], offset: usize, data: &[u8]) {
        let bytes = self.checked(packed, offset, data);
        with_type!(self.dtype, DTYPE => self.walk(DTYPE, bytes, |plain, at, len| {
            // SAFETY: the pieces lie in what was checked.
            unsafe { ptr::copy(data.as_ptr().add(plain - offset), packed.as_mut_ptr().add(at), len) }
        }));
    }

    fn checked(&self, packed: &[u8], offset: usize, data: &[u8]) -> Range<usize> {
        assert!(offset + data.len() <= self.size() && self.size() <= packed.len());
        offset..offset + data.len()
    }

    /// Calls `copy(plain offset, packed offset, length)` on pieces that cover `bytes`.
    #[inline(always)]
    fn walk(
        &self,
        dtype: DType,
        mut bytes: Range<usize>,
        mut copy: impl FnMut(usize, usize, usize),
    ) {
        let (Self { row_bytes, width, .. }, size) = (*self, dtype.block_bytes());
        let (halves, words) = fields(dtype);
        while !bytes.is_empty() {
            let (row, skew) = (bytes.start / row_bytes, bytes.start % row_bytes % size);
            let (lane, end) = (row & (width - 1), bytes.end.min((row + 1) * row_bytes));
            let mut block =
                (row - lane) * row_bytes + (bytes.start - row * row_bytes - skew) * width;
            if skew > 0 || end - bytes.start < size {
                let (first, unit) = if halves.contains(&skew) { (0, 2) } else { (words.start, 4) };
                let within = (skew - first) % unit;
                copy(bytes.start, block + (skew - within) * width + lane * unit + within, 1);
                bytes.start += 1;
                continue;
            }
            while end - bytes.start >= size {
                for at in halves.clone().step_by(2) {
                    copy(bytes.start + at, block + at * width + lane * 2, 2);
                }
                for at in words.clone().step_by(4) {
                    copy(bytes.start + at, block + at * width + lane * 4, 4);
                }
                (bytes.start, block) = (bytes.start + size, block + size * width);
            }
        }
    }
}

impl Packing for Interleaved {
    fn size(&self) -> usize {
        self.rows * self.row_bytes
    }

    /// The bytes of a panel.
    fn band(&self) -> usize {
        self.width * self.row_bytes
    }

    /// A panel has the same bytes packed as plain, so each thread writes some as a tensor of its own.
    fn write(&self, packed: &mut [u8], offset: usize, data: &[u8]) {
        let (bytes, band) = (self.checked(packed, offset, data), self.band());
        if bytes.is_empty() {
            return;
        }
        let first = bytes.start / band * band;
        let panels = &mut packed[first..bytes.end.next_multiple_of(band)];
        self.cpu.for_each_part(self.cpu.width(data.len(), GRAIN), panels, band, |at, part| {
            let (start, layout) = (first + at, Self { rows: part.len() / self.row_bytes, ..*self });
            let own = bytes.start.max(start)..bytes.end.min(start + part.len());
            layout.write_alone(
                part,
                own.start - start,
                &data[own.start - offset..own.end - offset],
            );
        });
    }

    fn read(&self, packed: &[u8], offset: usize, data: &mut [u8]) {
        let bytes = self.checked(packed, offset, data);
        with_type!(self.dtype, DTYPE => self.walk(DTYPE, bytes, |plain, at, len| {
            // SAFETY: the pieces lie in what was checked.
            unsafe { ptr::copy(packed.as_ptr().add(at), data.as_mut_ptr().add(plain - offset), len) }
        }));
    }

    fn same_as(&self, other: &dyn Packing) -> bool {
        let key =
            |&Self { dtype, row_bytes, rows, width, .. }: &Self| (dtype, row_bytes, rows, width);
        (other as &dyn Any).downcast_ref().map(key) == Some(key(self))
    }
}
