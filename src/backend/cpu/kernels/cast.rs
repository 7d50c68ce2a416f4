//! Converts dense values from one type to another.

use bytemuck::{cast_slice, cast_slice_mut};
use half::{bf16, f16};

use super::Isa;
use super::elementwise::map_one;
use super::overflow::{Outcome, Overflow};
use super::patch::Buffer;
use super::simd::{Simd, with_simd};
use super::widen::{self, Float};
use crate::tensor::DType::{self, BF16, Bool, F16, F32, I32};

/// The least magnitudes that round to infinity.
const F16_LIMIT: f32 = 65_520.0;
const BF16_LIMIT: f32 = f32::from_bits(0x7f7f_8000);

/// Converts `from` into `to`, which has as many values: at most a [`Buffer`]'s, unless one of the
/// two different `types` is float32.
pub(super) fn convert(isa: Isa, types: [DType; 2], from: &[u8], to: &mut [u8]) -> Outcome {
    match types {
        [F16, F32] => floats::<f16, f32>(isa, from, to),
        [BF16, F32] => floats::<bf16, f32>(isa, from, to),
        [F32, F16] => floats::<f32, f16>(isa, from, to).and(check_below(isa, from, F16_LIMIT)),
        [F32, BF16] => floats::<f32, bf16>(isa, from, to).and(check_below(isa, from, BF16_LIMIT)),
        [I32, F32] => map_one(isa, from, to, |x: i32| (x as f32, false)),
        [F32, I32] => map_one(isa, from, to, truncate),
        [Bool, I32] | [I32, Bool] => map_one(isa, from, to, |x: i32| (i32::from(x != 0), false)),
        [Bool, F32] => map_one(isa, from, to, |x: i32| (f32::from(x != 0), false)),
        [F32, Bool] => map_one(isa, from, to, |x: f32| (i32::from(x != 0.0), false)),
        [source, target] => {
            let mut buffer = Buffer::new();
            let middle = buffer.zeros(from.len() / source.block_bytes() * F32.block_bytes());
            convert(isa, [source, F32], from, middle)?;
            convert(isa, [F32, target], middle, to)
        }
    }
}

fn floats<A: Float, B: Float>(isa: Isa, from: &[u8], to: &mut [u8]) -> Outcome {
    with_simd!(isa, simd => widen::convert::<_, A, B>(simd, cast_slice(from), cast_slice_mut(to)));
    Ok(())
}

/// Checks that every finite float32 has a magnitude below `limit`.
fn check_below(isa: Isa, floats: &[u8], limit: f32) -> Outcome {
    let (floats, mut any) = (cast_slice::<_, f32>(floats), 0);
    with_simd!(isa, simd => simd.enter(#[inline(always)] || {
        let overflows = |x: &f32| u32::from((x.abs() >= limit) & (x.abs() < f32::INFINITY));
        any = floats.iter().fold(0, |any, x| any | overflows(x));
    }));
    if any == 0 { Ok(()) } else { Err(Overflow) }
}

/// `x` towards zero, and whether that does not fit.
#[inline(always)]
fn truncate(x: f32) -> (i32, bool) {
    let fits = (x >= i32::MIN as f32) & (x < -(i32::MIN as f32));
    // SAFETY: the value is in range. The saturating cast is not vectorised.
    (unsafe { (if fits { x } else { 0.0 }).to_int_unchecked() }, !fits)
}
