//! GELU on vectors.
//!
//! The tanh form, `x/2 (1 + tanh u)`, is `x / (1 + 2^t)` with `t = -2 u log2(e)`, which does not
//! cancel for x < 0. The power is written out here because a general `exp` spends instructions on
//! ranges that cannot occur, and is one long chain, where this keeps several vectors in flight.

use rten_simd::ops::{BitOps, FloatOps, NumOps};

use super::math::{self, ROUNDER, power_of_two, stages};
use super::simd::Simd;

/// `t = x (LINEAR + CUBIC x^2)`.
const LINEAR: f32 = -2.3022082;
const CUBIC: f32 = -0.10294324;

/// At the lower bound t rounds to 128, so that 2^t is infinite; at the upper, 1 + 2^t is 1.
const BOUNDS: (f32, f32) = (-10.06, 6.0);

/// 2^f for |f| <= 1/2, highest power first: a minimax fit with a relative error of 1.1e-7.
#[allow(clippy::approx_constant)] // The fit is near ln 2, and better for not being it.
const POWER: [f32; 6] = [0.0013264727, 0.009671513, 0.055507336, 0.24022242, 0.693147, 1.0];

/// The normal distribution's tail beyond a is `e^(-a^2 / 2) P(a / (a + 3)) / (a + 3)`. This is P,
/// highest power first: a Chebyshev fit for a up to 13.3, with a relative error of 1.2e-7.
const TAIL: [f32; 9] = [
    -0.07615222,
    0.18370458,
    -0.04003631,
    -0.08870581,
    -0.26634404,
    0.20785114,
    1.0689934,
    -2.0904794,
    1.5,
];

/// The tanh form.
#[inline(always)]
pub fn approximate<S: Simd, const N: usize>(simd: S, vectors: &mut [S::F32; N]) {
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

/// The erf form. It is built on the tail, because `1 + erf` would lose every digit below x = -5.
#[inline(always)]
pub fn exact<S: Simd, const N: usize>(simd: S, x: &mut [S::F32; N]) {
    let (ops, [a, ratio, bell]) = (simd.f32(), tail(simd, *x));
    for i in 0..N {
        let beyond = ops.mul(ops.mul(a[i], ratio[i]), bell[i]);
        let step = ops.select(ops.one(), ops.zero(), ops.gt(x[i], ops.zero()));
        // A NaN gets through here.
        x[i] = ops.mul_add(x[i], step, ops.neg(beyond));
    }
}

/// `a`, which is `|x|` up to where the tail beyond it is 0, and that tail as two factors, of which
/// the second is `e^(-a^2 / 2)`.
#[inline(always)]
pub fn tail<S: Simd, const N: usize>(simd: S, x: [S::F32; N]) -> [[S::F32; N]; 3] {
    let ops = simd.f32();
    let (mut a, mut inverse, mut share, mut exponent) = (x, x, x, x);
    let mut ratio = [ops.splat(TAIL[0]); N];
    stages! { i in N =>
        a[i] = ops.min(ops.abs(x[i]), ops.splat(14.0));
        inverse[i] = ops.reciprocal(ops.add(a[i], ops.splat(3.0)));
        share[i] = ops.mul(a[i], inverse[i]);
    }
    for &coefficient in &TAIL[1..] {
        stages! { i in N => ratio[i] = ops.mul_add(ratio[i], share[i], ops.splat(coefficient)); }
    }
    for i in 0..N {
        // The exponential would magnify the rounding of a^2, so that is found and taken back out.
        let (a, high) = (a[i], ops.and(a[i], ops.splat(f32::from_bits(!0xfff))));
        let (square, low) = (ops.mul(a, a), ops.sub(a, high));
        let lost = ops.mul_add(low, ops.add(a, high), ops.sub(ops.mul(high, high), square));
        let correction = ops.mul_add(lost, ops.splat(-0.5), ops.one());
        ratio[i] = ops.mul(ops.mul(ratio[i], inverse[i]), correction);
        exponent[i] = ops.mul(square, ops.splat(-0.5));
    }
    [a, ratio, math::exp(simd, exponent)]
}
