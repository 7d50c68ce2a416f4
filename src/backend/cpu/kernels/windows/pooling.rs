//! Max and average pooling, a line of positions at a time: first down the rows that the line's
//! windows cover, and then across. Padding is never visited, however much there is.

use std::ops::Range;

use super::super::batch::{Batch, for_each_batch};
use super::super::simd::{Simd, with_simd};
use super::super::{Cpu, Disjoint, math};
use super::{Slide, Windows, pick};
use crate::graph::{Binary, Pooling};

/// The pixels that are worth another thread.
const GRAIN: usize = 16 << 10;

/// Windows that are not dilated, and each of which meets the image.
pub struct Pooler {
    pub(super) cpu: Cpu,
    pub(super) op: Pooling,
    pub(super) windows: Windows,
    /// Those of all the planes together.
    lines: usize,
    /// The threads that it uses.
    pub width: usize,
}

impl Pooler {
    /// For a result of `len` values.
    pub fn new(cpu: Cpu, op: Pooling, windows: Windows, len: usize) -> Self {
        let (lines, Windows { down, across, .. }) = (len / windows.grid[1], windows);
        let pixels = lines.saturating_mul(down.kernel.min(down.image) * across.image);
        Self { cpu, op, windows, lines, width: cpu.width(pixels, GRAIN) }
    }

    /// The values of scratch that [`run`](Self::run) needs.
    pub fn scratch_len(&self) -> usize {
        if self.lines == 0 { 0 } else { self.width * self.scratch_per_thread() }
    }

    /// Two rows of the image, on cache lines of their own.
    fn scratch_per_thread(&self) -> usize {
        2 * self.windows.across.image.next_multiple_of(16)
    }

    pub fn run(&self, x: &[f32], out: &mut [f32], scratch: &mut [f32]) {
        let (out, length) = (Disjoint::new(out), self.windows.grid[1]);
        let scratch = (scratch, self.scratch_len() / self.width);
        self.cpu.with_scratch(self.lines, self.width, scratch, |lines, scratch| {
            // SAFETY: the pool gives out each line once.
            let out = unsafe { out.part(lines.start * length..lines.end * length) };
            with_simd!(self.cpu.isa, simd => simd.enter(
                #[inline(always)]
                || self.pool(simd, x, lines, out, scratch)
            ));
        });
    }

    #[inline(always)]
    fn pool<S: Simd>(
        &self,
        simd: S,
        x: &[f32],
        lines: Range<usize>,
        out: &mut [f32],
        scratch: &mut [f32],
    ) {
        let Windows { down, across, grid: [height, length] } = self.windows;
        if self.halves() {
            return self.halve(simd, &x[4 * lines.start * length..], out);
        }
        let (columns, sliding) = scratch.split_at_mut(scratch.len() / 2);
        // Where windows are close, it is quickest to take one at every pixel and drop the rest.
        let whole =
            across.on_image(0, length).start..across.on_image(across.kernel - 1, length).end;
        let close = if whole.len() > 1 && across.stride <= S::TRAITS.lanes { whole } else { 0..0 };

        for (line, out) in lines.zip(out.chunks_mut(length)) {
            let rows = covered(&down, line % height);
            let top = &x[(line / height * down.image + rows.start) * across.image..];
            self.fold(simd, top, across.image, rows.len(), &mut columns[..across.image]);

            if !close.is_empty() {
                let sliding = &mut sliding[..(close.len() - 1) * across.stride + 1];
                let left = across.pixel(close.start, 0);
                self.fold(simd, &columns[left..], 1, across.kernel, sliding);
                pick(simd, sliding, across.stride, &mut out[close.clone()]);
            }
            for position in (0..close.start).chain(close.end..length) {
                let window = covered(&across, position);
                self.fold(
                    simd,
                    &columns[window.start..],
                    1,
                    window.len(),
                    &mut out[position..=position],
                );
            }
        }
        if self.op == Pooling::Average {
            let area = self.area();
            out.iter_mut().for_each(|sum| *sum /= area);
        }
    }

    /// That of a window, with its padding.
    pub(super) fn area(&self) -> f32 {
        (self.windows.down.kernel as f64 * self.windows.across.kernel as f64) as f32
    }

    /// Sets `to[i]` to the sum or the greatest of `count` values from `from[i]`, `step` apart.
    #[inline(always)]
    fn fold<S: Simd>(&self, simd: S, from: &[f32], step: usize, count: usize, to: &mut [f32]) {
        for_each_batch!(simd, batch: 1 in to.len() => {
            let [mut total] = batch.load(from, 0.0);
            for index in 1..count {
                let [next] = batch.load(&from[index * step..], 0.0);
                total = match self.op {
                    Pooling::Max => math::binary(simd, Binary::Maximum, total, next),
                    Pooling::Average => math::binary(simd, Binary::Add, total, next),
                };
            }
            batch.store([total], to);
        });
    }
}

/// The part of the image under the window at `position`.
#[inline(always)]
pub(super) fn covered(slide: &Slide, position: usize) -> Range<usize> {
    let start = position * slide.stride;
    start.saturating_sub(slide.padding)..slide.image.min(start + slide.kernel - slide.padding)
}
