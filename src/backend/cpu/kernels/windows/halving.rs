//! Max pooling by 2x2 windows that tile the image, which is the commonest kind. Lines are too short
//! to fill vectors, so pairs of pixels are taken through many lines at once.

use rten_simd::ops::{BitOps, NumOps};

use super::super::batch::{Batch, for_each_batch};
use super::super::math;
use super::super::simd::Simd;
use super::Pooler;
use crate::graph::{Binary, Pooling};

/// The windows in a block of lines.
const BLOCK: usize = 512;

/// Whether `later` takes the place of `first` as the greatest. Of NaNs and equals, the first stays.
#[inline(always)]
fn beats(later: f32, first: f32) -> bool {
    ((later > first) | later.is_nan()) & !first.is_nan()
}

/// The greater of each pair of neighbours.
#[inline(always)]
fn of_pairs(x: &[f32], to: &mut [f32]) {
    for (to, &[left, right]) in to.iter_mut().zip(x.as_chunks().0) {
        *to = if beats(right, left) { right } else { left };
    }
}

impl Pooler {
    pub(super) fn halves(&self) -> bool {
        let tiles = [self.windows.down, self.windows.across].iter().all(|slide| {
            (slide.kernel, slide.stride, slide.padding, slide.image % 2) == (2, 2, 0, 0)
        });
        self.op == Pooling::Max && tiles && self.windows.grid[1] <= BLOCK
    }

    /// `out` is some whole lines of windows, and `x` starts with their pixels.
    #[inline(always)]
    pub(super) fn halve<S: Simd>(&self, simd: S, x: &[f32], out: &mut [f32]) {
        let (length, pairs) = (self.windows.grid[1], &mut [0.0; 2 * BLOCK]);
        let block = BLOCK / length * length;
        for (out, x) in out.chunks_mut(block).zip(x.chunks(4 * block)) {
            of_pairs(x, &mut pairs[..2 * out.len()]);
            for (out, rows) in out.chunks_exact_mut(length).zip(pairs.chunks_exact(2 * length)) {
                for_each_batch!(simd, batch: 1 in length => {
                    let ([top], [bottom]) = (batch.load(rows, 0.0), batch.load(&rows[length..], 0.0));
                    batch.store([math::binary(simd, Binary::Maximum, top, bottom)], out);
                });
            }
        }
    }

    /// The gradient of `x`, from that of its windows.
    #[inline(always)]
    pub(super) fn unhalve<S: Simd>(&self, simd: S, x: &[f32], gradient: &[f32], out: &mut [f32]) {
        let (length, ops) = (self.windows.grid[1], simd.f32());
        let (block, [pairs, shares]) = (BLOCK / length * length, &mut [[0.0; 2 * BLOCK]; 2]);
        let blocks = gradient.chunks(block).zip(x.chunks(4 * block));
        for ((gradient, x), out) in blocks.zip(out.chunks_mut(4 * block)) {
            of_pairs(x, pairs);
            for (line, gradient) in gradient.chunks_exact(length).enumerate() {
                let (rows, shares) =
                    (&pairs[2 * line * length..], &mut shares[2 * line * length..]);
                for_each_batch!(simd, batch: 1 in length => {
                    let ([top], [bottom]) = (batch.load(rows, 0.0), batch.load(&rows[length..], 0.0));
                    let ([whole], none) = (batch.load(gradient, 0.0), ops.zero());
                    let (stays, is_number) = (ops.ge(top, bottom), ops.eq(top, top));
                    let upper = ops.select(ops.select(whole, none, stays), whole, is_number);
                    let lower = ops.select(ops.select(none, whole, stays), none, is_number);
                    batch.store([upper], shares);
                    batch.store([lower], &mut shares[length..]);
                });
            }
            let pixels = out.as_chunks_mut().0.iter_mut().zip(x.as_chunks().0);
            for ((out, &[left, right]), &share) in pixels.zip(&*shares) {
                let moves = beats(right, left);
                *out = [if moves { 0.0 } else { share }, if moves { share } else { 0.0 }];
            }
        }
    }
}
