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

/// The intrinsic for this is not stable.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: it touches only its registers.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.16b",
            inout(vreg) sums,
            in(vreg) a,
            in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}
