//! Layer norm and RMS norm.

use rten_simd::ops::{BitOps, NumOps};

use super::Cpu;
use super::batch::{self, Batch, for_each_batch};
use super::math::stages;
use super::rows::STRETCH;
use super::simd::{Simd, with_simd};
use super::walk::Walk;

pub struct Normalise {
    pub cpu: Cpu,
    pub rows: Walk<1>,
    pub len: usize,
    /// Whether the mean is subtracted.
    pub centred: bool,
    pub eps: f32,
}

/// What a normalised row is multiplied by, and what is then added.
#[derive(Clone, Copy)]
pub struct Affine<'a> {
    pub weight: Option<&'a [f32]>,
    pub bias: Option<&'a [f32]>,
}

impl Normalise {
    pub fn width(&self) -> usize {
        self.cpu.width(self.rows.len * self.len, 12 << 10)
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

    /// One pass gives the mean and the variance, unless the mean is large against the spread and
    /// they cancel. Then a second pass measures from that mean, and finds what it is out by.
    #[inline(always)]
    fn row<S: Simd>(&self, simd: S, x: &[f32], affine: Affine, out: &mut [f32]) {
        let (ops, mut centre) = (simd.f32(), 0.0);
        let [mut mean, mut square] = moments(simd, x, centre);
        if !self.centred {
            mean = 0.0;
        } else if 4.0 * mean * mean > square {
            centre = mean as f32;
            [mean, square] = moments(simd, x, centre);
        }
        let square = square - mean * mean + f64::from(self.eps);
        if !(1e-30..1e30).contains(&square) {
            return self.extreme_row(x, affine, out);
        }

        let factor = 1.0 / (square as f32).sqrt();
        for_each_batch!(simd, batch: 4 in x.len() => {
            let mut y = batch.load(x, 0.0);
            stages! { i in 4 =>
                y[i] = ops.sub(ops.sub(y[i], ops.splat(centre)), ops.splat(mean as f32));
                y[i] = ops.mul(y[i], ops.splat(factor));
            }
            if let Some(weight) = affine.weight {
                let weight = batch.load(weight, 0.0);
                stages! { i in 4 => y[i] = ops.mul(y[i], weight[i]); }
            }
            if let Some(bias) = affine.bias {
                let bias = batch.load(bias, 0.0);
                stages! { i in 4 => y[i] = ops.add(y[i], bias[i]); }
            }
            batch.store(y, out);
        });
    }

    /// For a row whose squares overflow or underflow float32.
    #[cold]
    fn extreme_row(&self, x: &[f32], Affine { weight, bias }: Affine, out: &mut [f32]) {
        let (x, count) = (x.iter().map(|&x| f64::from(x)), x.len() as f64);
        let mean = if self.centred { x.clone().sum::<f64>() / count } else { 0.0 };
        let square = x.clone().map(|x| (x - mean) * (x - mean)).sum::<f64>() / count;
        let root = (square + f64::from(self.eps)).sqrt();
        for (i, (x, out)) in x.zip(out).enumerate() {
            let y = ((x - mean) / root) as f32;
            *out = y * weight.map_or(1.0, |weight| weight[i]) + bias.map_or(0.0, |bias| bias[i]);
        }
    }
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
                let norm =
                    Normalise { cpu, rows: Walk::new(&[]), len: x.len(), centred: true, eps: 0.0 };
                norm.run(&x, Affine { weight: None, bias: None }, &mut out);
                for (y, expected) in out.iter().zip(&expected) {
                    assert!((y - expected).abs() < 1e-5, "{}: {y} for {low}", cpu.isa.name());
                }
            }
        }
    }
}
