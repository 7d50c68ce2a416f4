//! Elementwise kernels.

use arrayvec::ArrayVec;
use rten_simd::Simd as _;
use rten_simd::ops::BitOps;

use super::simd::{Simd, with_simd};
use super::{Cpu, gelu};
use crate::tensor::MAX_RANK;

/// The values in a unit of work; a multiple of every vector and cache line.
const CHUNK: usize = 2048;

/// The threads that an op over `len` values gets.
pub fn width(cpu: Cpu, len: usize) -> usize {
    cpu.width(len, 8 * CHUNK)
}

pub fn gelu(cpu: Cpu, x: &[f32], out: &mut [f32]) {
    cpu.for_each_part(width(cpu, out.len()), out, CHUNK, |offset, out| {
        let x = &x[offset..][..out.len()];
        with_simd!(cpu.isa, simd => simd.enter(#[inline(always)] || gelu_slice(simd, x, out)));
    });
}

#[inline(always)]
fn gelu_slice<S: Simd>(simd: S, x: &[f32], out: &mut [f32]) {
    const BATCH: usize = 8;
    let (ops, lanes) = (simd.f32(), S::TRAITS.lanes);
    for (x, out) in x.chunks(BATCH * lanes).zip(out.chunks_mut(BATCH * lanes)) {
        let mut vectors = [ops.zero(); BATCH];
        for (vector, x) in vectors.iter_mut().zip(x.chunks(lanes)) {
            *vector = if x.len() == lanes { ops.load(x) } else { ops.load_pad(x).0 };
        }
        gelu::in_place(simd, &mut vectors);
        for (&vector, out) in vectors.iter().zip(out.chunks_mut(lanes)) {
            match out.len() == lanes {
                true => ops.store(vector, out),
                false => out.copy_from_slice(&vector.to_array().as_ref()[..out.len()]),
            }
        }
    }
}

/// How two operands are walked to match a result, with neighbouring axes merged where possible.
pub struct Broadcast {
    /// Innermost first, and never empty. The first axis has strides of 0 or 1.
    axes: ArrayVec<Axis, MAX_RANK>,
}

struct Axis {
    len: usize,
    strides: [usize; 2],
}

impl Broadcast {
    pub fn new(result: &[usize], operands: [&[usize]; 2]) -> Self {
        let mut axes = ArrayVec::<Axis, MAX_RANK>::new();
        let mut below = [1, 1];
        for (back, &len) in result.iter().rev().enumerate().filter(|(_, len)| **len != 1) {
            let own = operands.map(|shape| shape.iter().rev().nth(back).copied().unwrap_or(1));
            let strides = [0, 1].map(|i| if own[i] == 1 { 0 } else { below[i] });
            below = [0, 1].map(|i| below[i] * own[i]);
            match axes.last_mut() {
                Some(inner) if inner.strides.map(|s| s * inner.len) == strides => inner.len *= len,
                _ => axes.push(Axis { len, strides }),
            }
        }
        if axes.is_empty() {
            let (len, strides) = (1, [1, 1]);
            axes.push(Axis { len, strides });
        }
        Self { axes }
    }

    /// Where each operand holds its value for the result's row-major `index`.
    #[inline(always)]
    fn offsets(&self, mut index: usize) -> [usize; 2] {
        let mut offsets = [0, 0];
        for axis in &self.axes {
            offsets = [0, 1].map(|i| offsets[i] + index % axis.len * axis.strides[i]);
            index /= axis.len;
        }
        offsets
    }
}

pub fn add(cpu: Cpu, axes: &Broadcast, operands: [&[f32]; 2], out: &mut [f32]) {
    cpu.for_each_part(width(cpu, out.len()), out, CHUNK, |offset, out| {
        with_simd!(cpu.isa, simd => simd.enter(
            #[inline(always)]
            || combine(axes, operands, offset, out, |a, b| a + b)
        ));
    });
}

/// Fills `out`, which starts at `index` of the result. The compiler vectorises these loops.
#[inline(always)]
fn combine(
    broadcast: &Broadcast,
    [a, b]: [&[f32]; 2],
    mut index: usize,
    mut out: &mut [f32],
    op: impl Fn(f32, f32) -> f32,
) {
    let inner = &broadcast.axes[0];
    while !out.is_empty() {
        let len = out.len().min(inner.len - index % inner.len);
        let (run, rest) = out.split_at_mut(len);
        let [at_a, at_b] = broadcast.offsets(index);
        let (a, b, run) = (&a[at_a..], &b[at_b..], run.iter_mut());
        match inner.strides {
            [0, _] => run.zip(b).for_each(|(out, &b)| *out = op(a[0], b)),
            [_, 0] => run.zip(a).for_each(|(out, &a)| *out = op(a, b[0])),
            _ => (run.zip(a).zip(b)).for_each(|((out, &a), &b)| *out = op(a, b)),
        }
        (index, out) = (index + len, rest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gelu_of(cpu: Cpu, x: &[f32]) -> Vec<f32> {
        let mut out = vec![0.0; x.len()];
        gelu(cpu, x, &mut out);
        out
    }

    fn assert_gelu_is_accurate(bit_patterns: impl Iterator<Item = u32>) {
        let x: Vec<_> = bit_patterns.map(f32::from_bits).filter(|x| x.is_finite()).collect();
        let exact = |x: f64| {
            let inner = (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x * x * x);
            x / 2.0 * (1.0 + inner.tanh())
        };
        let expected: Vec<_> = x.iter().map(|&x| exact(x.into())).collect();
        for cpu in Cpu::variants().filter(|cpu| cpu.pool.threads() > 1) {
            for ((x, y), exact) in x.iter().zip(gelu_of(cpu, &x)).zip(&expected) {
                let error = (f64::from(y) - exact).abs() / exact.abs().max(1.0);
                assert!(error <= 2e-6, "{}: gelu({x}) = {y}, not {exact}", cpu.isa.name());
            }
        }
    }

    #[test]
    fn gelu_is_within_2e_6_across_the_whole_range() {
        assert_gelu_is_accurate((0..=u32::MAX).step_by(4099));
    }

    #[test]
    #[ignore = "takes minutes; run by make test-full"]
    fn gelu_is_within_2e_6_for_every_float() {
        (0..1 << 12)
            .for_each(|high| assert_gelu_is_accurate((0..1 << 20).map(|low| high << 20 | low)));
    }

    #[test]
    fn gelu_carries_nan_and_infinity_as_the_formula_does() {
        for cpu in Cpu::variants() {
            let y = gelu_of(cpu, &[f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0]);
            assert!(y[0].is_nan() && y[1] == f32::INFINITY && y[2].is_nan() && y[3] == 0.0);
        }
    }

    #[test]
    fn gelu_writes_nothing_past_a_partial_vector() {
        for cpu in Cpu::variants() {
            for len in 0..40 {
                let mut out = [-1.0; 64];
                gelu(cpu, &[20.0; 64][..len], &mut out[..len]);
                assert_eq!(out, std::array::from_fn(|i| if i < len { 20.0 } else { -1.0 }));
            }
        }
    }

    #[test]
    fn a_threaded_broadcast_starts_each_part_at_the_right_place() {
        let (rows, middle, columns) = (37, 29, 53);
        let a: Vec<_> = (0..rows * columns).map(|i| i as f32).collect();
        let b: Vec<_> = (0..middle).map(|i| i as f32 * 1e4).collect();
        let axes = Broadcast::new(&[rows, middle, columns], [&[rows, 1, columns], &[middle, 1]]);
        for cpu in Cpu::variants() {
            let mut out = vec![f32::NAN; rows * middle * columns];
            add(cpu, &axes, [&a, &b], &mut out);
            for (i, sum) in out.into_iter().enumerate() {
                let (row, level, column) =
                    (i / columns / middle, i / columns % middle, i % columns);
                assert_eq!(sum, (row * columns + column + level * 10_000) as f32);
            }
        }
    }
}
