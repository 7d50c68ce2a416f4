//! An optimizer's updates: one pass over a weight, its state and its gradient.
//!
//! While a gradient stays 0, as for a row of an embedding that is not in use, the state decays into
//! subnormals and sticks there, and some processors take a hundred times longer over those. So
//! none is ever stored.

use rten_simd::ops::{BitOps, FloatOps, NumOps};

use super::batch::{Batch, for_each_batch};
use super::elementwise::{self, CHUNK};
use super::math::{self, TINY, stages};
use super::simd::{Simd, with_simd};
use super::{Cpu, Disjoint};
use crate::graph::Op;

/// The arithmetic is given with [`Op::Sgd`] and [`Op::AdamW`].
pub struct Update {
    pub cpu: Cpu,
    pub len: usize,
}

impl Update {
    pub fn width(&self) -> usize {
        elementwise::width(self.cpu, 2 * self.len)
    }

    /// Without momentum.
    pub fn descend(&self, weight: &mut [f32], gradient: &[f32], settings: [f32; 4]) {
        if settings == Op::IDLE_SGD {
            return;
        }
        self.for_each_part([weight], gradient, |[weight], gradient| {
            with_simd!(self.cpu.isa, simd => sgd(simd, weight, None, gradient, settings));
        });
    }

    /// The targets are the weight and the velocity.
    pub fn sgd(&self, targets: [&mut [f32]; 2], gradient: &[f32], by: [f32; 4], nesterov: bool) {
        if by == Op::IDLE_SGD {
            return;
        }
        self.for_each_part(targets, gradient, |[weight, velocity], gradient| {
            let momentum = Some((velocity, nesterov));
            with_simd!(self.cpu.isa, simd => sgd(simd, weight, momentum, gradient, by));
        });
    }

    pub fn adamw(&self, targets: [&mut [f32]; 3], gradient: &[f32], settings: [f32; 8]) {
        if settings == Op::IDLE_ADAMW {
            return;
        }
        self.for_each_part(targets, gradient, |targets, gradient| {
            with_simd!(self.cpu.isa, simd => adamw(simd, targets, gradient, settings));
        });
    }

    fn for_each_part<const N: usize>(
        &self,
        targets: [&mut [f32]; N],
        gradient: &[f32],
        task: impl Fn([&mut [f32]; N], &[f32]) + Sync,
    ) {
        let targets = targets.map(Disjoint::new);
        self.cpu.pool.run(self.len.div_ceil(CHUNK), self.width(), &|units, _| {
            let part = units.start * CHUNK..self.len.min(units.end * CHUNK);
            // SAFETY: the pool gives out each unit once.
            let own = targets.each_ref().map(|target| unsafe { target.part(part.clone()) });
            task(own, &gradient[part]);
        });
    }
}

/// A velocity comes with whether the step looks ahead.
fn sgd<S: Simd>(
    simd: S,
    weight: &mut [f32],
    mut velocity: Option<(&mut [f32], bool)>,
    gradient: &[f32],
    [scale, decay, rate, momentum]: [f32; 4],
) {
    simd.enter(
        #[inline(always)]
        move || {
            let ops = simd.f32();
            for_each_batch!(simd, batch: 2 in gradient.len() => {
                let (mut w, mut step) = (batch.load(weight, 0.0), batch.load(gradient, 0.0));
                stages! { i in 2 => step[i] = ops.mul(step[i], ops.splat(scale)); }
                if decay != 0.0 {
                    stages! { i in 2 => step[i] = ops.mul_add(w[i], ops.splat(decay), step[i]); }
                }
                if let Some((velocity, nesterov)) = &mut velocity {
                    let (mut v, momentum) = (batch.load(velocity, 0.0), ops.splat(momentum));
                    stages! { i in 2 =>
                        v[i] = math::flushed(simd, ops.mul_add(v[i], momentum, step[i]));
                        step[i] = ops.mul_add(v[i], momentum, step[i]);
                    }
                    batch.store(v, velocity);
                    step = if *nesterov { step } else { v };
                }
                stages! { i in 2 => w[i] = ops.mul_add(step[i], ops.splat(-rate), w[i]); }
                batch.store(w, weight);
            });
        },
    );
}

fn adamw<S: Simd>(
    simd: S,
    [weight, mean, square]: [&mut [f32]; 3],
    gradient: &[f32],
    [scale, kept, rate, a, b, c, correction, eps]: [f32; 8],
) {
    simd.enter(
        #[inline(always)]
        move || {
            let (ops, tiny) = (simd.f32(), simd.f32().splat(TINY));
            for_each_batch!(simd, batch: 2 in gradient.len() => {
                let (mut w, mut g) = (batch.load(weight, 0.0), batch.load(gradient, 0.0));
                let (mut m, mut v) = (batch.load(mean, 0.0), batch.load(square, 0.0));
                let mut root = v;
                stages! { i in 2 =>
                    g[i] = ops.mul(g[i], ops.splat(scale));
                    m[i] = ops.mul_add(ops.sub(g[i], m[i]), ops.splat(a), m[i]);
                    m[i] = math::flushed(simd, m[i]);
                    v[i] = ops.mul(v[i], ops.splat(b));
                    v[i] = ops.mul_add(ops.mul(g[i], ops.splat(c)), g[i], v[i]);
                    // This one stops short of 0, since with no eps it is all of the divisor.
                    root[i] = ops.select(tiny, v[i], ops.lt(v[i], tiny));
                    v[i] = ops.select(root[i], v[i], ops.gt(v[i], ops.zero()));
                    root[i] = math::sqrt(simd, v[i]);
                    root[i] = ops.mul_add(root[i], ops.splat(correction), ops.splat(eps));
                    w[i] = ops.mul(w[i], ops.splat(kept));
                    w[i] = ops.mul_add(ops.div(m[i], root[i]), ops.splat(-rate), w[i]);
                }
                batch.store(w, weight);
                batch.store(m, mean);
                batch.store(v, square);
            });
        },
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn state_that_decays_for_ever_is_never_subnormal_and_leaves_the_weight_finite() {
        for cpu in Cpu::variants() {
            let (update, zeros) = (Update { cpu, len: 3 }, [0.0; 3]);
            let [mut weight, mut mean, mut square, mut velocity] = [[1.0, 1e-3, 1e-9]; 4];
            let no_eps = [1.0, 1.0, 1e-3, 0.1, 0.9, 0.1, 1.0, 0.0];
            for _ in 0..2000 {
                update.adamw([&mut weight, &mut mean, &mut square], &zeros, no_eps);
                update.sgd([&mut weight, &mut velocity], &zeros, [1.0, 0.0, 1e-3, 0.9], false);
                assert!(![mean, square, velocity].as_flattened().iter().any(|x| x.is_subnormal()));
            }
            assert_eq!((mean, velocity), (zeros, zeros));
            assert!(weight.iter().all(|weight| weight.is_finite()), "{weight:?}");
        }
    }
}
