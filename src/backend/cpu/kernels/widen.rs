//! Conversions between float32 and the 16-bit floats. Widening is exact; narrowing rounds to the
//! nearest, and ties to even. NaN stays NaN.

use bytemuck::Pod;
use half::{bf16, f16};
use rten_simd::Simd as _;
use rten_simd::ops::{BitOps, Extend, IntOps, NarrowSaturate, NumOps};

use super::simd::Simd;

/// A type that floats are stored in.
pub(super) trait Float: Pod + Send + Sync {
    /// One vector, as float32.
    ///
    /// # Safety
    /// `S::TRAITS.lanes` values must be readable at `from`.
    unsafe fn load<S: Simd>(simd: S, from: *const Self) -> S::F32;

    /// Two adjacent vectors, as float32.
    ///
    /// # Safety
    /// Twice `S::TRAITS.lanes` values must be readable at `from`.
    #[inline(always)]
    unsafe fn load_pair<S: Simd>(simd: S, from: *const Self) -> [S::F32; 2] {
        // SAFETY: the caller's promise.
        unsafe { [Self::load(simd, from), Self::load(simd, from.add(S::TRAITS.lanes))] }
    }

    /// Stores two adjacent vectors.
    ///
    /// # Safety
    /// Twice `S::TRAITS.lanes` values must be writable at `to`.
    unsafe fn store_pair<S: Simd>(simd: S, pair: [S::F32; 2], to: *mut Self);
}

/// Converts `from` into `to`, which is as long. It is a call, and needs no [`Simd::enter`].
#[inline(always)]
pub(super) fn convert<S: Simd, A: Float, B: Float>(simd: S, from: &[A], to: &mut [B]) {
    simd.enter(
        #[inline(always)]
        move || {
            assert_eq!(from.len(), to.len());
            let step = 2 * S::TRAITS.lanes;
            let (whole, rest) = (from.len() / step * step, from.len() % step);
            for at in (0..whole).step_by(step) {
                // SAFETY: both slices have `step` values from `at`.
                unsafe {
                    let pair = A::load_pair(simd, from.as_ptr().add(at));
                    B::store_pair(simd, pair, to.as_mut_ptr().add(at));
                }
            }
            if rest > 0 {
                let (mut last, mut converted) = ([A::zeroed(); 32], [B::zeroed(); 32]);
                last[..step][..rest].copy_from_slice(&from[whole..]);
                // SAFETY: both arrays have `step` values, as the slicing above has shown.
                unsafe {
                    B::store_pair(simd, A::load_pair(simd, last.as_ptr()), converted.as_mut_ptr());
                }
                to[whole..].copy_from_slice(&converted[..rest]);
            }
        },
    );
}

impl Float for f32 {
    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, from: *const Self) -> S::F32 {
        // SAFETY: the caller's promise.
        unsafe { simd.f32().load_ptr(from) }
    }

    #[inline(always)]
    unsafe fn store_pair<S: Simd>(simd: S, [low, high]: [S::F32; 2], to: *mut Self) {
        // SAFETY: the caller's promise.
        unsafe {
            simd.f32().store_ptr(low, to);
            simd.f32().store_ptr(high, to.add(S::TRAITS.lanes));
        }
    }
}

impl Float for f16 {
    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, from: *const Self) -> S::F32 {
        // SAFETY: the caller's promise.
        simd.f16().extend_low(unsafe { simd.load_low_half(from.cast()) }.reinterpret_cast())
    }

    #[inline(always)]
    unsafe fn store_pair<S: Simd>(simd: S, [low, high]: [S::F32; 2], to: *mut Self) {
        // SAFETY: the caller's promise; a vector holds twice as many halves as floats.
        unsafe { simd.f16().store_ptr(simd.f32().narrow_saturate(low, high), to.cast()) }
    }
}

impl Float for bf16 {
    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, from: *const Self) -> S::F32 {
        // SAFETY: the caller's promise.
        let bits = simd.i16().extend_low(unsafe { simd.load_low_half(from.cast()) });
        simd.i32().shift_left::<16>(bits).reinterpret_cast()
    }

    #[inline(always)]
    unsafe fn store_pair<S: Simd>(simd: S, [low, high]: [S::F32; 2], to: *mut Self) {
        let bits = simd.i32().narrow_saturate(upper_half(simd, low), upper_half(simd, high));
        // SAFETY: the caller's promise; a vector holds twice as many halves as floats.
        unsafe { simd.i16().store_ptr(bits, to.cast()) }
    }
}

/// The upper 16 bits of each float after rounding, with their sign extended.
#[inline(always)]
fn upper_half<S: Simd>(simd: S, x: S::F32) -> S::I32 {
    let (ops, bits) = (simd.i32(), x.reinterpret_cast());
    let odd = ops.and(ops.shift_right::<16>(bits), ops.one());
    let rounded = ops.add(bits, ops.add(odd, ops.splat(0x7fff)));
    // Rounding could turn a NaN into an infinity or a zero.
    let quiet = ops.or(bits, ops.splat(1 << 22));
    ops.shift_right::<16>(ops.select(rounded, quiet, simd.f32().eq(x, x)))
}

/// The one load that the vector interface lacks.
pub(super) trait HalfLoad: rten_simd::Isa {
    /// A vector whose low half is at `from`. Its high half is unspecified.
    ///
    /// # Safety
    /// Half a vector must be readable at `from`.
    #[inline(always)]
    unsafe fn load_low_half(self, from: *const i16) -> Self::I16 {
        // SAFETY: the caller's promise: the sets that use this have vectors of 16 bytes.
        let low = unsafe { from.cast::<u64>().read_unaligned() };
        self.i16().load(&bytemuck::cast::<_, [i16; 8]>([low, 0]))
    }
}

impl HalfLoad for rten_simd::isa::GenericIsa {}

#[cfg(target_arch = "aarch64")]
impl HalfLoad for rten_simd::isa::ArmNeonIsa {}

#[cfg(target_arch = "x86_64")]
impl HalfLoad for rten_simd::isa::Avx2Isa {
    #[inline(always)]
    unsafe fn load_low_half(self, from: *const i16) -> Self::I16 {
        use std::arch::x86_64::{_mm_loadu_si128, _mm256_castsi128_si256};
        // SAFETY: the caller's promise, and `self` shows that the CPU has AVX2.
        unsafe { _mm256_castsi128_si256(_mm_loadu_si128(from.cast())) }.into()
    }
}

#[cfg(target_arch = "x86_64")]
impl HalfLoad for rten_simd::isa::Avx512Isa {
    #[inline(always)]
    unsafe fn load_low_half(self, from: *const i16) -> Self::I16 {
        use std::arch::x86_64::{_mm256_loadu_si256, _mm512_castsi256_si512};
        // SAFETY: the caller's promise, and `self` shows that the CPU has AVX-512.
        unsafe { _mm512_castsi256_si512(_mm256_loadu_si256(from.cast())) }.into()
    }
}
