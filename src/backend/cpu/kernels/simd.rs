//! The instruction sets: what the kernels need to know of each, and the choice at run time.

#[cfg(target_arch = "aarch64")]
use rten_simd::isa::ArmNeonIsa;
use rten_simd::isa::GenericIsa;
#[cfg(target_arch = "x86_64")]
use rten_simd::isa::{Avx2Isa, Avx512Isa};
use rten_simd::ops::{BitOps, NumOps};

use super::transpose;

use super::widen::HalfLoad;

/// An instruction set that this CPU is known to have: a value exists only after detection.
#[derive(Clone, Copy)]
pub enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512Isa),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2Isa),
    #[cfg(target_arch = "aarch64")]
    Neon(ArmNeonIsa),
    Portable(GenericIsa),
}

/// Evaluates `$body` with `$simd` bound to the [`Simd`] that `$isa` stands for.
macro_rules! with_simd {
    ($isa:expr, $simd:ident => $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::backend::cpu::Isa::Avx512($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::backend::cpu::Isa::Avx2($simd) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::backend::cpu::Isa::Neon($simd) => $body,
            $crate::backend::cpu::Isa::Portable($simd) => $body,
        }
    };
}
pub(super) use with_simd;

impl Isa {
    /// Those that this CPU has, the fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        let candidates = [
            #[cfg(target_arch = "x86_64")]
            Avx512Isa::new().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            Avx2Isa::new().map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            ArmNeonIsa::new().map(Self::Neon),
            Some(Self::Portable(GenericIsa::new())),
        ];
        candidates.into_iter().flatten()
    }

    pub fn name(self) -> &'static str {
        self.traits().name
    }

    /// Whether it is AVX-512, and the CPU also multiplies pairs of bfloat16.
    pub fn has_bfloat16(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => is_x86_feature_detected!("avx512bf16"),
            _ => false,
        }
    }

    pub(super) fn traits(self) -> Traits {
        fn of<S: Simd>(_: S) -> Traits {
            S::TRAITS
        }
        with_simd!(self, simd => of(simd))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Traits {
    name: &'static str,
    /// The f32 values in a vector.
    pub lanes: usize,
    /// The GEMM's largest tile, which has to fit the registers: its rows, and its width in panels.
    /// From 4 to 6 rows, of one panel or two; only the variants for it are compiled.
    pub tile: (usize, usize),
}

pub(super) trait Simd: rten_simd::Isa + HalfLoad + Send + Sync {
    const TRAITS: Traits;

    /// Runs `body` as a function of its own, compiled for this instruction set. The closure, and
    /// all that it calls, must be `#[inline(always)]`, or it is compiled for the baseline.
    #[inline(never)]
    fn enter(self, body: impl FnOnce()) {
        body();
    }

    /// The sum of the lanes of each vector.
    #[inline(always)]
    fn totals(self, [a, b, c, d]: [Self::F32; 4]) -> [f32; 4] {
        let ops = self.f32();
        [ops.sum(a), ops.sum(b), ops.sum(c), ops.sum(d)]
    }

    /// Reads four values from the address that `of` gives for each lane, a value to each vector.
    ///
    /// # Safety
    /// They must be in bounds.
    #[inline(always)]
    unsafe fn load_transposed(self, of: impl Fn(usize) -> *const f32) -> [Self::F32; 4] {
        // SAFETY: the caller's promise.
        let rows = [0, 1, 2, 3].map(|lane| unsafe { of(lane).cast::<[f32; 4]>().read() });
        [0, 1, 2, 3].map(|i| self.f32().load(&rows.map(|row| row[i])))
    }

    /// The side of the square that [`transpose`](Self::transpose) handles.
    const SQUARE: usize = 4;

    /// Copies a square so that its rows become columns. The strides count values.
    ///
    /// # Safety
    /// Both squares must be in bounds, and apart.
    #[inline(always)]
    unsafe fn transpose(
        self,
        from: *const f32,
        from_stride: usize,
        to: *mut f32,
        to_stride: usize,
    ) {
        // SAFETY: the caller's promise.
        unsafe { transpose::four(from, from_stride, to, to_stride) }
    }
}

#[cfg(target_arch = "x86_64")]
macro_rules! x86_simd {
    ($isa:ty, $features:literal, $transpose:ident, $traits:expr) => {
        impl Simd for $isa {
            const TRAITS: Traits = $traits;
            const SQUARE: usize = 8;

            #[inline(always)]
            fn enter(self, body: impl FnOnce()) {
                #[inline(never)]
                #[target_feature(enable = $features)]
                fn with_features(body: impl FnOnce()) {
                    body();
                }
                // SAFETY: `self` exists only if these features were detected.
                unsafe { with_features(body) }
            }

            #[inline(always)]
            fn totals(self, vectors: [Self::F32; 4]) -> [f32; 4] {
                // SAFETY: `self` shows that the CPU has AVX.
                unsafe { transpose::totals::<Self>(vectors) }
            }

            #[inline(always)]
            unsafe fn load_transposed(self, of: impl Fn(usize) -> *const f32) -> [Self::F32; 4] {
                // SAFETY: the caller's promise, `self` shows that the CPU has these instructions,
                // and a vector is its register.
                unsafe { std::mem::transmute(transpose::$transpose(of)) }
            }

            #[inline(always)]
            unsafe fn transpose(self, from: *const f32, stride: usize, to: *mut f32, step: usize) {
                // SAFETY: the caller's promise, and `self` shows that the CPU has AVX.
                unsafe { transpose::eight(from, stride, to, step) }
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
x86_simd!(
    Avx512Isa,
    "avx512f,avx512vl,avx512bw,avx512dq,f16c",
    transpose_sixteen,
    Traits { name: "avx512", lanes: 16, tile: (6, 2) }
);

#[cfg(target_arch = "x86_64")]
x86_simd!(
    Avx2Isa,
    "avx2,fma,f16c",
    transpose_eight,
    Traits { name: "avx2", lanes: 8, tile: (6, 1) }
);

#[cfg(target_arch = "aarch64")]
impl Simd for ArmNeonIsa {
    const TRAITS: Traits = Traits { name: "neon", lanes: 4, tile: (4, 2) };
}

impl Simd for GenericIsa {
    const TRAITS: Traits = Traits { name: "portable", lanes: 4, tile: (4, 1) };
}

macro_rules! prefetch {
    ($(#[$doc:meta])* $name:ident, $x86:ident, $arm:literal) => {
        $(#[$doc])*
        #[inline(always)]
        pub fn $name(address: *const f32) {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: a prefetch never faults.
            unsafe {
                use std::arch::x86_64::{_mm_prefetch, $x86};
                _mm_prefetch::<$x86>(address.cast());
            }
            #[cfg(target_arch = "aarch64")]
            // SAFETY: a prefetch never faults.
            unsafe {
                std::arch::asm!($arm, in(reg) address, options(nostack, readonly, preserves_flags));
            }
            let _ = address;
        }
    };
}

prefetch! {
    /// Asks for the cache line at `address` in the second-level cache. Any address is allowed.
    prefetch, _MM_HINT_T1, "prfm pldl2keep, [{}]"
}

prefetch! {
    /// The same in the first-level cache.
    prefetch_near, _MM_HINT_T0, "prfm pldl1keep, [{}]"
}
