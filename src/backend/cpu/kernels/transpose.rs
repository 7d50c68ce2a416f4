//! Transposes of small squares, which the portable vector interface lacks. Strides count values.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use rten_simd::ops::{BitOps, Interleave};

use super::simd::Simd;

/// The most 16-bit values in a vector.
pub const MAX_HALVES: usize = 32;

/// # Safety
/// Both 8x8 squares must be in bounds and apart, and the CPU must have AVX.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub unsafe fn eight(from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        for column in [0, 4] {
            let columns = transpose_eight(
                #[inline(always)]
                |row| from.add(row * from_stride + column),
            );
            for (i, values) in columns.into_iter().enumerate() {
                _mm256_storeu_ps(to.add((column + i) * to_stride), values);
            }
        }
    }
}

/// Transposes each square of four by four that lies across the same quarter of four registers.
#[cfg(target_arch = "x86_64")]
macro_rules! transpose_squares {
    ($rows:expr, $low:ident, $high:ident, $shuffle:ident) => {{
        let [a, b, c, d] = $rows;
        let (ab_low, ab_high, cd_low, cd_high) = ($low(a, b), $high(a, b), $low(c, d), $high(c, d));
        [
            $shuffle::<0x44>(ab_low, cd_low),
            $shuffle::<0xee>(ab_low, cd_low),
            $shuffle::<0x44>(ab_high, cd_high),
            $shuffle::<0xee>(ab_high, cd_high),
        ]
    }};
}

/// [`Simd::load_transposed`] for AVX. Rows i and i + 4 share a register, which spares shuffles across halves.
///
/// # Safety
/// Four values must be in bounds at each address, and the CPU must have AVX.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub unsafe fn transpose_eight(of: impl Fn(usize) -> *const f32) -> [__m256; 4] {
    // SAFETY: the caller's promise.
    unsafe {
        let mut rows = [_mm256_setzero_ps(); 4];
        for (i, row) in rows.iter_mut().enumerate() {
            *row = _mm256_loadu2_m128(of(i + 4), of(i));
        }
        transpose_squares!(rows, _mm256_unpacklo_ps, _mm256_unpackhi_ps, _mm256_shuffle_ps)
    }
}

/// The same for AVX-512.
///
/// # Safety
/// Four values must be in bounds at each address, and the CPU must have AVX-512.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub unsafe fn transpose_sixteen(of: impl Fn(usize) -> *const f32) -> [__m512; 4] {
    // SAFETY: the caller's promise.
    unsafe {
        let mut rows = [_mm512_setzero_ps(); 4];
        for (i, row) in rows.iter_mut().enumerate() {
            *row = _mm512_castps128_ps512(_mm_loadu_ps(of(i)));
            *row = _mm512_insertf32x4::<1>(*row, _mm_loadu_ps(of(i + 4)));
            *row = _mm512_insertf32x4::<2>(*row, _mm_loadu_ps(of(i + 8)));
            *row = _mm512_insertf32x4::<3>(*row, _mm_loadu_ps(of(i + 12)));
        }
        transpose_squares!(rows, _mm512_unpacklo_ps, _mm512_unpackhi_ps, _mm512_shuffle_ps)
    }
}

/// A square of any 32-bit words. It needs only what every CPU of its kind has.
#[inline(always)]
pub fn words(rows: [[u32; 4]; 4]) -> [[u32; 4]; 4] {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64.
    unsafe {
        let rows: [__m128; 4] = bytemuck::cast(rows);
        bytemuck::cast(transpose_squares!(rows, _mm_unpacklo_ps, _mm_unpackhi_ps, _mm_shuffle_ps))
    }
    #[cfg(not(target_arch = "x86_64"))]
    [0, 1, 2, 3].map(|i| rows.map(|row| row[i]))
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

/// The sum of the lanes of each vector. Transposing four at once takes half the shuffles.
///
/// # Safety
/// The CPU must have AVX, and a vector 8 or 16 lanes.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub unsafe fn totals<S: rten_simd::Isa>(vectors: [S::F32; 4]) -> [f32; 4] {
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
