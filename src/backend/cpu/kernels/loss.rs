//! Cross-entropy along dense rows of logits, and its gradient.

use rten_simd::ops::{BitOps, NumOps};

use super::Cpu;
use super::batch::{self, Batch, for_each_batch};
use super::fold::{FloatSum, Fold};
use super::math::{self, stages};
use super::rows::STRETCH;
use super::simd::{Simd, with_simd};
use super::softmax::FLOOR;

pub struct CrossEntropy {
    pub cpu: Cpu,
    pub rows: usize,
    pub classes: usize,
}

#[derive(Clone, Copy)]
pub enum Targets<'a> {
    /// One for each row, and the one that marks a row as ignored. The others have been checked.
    Classes(&'a [i32], i32),
    /// One for each logit.
    Weights(&'a [f32]),
}

/// That of a row that counts.
#[derive(Clone, Copy)]
enum Target<'a> {
    Class(usize),
    Weights(&'a [f32]),
}

impl CrossEntropy {
    pub fn width(&self) -> usize {
        self.cpu.width(self.rows * self.classes, 8 << 10)
    }

    /// The loss of each row.
    pub fn run(&self, x: &[f32], targets: Targets, out: &mut [f32]) {
        let together = (1024 / self.classes.max(1)).max(1);
        self.cpu.for_each_part(self.width(), out, together, |first, out| {
            with_simd!(self.cpu.isa, simd => simd.enter(#[inline(always)] || {
                for (row, out) in (first..).zip(out) {
                    *out = match self.target(targets, row) {
                        Some(target) => loss(simd, self.row(x, row), target),
                        None => 0.0,
                    };
                }
            }));
        });
    }

    /// The gradient of the logits, from that of each row's loss.
    pub fn backward(&self, x: &[f32], targets: Targets, gradient: &[f32], out: &mut [f32]) {
        self.cpu.for_each_band(self.width(), out, self.classes, |rows, out| {
            with_simd!(self.cpu.isa, simd => simd.enter(#[inline(always)] || {
                for (row, out) in rows.zip(out.chunks_exact_mut(self.classes)) {
                    match self.target(targets, row) {
                        Some(target) => row_grad(simd, self.row(x, row), target, gradient[row], out),
                        None => out.fill(0.0),
                    }
                }
            }));
        });
    }

    #[inline(always)]
    fn row<'a>(&self, all: &'a [f32], row: usize) -> &'a [f32] {
        &all[row * self.classes..][..self.classes]
    }

    #[inline(always)]
    fn target<'a>(&self, targets: Targets<'a>, row: usize) -> Option<Target<'a>> {
        match targets {
            Targets::Classes(classes, ignored) if classes[row] == ignored => None,
            Targets::Classes(classes, _) => Some(Target::Class(classes[row] as usize)),
            Targets::Weights(all) => Some(Target::Weights(self.row(all, row))),
        }
    }
}

#[inline(always)]
fn loss<S: Simd>(simd: S, x: &[f32], target: Target) -> f32 {
    let (ops, (max, sum)) = (simd.f32(), exponentials(simd, x, None));
    let weights = match target {
        Target::Class(class) => return sum.ln() + (max - x[class]),
        Target::Weights(weights) => weights,
    };
    let (logarithm, mut total) = (ops.splat(sum.ln()), 0.0);
    for (x, weights) in x.chunks(STRETCH).zip(weights.chunks(STRETCH)) {
        let mut sums = [ops.zero(); 4];
        for_each_batch!(simd, batch: 4 in x.len() => {
            let (mut y, weights) = (batch.load(x, 0.0), batch.load(weights, 0.0));
            stages! { i in 4 =>
                y[i] = ops.add(logarithm, ops.sub(ops.splat(max), y[i]));
                // A class without weight counts for nothing, even if its logit is minus infinity.
                y[i] = ops.select(ops.zero(), y[i], ops.eq(weights[i], ops.zero()));
                sums[i] = ops.mul_add(y[i], weights[i], sums[i]);
            }
        });
        total += f64::from(batch::total(simd, sums));
    }
    total as f32
}

#[inline(always)]
fn row_grad<S: Simd>(simd: S, x: &[f32], target: Target, gradient: f32, out: &mut [f32]) {
    let (ops, (_, sum)) = (simd.f32(), exponentials(simd, x, Some(out)));
    let (total, weights) = match target {
        Target::Class(class) => {
            out[class] -= sum;
            (1.0, None)
        }
        Target::Weights(weights) => (<FloatSum>::of_row(weights) as f32, Some(weights)),
    };
    for_each_batch!(simd, batch: 4 in out.len() => {
        let mut y = batch.load(out, 0.0);
        stages! { i in 4 => y[i] = ops.mul(y[i], ops.splat(total / sum)); }
        if let Some(weights) = weights {
            let weights = batch.load(weights, 0.0);
            stages! { i in 4 => y[i] = ops.sub(y[i], weights[i]); }
        }
        stages! { i in 4 => y[i] = math::flushed(simd, ops.mul(y[i], ops.splat(gradient))); }
        batch.store(y, out);
    });
}

/// The greatest of `x`, and the sum of `e^(x - that)`, whose terms go to `out`. The sum is 1 if all
/// of `x` is minus infinity, so that no class has any share.
#[inline(always)]
fn exponentials<S: Simd>(simd: S, x: &[f32], mut out: Option<&mut [f32]>) -> (f32, f32) {
    let (ops, mut max) = (simd.f32(), [simd.f32().splat(FLOOR); 4]);
    for_each_batch!(simd, batch: 4 in x.len() => {
        let y = batch.load(x, FLOOR);
        stages! { i in 4 => max[i] = ops.max(y[i], max[i]); }
    });
    let (max, mut sum) = (batch::greatest(simd, max), 0.0);
    for (start, x) in (0..).step_by(STRETCH).zip(x.chunks(STRETCH)) {
        let mut sums = [ops.zero(); 4];
        for_each_batch!(simd, batch: 4 in x.len() => {
            let mut y = batch.load(x, f32::NEG_INFINITY);
            stages! { i in 4 => y[i] = ops.sub(y[i], ops.splat(max)); }
            let y = math::exp(simd, y);
            stages! { i in 4 => sums[i] = ops.add(sums[i], y[i]); }
            if let Some(out) = &mut out {
                batch.store(y, &mut out[start..]);
            }
        });
        sum += f64::from(batch::total(simd, sums));
    }
    (max, if sum == 0.0 { 1.0 } else { sum as f32 })
}
