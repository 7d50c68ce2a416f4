//! The quantized types, bit for bit as GGUF files hold them.
//!
//! A block is one strip of 32 values, or eight of them. Each value is a small integer, times a
//! scale, plus an offset.

use std::ops::Range;

use half::f16;

use super::DType;
use crate::error::{Result, ensure};

/// The values in a strip.
pub const STRIP: usize = 32;

/// What the four-bit indices of the IQ4 types stand for.
pub const IQ4_VALUES: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// The bytes of a block that are 16-bit fields, and the others.
#[inline(always)]
pub fn fields(dtype: DType) -> (Range<usize>, Range<usize>) {
    match dtype {
        DType::Q6_K => (208..210, 0..208),
        DType::Q2_K => (80..84, 0..80),
        DType::Q3_K => (108..110, 0..108),
        DType::Q8_0 | DType::Q4_0 | DType::Q5_0 | DType::IQ4_NL => (0..2, 2..dtype.block_bytes()),
        _ => (0..4, 4..dtype.block_bytes()),
    }
}

/// The values of strip number `index` in `blocks`.
#[inline(always)]
pub fn strip(dtype: DType, blocks: &[u8], index: usize) -> [f32; STRIP] {
    let strips = dtype.block_len() / STRIP;
    let (block, s) =
        (&blocks[index / strips * dtype.block_bytes()..][..dtype.block_bytes()], index % strips);
    let half = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f32();
    // This leaves every value as it is, even a negative zero.
    let no_offset = [-0.0; 2];
    let (quants, zero, scales, offsets) = match dtype {
        DType::Q8_0 => (each(|i| block[2 + i] ^ 0x80), 128, [half(0); 2], no_offset),
        DType::Q4_0 => (nibbles(&block[2..]), 8, [half(0); 2], no_offset),
        DType::Q4_1 => (nibbles(&block[4..]), 0, [half(0); 2], [half(2); 2]),
        DType::Q5_0 => (five_bits(&block[2..]), 16, [half(0); 2], no_offset),
        DType::Q5_1 => (five_bits(&block[4..]), 0, [half(0); 2], [half(2); 2]),
        DType::Q4_K | DType::Q5_K => {
            let mut quants = field(&block[block.len() - 128 + s / 2 * STRIP..], s % 2 * 4, 4);
            if dtype == DType::Q5_K {
                quants = joined(quants, field(&block[16..], s, 1));
            }
            let [scale, least] = six_bit_pair(&block[4..16], s).map(f32::from);
            (quants, 0, [half(0) * scale; 2], [-(half(2) * least); 2])
        }
        DType::Q6_K => {
            let low = field(&block[s / 4 * 64 + s % 2 * STRIP..], s % 4 / 2 * 4, 4);
            let high = field(&block[128 + s / 4 * STRIP..], s % 4 * 2, 2);
            let scale = |part: usize| half(208) * f32::from(block[192 + 2 * s + part] as i8);
            (joined(low, high), 32, [scale(0), scale(1)], no_offset)
        }
        DType::Q2_K => {
            let pairs = [block[2 * s], block[2 * s + 1]];
            let scales = pairs.map(|pair| half(80) * f32::from(pair & 15));
            let offsets = pairs.map(|pair| -(half(82) * f32::from(pair >> 4)));
            (field(&block[16 + s / 4 * STRIP..], s % 4 * 2, 2), 0, scales, offsets)
        }
        DType::Q3_K => {
            let (low, high) =
                (field(&block[32 + s / 4 * STRIP..], s % 4 * 2, 2), field(block, s, 1));
            let scale = |at: usize| {
                let (low, high) =
                    (block[96 + at % 8] >> (at / 8 * 4), block[104 + at % 4] >> (at / 4 * 2));
                half(108) * (f32::from((low & 15) | ((high & 3) << 4)) - 32.0)
            };
            (each(|i| low[i] | (high[i] << 2)), 4, [scale(2 * s), scale(2 * s + 1)], no_offset)
        }
        DType::IQ4_NL => (looked_up(&block[2..]), 128, [half(0); 2], no_offset),
        DType::IQ4_XS => {
            let (low, high) = (block[4 + s / 2] >> (s % 2 * 4), block[2 + s / 4] >> (s % 4 * 2));
            let scale = half(0) * (f32::from((low & 15) | ((high & 3) << 4)) - 32.0);
            (looked_up(&block[8 + 16 * s..]), 128, [scale; 2], no_offset)
        }
        DType::F32 | DType::I32 | DType::Bool | DType::F16 | DType::BF16 => {
            unreachable!("{dtype} has no blocks")
        }
    };
    let mut values = [0.0; STRIP];
    for i in 0..STRIP {
        values[i] = scales[i / 16] * (i32::from(quants[i]) - zero) as f32 + offsets[i / 16];
    }
    values
}

/// Unlike `from_fn`, this is sure to be compiled for its caller's instruction set.
#[inline(always)]
fn each(quant: impl Fn(usize) -> u8) -> [u8; STRIP] {
    let mut quants = [0; STRIP];
    for (i, to) in quants.iter_mut().enumerate() {
        *to = quant(i);
    }
    quants
}

/// The low halves of 16 bytes, and then their high halves.
#[inline(always)]
fn nibbles(bytes: &[u8]) -> [u8; STRIP] {
    let mut quants = [0; STRIP];
    for (i, byte) in bytes[..16].iter().enumerate() {
        (quants[i], quants[16 + i]) = (byte & 15, byte >> 4);
    }
    quants
}

/// The [`IQ4_VALUES`] that some [`nibbles`] name, plus 128.
#[inline(always)]
fn looked_up(bytes: &[u8]) -> [u8; STRIP] {
    let indices = nibbles(bytes);
    each(|i| IQ4_VALUES[usize::from(indices[i])] as u8 ^ 0x80)
}

/// A word with each value's fifth bit, followed by the [`nibbles`].
#[inline(always)]
fn five_bits(bytes: &[u8]) -> [u8; STRIP] {
    let fifths = u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]);
    joined(nibbles(&bytes[4..]), each(|i| u8::from(fifths & (1 << i) != 0)))
}

/// From each of 32 bytes, `bits` bits above the lowest `shift`.
#[inline(always)]
fn field(bytes: &[u8], shift: usize, bits: usize) -> [u8; STRIP] {
    let bytes = &bytes[..STRIP];
    each(|i| (bytes[i] >> shift) & ((1 << bits) - 1))
}

#[inline(always)]
fn joined(low: [u8; STRIP], high: [u8; STRIP]) -> [u8; STRIP] {
    each(|i| low[i] | (high[i] << 4))
}

/// The scale and the minimum of strip `s`. The last four strips borrow bits of the first four.
#[inline(always)]
fn six_bit_pair(bytes: &[u8], s: usize) -> [u8; 2] {
    match s.checked_sub(4) {
        None => [bytes[s] & 63, bytes[s + 4] & 63],
        Some(first) => [
            (bytes[s + 4] & 15) | (bytes[first] >> 6 << 4),
            (bytes[s + 4] >> 4) | (bytes[s] >> 6 << 4),
        ],
    }
}

/// Rounds `values` into whole `blocks` of a type that [has a quantizer](DType::has_quantizer).
#[inline(always)]
pub fn quantize(dtype: DType, values: &[f32], blocks: &mut [u8]) -> Result<()> {
    for (values, block) in
        values.as_chunks::<STRIP>().0.iter().zip(blocks.chunks_mut(dtype.block_bytes()))
    {
        // As integers, magnitudes keep their order, and NaN is the greatest.
        let magnitude = |value: &f32| value.abs().to_bits();
        let greatest = values.iter().map(magnitude).fold(0, u32::max);
        let extreme = *values.iter().find(|value| magnitude(value) == greatest).unwrap_or(&0.0);
        let scale = if dtype == DType::Q8_0 { extreme.abs() / 127.0 } else { extreme / -8.0 };
        let stored = f16::from_f32(scale);
        ensure!(
            stored.is_finite(),
            DType,
            "{dtype} cannot hold {extreme}; bring the values into range, or keep them as floats"
        );
        let (head, quants) = block.split_at_mut(2);
        head.copy_from_slice(&stored.to_le_bytes());
        let inverse = if scale == 0.0 { 0.0 } else { 1.0 / scale };
        if inverse.is_infinite() {
            quants.fill(0);
        } else if dtype == DType::Q8_0 {
            for (quant, value) in quants.iter_mut().zip(values) {
                *quant = (value * inverse).round() as i8 as u8;
            }
        } else {
            let nibble = |i: usize| ((values[i] * inverse + 8.5) as u8).min(15);
            for (i, pair) in quants.iter_mut().enumerate() {
                *pair = nibble(i) | (nibble(16 + i) << 4);
            }
        }
    }
    Ok(())
}

/// Blocks of `count` values, with any bits but for their small scales.
#[cfg(test)]
pub fn arbitrary(dtype: DType, count: usize, random: &mut super::Random) -> Vec<u8> {
    let mut bytes =
        Vec::from_iter((0..dtype.bytes(count)).map(|_| (random.uniform() * 256.0) as u8));
    for block in bytes.chunks_mut(dtype.block_bytes()) {
        for half in block[fields(dtype).0].chunks_mut(2) {
            half.copy_from_slice(&f16::from_f32(random.normal() / 512.0).to_le_bytes());
        }
    }
    bytes
}
