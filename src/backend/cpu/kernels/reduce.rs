//! Reductions of a dense tensor over any of its axes.
//!
//! A unit of work is a tile of results over one segment of the reduced positions. There are several
//! segments only where there are too few tiles to share out. The shape alone fixes both, and with
//! them the order of every sum.

use std::iter::repeat_n;
use std::ops::Range;

use arrayvec::ArrayVec;
use bytemuck::{cast_slice, cast_slice_mut};

use super::elementwise::{self, CHUNK};
use super::fold::{Argmax, FloatSum, Fold, IntegerSum, Max};
use super::overflow::{Outcome, Verdict};
use super::simd::{Simd, with_simd};
use super::walk::{Patch, Walk};
use super::{Cpu, Isa};
use crate::graph::Reduction;

/// The most results in a tile.
const TILE: usize = 512;
/// The values in the widest vector.
const LANES: usize = 16;
/// Segments are added until there are this many units, each of at least `GRAIN` values.
const UNITS: usize = 64;
const GRAIN: usize = 16 * CHUNK;

pub struct Reduce {
    kept: Walk<1>,
    reduced: Walk<1>,
    tile: usize,
    segments: usize,
}

impl Reduce {
    pub fn new(kept: Walk<1>, reduced: Walk<1>) -> Self {
        let tile = if has_long_rows(&reduced) { 2 * CHUNK / reduced.len.max(1) } else { TILE };
        let tile = tile.min(kept.len).clamp(1, TILE);
        let units = UNITS.min(kept.len * reduced.len / GRAIN);
        let segments = (units / kept.len.div_ceil(tile).max(1)).max(1);
        Self { kept, reduced, tile, segments }
    }

    pub fn width(&self, cpu: Cpu) -> usize {
        elementwise::width(cpu, self.kept.len * self.reduced.len)
    }

    pub fn scratch_bytes(&self) -> usize {
        if self.segments == 1 { 0 } else { self.segments * self.padded() * size_of::<u64>() }
    }

    /// The values are int32 if `integer`, and otherwise float32.
    pub fn run(
        &self,
        cpu: Cpu,
        (op, integer): (Reduction, bool),
        x: &[u8],
        out: &mut [u8],
        scratch: &mut [u8],
    ) -> Outcome {
        let run = match (op, integer) {
            (Reduction::Sum | Reduction::Mean, false) => Self::run_as::<FloatSum>,
            (Reduction::Sum | Reduction::Mean, true) => Self::run_as::<IntegerSum>,
            (Reduction::Max, false) => Self::run_as::<Max<f32>>,
            (Reduction::Max, true) => Self::run_as::<Max<i32>>,
            (Reduction::Argmax, false) => Self::run_as::<Argmax<f32>>,
            (Reduction::Argmax, true) => Self::run_as::<Argmax<i32>>,
        };
        let divisor = if op == Reduction::Mean { self.reduced.len as f64 } else { 1.0 };
        run(self, cpu, divisor, x, cast_slice_mut(out), &mut scratch[..self.scratch_bytes()])
    }

    /// The sums of the squares of float32 values.
    pub fn sum_squares(&self, cpu: Cpu, x: &[u8], out: &mut [u8], scratch: &mut [u8]) -> Outcome {
        let (out, scratch) = (cast_slice_mut(out), &mut scratch[..self.scratch_bytes()]);
        self.run_as::<FloatSum<true>>(cpu, 1.0, x, out, scratch)
    }

    /// The results, rounded up to whole tiles.
    fn padded(&self) -> usize {
        self.kept.len.next_multiple_of(self.tile)
    }

    fn run_as<F: Fold>(
        &self,
        cpu: Cpu,
        divisor: f64,
        x: &[u8],
        out: &mut [u32],
        scratch: &mut [u8],
    ) -> Outcome {
        let (x, count, width) = (cast_slice(x), self.reduced.len, self.width(cpu));
        let finish = |states: &[F::State], out: &mut [u32]| {
            let mut pairs = out.iter_mut().zip(states);
            pairs.try_for_each(|(out, &state)| F::finish(state, divisor).map(|bits| *out = bits))
        };
        if self.segments == 1 {
            let verdict = Verdict::default();
            cpu.for_each_part(width, out, self.tile, |offset, part| {
                for (index, out) in part.chunks_mut(self.tile).enumerate() {
                    let mut states = ArrayVec::<_, TILE>::new();
                    states.extend(repeat_n(F::NOTHING, out.len()));
                    self.fold::<F>(cpu.isa, x, offset + index * self.tile, 0..count, &mut states);
                    verdict.note(finish(&states, out));
                }
            });
            return verdict.result();
        }

        let (padded, segment_len) = (self.padded(), count.div_ceil(self.segments));
        let partial = &mut cast_slice_mut(scratch)[..self.segments * padded];
        cpu.for_each_part(width, partial, self.tile, |offset, part| {
            for (states, at) in part.chunks_mut(self.tile).zip((offset..).step_by(self.tile)) {
                let (start, first) = (at / padded * segment_len, at % padded);
                states.fill(F::NOTHING);
                let states = &mut states[..self.tile.min(self.kept.len - first)];
                self.fold::<F>(cpu.isa, x, first, start..count.min(start + segment_len), states);
            }
        });
        let (totals, others) = partial.split_at_mut(padded);
        for states in others.chunks(padded) {
            totals.iter_mut().zip(states).for_each(|(a, &b)| *a = F::merge(*a, b));
        }
        finish(totals, out)
    }

    /// Merges the values at the reduced `positions` into the `states` of the results from `first` on.
    fn fold<F: Fold>(
        &self,
        isa: Isa,
        x: &[F::Value],
        first: usize,
        positions: Range<usize>,
        mut states: &mut [F::State],
    ) {
        let long_rows = has_long_rows(&self.reduced);
        for results in self.kept.patches(first..first + states.len()) {
            let (own, rest) = states.split_at_mut(results.len());
            let (stride, mut position) = (results.columns.strides[0], positions.start);
            for values in self.reduced.patches(positions.clone()) {
                with_simd!(isa, simd => simd.enter(#[inline(always)] || {
                    for (row, states) in own.chunks_mut(results.columns.len).enumerate() {
                        let x = &x[results.position(row, 0)[0]..];
                        match long_rows {
                            true => along::<F>(x, stride, values, position, states),
                            false => across::<F>(x, stride, values, position, states),
                        }
                    }
                }));
                position += values.len();
            }
            states = rest;
        }
    }
}

/// Whether vectors should run along the reduced axes rather than across the results.
fn has_long_rows(reduced: &Walk<1>) -> bool {
    reduced.inner.strides == [1] && reduced.inner.len >= LANES
}

/// Merges `values`, which start at `position` and have dense rows, into `states`. Each state's values
/// lie `stride` after those of the one before.
#[inline(always)]
fn along<F: Fold>(
    x: &[F::Value],
    stride: usize,
    values: Patch<1>,
    position: usize,
    states: &mut [F::State],
) {
    let len = values.columns.len;
    for row in 0..values.rows.len {
        let x = &x[values.position(row, 0)[0]..];
        for (index, state) in states.iter_mut().enumerate() {
            let of_row = F::of_row(&x[index * stride..][..len]);
            *state = F::merge(*state, F::moved(of_row, position + row * len));
        }
    }
}

/// Like [`along`], for any strides, taking one value for every state in turn.
#[inline(always)]
fn across<F: Fold>(
    x: &[F::Value],
    stride: usize,
    values: Patch<1>,
    position: usize,
    states: &mut [F::State],
) {
    let (len, count) = (values.columns.len, states.len());
    // Too few states to fill a vector take several positions at once, if those are adjacent.
    let narrow = count < LANES && stride == 1 && values.columns.strides == [count];
    let grouped = if narrow && len >= 4 * LANES { len / LANES * LANES } else { 0 };
    for row in 0..values.rows.len {
        let (x, position) = (&x[values.position(row, 0)[0]..], position + row * len);
        if grouped > 0 {
            let wide = &mut [F::NOTHING; LANES * LANES][..LANES * count];
            for column in (0..grouped).step_by(LANES) {
                take::<F>(&x[column * count..], 1, column, wide);
            }
            for (lane, others) in wide.chunks(count).enumerate() {
                for (state, &other) in states.iter_mut().zip(others) {
                    *state = F::merge(*state, F::moved(other, position + lane));
                }
            }
        }
        for column in grouped..len {
            take::<F>(&x[column * values.columns.strides[0]..], stride, position + column, states);
        }
    }
}

#[inline(always)]
fn take<F: Fold>(x: &[F::Value], stride: usize, position: usize, states: &mut [F::State]) {
    if stride == 1 {
        for (state, &value) in states.iter_mut().zip(x) {
            *state = F::merge(*state, F::moved(F::of(value), position));
        }
    } else {
        for (index, state) in states.iter_mut().enumerate() {
            *state = F::merge(*state, F::moved(F::of(x[index * stride]), position));
        }
    }
}
