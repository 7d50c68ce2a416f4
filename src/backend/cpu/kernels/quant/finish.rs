//! The epilogue, for sums that wait in scratch.

use rten_simd::ops::NumOps;

use super::super::batch::Batch;
use super::super::gemm::{Action, Rect};
use super::super::simd::Simd;

/// `floats` as vectors. They must start on a cache line.
#[inline(always)]
pub(super) fn vectors<S: Simd>(floats: &mut [f32]) -> &mut [S::F32] {
    // SAFETY: any bits are valid.
    let (before, vectors, _) = unsafe { floats.align_to_mut() };
    assert!(before.is_empty());
    vectors
}

/// Takes rows of `across` vectors, an even number, through the `epilogue`.
///
/// # Safety
/// No other thread may touch their rectangle of the result.
#[inline(never)]
pub(super) unsafe fn finish<S: Simd>(
    simd: S,
    epilogue: &[Action],
    at: Rect,
    sums: &mut [S::F32],
    across: usize,
) {
    for action in epilogue {
        let Action::Store(result) = action else {
            action.apply(simd, at, sums, across);
            continue;
        };
        simd.enter(
            #[inline(always)]
            || {
                for (row, sums) in (at.row..).zip(sums.chunks_exact(across)) {
                    let start = row * at.n + at.column;
                    // SAFETY: the caller's promise.
                    let to = unsafe { result.part(start..start + at.columns) };
                    for (to, &sum) in to.chunks_mut(S::TRAITS.lanes).zip(sums) {
                        Batch::<S, 1> { simd, start: 0, len: to.len() }.store([sum], to);
                    }
                }
            },
        );
    }
}

/// Multiplies `sums` by those of a `gate`.
#[inline(always)]
pub(super) fn apply_gate<S: Simd>(simd: S, gate: &[S::F32], sums: &mut [S::F32]) {
    simd.enter(
        #[inline(always)]
        || sums.iter_mut().zip(gate).for_each(|(sum, &gate)| *sum = simd.f32().mul(gate, *sum)),
    );
}
