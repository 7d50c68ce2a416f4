//! The products inside attention: tiles of sums in registers, on operands that are not packed.

use std::ops::Range;

use rten_simd::ops::{BitOps, NumOps};

use super::super::simd::Simd;
use super::super::widen::Float;
use super::KEYS;
use super::block::{Block, stream};

/// `a [rows, depth]` times `b [depth, columns]`. Values of `a` are broadcast one by one, so it may
/// have any strides. Rows of `b` are dense, and whole pairs of vectors.
pub(super) struct Product<'a, T> {
    pub a: &'a [f32],
    pub a_strides: [usize; 2],
    pub b: &'a [T],
    pub b_stride: usize,
    /// How far beyond each row of `b` to prefetch.
    pub ahead: usize,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    /// Whether it is added to the result, or replaces it.
    pub adds: bool,
}

impl<T: Float> Product<'_, T> {
    /// `out` has dense rows.
    #[inline(always)]
    pub fn run<S: Simd>(&self, simd: S, out: &mut [f32]) {
        let Self { a_strides: [down, along], rows, depth, columns, .. } = *self;
        let lanes = S::TRAITS.lanes;
        assert!(rows * columns <= out.len() && columns.is_multiple_of(2 * lanes));
        if rows > 0 && depth > 0 {
            assert!((rows - 1) * down + (depth - 1) * along < self.a.len());
            assert!((depth - 1) * self.b_stride + columns <= self.b.len());
        }

        let (mut row, out) = (0, out.as_mut_ptr());
        // Takes `$rows` at a time while there are as many, in the widest tiles that fit.
        macro_rules! bands {
            ($rows:literal by $($vectors:literal),*) => {
                while rows - row >= $rows {
                    let mut column = 0;
                    $(while columns - column >= $vectors * lanes {
                        // SAFETY: the tile is inside the product, whose bounds were checked.
                        simd.enter(#[inline(always)] move || unsafe {
                            self.tile::<S, $rows, $vectors>(simd, row, column, out);
                        });
                        column += $vectors * lanes;
                    })*
                    row += $rows;
                }
            };
        }
        // Eight rows divide the usual sizes, but need 32 registers.
        if const { S::TRAITS.lanes == 16 || cfg!(target_arch = "aarch64") } {
            bands!(8 by 2);
        } else {
            bands!(6 by 2);
        }
        bands!(4 by 2);
        bands!(2 by 4, 2);
        bands!(1 by 4, 2);
    }

    /// # Safety
    /// The tile with this corner must be in bounds of `a`, `b` and `out`.
    #[inline(always)]
    unsafe fn tile<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        row: usize,
        column: usize,
        out: *mut f32,
    ) {
        let (ops, lanes) = (simd.f32(), S::TRAITS.lanes);
        let Self { a_strides: [down, along], b_stride, ahead, columns, adds, .. } = *self;
        let mut a = self.a.as_ptr().wrapping_add(row * down);
        let mut b = self.b.as_ptr().wrapping_add(column);
        let mut sums = [[ops.zero(); VECTORS]; ROWS];
        // SAFETY: the caller's promise.
        unsafe {
            for _ in 0..self.depth {
                let mut vectors = [ops.zero(); VECTORS];
                for (index, pair) in vectors.as_chunks_mut().0.iter_mut().enumerate() {
                    // Only a short tile waits for memory.
                    let from = b.add(index * 2 * lanes);
                    *pair = if ROWS <= 4 {
                        stream(simd, from, ahead)
                    } else {
                        T::load_pair(simd, from)
                    };
                }
                for (r, sums) in sums.iter_mut().enumerate() {
                    let value = ops.splat(*a.add(r * down));
                    for v in 0..VECTORS {
                        sums[v] = ops.mul_add(value, vectors[v], sums[v]);
                    }
                }
                (a, b) = (a.wrapping_add(along), b.wrapping_add(b_stride));
            }
            for (r, sums) in sums.iter().enumerate() {
                for (v, &sum) in sums.iter().enumerate() {
                    let to = out.add((row + r) * columns + column + v * lanes);
                    ops.store_ptr(if adds { ops.add(ops.load_ptr(to), sum) } else { sum }, to);
                }
            }
        }
    }
}

/// Fills `out`, which is `[rows, KEYS]`, with the dot products of `queries` and the `keys` of `k`.
/// Their `size` is whole pairs of vectors.
#[inline(always)]
pub(super) fn dots<S: Simd, T: Float>(
    simd: S,
    (queries, size): (&[f32], usize),
    (k, keys): (Block<T>, &Range<usize>),
    out: &mut [f32],
) {
    simd.enter(
        #[inline(always)]
        move || {
            let rows = out.len() / KEYS;
            for first in (0..keys.len()).step_by(4) {
                // The last key stands in for any that are missing from the last four.
                let mut four: [&[T]; 4] = [&[]; 4];
                for (key, row) in (keys.start + first..).zip(&mut four) {
                    *row = &k.from(key.min(keys.end - 1))[..size];
                }
                for row in (0..rows).step_by(2) {
                    let (queries, out) = (&queries[row * size..], &mut out[row * KEYS + first..]);
                    match rows - row {
                        1 => dot_tile::<S, T, 1>(simd, queries, (four, k.ahead), out),
                        _ => dot_tile::<S, T, 2>(simd, queries, (four, k.ahead), out),
                    }
                }
            }
        },
    );
}

#[inline(always)]
fn dot_tile<S: Simd, T: Float, const ROWS: usize>(
    simd: S,
    queries: &[f32],
    (keys, ahead): ([&[T]; 4], usize),
    out: &mut [f32],
) {
    let (ops, lanes, size) = (simd.f32(), S::TRAITS.lanes, keys[0].len());
    assert!(queries.len() >= ROWS * size && keys.iter().all(|key| key.len() == size));
    let mut sums = [[ops.zero(); 4]; ROWS];
    for at in (0..size / (2 * lanes)).map(|pair| pair * 2 * lanes) {
        for (i, key) in keys.iter().enumerate() {
            // SAFETY: each key has `size` values, by the assertion.
            let key = unsafe { stream(simd, key.as_ptr().add(at), ahead) };
            for (row, sums) in sums.iter_mut().enumerate() {
                // SAFETY: and so has each query.
                let query = unsafe { f32::load_pair(simd, queries.as_ptr().add(row * size + at)) };
                sums[i] = ops.mul_add(query[1], key[1], ops.mul_add(query[0], key[0], sums[i]));
            }
        }
    }
    for (row, &sums) in sums.iter().enumerate() {
        out[row * KEYS..][..4].copy_from_slice(&simd.totals(sums));
    }
}
