//! From the windows back to the image. A plane is one unit of work, so its sums keep their order.

use bytemuck::cast_slice_mut;

use super::super::batch::add_to;
use super::super::fold::{Argmax, Fold};
use super::super::simd::{Simd, with_simd};
use super::super::{Cpu, Disjoint};
use super::pooling::covered;
use super::{Pooler, Windows};
use crate::graph::Pooling;

impl Windows {
    /// `base`, with each value of the matrix added to the pixel that it stands for.
    pub fn col2im(&self, cpu: Cpu, base: &[f32], matrix: &[f32], out: &mut [f32]) {
        let (plane, rows) =
            (self.plane(), self.down.kernel * self.across.kernel * self.positions());
        cpu.for_each_band(Self::width(cpu, matrix.len()), out, plane, |planes, out| {
            with_simd!(cpu.isa, simd => simd.enter(#[inline(always)] || {
                for (index, out) in planes.zip(out.chunks_exact_mut(plane)) {
                    out.copy_from_slice(&base[index * plane..][..plane]);
                    let taps = matrix[index * rows..][..rows].chunks_exact(self.positions());
                    for (tap, row) in taps.enumerate() {
                        self.add_tap(simd, tap, row, out);
                    }
                }
            }));
        });
    }

    #[inline(always)]
    fn add_tap<S: Simd>(&self, simd: S, tap: usize, row: &[f32], plane: &mut [f32]) {
        let Self { down, across, grid: [height, length] } = *self;
        let tap = [tap / across.kernel, tap % across.kernel];
        let seen = across.on_image(tap[1], length);
        if seen.is_empty() {
            return;
        }
        for line in down.on_image(tap[0], height) {
            let pixel = down.pixel(line, tap[0]) * across.image + across.pixel(seen.start, tap[1]);
            let (from, to) = (&row[line * length..][seen.clone()], &mut plane[pixel..]);
            match across.stride {
                1 => add_to(simd, from, to),
                stride => from.iter().enumerate().for_each(|(i, value)| to[i * stride] += value),
            }
        }
    }
}

impl Pooler {
    /// The gradient of `x`, from that of the result. It takes the same scratch as `run`.
    pub fn backward(&self, x: &[f32], gradient: &[f32], out: &mut [f32], scratch: &mut [f32]) {
        let (plane, positions) = (self.windows.plane(), self.windows.positions());
        let (out, scratch) = (Disjoint::new(out), (scratch, self.scratch_len() / self.width));
        self.cpu.with_scratch(gradient.len() / positions, self.width, scratch, |planes, scratch| {
            with_simd!(self.cpu.isa, simd => simd.enter(#[inline(always)] || {
                if self.halves() {
                    let pixels = planes.start * plane..planes.end * plane;
                    let gradient = &gradient[planes.start * positions..planes.end * positions];
                    // SAFETY: the pool gives out each plane once.
                    let (x, out) = (&x[pixels.clone()], unsafe { out.part(pixels) });
                    return self.unhalve(simd, x, gradient, out);
                }
                for index in planes {
                    let pixels = index * plane..(index + 1) * plane;
                    // SAFETY: the pool gives out each plane once.
                    let (x, out) = (&x[pixels.clone()], unsafe { out.part(pixels) });
                    self.plane(simd, x, &gradient[index * positions..][..positions], out, scratch);
                }
            }));
        });
    }

    #[inline(always)]
    fn plane<S: Simd>(
        &self,
        simd: S,
        x: &[f32],
        gradient: &[f32],
        out: &mut [f32],
        scratch: &mut [f32],
    ) {
        let Windows { down, across, grid: [_, length] } = self.windows;
        out.fill(0.0);
        for (line, gradient) in gradient.chunks_exact(length).enumerate() {
            let rows = covered(&down, line);
            let band = rows.start * across.image..rows.end * across.image;
            let (x, out) = (&x[band.clone()], &mut out[band]);
            match self.op {
                Pooling::Max => self.to_greatest(x, gradient, out, cast_slice_mut(scratch)),
                Pooling::Average => self.to_all(simd, gradient, out, scratch),
            }
        }
    }

    /// For one line of windows, and the rows that they cover.
    #[inline(always)]
    fn to_greatest(&self, x: &[f32], gradient: &[f32], out: &mut [f32], scratch: &mut [i64]) {
        type Best = Argmax<f32>;
        let across = &self.windows.across;
        let columns = &mut scratch[..across.image];
        columns.fill(Best::NOTHING);
        for (row, x) in x.chunks_exact(across.image).enumerate() {
            for (best, &x) in columns.iter_mut().zip(x) {
                *best = Best::merge(*best, Best::moved(Best::of(x), row));
            }
        }
        for (position, gradient) in gradient.iter().enumerate() {
            let mut best = (Best::NOTHING, 0);
            for column in covered(across, position) {
                let own = (columns[column], column);
                best = std::hint::select_unpredictable(own.0 > best.0, own, best);
            }
            out[Best::position(best.0) as usize * across.image + best.1] += gradient;
        }
    }

    #[inline(always)]
    fn to_all<S: Simd>(&self, simd: S, gradient: &[f32], out: &mut [f32], scratch: &mut [f32]) {
        let (across, area) = (&self.windows.across, self.area());
        let shares = &mut scratch[..across.image];
        shares.fill(0.0);
        for (position, gradient) in gradient.iter().enumerate() {
            let share = gradient / area;
            shares[covered(across, position)].iter_mut().for_each(|sum| *sum += share);
        }
        for row in out.chunks_exact_mut(across.image) {
            add_to(simd, shares, row);
        }
    }
}
