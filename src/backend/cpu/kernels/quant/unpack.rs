//! Takes apart the blocks of several rows of weights at once, a row to a lane. The formats are
//! those of [`blocks`](crate::tensor::blocks).

use half::{bf16, f16};
use rten_simd::Isa as _;
use rten_simd::Simd as _;
use rten_simd::ops::{BitOps, FloatOps, IntOps, NumOps, ToFloat};

use super::super::simd::Simd;
use super::super::widen::Float;
use super::PANEL_VECTORS;
use super::dot::{Dot, Floats, Ints};
use crate::tensor::DType::{
    self, IQ4_NL, IQ4_XS, Q2_K, Q3_K, Q4_0, Q4_1, Q4_K, Q5_0, Q5_1, Q5_K, Q6_K, Q8_0,
};
use crate::tensor::blocks::IQ4_VALUES;

/// The words of four quants in a strip.
pub const STEPS: usize = 8;

/// How the quants of a type become values.
#[derive(Clone, Copy)]
pub struct Coding {
    pub bits: usize,
    /// The quant that stands for 0.
    pub zero: i32,
    /// The parts of a strip that have their own scale.
    pub parts: usize,
    pub has_offset: bool,
}

impl Coding {
    #[inline(always)]
    pub(super) fn of<D: Dot>(dtype: DType) -> Self {
        let (bits, zero, parts, has_offset) = match dtype {
            Q8_0 | IQ4_NL | IQ4_XS => (8, if D::SIGNED { 0 } else { 128 }, 1, false),
            Q4_0 => (4, 8, 1, false),
            Q5_0 => (5, 16, 1, false),
            Q4_1 | Q4_K => (4, 0, 1, true),
            Q5_1 | Q5_K => (5, 0, 1, true),
            Q2_K => (2, 0, 2, true),
            Q3_K => (3, 4, 2, false),
            _ => (6, 32, 2, false),
        };
        Self { bits, zero, parts, has_offset }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Strip<D: Dot> {
    pub quants: [Ints<D>; STEPS],
    pub scales: [Floats<D>; 2],
    pub offsets: [Floats<D>; 2],
}

/// One vector's share of an interleaved block.
#[derive(Clone, Copy)]
pub(super) struct Block<'a, D> {
    dot: D,
    bytes: &'a [u8],
    first_lane: usize,
}

impl<'a, D: Dot> Block<'a, D> {
    const LANES: usize = D::Simd::TRAITS.lanes;
    /// The rows of weights in a panel.
    pub const WIDTH: usize = PANEL_VECTORS * Self::LANES;

    #[inline(always)]
    pub fn new(dot: D, bytes: &'a [u8], vector: usize) -> Self {
        Self { dot, bytes, first_lane: vector * Self::LANES }
    }

    /// Strip number `s`.
    #[inline(always)]
    pub fn strip(self, dtype: DType, s: usize) -> Strip<D> {
        let (ints, floats) = (self.dot.simd().i32(), self.dot.simd().f32());
        let mut quants = [ints.zero(); STEPS];
        for (step, quants) in quants.iter_mut().enumerate() {
            *quants = self.quants(dtype, s, step);
        }
        let (scales, offsets) = match dtype {
            Q4_1 | Q5_1 => ([self.half(0); 2], [self.half(2); 2]),
            Q4_K | Q5_K => {
                let [scale, least] = self.six_bit_pair(s);
                let offset = floats.neg(floats.mul(self.half(2), ints.to_float(least)));
                ([floats.mul(self.half(0), ints.to_float(scale)); 2], [offset; 2])
            }
            Q6_K => {
                let pair = self.dot.shift_right(self.word(192 + s / 2 * 4), s % 2 * 16);
                let low = ints.to_float(ints.shift_right::<24>(ints.shift_left::<24>(pair)));
                let high = ints.to_float(ints.shift_right::<24>(ints.shift_left::<16>(pair)));
                let scale = self.half(208);
                ([floats.mul(scale, low), floats.mul(scale, high)], [floats.zero(); 2])
            }
            Q2_K => {
                let (at, shift) = (s / 2 * 4, s % 2 * 16);
                let (scale, least) = (self.half(80), floats.neg(self.half(82)));
                (
                    [self.times(scale, at, shift), self.times(scale, at, shift + 8)],
                    [self.times(least, at, shift + 4), self.times(least, at, shift + 12)],
                )
            }
            Q3_K => ([self.q3_scale(2 * s), self.q3_scale(2 * s + 1)], [floats.zero(); 2]),
            IQ4_XS => {
                // Loaded as bfloat16, the field of high bits lands in the upper half of each lane.
                let high =
                    self.dot.shift_right(self.sixteen::<bf16>(2).reinterpret_cast(), 16 + 2 * s);
                ([self.signed_scale(0, self.field(4, 4 * s, 15), high); 2], [floats.zero(); 2])
            }
            _ => ([self.half(0); 2], [floats.zero(); 2]),
        };
        Strip { quants, scales, offsets }
    }

    /// `factor` times a field of four bits.
    #[inline(always)]
    fn times(self, factor: Floats<D>, at: usize, shift: usize) -> Floats<D> {
        let simd = self.dot.simd();
        simd.f32().mul(factor, simd.i32().to_float(self.field(at, shift, 15)))
    }

    #[inline(always)]
    fn q3_scale(self, part: usize) -> Floats<D> {
        let (low, byte) = (96 + part % 8 / 4 * 4, part % 4 * 8);
        self.signed_scale(
            108,
            self.field(low, byte + part / 8 * 4, 15),
            self.field(104, byte + part / 4 * 2, 3),
        )
    }

    /// The float at `at`, times four `low` bits and two `high` ones less 32.
    #[inline(always)]
    fn signed_scale(self, at: usize, low: Ints<D>, high: Ints<D>) -> Floats<D> {
        let (ints, floats) = (self.dot.simd().i32(), self.dot.simd().f32());
        let six_bits = ints.or(low, ints.shift_left::<4>(ints.and(high, ints.splat(3))));
        floats.mul(self.half(at), ints.to_float(ints.sub(six_bits, ints.splat(32))))
    }

    /// The four quants from `4 * step` of strip `s`.
    #[inline(always)]
    fn quants(self, dtype: DType, s: usize, step: usize) -> Ints<D> {
        let (ops, at) = (self.dot.simd().i32(), 4 * step);
        match dtype {
            Q8_0 if D::SIGNED => self.word(2 + at),
            Q8_0 => ops.xor(self.word(2 + at), ops.splat(0x8080_8080_u32 as i32)),
            Q4_0 | Q4_1 => self.field(dtype.block_bytes() - 16 + at % 16, at / 16 * 4, 0x0f0f_0f0f),
            Q5_0 | Q5_1 => {
                let low = self.field(dtype.block_bytes() - 16 + at % 16, at / 16 * 4, 0x0f0f_0f0f);
                // The product has a copy of the four bits for each byte, each a place lower.
                let copies =
                    ops.mul(self.field(dtype.block_bytes() - 20, at, 15), ops.splat(0x0204_0810));
                ops.or(low, ops.and(copies, ops.splat(0x1010_1010)))
            }
            IQ4_NL | IQ4_XS => {
                let start = if dtype == IQ4_NL { 2 } else { 8 + 16 * s };
                let table = const { biased(IQ4_VALUES, if D::SIGNED { 0 } else { 128 }) };
                self.dot.look_up(table, self.field(start + at % 16, at / 16 * 4, 0x0f0f_0f0f))
            }
            Q2_K => self.field(16 + s / 4 * 32 + at, s % 4 * 2, 0x0303_0303),
            Q3_K => {
                let low = self.field(32 + s / 4 * 32 + at, s % 4 * 2, 0x0303_0303);
                ops.or(low, ops.shift_left::<2>(self.field(at, s, 0x0101_0101)))
            }
            Q4_K => self.field(16 + s / 2 * 32 + at, s % 2 * 4, 0x0f0f_0f0f),
            Q5_K => {
                let low = self.field(48 + s / 2 * 32 + at, s % 2 * 4, 0x0f0f_0f0f);
                ops.or(low, ops.shift_left::<4>(self.field(16 + at, s, 0x0101_0101)))
            }
            _ => {
                let low = self.field(s / 4 * 64 + s % 2 * 32 + at, s % 4 / 2 * 4, 0x0f0f_0f0f);
                let high = self.field(128 + s / 4 * 32 + at, s % 4 * 2, 0x0303_0303);
                ops.or(low, ops.shift_left::<4>(high))
            }
        }
    }

    #[inline(always)]
    fn six_bit_pair(self, s: usize) -> [Ints<D>; 2] {
        let (ops, byte) = (self.dot.simd().i32(), s % 4 * 8);
        if s < 4 {
            return [self.field(4, byte, 63), self.field(8, byte, 63)];
        }
        [
            ops.or(self.field(12, byte, 15), self.field(4, byte + 2, 0x30)),
            ops.or(self.field(12, byte + 4, 15), self.field(8, byte + 2, 0x30)),
        ]
    }

    #[inline(always)]
    fn field(self, at: usize, shift: usize, mask: i32) -> Ints<D> {
        let ops = self.dot.simd().i32();
        ops.and(self.dot.shift_right(self.word(at), shift), ops.splat(mask))
    }

    /// The four bytes from `at` of each row's block.
    #[inline(always)]
    fn word(self, at: usize) -> Ints<D> {
        let bytes = &self.bytes[at * Self::WIDTH + 4 * self.first_lane..][..4 * Self::LANES];
        // SAFETY: these are the bytes of one vector, and any bits are valid.
        unsafe { bytes.as_ptr().cast::<Ints<D>>().read_unaligned() }
    }

    #[inline(always)]
    fn half(self, at: usize) -> Floats<D> {
        self.sixteen::<f16>(at)
    }

    /// The two bytes from `at` of each row's block, widened.
    #[inline(always)]
    fn sixteen<T: Float>(self, at: usize) -> Floats<D> {
        let bytes = &self.bytes[at * Self::WIDTH + 2 * self.first_lane..][..2 * Self::LANES];
        // SAFETY: these are the halves of one vector, and the load needs no alignment.
        unsafe { T::load(self.dot.simd(), bytes.as_ptr().cast()) }
    }
}

const fn biased(values: [i8; 16], bias: u8) -> [u8; 16] {
    let (mut bytes, mut at) = ([0; 16], 0);
    while at < 16 {
        bytes[at] = (values[at] as u8).wrapping_add(bias);
        at += 1;
    }
    bytes
}
