//! Elementwise functions on vectors. Lone ops and the GEMM's epilogue both come here, so that
//! fusing an op changes no bit. A lane's result never depends on the other lanes.

use std::f32::consts::LOG2_E;
use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, LOG10_2};

use rten_simd::ops::{BitOps, FloatOps, IntOps, NumOps};
use rten_simd::{Simd as _, SimdUnaryOp};
use rten_vecmath::{Ln, Ln1p, Softplus, Tanh};

use super::activation_grad::{self, Gate};
use super::simd::Simd;
use super::{gelu, special};
use crate::graph::{Binary, Unary};

/// Adding this rounds t to an integer, and leaves the exponent field of 2^that in the low bits.
pub const ROUNDER: f32 = (3 << 22) as f32 + 127.0;

/// Anything from half of this up is a normal float.
pub const TINY: f32 = 2.0 * f32::MIN_POSITIVE;

/// Runs each statement on all `$count` vectors before the next, so that their latencies overlap.
macro_rules! stages {
    ($i:ident in $count:expr => $($stage:expr;)*) => { $(for $i in 0..$count { $stage })* };
}
pub(super) use stages;

/// Applies `op` to an even number of vectors. It is a call, so give it as many as there are.
#[inline(always)]
pub(super) fn unary<S: Simd>(simd: S, op: Unary, vectors: &mut [S::F32]) {
    macro_rules! each {
        ($x:ident => $y:expr) => {
            simd.enter(
                #[inline(always)]
                move || {
                    for pair in vectors.as_chunks_mut::<2>().0 {
                        for vector in pair {
                            let $x = *vector;
                            *vector = $y;
                        }
                    }
                },
            )
        };
    }
    macro_rules! each_lane {
        ($x:ident => $y:expr) => {
            each!(vector => lanewise(simd, vector, #[inline(always)] |$x: f32| $y))
        };
    }
    // For functions that work in stages.
    macro_rules! in_fours {
        ($some:ident => $replace:expr) => {
            simd.enter(
                #[inline(always)]
                move || {
                    let (fours, rest) = vectors.as_chunks_mut::<4>();
                    for $some in fours {
                        $replace;
                    }
                    if let Some($some) = rest.first_chunk_mut::<2>() {
                        $replace;
                    }
                },
            )
        };
    }
    match op {
        Unary::Neg => each!(x => simd.f32().neg(x)),
        Unary::Abs => each!(x => simd.f32().abs(x)),
        Unary::Exp => in_fours!(x => *x = full_exp(simd, *x)),
        Unary::Log => each!(x => Ln {}.eval(simd, x)),
        Unary::Log2 => each_lane!(x => special::log(x, 1.0)),
        Unary::Log10 => each_lane!(x => special::log(x, LOG10_2)),
        Unary::Log1p => each!(x => with_sign_of(simd, Ln1p {}.eval(simd, x), x)),
        Unary::Expm1 => each_lane!(x => special::expm1(x)),
        Unary::Sin => each!(x => special::sinusoid::<S, false>(simd, x)),
        Unary::Cos => each!(x => special::sinusoid::<S, true>(simd, x)),
        Unary::Atan => each_lane!(x => atan(x)),
        Unary::Erf => each!(x => special::erf(simd, x)),
        Unary::Floor => each_lane!(x => x.floor()),
        Unary::Ceil => each_lane!(x => x.ceil()),
        Unary::Round => each_lane!(x => x.round_ties_even()),
        Unary::Sign => each_lane!(x => f32::from(x > 0.0) - f32::from(x < 0.0)),
        Unary::Sqrt => each!(x => sqrt(simd, x)),
        Unary::Rsqrt => each!(x => simd.f32().div(simd.f32().splat(1.0), sqrt(simd, x))),
        Unary::Tanh => each!(x => with_sign_of(simd, Tanh {}.eval(simd, x), x)),
        Unary::Sigmoid => in_fours!(x => logistic::<S, _, false>(simd, x)),
        Unary::Relu => each!(x => relu(simd, x)),
        Unary::Softplus => each!(x => Softplus {}.eval(simd, x)),
        Unary::Silu => in_fours!(x => logistic::<S, _, true>(simd, x)),
        Unary::Gelu => in_fours!(x => gelu::approximate(simd, x)),
        Unary::GeluErf => in_fours!(x => gelu::exact(simd, x)),
        Unary::SiluGrad => in_fours!(x => Gate::SILU.grads(simd, x)),
        Unary::GeluGrad => in_fours!(x => Gate::GELU.grads(simd, x)),
        Unary::GeluErfGrad => in_fours!(x => activation_grad::gelu_erf(simd, x)),
    }
}

/// `op` must be one of add, sub, mul, div, maximum and minimum.
#[inline(always)]
pub(super) fn binary<S: Simd>(simd: S, op: Binary, a: S::F32, b: S::F32) -> S::F32 {
    let ops = simd.f32();
    // Instruction sets disagree on the maximum of a NaN, and of zeros, but not on comparisons.
    let first_wins = match op {
        Binary::Add => return ops.add(a, b),
        Binary::Sub => return ops.sub(a, b),
        Binary::Mul => return ops.mul(a, b),
        Binary::Div => return ops.div(a, b),
        Binary::Maximum => ops.ge(a, b),
        Binary::Minimum => ops.le(a, b),
        _ => unreachable!("this op has a kernel of its own"),
    };
    ops.select(ops.select(a, b, first_wins), a, ops.eq(a, a))
}

/// The Taylor series of the angle from the nearest multiple of pi / 4, in float64.
#[inline(always)]
fn atan(x: f32) -> f32 {
    let size = f64::from(x.abs());
    let near = if size > 0.4142 { (FRAC_PI_4, size - 1.0, size + 1.0) } else { (0.0, size, 1.0) };
    let (start, rise, run) = if size > 2.4142 { (FRAC_PI_2, -1.0, size) } else { near };
    let (rest, mut series) = (rise / run, 0.0);
    for n in [17.0, 15.0, 13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
        series = 1.0 / n - series * (rest * rest);
    }
    ((start + rest * series) as f32).copysign(x)
}

/// NaN stays NaN.
#[inline(always)]
pub(super) fn relu<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    let ops = simd.f32();
    ops.select(ops.zero(), x, ops.lt(x, ops.zero()))
}

/// `e^x` for x up to 88, within 2 ulp, for softmax. NaN stays NaN. Below -87, and so at -inf, it
/// is exactly 0: a subnormal weight would count for nothing, and slow every product that it is in.
#[inline(always)]
pub(super) fn exp<S: Simd, const N: usize>(simd: S, x: [S::F32; N]) -> [S::F32; N] {
    let (ops, (mut y, rounded)) = (simd.f32(), exp_in_parts(simd, x));
    stages! { i in N =>
        y[i] = ops.mul(y[i], power_of_two(simd, rounded[i]));
        y[i] = ops.select(ops.zero(), y[i], ops.lt(x[i], ops.splat(-87.0)));
    }
    y
}

/// `e^x` for any x. The power of two goes in as two factors, each of which is a normal float.
#[inline(always)]
fn full_exp<S: Simd, const N: usize>(simd: S, mut x: [S::F32; N]) -> [S::F32; N] {
    let ops = simd.f32();
    let (least, most, rounder) = (ops.splat(-104.0), ops.splat(89.0), ops.splat(ROUNDER));
    stages! { i in N =>
        x[i] = ops.select(most, ops.select(least, x[i], ops.lt(x[i], least)), ops.gt(x[i], most));
    }
    let (mut y, rounded) = exp_in_parts(simd, x);
    stages! { i in N => {
        let half = ops.mul_add(ops.sub(rounded[i], rounder), ops.splat(0.5), rounder);
        let rest = ops.add(ops.sub(rounded[i], half), rounder);
        y[i] = ops.mul(ops.mul(y[i], power_of_two(simd, half)), power_of_two(simd, rest));
    }; }
    y
}

/// Replaces x with its sigmoid, or with that times x, which is SiLU.
#[inline(always)]
fn logistic<S: Simd, const N: usize, const TIMES_X: bool>(simd: S, x: &mut [S::F32; N]) {
    let (ops, one, mut negated) = (simd.f32(), simd.f32().splat(1.0), *x);
    stages! { i in N => negated[i] = ops.neg(x[i]); }
    let powers = full_exp(simd, negated);
    stages! { i in N => x[i] = ops.div(if TIMES_X { x[i] } else { one }, ops.add(one, powers[i])); }
}

/// `e^x` as a number near 1, and a power of two for [`power_of_two`].
#[inline(always)]
fn exp_in_parts<S: Simd, const N: usize>(simd: S, x: [S::F32; N]) -> ([S::F32; N], [S::F32; N]) {
    /// ln 2 in two parts, of which the first is short enough for its multiples to be exact.
    const LN_2: [f32; 2] = [2839.0 / 4096.0, 3.1946183e-5];
    /// e^r for |r| <= ln(2) / 2, highest power first.
    const SERIES: [f32; 8] =
        [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

    let ops = simd.f32();
    let (mut rounded, mut whole, mut rest, mut y) = (x, x, x, [ops.splat(SERIES[0]); N]);
    stages! { i in N =>
        rounded[i] = ops.mul_add(x[i], ops.splat(LOG2_E), ops.splat(ROUNDER));
        whole[i] = ops.sub(ops.splat(ROUNDER), rounded[i]);
        rest[i] = ops.mul_add(whole[i], ops.splat(LN_2[0]), x[i]);
        rest[i] = ops.mul_add(whole[i], ops.splat(LN_2[1]), rest[i]);
    }
    for &coefficient in &SERIES[1..] {
        stages! { i in N => y[i] = ops.mul_add(y[i], rest[i], ops.splat(coefficient)); }
    }
    (y, rounded)
}

/// `x`, or 0 where it is below [`TINY`], for values that many products will go on to read.
#[inline(always)]
pub(super) fn flushed<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    let ops = simd.f32();
    ops.select(ops.zero(), x, ops.lt(ops.abs(x), ops.splat(TINY)))
}

/// 2^n, from the sum of n and [`ROUNDER`].
#[inline(always)]
pub(super) fn power_of_two<S: Simd>(simd: S, rounded: S::F32) -> S::F32 {
    simd.i32().shift_left::<23>(rounded.reinterpret_cast()).reinterpret_cast()
}

#[inline(always)]
pub(super) fn sqrt<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    lanewise(simd, x, f32::sqrt)
}

/// For what the vector interface lacks. The compiler vectorises a function without branches.
#[inline(always)]
pub(super) fn lanewise<S: Simd>(simd: S, x: S::F32, function: impl Fn(f32) -> f32) -> S::F32 {
    let mut lanes = x.to_array();
    for i in 0..S::TRAITS.lanes {
        lanes[i] = function(lanes[i]);
    }
    simd.f32().load(lanes.as_ref())
}

/// `y` with the sign of `x`, which the library's odd functions lose at zero.
#[inline(always)]
pub(super) fn with_sign_of<S: Simd>(simd: S, y: S::F32, x: S::F32) -> S::F32 {
    let ops = simd.f32();
    ops.or(ops.abs(y), ops.and(x, ops.splat(-0.0)))
}
