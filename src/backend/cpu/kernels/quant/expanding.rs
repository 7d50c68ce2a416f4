//! `x [m, k]` times quantized weights `[k, n]`, which is the gradient of a [`Linear`](super::Linear).
//!
//! Blocks run across the columns here, so no scale is common to a sum. A patch of the weights at a
//! time becomes float32, and `x` is not rounded. A result is one chain of multiply-adds for each
//! [`DEPTH`] values of k, and those are added in order.

use bytemuck::cast_slice;
use rten_simd::ops::{BitOps, NumOps};

use super::super::Cpu;
use super::super::gemm::{Action, Matrix, Product, Rect};
use super::super::simd::{Simd, with_simd};
use super::convert::Source;
use super::finish::{finish, vectors};

/// The rows of weights in a patch.
const DEPTH: usize = 96;
/// The most rows in a unit of work. Each unit expands its weights anew.
const BLOCK_ROWS: usize = 384;
/// The largest tile of any instruction set, in rows and in vectors.
const TILE: (usize, usize) = (6, 4);
/// The multiply-adds that are worth another thread.
const GRAIN: usize = 1 << 18;

/// A product cut into units of work: a block of rows by a band of columns, at one position of the
/// batch.
pub struct Expanding {
    cpu: Cpu,
    product: Product,
    weights: Matrix,
    /// The threads that it uses.
    pub width: usize,
    block_rows: usize,
    /// Whole blocks, and whole tiles.
    band: usize,
}

impl Expanding {
    pub fn new(cpu: Cpu, product: Product, weights: Matrix) -> Self {
        let ([m, k, n], batches) = (product.sizes(), product.batches());
        let width = cpu.width((batches * m.max(16)).saturating_mul(k.max(1) * n), GRAIN);
        let rows = m.div_ceil(m.div_ceil(BLOCK_ROWS).max(1)).max(1);
        let block_rows = rows.next_multiple_of(cpu.isa.traits().tile.0);
        Self { cpu, product, weights, width, block_rows, band: weights.dtype.block_len().max(64) }
    }

    /// The values of scratch that [`run`](Self::run) needs.
    pub fn scratch_len(&self) -> usize {
        self.width * (DEPTH + self.block_rows) * self.band
    }

    pub fn run(&self, x: &[u8], weights: Source, epilogue: &[Action], scratch: &mut [f32]) {
        let ([m, k, n], share) = (self.product.sizes(), self.scratch_len() / self.width);
        let (blocks, bands) = (m.div_ceil(self.block_rows), n.div_ceil(self.band));
        let units = self.product.batches() * blocks * bands;
        self.cpu.with_scratch(units, self.width, (scratch, share), |units, own| {
            let (patch, sums) = own.split_at_mut(DEPTH * self.band);
            for unit in units {
                let (block, column) = (unit / bands, unit % bands * self.band);
                let (batch, row) = (block / blocks, block % blocks * self.block_rows);
                let (rows, columns) = (self.block_rows.min(m - row), self.band.min(n - column));
                let [x_start, start] = self.product.offsets(batch);
                let x = &cast_slice(&x[x_start..])[row * k..][..rows * k];
                let first =
                    start / weights.dtype.block_bytes() * weights.dtype.block_len() + column;

                sums.fill(0.0);
                for top in (0..k).step_by(DEPTH) {
                    let patch = &mut patch[..DEPTH.min(k - top) * self.band];
                    for (line, to) in (top..).zip(patch.chunks_exact_mut(self.band)) {
                        let first = first + line * self.weights.strides[0];
                        weights.read(self.cpu.isa, first, &mut to[..columns]);
                        to[columns..].fill(0.0);
                    }
                    with_simd!(self.cpu.isa, simd => self.add(simd, x, top, patch, sums));
                }
                let at = Rect { n, row: batch * m + row, column, columns };
                let sums = &mut sums[..rows * self.band];
                // SAFETY: the pool gives out each unit once.
                with_simd!(self.cpu.isa, simd => unsafe { self.finish(simd, epilogue, at, sums) });
            }
        });
    }

    /// Adds to `sums` the product of a `patch`, and the rows of `x` from position `top`.
    #[allow(clippy::needless_range_loop, reason = "the indices name registers")]
    fn add<S: Simd>(&self, simd: S, x: &[f32], top: usize, patch: &mut [f32], sums: &mut [f32]) {
        let (k, across) = (self.weights.rows, self.band / S::TRAITS.lanes);
        let (patch, sums) = (&*vectors::<S>(patch), vectors::<S>(sums));
        let (rows, depth) = (x.len() / k, patch.len() / across);
        simd.enter(
            #[inline(always)]
            move || {
                let (ops, height, span) = (simd.f32(), S::TRAITS.tile.0, 2 * S::TRAITS.tile.1);
                for left in (0..across).step_by(span) {
                    for first in (0..rows).step_by(height) {
                        // A tile that is cut short repeats its last row.
                        let mut lines = [x; TILE.0];
                        for row in 0..height {
                            lines[row] = &x[(first + row).min(rows - 1) * k + top..][..depth];
                        }
                        let mut tile = [[ops.zero(); TILE.1]; TILE.0];
                        for at in 0..depth {
                            let weights = &patch[at * across + left..][..span];
                            for row in 0..height {
                                let value = ops.splat(lines[row][at]);
                                for v in 0..span {
                                    tile[row][v] = ops.mul_add(value, weights[v], tile[row][v]);
                                }
                            }
                        }
                        for row in 0..height {
                            let sums = &mut sums[(first + row) * across + left..][..span];
                            for v in 0..span {
                                sums[v] = ops.add(sums[v], tile[row][v]);
                            }
                        }
                    }
                }
            },
        );
    }

    /// # Safety
    /// As for [`finish`].
    unsafe fn finish<S: Simd>(&self, simd: S, epilogue: &[Action], at: Rect, sums: &mut [f32]) {
        // SAFETY: the caller's promise.
        unsafe { finish(simd, epilogue, at, vectors::<S>(sums), self.band / S::TRAITS.lanes) }
    }
}
