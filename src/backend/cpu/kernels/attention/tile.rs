//! The products inside attention: tiles of sums in registers, on operands that are not packed.

use rten_simd::ops::{BitOps, NumOps};

use super::super::simd::Simd;

/// `a [rows, depth]` times `b [depth, columns]`. Values of `a` are broadcast one by one, so it may
/// have any strides. Rows of `b` are dense, and whole pairs of vectors.
pub(super) struct Product<'a> {
    pub a: &'a [f32],
    pub a_strides: [usize; 2],
    pub b: &'a [f32],
    pub b_stride: usize,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    /// Whether it is added to the result, or replaces it.
    pub adds: bool,
}

impl Product<'_> {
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
                        simd.enter(
                            #[inline(always)]
                            // SAFETY: the tile is inside the product, whose bounds were checked.
                            move || unsafe { self.tile::<S, $rows, $vectors>(simd, row, column, out) },
                        );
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
        let Self { a_strides: [down, along], b_stride, columns, adds, .. } = *self;
        let mut a = self.a.as_ptr().wrapping_add(row * down);
        let mut b = self.b.as_ptr().wrapping_add(column);
        let mut sums = [[ops.zero(); VECTORS]; ROWS];
        // SAFETY: the caller's promise.
        unsafe {
            for _ in 0..self.depth {
                let mut vectors = [ops.zero(); VECTORS];
                for (v, vector) in vectors.iter_mut().enumerate() {
                    *vector = ops.load_ptr(b.add(v * lanes));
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

/// The dot product of `query`, which is whole vectors, with the start of each of the `keys`.
#[inline(always)]
pub(super) fn dots<S: Simd, const N: usize>(simd: S, query: &[f32], keys: [&[f32]; N]) -> [f32; N] {
    let (ops, lanes) = (simd.f32(), S::TRAITS.lanes);
    assert!(keys.iter().all(|key| key.len() >= query.len()));
    let (mut sums, mut dots) = ([ops.zero(); N], [0.0; N]);
    for (index, part) in query.chunks_exact(lanes).enumerate() {
        for (sum, key) in sums.iter_mut().zip(keys) {
            // SAFETY: every key is as long as the query.
            let key = unsafe { ops.load_ptr(key.as_ptr().add(index * lanes)) };
            *sum = ops.mul_add(ops.load(part), key, *sum);
        }
    }
    for (dot, sum) in dots.iter_mut().zip(sums) {
        *dot = ops.sum(sum);
    }
    dots
}
