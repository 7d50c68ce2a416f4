//! Layer norm and RMS norm, and their gradients.

use rten_simd::ops::{BitOps, NumOps};

use super::Cpu;
use super::batch::{self, Batch, for_each_batch};
use super::math::stages;
use super::rows::STRETCH;
use super::simd::{Simd, with_simd};
use super::walk::Walk;

pub struct Normalise<const N: usize> {
    pub cpu: Cpu,
    /// In `x`, and for the way back, in the gradient of the result.
    pub rows: Walk<N>,
    pub len: usize,
    /// Whether the mean is subtracted.
    pub centred: bool,
    pub has_weight: bool,
    pub eps: f32,
}

/// What a normalised row is multiplied by, and what is then added.
#[derive(Clone, Copy)]
pub struct Affine<'a> {
    pub weight: Option<&'a [f32]>,
    pub bias: Option<&'a [f32]>,
}

/// What normalises one row. Its mean is in two parts, which may hold more digits than one float.
#[derive(Clone, Copy)]
struct Spread {
    centre: f32,
    mean: f32,
    factor: f32,
}

impl Spread {
    #[inline(always)]
    fn normalised<S: Simd>(self, batch: Batch<S, 4>, x: &[f32]) -> [S::F32; 4] {
        let (ops, mut y) = (batch.simd.f32(), batch.load(x, self.centre));
        stages! { i in 4 =>
            y[i] = ops.sub(ops.sub(y[i], ops.splat(self.centre)), ops.splat(self.mean));
            y[i] = ops.mul(y[i], ops.splat(self.factor));
        }
        y
    }
}

impl<const N: usize> Normalise<N> {
    pub fn width(&self) -> usize {
        self.cpu.width(N * self.rows.len * self.len, super::ROW_OP_GRAIN)
    }

    /// One pass gives the mean and the variance, unless the mean is large against the spread and
    /// they cancel. Then a second pass measures from that mean, and finds what it is out by.
    /// A row whose squares overflow or underflow float32 has none.
    #[inline(always)]
    fn spread<S: Simd>(&self, simd: S, x: &[f32]) -> Option<Spread> {
        let mut centre = 0.0;
        let [mut mean, mut square] = moments(simd, x, centre);
        if !self.centred {
            mean = 0.0;
        } else if 4.0 * mean * mean > square {
            centre = mean as f32;
            [mean, square] = moments(simd, x, centre);
        }
        let square = square - mean * mean + f64::from(self.eps);
        let factor = 1.0 / (square as f32).sqrt();
        (1e-30..1e30).contains(&square).then_some(Spread { centre, mean: mean as f32, factor })
    }

    /// For such a row: its values normalised in float64, and what they were divided by.
    fn extreme(&self, x: &[f32]) -> (impl Iterator<Item = f64> + Clone, f64) {
        let (x, count) = (x.iter().map(|&x| f64::from(x)), x.len() as f64);
        let mean = if self.centred { x.clone().sum::<f64>() / count } else { 0.0 };
        let square = x.clone().map(|x| (x - mean) * (x - mean)).sum::<f64>() / count;
        let root = (square + f64::from(self.eps)).sqrt();
        (x.map(move |x| (x - mean) / root), root)
    }
}

impl Normalise<1> {
    /// From the operands after the first.
    pub fn affine<'a>(&self, operands: &[&'a [u8]]) -> Affine<'a> {
        let mut factors = operands.iter().copied().map(bytemuck::cast_slice);
        Affine { weight: self.has_weight.then(|| factors.next()).flatten(), bias: factors.next() }
    }

    /// Some rows that have no gaps, on this thread.
    pub fn run_dense(&self, x: &[f32], affine: Affine, out: &mut [f32]) {
        with_simd!(self.cpu.isa, simd => simd.enter(#[inline(always)] || {
            for (x, out) in x.chunks_exact(self.len).zip(out.chunks_exact_mut(self.len)) {
                self.row(simd, x, affine, out);
            }
        }));
    }

    pub fn run(&self, x: &[f32], affine: Affine, out: &mut [f32]) {
        self.cpu.for_each_band(self.width(), out, self.len, |rows, out| {
            with_simd!(self.cpu.isa, simd => simd.enter(#[inline(always)] || {
                for (out, [at]) in out.chunks_exact_mut(self.len).zip(self.rows.starts(rows)) {
                    self.row(simd, &x[at..][..self.len], affine, out);
                }
            }));
        });
    }

    #[inline(always)]
    fn row<S: Simd>(&self, simd: S, x: &[f32], affine: Affine, out: &mut [f32]) {
        let Some(spread) = self.spread(simd, x) else { return self.extreme_row(x, affine, out) };
        for_each_batch!(simd, batch: 4 in x.len() => {
            let mut y = weighted(batch, spread.normalised(batch, x), affine.weight);
            if let Some(bias) = affine.bias {
                let bias = batch.load(bias, 0.0);
                stages! { i in 4 => y[i] = simd.f32().add(y[i], bias[i]); }
            }
            batch.store(y, out);
        });
    }

    #[cold]
    fn extreme_row(&self, x: &[f32], Affine { weight, bias }: Affine, out: &mut [f32]) {
        for (i, (y, out)) in self.extreme(x).0.zip(out).enumerate() {
            let y = y as f32 * weight.map_or(1.0, |weight| weight[i]);
            *out = y + bias.map_or(0.0, |bias| bias[i]);
        }
    }
}

impl Normalise<2> {
    /// The gradient of `x`, from `dy`, which is that of the result.
    pub fn backward(&self, [x, dy]: [&[f32]; 2], weight: Option<&[f32]>, out: &mut [f32]) {
        self.cpu.for_each_band(self.width(), out, self.len, |rows, out| {
            with_simd!(self.cpu.isa, simd => simd.enter(#[inline(always)] || {
                for (out, [a, b]) in out.chunks_exact_mut(self.len).zip(self.rows.starts(rows)) {
                    self.row(simd, [&x[a..][..self.len], &dy[b..][..self.len]], weight, out);
                }
            }));
        });
    }

    /// What would only shift or stretch the row is taken out of its gradient.
    #[inline(always)]
    fn row<S: Simd>(&self, simd: S, [x, dy]: [&[f32]; 2], weight: Option<&[f32]>, out: &mut [f32]) {
        let Some(spread) = self.spread(simd, x) else {
            return self.extreme_row([x, dy], weight, out);
        };
        let (ops, mut totals) = (simd.f32(), [0.0; 2]);
        for start in (0..x.len()).step_by(STRETCH) {
            let (mut plain, mut products) = ([ops.zero(); 4], [ops.zero(); 4]);
            for_each_batch!(simd, batch: 4 in STRETCH.min(x.len() - start) => {
                let batch = Batch { start: start + batch.start, ..batch };
                let y = spread.normalised(batch, x);
                let g = weighted(batch, batch.load(dy, 0.0), weight);
                stages! { i in 4 =>
                    plain[i] = ops.add(plain[i], g[i]);
                    products[i] = ops.mul_add(g[i], y[i], products[i]);
                }
            });
            totals[0] += f64::from(batch::total(simd, plain));
            totals[1] += f64::from(batch::total(simd, products));
        }
        let [shift, stretch] = totals.map(|total| (total / x.len() as f64) as f32);
        let shift = ops.splat(if self.centred { shift } else { 0.0 });
        for_each_batch!(simd, batch: 4 in x.len() => {
            let y = spread.normalised(batch, x);
            let mut g = weighted(batch, batch.load(dy, 0.0), weight);
            stages! { i in 4 =>
                g[i] = ops.mul_add(y[i], ops.splat(-stretch), ops.sub(g[i], shift));
                g[i] = ops.mul(g[i], ops.splat(spread.factor));
            }
            batch.store(g, out);
        });
    }

    #[cold]
    fn extreme_row(&self, [x, dy]: [&[f32]; 2], weight: Option<&[f32]>, out: &mut [f32]) {
        let ((y, root), count) = (self.extreme(x), x.len() as f64);
        let g = (0..x.len()).map(|i| f64::from(dy[i]) * weight.map_or(1.0, |w| f64::from(w[i])));
        let shift = if self.centred { g.clone().sum::<f64>() / count } else { 0.0 };
        let stretch = y.clone().zip(g.clone()).map(|(y, g)| y * g).sum::<f64>() / count;
        for ((y, g), out) in y.zip(g).zip(out) {
            *out = ((g - shift - y * stretch) / root) as f32;
        }
    }
}

#[inline(always)]
fn weighted<S: Simd>(
    batch: Batch<S, 4>,
    mut y: [S::F32; 4],
    weight: Option<&[f32]>,
) -> [S::F32; 4] {
    if let Some(weight) = weight {
        let weight = batch.load(weight, 0.0);
        stages! { i in 4 => y[i] = batch.simd.f32().mul(y[i], weight[i]); }
    }
    y
}

/// The mean of `x - centre`, and of its squares.
#[inline(always)]
fn moments<S: Simd>(simd: S, x: &[f32], centre: f32) -> [f64; 2] {
    let (ops, mut totals) = (simd.f32(), [0.0; 2]);
    for x in x.chunks(STRETCH) {
        let (mut plain, mut squares) = ([ops.zero(); 4], [ops.zero(); 4]);
        for_each_batch!(simd, batch: 4 in x.len() => {
            let mut y = batch.load(x, centre);
            stages! { i in 4 =>
                y[i] = ops.sub(y[i], ops.splat(centre));
                plain[i] = ops.add(plain[i], y[i]);
                squares[i] = ops.mul_add(y[i], y[i], squares[i]);
            }
        });
        totals[0] += f64::from(batch::total(simd, plain));
        totals[1] += f64::from(batch::total(simd, squares));
    }
    totals.map(|total| total / x.len() as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layer_norm_is_the_same_for_rows_that_are_huge_tiny_or_far_from_zero() {
        // Thirds of 0, 0 and 1 have a mean of 1/3, which no float holds, and a variance of 2/9.
        let expected = [-(0.5f32.sqrt()), -(0.5f32.sqrt()), 2f32.sqrt()].repeat(3000);
        for cpu in Cpu::variants() {
            for (low, high) in [(0.0, 1.0), (1e7, 1e7 + 1.0), (-3e38, 3e38), (1e-30, 2e-30)] {
                let (x, mut out) = ([low, low, high].repeat(3000), vec![f32::NAN; 9000]);
                let (rows, len) = (Walk::new(&[]), x.len());
                let norm = Normalise { cpu, rows, len, centred: true, has_weight: false, eps: 0.0 };
                norm.run(&x, Affine { weight: None, bias: None }, &mut out);
                for (y, expected) in out.iter().zip(&expected) {
                    assert!((y - expected).abs() < 1e-5, "{}: {y} for {low}", cpu.isa.name());
                }
            }
        }
    }
}
