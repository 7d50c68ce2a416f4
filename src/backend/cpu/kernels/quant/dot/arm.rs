//! Arm multiplies signed bytes by signed ones.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use rten_simd::isa::ArmNeonIsa;

use super::{Dot, Ints};

impl Dot for ArmNeonIsa {
    type Simd = Self;
    const SIDE_BY_SIDE: usize = 2;
    const SIGNED: bool = true;
    const NARROW: bool = false;

    #[inline(always)]
    fn simd(self) -> Self {
        self
    }

    #[inline(always)]
    fn step(self, _: usize, sums: Ints<Self>, quants: Ints<Self>, x: Ints<Self>) -> Ints<Self> {
        // SAFETY: `self` shows that the CPU has NEON.
        unsafe {
            let (quants, x) = (vreinterpretq_s8_s32(quants), vreinterpretq_s8_s32(x));
            let low = vmull_s8(vget_low_s8(quants), vget_low_s8(x));
            vpadalq_s16(sums, vpaddq_s16(low, vmull_high_s8(quants, x)))
        }
    }
}

#[derive(Clone, Copy)]
pub struct Dotprod(ArmNeonIsa);

impl Dotprod {
    pub fn new(simd: ArmNeonIsa) -> Option<Self> {
        is_aarch64_feature_detected!("dotprod").then_some(Self(simd))
    }
}

impl Dot for Dotprod {
    type Simd = ArmNeonIsa;
    const SIDE_BY_SIDE: usize = 2;
    const SIGNED: bool = true;
    const NARROW: bool = false;

    #[inline(always)]
    fn simd(self) -> ArmNeonIsa {
        self.0
    }

    #[inline(always)]
    fn enter(self, body: impl FnOnce()) {
        #[inline(never)]
        #[target_feature(enable = "dotprod")]
        fn with_features(body: impl FnOnce()) {
            body();
        }
        // SAFETY: `self` exists only if the feature was detected.
        unsafe { with_features(body) }
    }

    #[inline(always)]
    fn step(self, _: usize, sums: Ints<Self>, quants: Ints<Self>, x: Ints<Self>) -> Ints<Self> {
        // SAFETY: `self` shows that the CPU has the instruction.
        unsafe { sdot(sums, quants, x) }
    }
}

/// Multiplies two rows of eight bytes by two columns, and so does twice the work of [`Dotprod`].
#[derive(Clone, Copy)]
pub struct I8mm(Dotprod);

impl I8mm {
    pub fn new(dot: Dotprod) -> Option<Self> {
        is_aarch64_feature_detected!("i8mm").then_some(Self(dot))
    }
}

impl Dot for I8mm {
    type Simd = ArmNeonIsa;
    const SIDE_BY_SIDE: usize = 2;
    const SIGNED: bool = true;
    const NARROW: bool = false;
    const PAIRS: bool = true;

    #[inline(always)]
    fn simd(self) -> ArmNeonIsa {
        self.0.0
    }

    #[inline(always)]
    fn enter(self, body: impl FnOnce()) {
        #[inline(never)]
        #[target_feature(enable = "dotprod,i8mm")]
        fn with_features(body: impl FnOnce()) {
            body();
        }
        // SAFETY: `self` exists only if the features were detected.
        unsafe { with_features(body) }
    }

    #[inline(always)]
    fn step(self, bits: usize, sums: Ints<Self>, quants: Ints<Self>, x: Ints<Self>) -> Ints<Self> {
        self.0.step(bits, sums, quants, x)
    }

    #[inline(always)]
    fn step_pair(
        self,
        sums: [Ints<Self>; 2],
        w: [Ints<Self>; 4],
        x: [[i32; 4]; 2],
    ) -> [Ints<Self>; 2] {
        // SAFETY: `self` shows that the CPU has these instructions, and each load is of one array.
        unsafe {
            let [first, second] = swap_halves([vld1q_s32(x[0].as_ptr()), vld1q_s32(x[1].as_ptr())]);
            let [mut left, mut right] = swap_halves(sums);
            for (x, a, b) in [(first, w[0], w[1]), (second, w[2], w[3])] {
                (left, right) =
                    (smmla(left, x, vzip1q_s32(a, b)), smmla(right, x, vzip2q_s32(a, b)));
            }
            swap_halves([left, right])
        }
    }
}

/// The low halves of both, and the high halves.
#[inline]
#[target_feature(enable = "neon")]
fn swap_halves([a, b]: [int32x4_t; 2]) -> [int32x4_t; 2] {
    [
        vcombine_s32(vget_low_s32(a), vget_low_s32(b)),
        vcombine_s32(vget_high_s32(a), vget_high_s32(b)),
    ]
}

/// The intrinsics for these are not stable.
macro_rules! instruction {
    ($name:ident, $feature:literal) => {
        #[inline]
        #[target_feature(enable = $feature)]
        fn $name(mut sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
            // SAFETY: it touches only its registers.
            unsafe {
                asm!(
                    concat!(stringify!($name), " {:v}.4s, {:v}.16b, {:v}.16b"),
                    inout(vreg) sums,
                    in(vreg) a,
                    in(vreg) b,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            sums
        }
    };
}

instruction!(sdot, "dotprod");
instruction!(smmla, "i8mm");
