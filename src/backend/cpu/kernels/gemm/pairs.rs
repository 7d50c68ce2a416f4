//! Products in bfloat16, for a user who has asked for them.
//!
//! `vdpbf16ps` multiplies two neighbouring values of k in each lane. So with `x` rounded, and each
//! such *pair* taken for one float32, this is the ordinary product with half the depth.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use half::bf16;

use super::super::simd::Simd;
use super::super::{Cpu, widen};
use super::pack::{self, Form};
use super::{DEPTH, Gemm, Matrix, Product, Weights};
use crate::tensor::DType;

/// The values of scratch in which a row of `x` is gathered before it is rounded.
pub(super) const ROW: usize = 2 * DEPTH;

impl Gemm {
    /// The product in pairs, if `cpu` may round, and the weights are bfloat16 and stored as `[n, k]`.
    pub fn in_pairs(cpu: Cpu, product: &Product) -> Option<Self> {
        let (x, weights) = (product.x, product.only_matrix()?);
        let Matrix { dtype, rows: k, columns: n, strides: [along, stride] } = weights;
        // By one column, a row alone would be rounded, and among others it would be the weights.
        let suits = dtype == DType::BF16 && n > 1 && along == 1 && k % 2 == 0 && stride % 2 == 0;
        (suits && cpu.bfloat16 && cpu.isa.has_bfloat16()).then(|| {
            let mut halved = product.clone();
            halved.x.columns = k / 2;
            let pairs =
                Matrix { dtype: DType::F32, rows: k / 2, columns: n, strides: [1, stride / 2] };
            halved.weights = Weights::Matrix(pairs);
            Self::of(cpu, halved, Some(x))
        })
    }
}

/// Rounds some `rows` of `x` over some `pairs`, to the start of `to`, which ends with a [`ROW`].
#[inline(always)]
pub(super) fn round<S: Simd>(
    simd: S,
    from: &[u8],
    x: Matrix,
    [rows, pairs]: [Range<usize>; 2],
    to: &mut [f32],
) {
    let (to, gathered) = to.split_at_mut(to.len() - ROW);
    let (columns, gathered) = (2 * pairs.start..2 * pairs.end, &mut gathered[..2 * pairs.len()]);
    for (index, row) in rows.enumerate() {
        pack::widened(simd, from, x, [row..row + 1, columns.clone()], Form::Rows, gathered);
        let to = cast_slice_mut(&mut to[index * pairs.len()..][..pairs.len()]);
        widen::convert::<S, f32, bf16>(simd, gathered, to);
    }
}

/// Adds to each lane of `sums` the products of its pair of `x` and its pair of `weights`.
///
/// # Safety
/// `S` must be AVX-512, on a CPU that [has bfloat16](super::super::Isa::has_bfloat16).
#[inline(always)]
pub(super) unsafe fn mul_add<S: Simd>(x: S::F32, weights: S::F32, sums: S::F32) -> S::F32 {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::__m512;
        use std::mem::transmute_copy;

        // The intrinsic would not be inlined into a tile, which is compiled for plain AVX-512.
        #[inline]
        #[target_feature(enable = "avx512f")]
        unsafe fn dot(x: __m512, weights: __m512, mut sums: __m512) -> __m512 {
            // SAFETY: the promise made to `mul_add`.
            unsafe {
                std::arch::asm!(
                    "vdpbf16ps {}, {}, {}",
                    inout(zmm_reg) sums,
                    in(zmm_reg) x,
                    in(zmm_reg) weights,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            sums
        }
        // SAFETY: the caller's promise, and a vector is its register.
        unsafe {
            transmute_copy(&dot(
                transmute_copy(&x),
                transmute_copy(&weights),
                transmute_copy(&sums),
            ))
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    {
        let _ = (x, weights, sums);
        unreachable!("no other CPU multiplies pairs")
    }
}
