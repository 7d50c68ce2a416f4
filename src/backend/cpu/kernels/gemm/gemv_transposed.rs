//! GEMV, or a few rows, by unpacked weights whose columns are dense, such as keys.
//!
//! Each weight is read once, so packing would cost more than the arithmetic. The tile transposes them in
//! registers instead. Its sums are those of any other tile, and so are its bits.

use rten_simd::ops::{BitOps, NumOps};

use super::super::simd::{Simd, prefetch};
use super::tile::Tile;
use super::{Gemm, LINE, PANEL_VECTORS, Packed, Weights};
use crate::tensor::DType;

/// The values of k that are transposed at once.
pub const STEP: usize = 4;
/// With more rows than this, packing a block first is as fast.
const MAX_ROWS: usize = 3;

impl Gemm {
    pub(super) fn transposes(&self, packed: Packed) -> bool {
        let Weights::Matrix(w) = self.product.weights else { return false };
        let has_dense_columns = match packed {
            Packed::No => w.strides[0] == 1 && !w.has_dense_rows(),
            Packed::Yes => false,
            Packed::Transposed => true,
        };
        let is_float32 = w.dtype == DType::F32 && self.unrounded.is_none();
        is_float32 && has_dense_columns && self.product.x.rows <= MAX_ROWS
    }
}

impl Tile<'_> {
    /// # Safety
    /// As for [`run`](Self::run), with at most one panel, and a depth of at least a [`STEP`].
    #[inline(always)]
    pub(super) unsafe fn choose_transposing<S: Simd>(&self, simd: S, row: usize, rows: usize) {
        macro_rules! variants {
            ($($rows:literal $ragged:literal,)*) => {
                match (rows, self.rect.columns < PANEL_VECTORS * S::TRAITS.lanes) {
                    $(($rows, $ragged) => simd.enter(
                        #[inline(always)]
                        // SAFETY: the caller's promise.
                        move || unsafe {
                            let sums = self.multiply_transposing::<S, $rows, $ragged>(simd, row);
                            self.deliver::<S, $rows, PANEL_VECTORS, $ragged>(simd, row, sums);
                        },
                    ),)*
                    _ => unreachable!("no tile of {rows} rows transposes its weights"),
                }
            };
        }
        variants!(1 false, 1 true, 2 false, 2 true, 3 false, 3 true,);
    }

    #[inline(always)]
    unsafe fn multiply_transposing<S: Simd, const ROWS: usize, const RAGGED: bool>(
        &self,
        simd: S,
        row: usize,
    ) -> [[S::F32; PANEL_VECTORS]; ROWS] {
        let (ops, lanes, stride) = (simd.f32(), S::TRAITS.lanes, self.panels.column_stride);
        let (w, ahead) = (self.panels.start.cast::<f32>(), self.panels.ahead.cast::<f32>());
        let (x, last) = (self.x.wrapping_add(row * self.x_stride), self.rect.columns - 1);
        // A column is dense for a panel's width at a time, or throughout if the row stride is 1.
        let down = |k: usize| {
            let within = k % (PANEL_VECTORS * lanes);
            (k - within) * self.panels.row_stride + within
        };
        let mut sums = [[ops.zero(); PANEL_VECTORS]; ROWS];
        let vectors = 0..if RAGGED { last / lanes + 1 } else { PANEL_VECTORS };

        // Adds to vector `$v` the step that starts at `$k`, but for its first `$done` values.
        macro_rules! accumulate {
            ($v:ident, $k:expr, $done:expr) => {
                // SAFETY: the lanes beyond the last column read that column again.
                let weights = unsafe {
                    simd.load_transposed(
                        #[inline(always)]
                        |lane| match $v * lanes + lane {
                            column if RAGGED => w.add(column.min(last) * stride + down($k)),
                            column => w.add(column * stride + down($k)),
                        },
                    )
                };
                for i in $done..STEP {
                    for (row, sums) in sums.iter_mut().enumerate() {
                        // SAFETY: the caller's promise.
                        let value = ops.splat(unsafe { *x.add(row * self.x_stride + $k + i) });
                        sums[$v] = ops.mul_add(value, weights[i], sums[$v]);
                    }
                }
            };
        }
        // A whole cache line of each column at a time, since at long strides they evict each other.
        let (lines, depth) = (self.depth / LINE, self.depth);
        for k in (0..lines).map(|line| line * LINE) {
            for v in vectors.clone() {
                // The hardware does not follow so many short streams.
                let next = ahead.wrapping_add(v * lanes * stride + down(k));
                (0..lanes).for_each(|lane| prefetch(next.wrapping_add(lane * stride)));
                accumulate!(v, k, 0);
                accumulate!(v, k + STEP, 0);
                accumulate!(v, k + 2 * STEP, 0);
                accumulate!(v, k + 3 * STEP, 0);
            }
        }
        for k in (lines * LINE..depth).step_by(STEP) {
            let start = k.min(depth - STEP);
            for v in vectors.clone() {
                accumulate!(v, start, k - start);
            }
        }
        sums
    }
}
