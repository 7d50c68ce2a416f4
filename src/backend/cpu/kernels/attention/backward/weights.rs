//! The softmax of a strip's scores, and the way back through it. Scores are `[keys, strip]`, and so
//! is dP, the gradient of the weights.

use rten_simd::ops::{BitOps, FloatOps, NumOps};

use super::super::super::math::{self, stages};
use super::super::super::simd::Simd;
use super::super::super::softmax::FLOOR;

/// Every block of keys goes through each of its methods before any goes through the next.
pub(super) struct Weights<S: Simd> {
    simd: S,
    max: [S::F32; 2],
    sum: [S::F32; 2],
    /// The sum of dP, weighted.
    dp_sum: [S::F32; 2],
}

impl<S: Simd> Weights<S> {
    const LANES: usize = S::TRAITS.lanes;

    #[inline(always)]
    pub fn new(simd: S) -> Self {
        let ops = simd.f32();
        Self { simd, max: [ops.splat(FLOOR); 2], sum: [ops.zero(); 2], dp_sum: [ops.zero(); 2] }
    }

    #[inline(always)]
    pub fn survey(&mut self, scores: &[f32]) {
        let (ops, mut max) = (self.simd.f32(), self.max);
        for key in scores.chunks_exact(2 * Self::LANES) {
            stages! { i in 2 => max[i] = ops.max(ops.load(&key[i * Self::LANES..]), max[i]); }
        }
        self.max = max;
    }

    /// Replaces `scores` with `e^(score - max)`.
    #[inline(always)]
    pub fn exponentiate(&mut self, scores: &mut [f32], dp: &[f32]) {
        let (ops, mut sums) = (self.simd.f32(), [[self.simd.f32().zero(); 2]; 2]);
        let (mut twos, mut dp) =
            (scores.chunks_exact_mut(4 * Self::LANES), dp.chunks_exact(4 * Self::LANES));
        for (scores, dp) in (&mut twos).zip(&mut dp) {
            self.side_by_side::<4>(scores, dp, &mut sums);
        }
        if let last @ [_, ..] = twos.into_remainder() {
            self.side_by_side::<2>(last, dp.remainder(), &mut sums);
        }
        stages! { i in 2 =>
            self.sum[i] = ops.add(self.sum[i], sums[0][i]);
            self.dp_sum[i] = ops.add(self.dp_sum[i], sums[1][i]);
        }
    }

    #[inline(always)]
    fn side_by_side<const N: usize>(
        &self,
        scores: &mut [f32],
        dp: &[f32],
        [sum, dp_sum]: &mut [[S::F32; 2]; 2],
    ) {
        let (ops, lanes) = (self.simd.f32(), Self::LANES);
        let mut shifted = [ops.zero(); N];
        stages! { i in N => shifted[i] = ops.sub(ops.load(&scores[i * lanes..]), self.max[i % 2]); }
        let weights = math::exp(self.simd, shifted);
        stages! { i in N =>
            sum[i % 2] = ops.add(sum[i % 2], weights[i]);
            dp_sum[i % 2] = ops.mul_add(weights[i], ops.load(&dp[i * lanes..]), dp_sum[i % 2]);
            ops.store(weights[i], &mut scores[i * lanes..]);
        }
    }

    /// Turns the exponentials into weights, and dP into dS, the gradient of the scores.
    #[inline(always)]
    pub fn differentiate(&self, exponentials: &mut [f32], dp: &mut [f32]) {
        let (simd, ops, lanes) = (self.simd, self.simd.f32(), Self::LANES);
        let (mut share, mut mean) = (self.sum, self.dp_sum);
        stages! { i in 2 =>
            share[i] = ops.select(ops.one(), self.sum[i], ops.eq(self.sum[i], ops.zero()));
            share[i] = ops.reciprocal(share[i]);
            mean[i] = ops.mul(self.dp_sum[i], share[i]);
        }
        let keys = exponentials.chunks_exact_mut(2 * lanes).zip(dp.chunks_exact_mut(2 * lanes));
        for (weights, dp) in keys {
            for i in 0..2 {
                let (weights, dp) = (&mut weights[i * lanes..], &mut dp[i * lanes..]);
                let weight = math::flushed(simd, ops.mul(ops.load(weights), share[i]));
                let grad = math::flushed(simd, ops.mul(weight, ops.sub(ops.load(dp), mean[i])));
                ops.store(weight, weights);
                ops.store(grad, dp);
            }
        }
    }
}
