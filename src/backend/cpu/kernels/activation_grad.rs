//! The derivatives of the smooth activations, on vectors. Each is 0 or 1 at an infinity.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

use rten_simd::ops::{BitOps, FloatOps, NumOps};

use super::gelu;
use super::math::{self, stages};
use super::simd::Simd;

/// An activation `x sigmoid(u)`, where `u = x (linear + cubic x^2)`.
#[derive(Clone, Copy)]
pub(super) struct Gate {
    linear: f32,
    cubic: f32,
}

impl Gate {
    pub const SILU: Self = Self { linear: 1.0, cubic: 0.0 };
    pub const GELU: Self =
        Self { linear: SQRT_2 * FRAC_2_SQRT_PI, cubic: 0.044715 * SQRT_2 * FRAC_2_SQRT_PI };

    /// The derivatives at `x` and `-x` add up to 1, and at the negative one nothing overflows.
    #[inline(always)]
    pub fn grads<S: Simd, const N: usize>(self, simd: S, vectors: &mut [S::F32; N]) {
        let (ops, x) = (simd.f32(), *vectors);
        let (mut low, mut square, mut u, mut rise, mut rest) = (x, x, x, x, x);
        stages! { i in N =>
            low[i] = ops.neg(ops.min(ops.abs(x[i]), ops.splat(100.0)));
            square[i] = ops.mul(low[i], low[i]);
            u[i] = ops.mul_add(square[i], ops.splat(self.cubic), ops.splat(self.linear));
            rise[i] = ops.mul_add(square[i], ops.splat(3.0 * self.cubic), ops.splat(self.linear));
            (u[i], rise[i]) = (ops.mul(u[i], low[i]), ops.mul(rise[i], low[i]));
        }
        let odds = math::exp(simd, u);
        stages! { i in N =>
            rest[i] = ops.reciprocal(ops.add(odds[i], ops.one()));
            low[i] = ops.mul(ops.mul(odds[i], rest[i]), ops.mul_add(rise[i], rest[i], ops.one()));
            vectors[i] = mirrored(simd, x[i], low[i]);
        }
    }
}

/// That of the erf form of GELU.
#[inline(always)]
pub(super) fn gelu_erf<S: Simd, const N: usize>(simd: S, x: &mut [S::F32; N]) {
    const DENSITY: f32 = FRAC_1_SQRT_2 * FRAC_2_SQRT_PI / 2.0;
    let (ops, [a, ratio, bell]) = (simd.f32(), gelu::tail(simd, *x));
    for i in 0..N {
        let low = ops.mul(bell[i], ops.mul_add(a[i], ops.splat(-DENSITY), ratio[i]));
        x[i] = mirrored(simd, x[i], low);
    }
}

/// The derivative at `x`, from the one at `-|x|`.
#[inline(always)]
fn mirrored<S: Simd>(simd: S, x: S::F32, low: S::F32) -> S::F32 {
    let ops = simd.f32();
    ops.select(ops.select(ops.sub(ops.one(), low), low, ops.gt(x, ops.zero())), x, ops.eq(x, x))
}
