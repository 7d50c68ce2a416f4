//! Transposes of small squares, which the portable vector interface lacks. Strides count values.

use rten_simd::ops::{BitOps, Interleave};

use super::simd::Simd;

/// The most 16-bit values in a vector.
pub const MAX_HALVES: usize = 32;

/// # Safety
/// Both 8x8 squares must be in bounds and apart, and the CPU must have AVX.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub unsafe fn eight(from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
    use std::arch::x86_64::*;
    // SAFETY: the caller's promise.
    unsafe {
        for column in [0, 4] {
            // Loading rows i and i + 4 into one register spares the slow shuffles across halves.
            let mut rows = [_mm256_setzero_ps(); 4];
            for (i, row) in rows.iter_mut().enumerate() {
                let low = from.add(i * from_stride + column);
                *row = _mm256_loadu2_m128(low.add(4 * from_stride), low);
            }
            let [a, b, c, d] = rows;
            let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
            let columns = [
                _mm256_shuffle_ps::<0x44>(ab_low, cd_low),
                _mm256_shuffle_ps::<0xee>(ab_low, cd_low),
                _mm256_shuffle_ps::<0x44>(ab_high, cd_high),
                _mm256_shuffle_ps::<0xee>(ab_high, cd_high),
            ];
            for (i, values) in columns.into_iter().enumerate() {
                _mm256_storeu_ps(to.add((column + i) * to_stride), values);
            }
        }
    }
}

/// Whole rows in and out, so that the compiler finds the shuffles of SSE or NEON itself.
///
/// # Safety
/// Both 4x4 squares must be in bounds and apart.
#[inline(always)]
pub unsafe fn four(from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        let rows = [0, 1, 2, 3].map(|i| from.add(i * from_stride).cast::<[f32; 4]>().read());
        for i in 0..4 {
            let column = rows.map(|row| row[i]);
            to.add(i * to_stride).cast::<[f32; 4]>().write(column);
        }
    }
}

/// A square of 16-bit values, one vector wide. It is a call, and needs no [`Simd::enter`].
///
/// # Safety
/// Both squares must be in bounds and apart.
#[inline(always)]
pub unsafe fn halves<S: Simd>(
    simd: S,
    from: *const i16,
    from_stride: usize,
    to: *mut i16,
    to_stride: usize,
) {
    simd.enter(
        #[inline(always)]
        move || {
            let (ops, half) = (simd.i16(), S::TRAITS.lanes);
            let mut rows = [ops.zero(); MAX_HALVES];
            for (i, row) in rows[..2 * half].iter_mut().enumerate() {
                // SAFETY: the caller's promise.
                *row = unsafe { ops.load_ptr(from.add(i * from_stride)) };
            }
            // Each round moves one bit of a value's row into its column, and one the other way.
            for _ in 0..(2 * half).ilog2() {
                let before = rows;
                for i in 0..half {
                    rows[2 * i] = ops.interleave_low(before[i], before[half + i]);
                    rows[2 * i + 1] = ops.interleave_high(before[i], before[half + i]);
                }
            }
            for (i, &row) in rows[..2 * half].iter().enumerate() {
                // SAFETY: the caller's promise.
                unsafe { ops.store_ptr(row, to.add(i * to_stride)) };
            }
        },
    );
}

/// The sum of the lanes of each vector. Turning four at once takes half the shuffles.
///
/// # Safety
/// The CPU must have AVX, and a vector 8 or 16 lanes.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub unsafe fn totals<S: rten_simd::Isa>(vectors: [S::F32; 4]) -> [f32; 4] {
    use std::arch::x86_64::*;

    use rten_simd::Simd as _;
    // SAFETY: the caller's promise.
    unsafe {
        let mut eights = [_mm256_setzero_ps(); 4];
        for (eight, vector) in eights.iter_mut().zip(vectors) {
            let lanes = vector.to_array();
            let (low, high) = lanes.as_ref().split_at(8);
            *eight = _mm256_loadu_ps(low.as_ptr());
            if !high.is_empty() {
                *eight = _mm256_add_ps(*eight, _mm256_loadu_ps(high.as_ptr()));
            }
        }
        let [a, b, c, d] = eights;
        let ab = _mm256_add_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
        let cd = _mm256_add_ps(_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
        let all =
            _mm256_add_ps(_mm256_shuffle_ps::<0x44>(ab, cd), _mm256_shuffle_ps::<0xee>(ab, cd));
        bytemuck::cast(_mm_add_ps(_mm256_castps256_ps128(all), _mm256_extractf128_ps::<1>(all)))
    }
}
