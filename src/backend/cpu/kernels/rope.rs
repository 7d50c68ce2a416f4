//! Rotary embedding. Angles are counted in turns and in float64, so that taking away the whole
//! turns is exact, and a far position is as accurate as a near one.

use std::f64::consts::TAU;
use std::ops::Range;

use rten_simd::ops::{FloatOps, NumOps};

use super::batch::{Batch, for_each_batch};
use super::rows::Rows;
use super::simd::{Simd, with_simd};
use super::{Cpu, Disjoint};
use crate::graph::{Pairing, Rope};

/// The pairs whose frequencies follow from one call of `powf`.
const RUN: usize = 32;
/// The rows in a unit of work.
const UNIT: usize = 16;

pub struct Rotary {
    cpu: Cpu,
    /// In `x`, the positions and the result. Rows that share a position should be neighbours.
    rows: Rows<3>,
    len: usize,
    pairs: usize,
    pairing: Pairing,
    base: f64,
    /// The turns for each position of the first pairs, before their factors.
    first_speeds: [f64; RUN],
}

struct Operands<'a> {
    x: &'a [f32],
    positions: &'a [i32],
    speeds: &'a [f64],
    out: Disjoint<'a>,
}

impl Rotary {
    pub fn new(cpu: Cpu, rows: Rows<3>, len: usize, settings: Rope) -> Self {
        let (base, scale) = (f64::from(settings.base.get()), f64::from(settings.scale.get()));
        let pairs = settings.dims.unwrap_or(len) / 2;
        let first_speeds = std::array::from_fn(|pair| scale / TAU * frequency(base, pair, pairs));
        Self { cpu, rows, len, pairs, pairing: settings.pairing, base, first_speeds }
    }

    pub fn width(&self) -> usize {
        self.cpu.width(self.rows.count() * self.len, 12 << 10)
    }

    /// One table of speeds, and one of cosines and sines for each thread.
    pub fn scratch_len(&self) -> usize {
        if self.rows.count() == 0 { 0 } else { (1 + self.width()) * self.table_len() }
    }

    /// Long enough to keep the threads off each other's cache lines.
    fn table_len(&self) -> usize {
        (2 * self.pairs).next_multiple_of(32)
    }

    pub fn run(
        &self,
        x: &[f32],
        positions: &[i32],
        factors: Option<&[f32]>,
        out: &mut [f32],
        scratch: &mut [f32],
    ) {
        if out.is_empty() {
            return;
        }
        let (speeds, tables) = scratch.split_at_mut(self.table_len());
        let speeds = &mut bytemuck::cast_slice_mut(speeds)[..self.pairs];
        self.fill_speeds(factors, speeds);

        let operands = Operands { x, positions, speeds, out: Disjoint::new(out) };
        let (tables, share, count) = (Disjoint::new(tables), self.table_len(), self.rows.count());
        self.cpu.pool.run(count.div_ceil(UNIT), self.width(), &|units, thread| {
            let rows = units.start * UNIT..count.min(units.end * UNIT);
            // SAFETY: no two running tasks have the same thread index, or the same rows.
            with_simd!(self.cpu.isa, simd => simd.enter(#[inline(always)] || unsafe {
                self.turn(simd, &operands, rows, tables.part(thread * share..(thread + 1) * share));
            }));
        });
    }

    fn fill_speeds(&self, factors: Option<&[f32]>, speeds: &mut [f64]) {
        for (index, run) in speeds.chunks_mut(RUN).enumerate() {
            let slower = frequency(self.base, index * RUN, self.pairs);
            run.iter_mut().zip(&self.first_speeds).for_each(|(to, first)| *to = first * slower);
        }
        for (speed, &factor) in speeds.iter_mut().zip(factors.unwrap_or_default()) {
            *speed /= f64::from(factor);
        }
    }

    /// # Safety
    /// No other thread may touch these `rows` of the result.
    #[inline(always)]
    unsafe fn turn<S: Simd>(
        &self,
        simd: S,
        with: &Operands,
        rows: Range<usize>,
        table: &mut [f32],
    ) {
        let (dims, mut tabulated) = (2 * self.pairs, None);
        let (cos, sin) = table[..dims].split_at_mut(self.pairs);
        for [from, position, to] in self.rows.starting(rows.start).take(rows.len()) {
            let position = with.positions[position];
            if tabulated.replace(position) != Some(position) {
                tabulate(position, with.speeds, cos, sin);
            }
            // SAFETY: the caller's promise.
            let (x, out) =
                (&with.x[from..][..self.len], unsafe { with.out.part(to..to + self.len) });
            match self.pairing {
                Pairing::Halves => turn_halves(simd, x, cos, sin, out),
                Pairing::Adjacent => turn_adjacent(x, cos, sin, out),
            }
            if dims < self.len {
                out[dims..].copy_from_slice(&x[dims..]);
            }
        }
    }
}

fn frequency(base: f64, pair: usize, pairs: usize) -> f64 {
    base.powf(-(pair as f64) / pairs as f64)
}

#[inline(always)]
fn turn_halves<S: Simd>(simd: S, x: &[f32], cos: &[f32], sin: &[f32], out: &mut [f32]) {
    let (ops, pairs) = (simd.f32(), cos.len());
    for_each_batch!(simd, batch: 1 in pairs => {
        let ([a], [b]) = (batch.load(x, 0.0), batch.load(&x[pairs..], 0.0));
        let ([cos], [sin]) = (batch.load(cos, 0.0), batch.load(sin, 0.0));
        batch.store([ops.mul_sub_from(b, sin, ops.mul(a, cos))], out);
        batch.store([ops.mul_add(a, sin, ops.mul(b, cos))], &mut out[pairs..]);
    });
}

/// The vector interface has no shuffles of floats, but the compiler finds them.
#[inline(always)]
fn turn_adjacent(x: &[f32], cos: &[f32], sin: &[f32], out: &mut [f32]) {
    let pairs = cos.len();
    let (x, out) = (&x.as_chunks().0[..pairs], &mut out.as_chunks_mut().0[..pairs]);
    for (i, (&cos, &sin)) in cos.iter().zip(sin).enumerate() {
        let [a, b] = x[i];
        out[i] = [a * cos - b * sin, a * sin + b * cos];
    }
}

/// The compiler vectorises this, in float64, which the vector interface lacks.
#[inline(always)]
fn tabulate(position: i32, speeds: &[f64], cos: &mut [f32], sin: &mut [f32]) {
    for ((speed, cos), sin) in speeds.iter().zip(cos).zip(sin) {
        let turns = f64::from(position) * speed;
        let turns = turns - turns.round_ties_even();
        let from_quarter = 0.25 - turns.abs();
        *cos = sine(from_quarter) as f32;
        *sin = sine((0.25 - from_quarter.abs()).copysign(turns)) as f32;
    }
}

/// The sine of at most a quarter of a turn, by its series, within 1e-9.
#[inline(always)]
fn sine(turns: f64) -> f64 {
    const FACTORIALS: [f64; 7] = [6227020800.0, 39916800.0, 362880.0, 5040.0, 120.0, 6.0, 1.0];
    let (angle, mut sum) = (turns * TAU, 0.0);
    for factorial in FACTORIALS {
        sum = 1.0 / factorial - sum * (angle * angle);
    }
    sum * angle
}
