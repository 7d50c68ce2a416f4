//! Rounds activations to eight bits, a strip at a time.

use bytemuck::{Pod, Zeroable};
use rten_simd::Simd as _;
use rten_simd::ops::{BitOps, FloatOps, NumOps};

use super::super::simd::Simd;
use super::unpack::{Coding, STEPS};
use crate::tensor::blocks::STRIP;

/// A strip of one row of `x`, with the sums that a type of weights needs of it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Rounded {
    /// Four to a word, each from -127 to 127.
    pub quants: [i32; STEPS],
    /// NaN, if a value is not finite.
    pub scale: f32,
    /// For each part, the start of its sum that cancels the weights' zero point. For weights with
    /// an offset, it is the bits of the sum of the rounded values, which the offset multiplies.
    pub corrections: [i32; 2],
}

// SAFETY: its fields are all 32-bit numbers, with no gaps between them.
unsafe impl Zeroable for Rounded {}
// SAFETY: as above.
unsafe impl Pod for Rounded {}

impl Rounded {
    #[inline(always)]
    pub(super) fn new<S: Simd>(simd: S, values: &[f32; STRIP], coding: Coding) -> Self {
        /// Keeps the inverse of the scale finite.
        const LEAST: f32 = 1e-35;
        let (ops, ints, lanes) = (simd.f32(), simd.i32(), S::TRAITS.lanes);

        // As integers, magnitudes keep their order, and NaN is the greatest.
        let mut greatest = ops.splat(LEAST).reinterpret_cast();
        for part in values.chunks_exact(lanes) {
            greatest = ints.max(greatest, ops.abs(ops.load(part)).reinterpret_cast());
        }
        let greatest = f32::from_bits(greatest.to_array().into_iter().fold(0, i32::max) as u32);
        let scale = if greatest.is_finite() { greatest * (1.0 / 127.0) } else { f32::NAN };

        let (inverse, mut wide, mut sums) =
            (ops.splat(127.0 / greatest), [0; STRIP], [ints.zero(); 2]);
        for at in (0..STRIP).step_by(lanes) {
            let quants = ops.to_int_round(ops.mul(ops.load(&values[at..]), inverse));
            ints.store(quants, &mut wide[at..]);
            sums[2 * at / STRIP] = ints.add(sums[2 * at / STRIP], quants);
        }
        let mut quants = [0; STRIP];
        for (quant, wide) in quants.iter_mut().zip(wide) {
            *quant = wide as i8;
        }
        // The quants of a strip that is not finite are anything, so all of this may wrap.
        let sum = |sums: S::I32| sums.to_array().into_iter().fold(0, i32::wrapping_add);
        let sums = match coding.parts {
            1 => [sum(ints.add(sums[0], sums[1])), 0],
            _ => [sum(sums[0]), sum(sums[1])],
        };
        let corrections = sums.map(|sum| match coding.has_offset {
            true => (scale * sum as f32).to_bits() as i32,
            false => sum.wrapping_mul(-coding.zero),
        });
        Self { quants: bytemuck::cast(quants), scale, corrections }
    }
}
