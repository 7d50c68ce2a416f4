//! A block of keys or values as dense rows: where it lies if that will do, or else a copy.

use std::ops::Range;

use bytemuck::cast_slice;
use half::{bf16, f16};
use rten_simd::ops::{BitOps, NumOps};

use super::super::batch::{self, Batch, for_each_batch};
use super::super::math::stages;
use super::super::simd::{Simd, prefetch};
use super::super::widen::{Float, convert};
use super::KEYS;
use crate::tensor::DType::{self, Q8_0};
use crate::tensor::blocks::{self, STRIP};

#[derive(Clone, Copy)]
pub enum Floats<'a> {
    F32(&'a [f32]),
    F16(&'a [f16]),
    BF16(&'a [bf16]),
    /// Blocks of Q8_0. Rows are whole blocks, with no gaps.
    Q8(&'a [u8]),
}

/// The keys or the values of one group.
pub(super) struct Source<'a> {
    pub all: Floats<'a>,
    /// In a paged cache, the page of each block.
    pub pages: Option<&'a [i32]>,
    pub start: usize,
    /// From key to key, and along a key.
    pub strides: [usize; 2],
    pub size: usize,
    /// The keys in use.
    pub length: usize,
}

/// Dense rows, one for each key from `first` on.
#[derive(Clone, Copy)]
pub(super) struct Block<'a, T = f32> {
    values: &'a [T],
    first: usize,
    pub stride: usize,
    /// How far on the next block lies, to be prefetched as this one is read; or else 0.
    pub ahead: usize,
}

impl<'a> Source<'a> {
    /// The block where it lies in `all`, which is [`Self::all`].
    #[inline(always)]
    pub fn in_place<T>(&self, all: &'a [T], keys: &Range<usize>) -> Block<'a, T> {
        let (first, stride) = (keys.start, self.strides[0]);
        let ahead = if keys.end < self.length { KEYS * stride } else { 0 };
        Block { values: &all[self.offset(first)..], first, stride, ahead }
    }

    /// Asks for the rows of `keys`, which lie in one block.
    #[inline(always)]
    pub fn prefetch(&self, keys: &Range<usize>) {
        let (all, dtype): (&[u8], _) = match self.all {
            Floats::F32(all) => (cast_slice(all), DType::F32),
            Floats::F16(all) => (cast_slice(all), DType::F16),
            Floats::BF16(all) => (cast_slice(all), DType::BF16),
            Floats::Q8(all) => (all, Q8_0),
        };
        let [first, stride, len] =
            [self.offset(keys.start), self.strides[0], self.size].map(|n| dtype.bytes(n));
        for row in (0..keys.len()).take_while(|_| self.has_dense_rows()) {
            let start = all.as_ptr().wrapping_add(first + row * stride);
            (0..len).step_by(64).for_each(|line| prefetch(start.wrapping_add(line).cast()));
        }
    }

    pub fn has_dense_rows(&self) -> bool {
        self.size > 0 && self.strides[1] == 1
    }

    /// The block as float32: where it lies if that will do, or else in `room`.
    #[inline(always)]
    pub fn read<S: Simd>(&self, simd: S, keys: &Range<usize>, room: &'a mut [f32]) -> Block<'a> {
        // Rows a multiple of 1 KB apart share a few sets of the cache, and evict each other.
        let clashes = self.strides[0].is_multiple_of(256) && self.strides[0] > self.size;
        match self.all {
            Floats::F32(all) if self.has_dense_rows() && !clashes => self.in_place(all, keys),
            _ => self.copy(simd, keys, room),
        }
    }

    /// A float32 copy in `room`, which is [`KEYS`] rows of whole vectors. Zeros pad the rows.
    #[inline(always)]
    pub fn copy<'b, S: Simd>(
        &self,
        simd: S,
        keys: &Range<usize>,
        room: &'b mut [f32],
    ) -> Block<'b> {
        match self.all {
            _ if self.size == 0 => {}
            Floats::F32(all) => self.copy_from(simd, all, keys, room),
            Floats::F16(all) => self.copy_from(simd, all, keys, room),
            Floats::BF16(all) => self.copy_from(simd, all, keys, room),
            Floats::Q8(all) => self.dequantize(simd, all, keys, room),
        }
        Block { values: room, first: keys.start, stride: room.len() / KEYS, ahead: 0 }
    }

    #[inline(always)]
    fn copy_from<S: Simd, T: Float>(
        &self,
        simd: S,
        all: &[T],
        keys: &Range<usize>,
        to: &mut [f32],
    ) {
        simd.enter(
            #[inline(always)]
            || {
                let (block, width) = (self.in_place(all, keys), to.len() / KEYS);
                if self.has_dense_rows() {
                    for (key, to) in keys.clone().zip(to.chunks_exact_mut(width)) {
                        widen(simd, &block.from(key)[..self.size], block.ahead, to);
                    }
                } else {
                    self.copy_columns(simd, block.values, keys.len(), to);
                }
                if self.size < width {
                    let rows = to.chunks_exact_mut(width).take(keys.len());
                    rows.for_each(|row| row[self.size..].fill(0.0));
                }
            },
        );
    }

    #[inline(always)]
    fn dequantize<S: Simd>(&self, simd: S, all: &[u8], keys: &Range<usize>, to: &mut [f32]) {
        simd.enter(
            #[inline(always)]
            || {
                let (first, width) = (self.offset(keys.start), to.len() / KEYS);
                for (row, to) in to.chunks_exact_mut(width).take(keys.len()).enumerate() {
                    let from = &all[Q8_0.bytes(first + row * self.strides[0])..];
                    for (index, to) in
                        to[..self.size].as_chunks_mut::<STRIP>().0.iter_mut().enumerate()
                    {
                        *to = blocks::strip(Q8_0, from, index);
                    }
                }
            },
        );
    }

    /// Where a key starts among all the values.
    #[inline(always)]
    fn offset(&self, key: usize) -> usize {
        let row = self.pages.map_or(key, |pages| pages[key / KEYS] as usize * KEYS + key % KEYS);
        self.start + row * self.strides[0]
    }

    /// For a cache that is stored transposed, or with gaps everywhere.
    #[inline(always)]
    fn copy_columns<S: Simd, T: Float>(&self, simd: S, from: &[T], keys: usize, to: &mut [f32]) {
        let ([down, along], width) = (self.strides, to.len() / KEYS);
        let (mut gathered, mut columns) = ([T::zeroed(); KEYS], [0.0; 8 * KEYS]);
        for first in (0..self.size).step_by(S::SQUARE) {
            let wanted = first..self.size.min(first + S::SQUARE);
            for (index, column) in wanted.zip(columns.chunks_exact_mut(KEYS)) {
                let mut from = &from[index * along..];
                if down != 1 {
                    (0..keys).for_each(|key| gathered[key] = from[key * down]);
                    from = &gathered;
                }
                widen(simd, &from[..keys], 0, column);
            }
            transpose(simd, [S::SQUARE, keys], (&columns, KEYS), (&mut to[first..], width));
        }
    }
}

impl<'a, T> Block<'a, T> {
    /// One row, for key 0.
    #[inline(always)]
    pub fn single(values: &'a [T]) -> Self {
        Self { values, first: 0, stride: 0, ahead: 0 }
    }

    /// The values from the start of the row of `key` on.
    #[inline(always)]
    pub fn from(&self, key: usize) -> &'a [T] {
        &self.values[(key - self.first) * self.stride..]
    }
}

impl Block<'_> {
    /// Whether the first `size` values of the rows of `keys` are all finite.
    #[inline(always)]
    pub fn is_finite<S: Simd>(&self, simd: S, keys: Range<usize>, size: usize) -> bool {
        let ops = simd.f32();
        let mut zeros = [ops.zero(); 4];
        for key in keys {
            for_each_batch!(simd, batch: 4 in size => {
                let x = batch.load(self.from(key), 0.0);
                stages! { i in 4 => zeros[i] = ops.or(zeros[i], ops.sub(x[i], x[i])); }
            });
        }
        batch::total(simd, zeros) == 0.0
    }
}

/// Two vectors as float32, and a request for what lies `ahead` of them.
///
/// # Safety
/// Two vectors must be readable at `from`.
#[inline(always)]
pub(super) unsafe fn stream<S: Simd, T: Float>(
    simd: S,
    from: *const T,
    ahead: usize,
) -> [S::F32; 2] {
    const LINE: usize = 64;
    for line in 0..(2 * S::TRAITS.lanes * size_of::<T>()).div_ceil(LINE) {
        prefetch(from.wrapping_add(ahead).wrapping_byte_add(line * LINE).cast());
    }
    // SAFETY: the caller's promise.
    unsafe { T::load_pair(simd, from) }
}

#[inline(always)]
fn widen<S: Simd, T: Float>(simd: S, from: &[T], ahead: usize, to: &mut [f32]) {
    let (pair, to) = (2 * S::TRAITS.lanes, &mut to[..from.len()]);
    let whole = from.len() / pair * pair;
    for at in (0..whole / pair).map(|index| index * pair) {
        // SAFETY: both slices have two vectors from `at`.
        unsafe {
            f32::store_pair(
                simd,
                stream(simd, from.as_ptr().add(at), ahead),
                to.as_mut_ptr().add(at),
            )
        };
    }
    if whole < from.len() {
        convert(simd, &from[whole..], &mut to[whole..]);
    }
}

/// Transposes `rows` by `columns`, both rounded up to whole squares. Each slice comes with its stride.
#[inline(always)]
pub(super) fn transpose<S: Simd>(
    simd: S,
    [rows, columns]: [usize; 2],
    (from, from_stride): (&[f32], usize),
    (to, to_stride): (&mut [f32], usize),
) {
    let side = S::SQUARE;
    for row in (0..rows).step_by(side) {
        for column in (0..columns).step_by(side) {
            let from = &from[row * from_stride + column..][..(side - 1) * from_stride + side];
            let to = &mut to[column * to_stride + row..][..(side - 1) * to_stride + side];
            // SAFETY: each slice spans its square.
            unsafe { simd.transpose(from.as_ptr(), from_stride, to.as_mut_ptr(), to_stride) };
        }
    }
}
