//! Convolutions in which each filter has a channel to itself, or nearly. As products they would
//! build every window to use it once, so instead each tap is a shifted run of the padded plane.

use arrayvec::ArrayVec;
use rten_simd::ops::{BitOps, NumOps};

use super::super::batch::{Batch, for_each_batch};
use super::super::simd::{Simd, with_simd};
use super::super::{Cpu, Disjoint};
use super::{Windows, pick};
use crate::tensor::DType;

const MAX_TAPS: usize = 128;
/// A padded plane of this many values, and its sums, stay in the second-level cache.
const MAX_PLANE: usize = 1 << 16;
/// The multiply-adds that are worth another thread.
const GRAIN: usize = 1 << 17;

pub struct Depthwise {
    cpu: Cpu,
    windows: Windows,
    /// The height and width of a plane with its padding.
    padded: [usize; 2],
    filters: usize,
    per_channel: usize,
    dtype: DType,
    /// The threads that it uses.
    pub width: usize,
}

impl Depthwise {
    /// For `filters` of `dtype` that each see one of `channels`, and a result of `len` values, if
    /// this is the quicker way. Sums are taken at every pixel, so strides must be short.
    pub fn new(
        cpu: Cpu,
        windows: Windows,
        (filters, dtype): (usize, DType),
        channels: usize,
        len: usize,
    ) -> Option<Self> {
        let slides = [windows.down, windows.across];
        let padded = slides.map(|slide| slide.image + 2 * slide.padding);
        let (per_channel, taps) = (filters / channels, slides[0].kernel * slides[1].kernel);
        let suits = (1..=2).contains(&per_channel)
            && taps <= MAX_TAPS
            && windows.plane() > 0
            && len > 0
            && padded[0].saturating_mul(padded[1]) <= MAX_PLANE
            && slides.iter().all(|slide| slide.stride <= 2);
        let width = cpu.width(len.saturating_mul(taps), GRAIN);
        suits.then_some(Self { cpu, windows, padded, filters, per_channel, dtype, width })
    }

    /// The values of scratch that [`run`](Self::run) needs.
    pub fn scratch_len(&self) -> usize {
        self.width * 2 * (self.padded[0] * self.padded[1]).next_multiple_of(16)
    }

    pub fn run(
        &self,
        x: &[f32],
        (weights, bias): (&[u8], Option<&[f32]>),
        out: &mut [f32],
        scratch: &mut [f32],
    ) {
        let (positions, share) = (self.windows.positions(), self.scratch_len() / self.width);
        let (planes, out) = (out.len() / positions, Disjoint::new(out));
        self.cpu.with_scratch(planes, self.width, (scratch, share), |planes, scratch| {
            let (padded, sums) = scratch.split_at_mut(share / 2);
            padded.fill(0.0);
            for plane in planes {
                // SAFETY: the pool gives out each plane once.
                let out = unsafe { out.part(plane * positions..(plane + 1) * positions) };
                let image = &x[plane / self.per_channel * self.windows.plane()..];
                let filter = plane % self.filters;
                let (taps, bias) = (self.taps(weights, filter), bias.map_or(0.0, |b| b[filter]));
                with_simd!(self.cpu.isa, simd => simd.enter(#[inline(always)] || {
                    self.pad(simd, image, padded);
                    self.convolve(simd, padded, (&taps, bias), sums, out);
                }));
            }
        });
    }

    /// How far each tap of `filter` lies from its first in the padded plane, and its weight.
    fn taps(&self, weights: &[u8], filter: usize) -> ArrayVec<(usize, f32), MAX_TAPS> {
        let (Windows { down, across, .. }, size) = (self.windows, self.dtype.block_bytes());
        let own = weights[filter * down.kernel * across.kernel * size..].chunks(size);
        let rows = (0..down.kernel).map(|row| row * down.dilation * self.padded[1]);
        let shifts =
            rows.flat_map(|row| (0..across.kernel).map(move |i| row + i * across.dilation));
        shifts.zip(own.map(|weight| self.dtype.decode(weight) as f32)).collect()
    }

    #[inline(always)]
    fn pad<S: Simd>(&self, simd: S, image: &[f32], padded: &mut [f32]) {
        let Windows { down, across, .. } = self.windows;
        for row in 0..down.image {
            let to = &mut padded[(down.padding + row) * self.padded[1] + across.padding..];
            pick(simd, &image[row * across.image..], 1, &mut to[..across.image]);
        }
    }

    /// One run covers all the lines, so that narrow images fill the vectors too. The sums that fall
    /// between the positions are dropped.
    #[inline(always)]
    fn convolve<S: Simd>(
        &self,
        simd: S,
        padded: &[f32],
        (taps, bias): (&[(usize, f32)], f32),
        sums: &mut [f32],
        out: &mut [f32],
    ) {
        let (ops, Windows { down, across, grid: [lines, length] }) = (simd.f32(), self.windows);
        let line_step = down.stride * self.padded[1];
        let run = (lines - 1) * line_step + (length - 1) * across.stride + 1;
        for_each_batch!(simd, batch: 4 in run => {
            let mut totals = [ops.splat(bias); 4];
            for &(shift, weight) in taps {
                for (total, pixels) in totals.iter_mut().zip(batch.load(&padded[shift..], 0.0)) {
                    *total = ops.mul_add(pixels, ops.splat(weight), *total);
                }
            }
            batch.store(totals, sums);
        });
        for (line, out) in out.chunks_mut(length).enumerate() {
            pick(simd, &sums[line * line_step..run], across.stride, out);
        }
    }
}
