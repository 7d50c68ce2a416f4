//! Rotary embedding. Angles are counted in revolutions and in float64, so that taking away the whole
//! revolutions is exact, and a far position is as accurate as a near one.

use std::f64::consts::TAU;
use std::ops::Range;

use rten_simd::ops::{BitOps, FloatOps, NumOps};

use super::batch::{Batch, for_each_batch};
use super::math::stages;
use super::simd::{Simd, with_simd};
use super::walk::Walk;
use super::{Cpu, Disjoint};
use crate::graph::{Pairing, Rope};

/// The pairs whose frequencies follow from one call of `powf`.
const RUN: usize = 32;
/// The rows in a unit of work.
const UNIT: usize = 16;

pub struct Rotary {
    cpu: Cpu,
    /// In `x`, the positions and the result. Rows that share a position should be neighbours.
    rows: Walk<3>,
    len: usize,
    pairs: usize,
    pairing: Pairing,
    base: f64,
    /// The revolutions for each position of the first pairs, before their factors.
    first_speeds: [f64; RUN],
}

struct Operands<'a> {
    x: &'a [f32],
    positions: &'a [i32],
    speeds: &'a [f64],
    out: Disjoint<'a>,
}

impl Rotary {
    pub fn new(cpu: Cpu, rows: Walk<3>, len: usize, settings: Rope) -> Self {
        let (base, scale) = (f64::from(settings.base.get()), f64::from(settings.scale.get()));
        let pairs = settings.dims.unwrap_or(len) / 2;
        let first_speeds = std::array::from_fn(|pair| scale / TAU * frequency(base, pair, pairs));
        Self { cpu, rows, len, pairs, pairing: settings.pairing, base, first_speeds }
    }

    pub fn width(&self) -> usize {
        self.cpu.width(self.rows.len * self.len, super::ROW_OP_GRAIN)
    }

    pub fn scratch_len(&self) -> usize {
        if self.rows.len == 0 { 0 } else { self.tables_len(self.width()) }
    }

    /// One table of speeds, and `count` of cosines and sines.
    pub fn tables_len(&self, count: usize) -> usize {
        (1 + count) * self.table_len()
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
        let (speeds, tables) = self.fill_speeds(factors, scratch);
        let operands = Operands { x, positions, speeds, out: Disjoint::new(out) };
        let (tables, count) = ((tables, self.table_len()), self.rows.len);
        self.cpu.with_scratch(count.div_ceil(UNIT), self.width(), tables, |units, table| {
            let rows = units.start * UNIT..count.min(units.end * UNIT);
            // SAFETY: the pool gives out each unit once.
            with_simd!(self.cpu.isa, simd => simd.enter(#[inline(always)] || unsafe {
                self.rotate(simd, &operands, rows, table);
            }));
        });
    }

    /// Fills `tables` for each of the `positions`.
    pub fn tabulate(&self, positions: &[i32], factors: Option<&[f32]>, tables: &mut [f32]) {
        let (speeds, tables) = self.fill_speeds(factors, tables);
        with_simd!(self.cpu.isa, simd => simd.enter(#[inline(always)] || {
            for (nth, &position) in positions.iter().enumerate() {
                let table = &mut tables[nth * self.table_len()..][..2 * self.pairs];
                tabulate(simd, position, speeds, table);
            }
        }));
    }

    /// Some rows that have no gaps, on this thread, at the `nth` position that is in `tables`.
    pub fn run_tabulated(&self, tables: &[f32], nth: usize, x: &[f32], out: &mut [f32]) {
        let table = &tables[self.tables_len(nth)..][..2 * self.pairs];
        with_simd!(self.cpu.isa, simd => simd.enter(#[inline(always)] || {
            for (x, out) in x.chunks_exact(self.len).zip(out.chunks_exact_mut(self.len)) {
                self.rotate_row(simd, x, table, out);
            }
        }));
    }

    /// Puts the speeds at the start of `scratch`, and gives them and the rest.
    fn fill_speeds<'a>(
        &self,
        factors: Option<&[f32]>,
        scratch: &'a mut [f32],
    ) -> (&'a [f64], &'a mut [f32]) {
        let (speeds, rest) = scratch.split_at_mut(self.table_len());
        let speeds: &mut [f64] = &mut bytemuck::cast_slice_mut(speeds)[..self.pairs];
        for (index, run) in speeds.chunks_mut(RUN).enumerate() {
            let slower = frequency(self.base, index * RUN, self.pairs);
            run.iter_mut().zip(&self.first_speeds).for_each(|(to, first)| *to = first * slower);
        }
        for (speed, &factor) in speeds.iter_mut().zip(factors.unwrap_or_default()) {
            *speed /= f64::from(factor);
        }
        (speeds, rest)
    }

    /// # Safety
    /// No other thread may touch these `rows` of the result.
    #[inline(always)]
    unsafe fn rotate<S: Simd>(
        &self,
        simd: S,
        with: &Operands,
        rows: Range<usize>,
        table: &mut [f32],
    ) {
        let (table, mut tabulated) = (&mut table[..2 * self.pairs], None);
        for [from, position, to] in self.rows.starts(rows) {
            let position = with.positions[position];
            if tabulated.replace(position) != Some(position) {
                tabulate(simd, position, with.speeds, table);
            }
            // SAFETY: the caller's promise.
            let out = unsafe { with.out.part(to..to + self.len) };
            self.rotate_row(simd, &with.x[from..][..self.len], table, out);
        }
    }

    #[inline(always)]
    fn rotate_row<S: Simd>(&self, simd: S, x: &[f32], table: &[f32], out: &mut [f32]) {
        let ((cos, sin), dims) = (table.split_at(self.pairs), table.len());
        match self.pairing {
            Pairing::Halves => rotate_halves(simd, x, cos, sin, out),
            Pairing::Adjacent => rotate_adjacent(x, cos, sin, out),
        }
        if dims < self.len {
            out[dims..].copy_from_slice(&x[dims..]);
        }
    }
}

fn frequency(base: f64, pair: usize, pairs: usize) -> f64 {
    base.powf(-(pair as f64) / pairs as f64)
}

#[inline(always)]
fn rotate_halves<S: Simd>(simd: S, x: &[f32], cos: &[f32], sin: &[f32], out: &mut [f32]) {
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
fn rotate_adjacent(x: &[f32], cos: &[f32], sin: &[f32], out: &mut [f32]) {
    let pairs = cos.len();
    let (x, out) = (&x.as_chunks().0[..pairs], &mut out.as_chunks_mut().0[..pairs]);
    for (i, (&cos, &sin)) in cos.iter().zip(sin).enumerate() {
        let [a, b] = x[i];
        out[i] = [a * cos - b * sin, a * sin + b * cos];
    }
}

/// Fills `table` with the cosines for `position` and then the sines, within 3e-7.
#[inline(always)]
fn tabulate<S: Simd>(simd: S, position: i32, speeds: &[f64], table: &mut [f32]) {
    /// The series of `cos a` and of `sin a / a` in `-a^2`, highest power first, as reciprocals.
    const FACTORIALS: [[f32; 2]; 7] = [
        [479001600.0, 6227020800.0],
        [3628800.0, 39916800.0],
        [40320.0, 362880.0],
        [720.0, 5040.0],
        [24.0, 120.0],
        [2.0, 6.0],
        [1.0, 1.0],
    ];

    let (cos, sin) = table.split_at_mut(speeds.len());
    // The vector interface lacks float64, but the compiler vectorises this.
    for (speed, fraction) in speeds.iter().zip(&mut *sin) {
        let revolutions = f64::from(position) * speed;
        *fraction = (revolutions - revolutions.round_ties_even()) as f32;
    }
    let ops = simd.f32();
    for_each_batch!(simd, batch: 1 in speeds.len() => {
        // Half a revolution either way changes only the signs, and leaves at most a quarter.
        let [revolutions] = batch.load(sin, 0.0);
        let halves = ops.round_ties_even(ops.add(revolutions, revolutions));
        let sign = ops.mul_add(ops.abs(halves), ops.splat(-2.0), ops.one());
        let angle = ops.mul(ops.mul_add(halves, ops.splat(-0.5), revolutions), ops.splat(TAU as f32));
        let square = ops.neg(ops.mul(angle, angle));
        let mut sums = [ops.zero(); 2];
        for pair in FACTORIALS {
            stages! { i in 2 => sums[i] = ops.mul_add(sums[i], square, ops.splat(1.0 / pair[i])); }
        }
        batch.store([ops.mul(sums[0], sign)], cos);
        batch.store([ops.mul(sums[1], ops.mul(angle, sign))], sin);
    });
}

#[cfg(test)]
mod tests {
    use super::super::walk::Axis;
    use super::*;
    use crate::graph::Real;

    #[test]
    fn sines_are_accurate_at_every_size_of_position() {
        const PAIRS: usize = 75;
        let positions = [0, 1, -7, 100_000, 16_777_217, i32::MAX, i32::MIN];
        let x = [[1.0; PAIRS], [0.0; PAIRS]].concat();
        let (base, scale) = (Real::new(10_000.0), Real::new(1.0));
        for cpu in Cpu::variants() {
            let rows = Walk::new(&[Axis { len: positions.len(), strides: [0, 1, x.len()] }]);
            let settings = Rope { pairing: Pairing::Halves, dims: None, base, scale };
            let rotary = Rotary::new(cpu, rows, x.len(), settings);
            let mut out = x.repeat(positions.len());
            let mut scratch = vec![0u64; rotary.scratch_len() / 2];
            rotary.run(&x, &positions, None, &mut out, bytemuck::cast_slice_mut(&mut scratch));

            assert_eq!(out[..x.len()], x);
            for (position, row) in positions.map(f64::from).iter().zip(out.chunks(x.len())) {
                for pair in 0..PAIRS {
                    let (sin, cos) = (position / 1e4f64.powf(pair as f64 / PAIRS as f64)).sin_cos();
                    let error =
                        (f64::from(row[pair]) - cos).hypot(f64::from(row[PAIRS + pair]) - sin);
                    // The angle itself is known only to a few parts in 1e16.
                    let bound = 4e-7 + position.abs() * 1e-15;
                    assert!(error < bound, "{}: out by {error} at {position}", cpu.isa.name());
                }
            }
        }
    }
}
