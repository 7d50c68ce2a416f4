//! C's `powf`, without branches, so that the compiler vectorises it.
//!
//! It is `2^(y log2 x)` in float64. The power magnifies the logarithm's error up to 150 times,
//! which float32 could not absorb; here the result is within an ulp, and exact where it can be.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::Isa;
use super::elementwise::{map_one, map_two};
use super::overflow::Outcome;

/// From here up to twice this, floats are the integers, counted by their low bits.
const INTEGERS: f64 = (1u64 << 52) as f64;

pub(super) fn each(isa: Isa, operands: [&[u8]; 2], out: &mut [u8]) -> Outcome {
    map_two(
        isa,
        operands,
        out,
        #[inline(always)]
        |x, y| (pow(x, y), false),
    )
}

/// [`each`] for exponents that are all equal, of which the usual ones have short cuts.
pub fn uniform(isa: Isa, operands: [&[u8]; 2], out: &mut [u8]) -> Outcome {
    let [x, y] = operands;
    match bytemuck::cast_slice::<_, f32>(y) {
        [2.0, ..] => map_one(isa, x, out, |x: f32| (x * x, false)),
        [3.0, ..] => map_one(isa, x, out, |x: f32| (x * x * x, false)),
        [-1.0, ..] => map_one(isa, x, out, |x: f32| (1.0 / x, false)),
        [0.5, ..] => map_one(isa, x, out, |x| (root(x), false)),
        [-0.5, ..] => map_one(isa, x, out, |x| (1.0 / root(x), false)),
        _ => each(isa, operands, out),
    }
}

/// Unlike a square root, the power takes -0 and -inf as positive.
#[inline(always)]
fn root(x: f32) -> f32 {
    (if x == f32::NEG_INFINITY { f32::INFINITY } else { x + 0.0 }).sqrt()
}

#[inline(always)]
fn pow(x: f32, y: f32) -> f32 {
    let magnitude = exp2(f64::from(y) * log2(x.abs())) as f32;
    let integer = y.trunc() == y;
    let odd = integer & ((y * 0.5).trunc() != y * 0.5) & (y.abs() >= 1.0);
    let signed = if odd { magnitude.copysign(x) } else { magnitude };
    let one = (x == 1.0) | (y == 0.0) | ((x == -1.0) & y.is_infinite());
    let complex = (x < 0.0) & x.is_finite() & !integer;
    let real = if complex { f32::NAN } else { signed };
    if one { 1.0 } else { real }
}

/// For x that is not negative, with a relative error of 6e-11.
#[inline(always)]
pub(super) fn log2(x: f32) -> f64 {
    // x is 2^exponent times a mantissa that is within a factor of sqrt 2 of 1.
    let (bits, one) = (f64::from(x).to_bits(), 1f64.to_bits());
    let field = bits.wrapping_add(one - FRAC_1_SQRT_2.to_bits()) >> 52;
    let exponent = f64::from_bits(INTEGERS.to_bits() | field) - (INTEGERS + 1023.0);
    let mantissa = f64::from_bits(bits.wrapping_add(one).wrapping_sub(field << 52));

    // ln m = 2 atanh s.
    let s = (mantissa - 1.0) / (mantissa + 1.0);
    let mut series = 1.0 / 11.0;
    for odd in [9.0, 7.0, 5.0, 3.0, 1.0] {
        series = series * (s * s) + 1.0 / odd;
    }
    // Zero has an exponent of -1023, which a small power would bring back into range.
    let finite = if x == 0.0 { f64::NEG_INFINITY } else { exponent + 2.0 * LOG2_E * s * series };
    if x.is_finite() { finite } else { f64::from(x) }
}

/// With a relative error of 3e-10, wherever float32 can hold the result.
#[inline(always)]
pub(super) fn exp2(t: f64) -> f64 {
    let t = t.clamp(-200.0, 200.0);
    let rounded = t + (INTEGERS + 1023.0);
    let rest = (t - (rounded - (INTEGERS + 1023.0))) * LN_2;
    let mut series = 1.0 / 40320.0;
    for factorial in [5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
        series = series * rest + 1.0 / factorial;
    }
    series * f64::from_bits(rounded.to_bits() << 52)
}
