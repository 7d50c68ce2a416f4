//! x86 multiplies unsigned bytes by signed ones. Without VNNI the sums of pairs saturate at 16
//! bits, so there eight-bit quants give their signs to `x`, and are halved in range.

use std::arch::x86_64::*;
use std::mem::transmute;

use rten_simd::isa::{Avx2Isa, Avx512Isa};

use super::{Dot, Ints};

#[inline(always)]
fn zmm(vector: Ints<Avx512Isa>) -> __m512i {
    // SAFETY: any bits are valid.
    unsafe { transmute(vector) }
}

#[inline(always)]
fn ymm(vector: Ints<Avx2Isa>) -> __m256i {
    // SAFETY: any bits are valid.
    unsafe { transmute(vector) }
}

impl Dot for Avx512Isa {
    type Simd = Self;
    const SIDE_BY_SIDE: usize = 2;
    const SIGNED: bool = true;
    const NARROW: bool = true;

    #[inline(always)]
    fn simd(self) -> Self {
        self
    }

    #[inline(always)]
    fn step(self, bits: usize, sums: Ints<Self>, quants: Ints<Self>, x: Ints<Self>) -> Ints<Self> {
        let (mut quants, mut x) = (zmm(quants), zmm(x));
        // SAFETY: `self` shows that the CPU has AVX-512.
        unsafe {
            if bits == 8 {
                x = _mm512_mask_sub_epi8(x, _mm512_movepi8_mask(quants), _mm512_setzero_si512(), x);
                quants = _mm512_abs_epi8(quants);
            }
            _mm512_add_epi16(zmm(sums), _mm512_maddubs_epi16(quants, x)).into()
        }
    }

    #[inline(always)]
    fn widen(self, sums: Ints<Self>) -> Ints<Self> {
        // SAFETY: `self` shows that the CPU has AVX-512.
        unsafe { _mm512_madd_epi16(zmm(sums), _mm512_set1_epi16(1)) }.into()
    }

    #[inline(always)]
    fn shift_right(self, x: Ints<Self>, count: usize) -> Ints<Self> {
        // SAFETY: `self` shows that the CPU has AVX-512.
        unsafe { _mm512_srlv_epi32(zmm(x), _mm512_set1_epi32(count as i32)) }.into()
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16], indices: Ints<Self>) -> Ints<Self> {
        // SAFETY: `self` shows that the CPU has AVX-512.
        unsafe { _mm512_shuffle_epi8(_mm512_broadcast_i32x4(bytemuck::cast(table)), zmm(indices)) }
            .into()
    }
}

impl Dot for Avx2Isa {
    type Simd = Self;
    const SIDE_BY_SIDE: usize = 1;
    const SIGNED: bool = true;
    const NARROW: bool = true;
    const FLIPS: bool = true;

    #[inline(always)]
    fn simd(self) -> Self {
        self
    }

    #[inline(always)]
    fn step(self, bits: usize, sums: Ints<Self>, quants: Ints<Self>, x: Ints<Self>) -> Ints<Self> {
        let (mut quants, mut x) = (ymm(quants), ymm(x));
        // SAFETY: `self` shows that the CPU has AVX2.
        unsafe {
            if bits == 8 {
                (quants, x) = (_mm256_abs_epi8(quants), _mm256_sign_epi8(x, quants));
            }
            _mm256_add_epi16(ymm(sums), _mm256_maddubs_epi16(quants, x)).into()
        }
    }

    /// Where a quant is negative, `x` has its bits flipped and is not negated. Any of the vector
    /// units can do that, while `vpsignb` competes with the multiplications.
    #[inline(always)]
    fn flipped(self, quants: Ints<Self>, x: Ints<Self>) -> Ints<Self> {
        // SAFETY: `self` shows that the CPU has AVX2.
        unsafe {
            let negative = _mm256_cmpgt_epi8(_mm256_setzero_si256(), ymm(quants));
            let x = _mm256_xor_si256(ymm(x), negative);
            _mm256_maddubs_epi16(_mm256_abs_epi8(ymm(quants)), x).into()
        }
    }

    #[inline(always)]
    fn widen(self, sums: Ints<Self>) -> Ints<Self> {
        // SAFETY: `self` shows that the CPU has AVX2.
        unsafe { _mm256_madd_epi16(ymm(sums), _mm256_set1_epi16(1)) }.into()
    }

    #[inline(always)]
    fn shift_right(self, x: Ints<Self>, count: usize) -> Ints<Self> {
        // SAFETY: `self` shows that the CPU has AVX2.
        unsafe { _mm256_srlv_epi32(ymm(x), _mm256_set1_epi32(count as i32)) }.into()
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16], indices: Ints<Self>) -> Ints<Self> {
        // SAFETY: `self` shows that the CPU has AVX2.
        unsafe { _mm256_shuffle_epi8(bytemuck::cast([table; 2]), ymm(indices)) }.into()
    }
}

macro_rules! vnni {
    ($name:ident($isa:ty): $feature:tt, $features:literal, $dot:ident, $raw:ident) => {
        #[derive(Clone, Copy)]
        pub struct $name($isa);

        impl $name {
            pub fn new(simd: $isa) -> Option<Self> {
                is_x86_feature_detected!($feature).then_some(Self(simd))
            }
        }

        impl Dot for $name {
            type Simd = $isa;
            const SIDE_BY_SIDE: usize = <$isa>::SIDE_BY_SIDE;
            const SIGNED: bool = false;
            const NARROW: bool = false;

            #[inline(always)]
            fn simd(self) -> $isa {
                self.0
            }

            #[inline(always)]
            fn enter(self, body: impl FnOnce()) {
                #[inline(never)]
                #[target_feature(enable = $features, enable = $feature)]
                fn with_features(body: impl FnOnce()) {
                    body();
                }
                // SAFETY: `self` exists only if these features were detected.
                unsafe { with_features(body) }
            }

            #[inline(always)]
            fn step(self, _: usize, sums: Ints<Self>, w: Ints<Self>, x: Ints<Self>) -> Ints<Self> {
                // SAFETY: `self` shows that the CPU has this instruction.
                unsafe { $dot($raw(sums), $raw(w), $raw(x)) }.into()
            }

            #[inline(always)]
            fn shift_right(self, x: Ints<Self>, count: usize) -> Ints<Self> {
                self.0.shift_right(x, count)
            }

            #[inline(always)]
            fn look_up(self, table: [u8; 16], indices: Ints<Self>) -> Ints<Self> {
                self.0.look_up(table, indices)
            }
        }
    };
}

vnni!(Vnni512(Avx512Isa): "avx512vnni", "avx512f,avx512vl,avx512bw,avx512dq,f16c", _mm512_dpbusd_epi32, zmm);
vnni!(Vnni256(Avx2Isa): "avxvnni", "avx2,fma,f16c", _mm256_dpbusd_avx_epi32, ymm);
