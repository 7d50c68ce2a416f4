//! The windows of an image as a matrix: a row for each channel and *tap*, which is a position in
//! the kernel, and a column for each *position* that the kernel takes.

mod backward;
mod depthwise;
mod halving;
mod pooling;

use std::ops::Range;

pub use depthwise::Depthwise;
pub use pooling::Pooler;
use rten_simd::ops::BitOps;

use super::Cpu;
use super::batch::Batch;
use super::simd::{Simd, with_simd};

/// The values that `im2col` builds at a time, so that they stay in the first-level cache.
const CHUNK: usize = 4096;

/// How a kernel moves along one axis of an image. It fits the padded image at least once.
#[derive(Debug, Clone, Copy)]
pub struct Slide {
    pub image: usize,
    pub kernel: usize,
    pub stride: usize,
    pub padding: usize,
    pub dilation: usize,
}

impl Slide {
    pub fn positions(&self) -> usize {
        (self.image + 2 * self.padding - (self.kernel - 1) * self.dilation - 1) / self.stride + 1
    }

    /// Those of the first `positions` at which `tap` is on the image, and not on its padding.
    #[inline(always)]
    fn on_image(&self, tap: usize, positions: usize) -> Range<usize> {
        let reaching = |edge: usize| match (edge.saturating_sub(tap * self.dilation), self.stride) {
            (distance, 1) => distance.min(positions),
            (distance, stride) => distance.div_ceil(stride).min(positions),
        };
        reaching(self.padding)..reaching(self.padding + self.image)
    }

    /// The position in the image of a tap that is on it.
    #[inline(always)]
    fn pixel(&self, position: usize, tap: usize) -> usize {
        position * self.stride + tap * self.dilation - self.padding
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Windows {
    down: Slide,
    across: Slide,
    /// The *lines* of positions, and the positions in a line.
    grid: [usize; 2],
}

impl Windows {
    pub fn new([down, across]: [Slide; 2]) -> Self {
        Self { down, across, grid: [down.positions(), across.positions()] }
    }

    pub fn positions(&self) -> usize {
        self.grid[0] * self.grid[1]
    }

    /// The values in one channel of the image.
    pub fn plane(&self) -> usize {
        self.down.image * self.across.image
    }

    /// Whether the matrix is the image itself.
    pub fn are_pixels(&self) -> bool {
        [self.down, self.across].iter().all(|s| (s.kernel, s.stride, s.padding) == (1, 1, 0))
    }

    /// The threads that [`im2col`](Self::im2col) uses for `len` values.
    pub fn width(cpu: Cpu, len: usize) -> usize {
        cpu.width(len, 4 * CHUNK)
    }

    /// The whole matrix. A batch of images is one image with more channels.
    pub fn im2col(&self, cpu: Cpu, image: &[f32], out: &mut [f32]) {
        let positions = self.positions();
        let chunk = CHUNK.div_ceil(positions) * positions;
        cpu.for_each_part(Self::width(cpu, out.len()), out, chunk, |offset, part| {
            for (index, to) in part.chunks_mut(chunk).enumerate() {
                let first = (offset + index * chunk) / positions;
                let rows = first..first + to.len() / positions;
                with_simd!(cpu.isa, simd => self.fill(simd, image, rows, 0..positions, to));
            }
        });
    }

    /// Writes a block of the matrix, row-major, to the start of `to`.
    pub(super) fn fill<S: Simd>(
        &self,
        simd: S,
        image: &[f32],
        rows: Range<usize>,
        positions: Range<usize>,
        to: &mut [f32],
    ) {
        let (taps, width) = (self.down.kernel * self.across.kernel, positions.len());
        let to = &mut to[..rows.len() * width];
        let lines = positions.start / self.grid[1]..positions.end.div_ceil(self.grid[1]);
        if self.down.padding > 0 || self.across.padding > 0 {
            to.fill(0.0);
        }
        simd.enter(
            #[inline(always)]
            move || {
                // A tap meets the edges at the same positions in every channel.
                for (index, row) in rows.take(taps).enumerate() {
                    let (channel, tap) = (row / taps, row % taps);
                    let channels = Channels {
                        from: &image[channel * self.plane()..],
                        from_step: self.plane(),
                        to: &mut to[index * width..],
                        to_step: taps * width,
                    };
                    let tap = [tap / self.across.kernel, tap % self.across.kernel];
                    self.fill_tap(simd, tap, &lines, &positions, channels);
                }
            },
        );
    }

    /// Copies what `tap` sees of the image at `positions`, which lie on `lines`.
    #[inline(always)]
    fn fill_tap<S: Simd>(
        &self,
        simd: S,
        tap: [usize; 2],
        lines: &Range<usize>,
        positions: &Range<usize>,
        mut channels: Channels,
    ) {
        let (Self { down, across, grid: [height, length] }, first) = (*self, positions.start);
        let lines = overlap(down.on_image(tap[0], height), lines);
        let seen = across.on_image(tap[1], length);
        if lines.is_empty() || seen.is_empty() {
            return;
        }
        // If the positions are spaced as the pixels are, one run covers all the lines. It takes in
        // the pixels between them too, which are then wiped.
        let seamless = (down.stride, across.stride, length) == (1, 1, across.image);
        let together = if seamless { lines.len() } else { 1 };
        for line in lines.clone().step_by(together) {
            let whole = line * length + seen.start..(line + together - 1) * length + seen.end;
            let run = overlap(whole, positions);
            if !run.is_empty() {
                let row = down.pixel(line, tap[0]) * across.image;
                let pixel = row + across.pixel(run.start - line * length, tap[1]);
                channels.copy(simd, pixel, across.stride, run.start - first..run.end - first);
            }
        }
        for line in lines.start + 1..lines.start + together {
            let between = (line - 1) * length + seen.end..line * length + seen.start;
            overlap(between, positions).for_each(|position| channels.wipe(position - first));
        }
    }
}

#[inline(always)]
fn overlap(a: Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// Some planes of the image, and the rows that one tap makes of them.
struct Channels<'a> {
    from: &'a [f32],
    from_step: usize,
    to: &'a mut [f32],
    to_step: usize,
}

impl Channels<'_> {
    #[inline(always)]
    fn copy<S: Simd>(&mut self, simd: S, mut pixel: usize, stride: usize, columns: Range<usize>) {
        let mut at = columns.start;
        while at < self.to.len() {
            pick(simd, &self.from[pixel..], stride, &mut self.to[at..][..columns.len()]);
            (pixel, at) = (pixel + self.from_step, at + self.to_step);
        }
    }

    #[inline(always)]
    fn wipe(&mut self, mut at: usize) {
        while let Some(value) = self.to.get_mut(at) {
            (*value, at) = (0.0, at + self.to_step);
        }
    }
}

/// Fills `to` with values of `from` that are `stride` apart. Runs are too short to pay for a call.
#[inline(always)]
fn pick<S: Simd>(simd: S, from: &[f32], stride: usize, to: &mut [f32]) {
    let (ops, lanes, len) = (simd.f32(), S::TRAITS.lanes, to.len());
    if stride == 1 && len >= lanes {
        // The last vector overlaps the one before it.
        for at in (0..len).step_by(lanes).map(|at| at.min(len - lanes)) {
            ops.store(ops.load(&from[at..]), &mut to[at..]);
        }
    } else if stride == 1 {
        let batch = Batch::<S, 1> { simd, start: 0, len };
        batch.store(batch.load(from, 0.0), to);
    } else {
        let mut done = 0;
        if stride == 2 {
            // The compiler makes a shuffle of each of these.
            for (to, from) in to.as_chunks_mut::<4>().0.iter_mut().zip(from.as_chunks::<8>().0) {
                (*to, done) = ([from[0], from[2], from[4], from[6]], done + 4);
            }
        }
        (done..len).for_each(|i| to[i] = from[i * stride]);
    }
}

#[cfg(test)]
mod tests;
