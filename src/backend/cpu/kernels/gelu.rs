//! GELU in its tanh form, on vectors.
//!
//! `x/2 (1 + tanh u)` is `x / (1 + 2^t)` with `t = -2 u log2(e)`, which does not cancel for x < 0.
//! The power is written out here because a general `exp` spends instructions on ranges that
//! cannot occur, and is one long chain, where this keeps several vectors in flight.

use rten_simd::ops::{BitOps, FloatOps, NumOps};

use super::math::{ROUNDER, power_of_two, stages};
use super::simd::Simd;

/// `t = x (LINEAR + CUBIC x^2)`.
const LINEAR: f32 = -2.3022082;
const CUBIC: f32 = -0.10294324;

/// At the lower bound t rounds to 128, so that 2^t is infinite; at the upper, 1 + 2^t is 1.
const BOUNDS: (f32, f32) = (-10.06, 6.0);

/// 2^f for |f| <= 1/2, highest power first: a minimax fit with a relative error of 1.1e-7.
#[allow(clippy::approx_constant)] // The fit is near ln 2, and better for not being it.
const POWER: [f32; 6] = [0.0013264727, 0.009671513, 0.055507336, 0.24022242, 0.693147, 1.0];

/// Applies GELU to an even number of vectors.
#[inline(always)]
pub fn in_place<S: Simd>(simd: S, vectors: &mut [S::F32]) {
    simd.enter(
        #[inline(always)]
        move || {
            let (fours, rest) = vectors.as_chunks_mut::<4>();
            for four in fours {
                together(simd, four);
            }
            if let Some(two) = rest.first_chunk_mut::<2>() {
                together(simd, two);
            }
        },
    );
}

/// Each stage runs on all the vectors before the next starts, so that their latencies overlap.
#[inline(always)]
fn together<S: Simd, const N: usize>(simd: S, vectors: &mut [S::F32; N]) {
    let (ops, x) = (simd.f32(), *vectors);
    let (mut bounded, mut factor, mut rounded, mut fraction) = (x, x, x, x);
    let mut power = [ops.splat(POWER[0]); N];
    stages! { i in N =>
        bounded[i] = ops.clamp(x[i], ops.splat(BOUNDS.0), ops.splat(BOUNDS.1));
        factor[i] = ops.mul(bounded[i], bounded[i]);
        factor[i] = ops.mul_add(factor[i], ops.splat(CUBIC), ops.splat(LINEAR));
        rounded[i] = ops.mul_add(bounded[i], factor[i], ops.splat(ROUNDER));
        fraction[i] = ops.mul_add(bounded[i], factor[i], ops.sub(ops.splat(ROUNDER), rounded[i]));
    }
    for &coefficient in &POWER[1..] {
        stages! { i in N => power[i] = ops.mul_add(power[i], fraction[i], ops.splat(coefficient)); }
    }
    for i in 0..N {
        let scale = power_of_two(simd, rounded[i]);
        // A NaN gets through here, whatever the clamp made of it.
        vectors[i] = ops.div(x[i], ops.mul_add(power[i], scale, ops.one()));
    }
}
