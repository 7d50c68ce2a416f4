//! Functions that rten-vecmath lacks, or has only to an absolute error. Most work in float64 on one
//! lane at a time, without branches, so that the compiler vectorises them.

use std::f32::consts::{FRAC_2_SQRT_PI, SQRT_2};
use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, LOG2_E};

use rten_simd::ops::{BitOps, FloatOps, MaskOps, NumOps};

use super::math::{lanewise, with_sign_of};
use super::simd::Simd;
use super::{gelu, pow};

/// The logarithm, in a base whose own logarithm of 2 is `of_two`. It is exact where it can be.
#[inline(always)]
pub fn log(x: f32, of_two: f64) -> f32 {
    let magnitude = (pow::log2(x.abs()) * of_two) as f32;
    if x < 0.0 { f32::NAN } else { magnitude }
}

#[inline(always)]
pub fn expm1(x: f32) -> f32 {
    let x = f64::from(x);
    let near = x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0))));
    let far = pow::exp2(x * LOG2_E) - 1.0;
    (if x.abs() < 0.02 { near } else { far }) as f32
}

#[inline(always)]
pub fn erf<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    /// The Taylor series in -x^2 divides its terms by these, which are n! (2n + 1).
    const DIVISORS: [f32; 11] =
        [1.0, 3.0, 10.0, 42.0, 216.0, 1320.0, 9360.0, 75600.0, 685440.0, 6894720.0, 76204800.0];

    let ops = simd.f32();
    let (step, mut series) = (ops.neg(ops.mul(x, x)), ops.zero());
    for divisor in DIVISORS.into_iter().rev() {
        series = ops.mul_add(series, step, ops.splat(FRAC_2_SQRT_PI / divisor));
    }
    let [_, [ratio], [bell]] = gelu::tail(simd, [ops.mul(x, ops.splat(SQRT_2))]);
    let far = with_sign_of(simd, ops.mul_add(ops.mul(ratio, bell), ops.splat(-2.0), ops.one()), x);
    ops.select(far, ops.mul(x, series), ops.ge(ops.abs(x), ops.one()))
}

/// The sine, or with `COSINE` the cosine.
#[inline(always)]
pub fn sinusoid<S: Simd, const COSINE: bool>(simd: S, x: S::F32) -> S::F32 {
    /// Below this, the count of quadrants is short enough for [`reduced`] to be exact.
    const LARGE: f32 = 1e6;

    let ops = simd.f32();
    let y = lanewise(
        simd,
        x,
        #[inline(always)]
        |x| reduced(x, COSINE.into()),
    );
    let large = ops.ge(ops.abs(x), ops.splat(LARGE));
    if !simd.m32().any(large) {
        return y;
    }
    ops.select(lanewise(simd, x, if COSINE { f32::cos } else { f32::sin }), y, large)
}

/// The sine of `x` plus some `quadrants`, by Cody and Waite's reduction.
#[inline(always)]
fn reduced(x: f32, quadrants: u64) -> f32 {
    /// Pi / 2 in two parts. The first has 33 bits, and the second includes what float64 drops.
    const HIGH: f64 = f64::from_bits(FRAC_PI_2.to_bits() & !0xf_ffff);
    const LOW: f64 = (FRAC_PI_2 - HIGH) + 6.123233995736766e-17;
    /// Adding this rounds to an integer, and leaves that in the low bits.
    const ROUNDER: f64 = (3u64 << 51) as f64;

    let rounded = f64::from(x) * FRAC_2_PI + ROUNDER;
    let (count, quadrant) = (rounded - ROUNDER, rounded.to_bits().wrapping_add(quadrants));
    let rest = (f64::from(x) - count * HIGH) - count * LOW;
    let (mut sine, mut cosine) = (1.0, 1.0);
    for n in [10.0, 8.0, 6.0, 4.0, 2.0] {
        sine = 1.0 - sine * (rest * rest * (1.0 / (n * (n + 1.0))));
        cosine = 1.0 - cosine * (rest * rest * (1.0 / (n * (n - 1.0))));
    }
    let magnitude = if quadrant & 1 == 0 { rest * sine } else { cosine };
    f64::from_bits(magnitude.to_bits() ^ (quadrant & 2) << 62) as f32
}
