//! The microkernel behind every integer product.
//!
//! A strip of a panel is unpacked into registers once, and every row of `x` passes over it. The
//! sums of floats wait in the first-level cache, since they are touched only once for each strip.

use std::ops::Range;

use rten_simd::Isa as _;
use rten_simd::ops::{BitOps, NumOps, ToFloat};

use super::super::cache::prefers_near_prefetch;
use super::super::simd::{prefetch, prefetch_near};
use super::PANEL_VECTORS;
use super::dot::{Dot, Floats, Ints};
use super::round::Rounded;
use super::unpack::{Block, Coding, STEPS, Strip};
use crate::tensor::DType;
use crate::tensor::blocks::STRIP;

/// The rows whose sums of integers are under way together, to hide the latency of a step.
pub const ROWS: usize = 4;
/// How many bytes beyond the next block the weights are prefetched: into the second-level cache, and
/// on some CPUs from there into the first. A block's first strip may read its last bytes.
const NEAR: usize = 2 << 10;
const FAR: usize = 8 << 10;

/// One row of a tile.
pub type Sums<D> = [Floats<D>; PANEL_VECTORS];

/// Multiplies `x`, which has each strip of all the rows in turn, by a `panel` of weights.
#[inline(always)]
pub(super) fn multiply<D: Dot>(
    dot: D,
    dtype: DType,
    panel: &[u8],
    mut x: &[Rounded],
    sums: &mut [Sums<D>],
) {
    let (size, strips) = (dtype.block_bytes() * Block::<D>::WIDTH, dtype.block_len() / STRIP);
    let (coding, is_near) = (Coding::of::<D>(dtype), prefers_near_prefetch());
    sums.fill([dot.simd().f32().zero(); PANEL_VECTORS]);
    for bytes in panel.chunks_exact(size) {
        for s in 0..strips {
            let next = bytes.as_ptr().wrapping_add(size + size / strips * s);
            for line in (0..size / strips).step_by(64) {
                prefetch(next.wrapping_add(FAR + line).cast());
                if is_near {
                    prefetch_near(next.wrapping_add(NEAR + line).cast());
                }
            }
            let rows;
            (rows, x) = x.split_at(sums.len());
            for pass in 0..PANEL_VECTORS / D::SIDE_BY_SIDE {
                let (first, last) = (pass * D::SIDE_BY_SIDE, (pass + 1) * D::SIDE_BY_SIDE - 1);
                let strips = [
                    Block::new(dot, bytes, first).strip(dtype, s),
                    Block::new(dot, bytes, last).strip(dtype, s),
                ];
                let tile = Tile { dot, coding, strips, first };
                let ((x, last_x), (sums, last_sums)) = (rows.as_chunks(), sums.as_chunks_mut());
                for (x, sums) in x.iter().zip(sums) {
                    tile.add::<ROWS>(x, sums);
                }
                for (x, sums) in last_x.as_chunks().0.iter().zip(last_sums.as_chunks_mut().0) {
                    tile.add::<1>(x, sums);
                }
            }
        }
    }
}

/// The same for one row. Compiled apart, it keeps its sums in registers and spills no quants.
#[inline(always)]
pub(super) fn gemv<D: Dot>(dot: D, dtype: DType, panel: &[u8], x: &[Rounded]) -> Sums<D> {
    let mut sums = [[dot.simd().f32().zero(); PANEL_VECTORS]];
    multiply(dot, dtype, panel, x, &mut sums);
    sums[0]
}

/// A strip of [`Dot::SIDE_BY_SIDE`] vectors of a panel, from the `first`.
struct Tile<D: Dot> {
    dot: D,
    coding: Coding,
    strips: [Strip<D>; PANEL_VECTORS],
    first: usize,
}

#[allow(clippy::needless_range_loop, reason = "the indices name registers")]
impl<D: Dot> Tile<D> {
    #[inline(always)]
    fn add<const N: usize>(&self, x: &[Rounded; N], sums: &mut [Sums<D>; N]) {
        let (ints, ops) = (self.dot.simd().i32(), self.dot.simd().f32());
        for part in 0..self.coding.parts {
            let products = self.products(x, part);
            for row in 0..N {
                for v in 0..D::SIDE_BY_SIDE {
                    let (strip, sum) = (&self.strips[v], &mut sums[row][self.first + v]);
                    let scale = ops.mul(strip.scales[part], ops.splat(x[row].scale));
                    *sum = ops.mul_add(ints.to_float(products[row][v]), scale, *sum);
                    if self.coding.has_offset {
                        let total = f32::from_bits(x[row].corrections[part] as u32);
                        *sum = ops.mul_add(strip.offsets[part], ops.splat(total), *sum);
                    }
                }
            }
        }
    }

    /// The exact sums over one part of the strip.
    #[inline(always)]
    fn products<const N: usize>(&self, x: &[Rounded; N], part: usize) -> [[Ints<D>; 2]; N] {
        let (dot, coding, ops) = (self.dot, self.coding, self.dot.simd().i32());
        let steps = STEPS / coding.parts;
        // As many steps as 16 bits can hold.
        let run =
            if D::NARROW { steps.min(1 << 7usize.saturating_sub(coding.bits)) } else { steps };

        let mut wide = [[ops.zero(); 2]; N];
        for row in 0..N {
            if coding.zero != 0 {
                wide[row] = [ops.splat(x[row].corrections[part]); 2];
            }
        }
        if D::PAIRS && N > 1 {
            return self.in_pairs(x, part * steps..(part + 1) * steps, wide);
        }
        let flips = D::FLIPS && coding.bits == 8 && N > 1;
        if flips {
            wide = [self.against_flips(); N];
        }
        let mut sums = if D::NARROW { [[ops.zero(); 2]; N] } else { wide };
        // Spelt out, because the quants stay in registers only if this is unrolled.
        macro_rules! steps {
            ($($step:literal)*) => {$(
                if $step < steps {
                    let at = part * steps + $step;
                    for row in 0..N {
                        let x = ops.splat(x[row].quants[at]);
                        for v in 0..D::SIDE_BY_SIDE {
                            let (sum, quants) = (&mut sums[row][v], self.strips[v].quants[at]);
                            *sum = match flips {
                                true => dot.flipped(quants, x),
                                false => dot.step(coding.bits, *sum, quants, x),
                            };
                            if D::NARROW && ($step + 1) % run == 0 {
                                wide[row][v] = ops.add(wide[row][v], dot.widen(*sum));
                                *sum = ops.zero();
                            }
                        }
                    }
                }
            )*};
        }
        steps!(0 1 2 3 4 5 6 7);
        if D::NARROW { wide } else { sums }
    }

    /// What cancels the excess of [`Dot::flipped`] over the strip. All rows share it.
    #[inline(always)]
    fn against_flips(&self) -> [Ints<D>; 2] {
        let (dot, ops) = (self.dot, self.dot.simd().i32());
        let mut sums = [ops.zero(); 2];
        for v in 0..D::SIDE_BY_SIDE {
            for step in 0..STEPS {
                let excess = dot.flipped(self.strips[v].quants[step], ops.zero());
                sums[v] = ops.sub(sums[v], dot.widen(excess));
            }
        }
        sums
    }

    /// Adds to `sums` the products of some `steps`, two rows at a time.
    #[inline(always)]
    fn in_pairs<const N: usize>(
        &self,
        x: &[Rounded; N],
        steps: Range<usize>,
        mut sums: [[Ints<D>; 2]; N],
    ) -> [[Ints<D>; 2]; N] {
        for row in (0..N / 2).map(|pair| 2 * pair) {
            for four in steps.start / 4..steps.end / 4 {
                let x = [x[row].quants.as_chunks().0[four], x[row + 1].quants.as_chunks().0[four]];
                for v in 0..D::SIDE_BY_SIDE {
                    let quants = self.strips[v].quants.as_chunks().0[four];
                    [sums[row][v], sums[row + 1][v]] =
                        self.dot.step_pair([sums[row][v], sums[row + 1][v]], quants, x);
                }
            }
        }
        sums
    }
}
