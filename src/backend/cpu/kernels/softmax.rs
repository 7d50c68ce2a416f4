//! Softmax and its logarithm along rows, and the causal mask that may come before.

use std::ops::Range;

use rten_simd::ops::{BitOps, NumOps};

use super::Cpu;
use super::batch::{self, Batch, for_each_batch};
use super::math::{self, stages};
use super::rows::STRETCH;
use super::simd::{Simd, with_simd};
use super::walk::Walk;

/// What a greatest score starts as. It is finite, so that hidden scores less it are not NaN.
pub(super) const FLOOR: f32 = f32::MIN;

pub struct Softmax {
    pub cpu: Cpu,
    /// In `x` and in the mask.
    pub rows: Walk<2>,
    pub len: usize,
    pub scale: f32,
    pub log: bool,
}

impl Softmax {
    pub fn width(&self) -> usize {
        self.cpu.width(self.rows.len * self.len, 8 << 10)
    }

    pub fn run(&self, x: &[f32], mask: Option<&[f32]>, out: &mut [f32]) {
        self.cpu.for_each_band(self.width(), out, self.len, |rows, out| {
            with_simd!(self.cpu.isa, simd => simd.enter(#[inline(always)] || {
                self.band(simd, rows, x, mask, out);
            }));
        });
    }

    /// Each pass over a row waits for the one before, so short rows take each pass in company.
    #[inline(always)]
    fn band<S: Simd>(
        &self,
        simd: S,
        rows: Range<usize>,
        x: &[f32],
        mask: Option<&[f32]>,
        out: &mut [f32],
    ) {
        const COMPANY: usize = 8;
        let (len, mut starts) = (self.len, self.rows.starts(rows));
        let together = (STRETCH / len).clamp(1, COMPANY);
        for out in out.chunks_mut(together * len) {
            let (mut max, mut sum, count) = ([FLOOR; COMPANY], [0.0; COMPANY], out.len() / len);
            for (i, [at, mask_at]) in starts.by_ref().take(count).enumerate() {
                let mask = mask.map(|mask| &mask[mask_at..]);
                max[i] = scores(simd, &x[at..], self.scale, mask, &mut out[i * len..][..len]);
            }
            for i in 0..count {
                for stretch in out[i * len..][..len].chunks_mut(STRETCH) {
                    sum[i] += f64::from(exponentiate(simd, stretch, max[i], !self.log));
                }
            }
            for i in 0..count {
                self.normalise(simd, max[i], sum[i] as f32, &mut out[i * len..][..len]);
            }
        }
    }

    #[inline(always)]
    fn normalise<S: Simd>(&self, simd: S, max: f32, sum: f32, out: &mut [f32]) {
        if sum == 0.0 {
            // Every position is hidden, and holds its result already.
            return;
        }
        let ops = simd.f32();
        let (shift, factor, addend) =
            if self.log { (max, 1.0, -sum.ln()) } else { (0.0, 1.0 / sum, 0.0) };
        for_each_batch!(simd, batch: 4 in out.len() => {
            let mut y = batch.load(out, 0.0);
            stages! { i in 4 =>
                y[i] = ops.sub(y[i], ops.splat(shift));
                y[i] = ops.mul_add(y[i], ops.splat(factor), ops.splat(addend));
            }
            batch.store(y, out);
        });
    }
}

/// `score + mask`, except that a mask of minus infinity hides even NaN.
#[inline(always)]
pub(super) fn masked<S: Simd>(simd: S, score: S::F32, mask: S::F32) -> S::F32 {
    let ops = simd.f32();
    ops.select(mask, ops.add(score, mask), ops.eq(mask, ops.splat(f32::NEG_INFINITY)))
}

/// Fills `out` with `x * scale + mask`, and returns the greatest, or else [`FLOOR`]. A NaN may be
/// missed here, but it spoils the sum later.
#[inline(always)]
pub(super) fn scores<S: Simd>(
    simd: S,
    x: &[f32],
    scale: f32,
    mask: Option<&[f32]>,
    out: &mut [f32],
) -> f32 {
    let ops = simd.f32();
    let mut max = [ops.splat(FLOOR); 4];
    for_each_batch!(simd, batch: 4 in out.len() => {
        let mut y = batch.load(x, 0.0);
        stages! { i in 4 => y[i] = ops.mul(y[i], ops.splat(scale)); }
        if let Some(mask) = mask {
            let mask = batch.load(mask, 0.0);
            stages! { i in 4 => y[i] = masked(simd, y[i], mask[i]); }
        }
        batch.store(y, out);
        let y = batch.pad(y, FLOOR);
        stages! { i in 4 => max[i] = ops.max(y[i], max[i]); }
    });
    batch::greatest(simd, max)
}

/// The sum of `e^(score - max)`. The terms replace the scores if `keep` says so.
#[inline(always)]
pub(super) fn exponentiate<S: Simd>(simd: S, scores: &mut [f32], max: f32, keep: bool) -> f32 {
    let ops = simd.f32();
    let mut sums = [ops.zero(); 4];
    for_each_batch!(simd, batch: 4 in scores.len() => {
        let mut y = batch.load(scores, f32::NEG_INFINITY);
        stages! { i in 4 => y[i] = ops.sub(y[i], ops.splat(max)); }
        let y = math::exp(simd, y);
        stages! { i in 4 => sums[i] = ops.add(sums[i], y[i]); }
        if keep {
            batch.store(y, scores);
        }
    });
    batch::total(simd, sums)
}

/// Dense scores `[.., queries, keys]`, of which query `i` keeps the keys up to `i + past`.
pub struct CausalMask {
    pub cpu: Cpu,
    pub elements: usize,
    pub queries: usize,
    pub keys: usize,
    pub past: Option<usize>,
}

impl CausalMask {
    pub fn width(&self) -> usize {
        self.cpu.width(self.elements, 16 << 10)
    }

    pub fn run(&self, x: &[f32], out: &mut [f32]) {
        let Self { queries, keys, .. } = *self;
        self.cpu.for_each_band(self.width(), out, keys, |rows, out| {
            for (row, out) in rows.zip(out.chunks_exact_mut(keys)) {
                let seen = match self.past {
                    Some(past) => past.saturating_add(row % queries + 1).min(keys),
                    None => causal_end(row % queries, queries, keys),
                };
                out[..seen].copy_from_slice(&x[row * keys..][..seen]);
                out[seen..].fill(f32::NEG_INFINITY);
            }
        });
    }
}

/// How many keys `query` sees, if the last query stands at the last key.
pub(super) fn causal_end(query: usize, queries: usize, keys: usize) -> usize {
    (query + 1 + keys).saturating_sub(queries)
}
