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

/// The arithmetic is given with each [`Op`](crate::graph::Op).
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
        self.for_each_part([weight], gradient, |[weight], gradient| {
            with_simd!(self.cpu.isa, simd => sgd(simd, weight, None, gradient, settings));
        });
    }

    /// The targets are the weight and the velocity.
    pub fn sgd(&self, targets: [&mut [f32]; 2], gradient: &[f32], by: [f32; 4], nesterov: bool) {
        self.for_each_part(targets, gradient, |[weight, velocity], gradient| {
            let momentum = Some((velocity, nesterov));
            with_simd!(self.cpu.isa, simd => sgd(simd, weight, momentum, gradient, by));
        });
    }

    /// With `decoupled` weight decay it is AdamW.
    pub fn adam(&self, targets: [&mut [f32]; 3], gradient: &[f32], by: [f32; 8], decoupled: bool) {
        self.for_each_part(targets, gradient, |targets, gradient| {
            with_simd!(self.cpu.isa, simd => adam(simd, targets, gradient, by, decoupled));
        });
    }

    /// The targets are the weight, the square, the velocity and the mean. The last two are empty
    /// if they are not kept.
    pub fn rmsprop(&self, targets: [&mut [f32]; 4], gradient: &[f32], settings: [f32; 7]) {
        self.for_each_part(targets, gradient, |targets, gradient| {
            with_simd!(self.cpu.isa, simd => rmsprop(simd, targets, gradient, settings));
        });
    }

    fn for_each_part<const N: usize>(
        &self,
        targets: [&mut [f32]; N],
        gradient: &[f32],
        task: impl Fn([&mut [f32]; N], &[f32]) + Sync,
    ) {
        let targets = targets.map(|target| (!target.is_empty()).then(|| Disjoint::new(target)));
        self.cpu.pool.run(self.len.div_ceil(CHUNK), self.width(), &|units, _| {
            let part = units.start * CHUNK..self.len.min(units.end * CHUNK);
            let own = targets.each_ref().map(|target| match target {
                // SAFETY: the pool gives out each unit once.
                Some(target) => unsafe { target.part(part.clone()) },
                None => &mut [],
            });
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
                let mut w = batch.load(weight, 0.0);
                let mut step = penalized(simd, batch.load(gradient, 0.0), w, scale, decay);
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

fn adam<S: Simd>(
    simd: S,
    [weight, mean, square]: [&mut [f32]; 3],
    gradient: &[f32],
    [scale, second, rate, a, b, c, correction, eps]: [f32; 8],
    decoupled: bool,
) {
    let (kept, decay) = if decoupled { (second, 0.0) } else { (1.0, second) };
    simd.enter(
        #[inline(always)]
        move || {
            let ops = simd.f32();
            for_each_batch!(simd, batch: 2 in gradient.len() => {
                let mut w = batch.load(weight, 0.0);
                let g = penalized(simd, batch.load(gradient, 0.0), w, scale, decay);
                let (mut m, mut v) = (batch.load(mean, 0.0), batch.load(square, 0.0));
                let mut root = v;
                stages! { i in 2 =>
                    m[i] = ops.mul_add(ops.sub(g[i], m[i]), ops.splat(a), m[i]);
                    m[i] = math::flushed(simd, m[i]);
                    v[i] = mean_square(simd, v[i], g[i], b, c);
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

fn rmsprop<S: Simd>(
    simd: S,
    [weight, square, velocity, mean]: [&mut [f32]; 4],
    gradient: &[f32],
    [scale, decay, rate, a, b, momentum, eps]: [f32; 7],
) {
    simd.enter(
        #[inline(always)]
        move || {
            let (ops, zero) = (simd.f32(), simd.f32().zero());
            for_each_batch!(simd, batch: 2 in gradient.len() => {
                let (mut w, mut v) = (batch.load(weight, 0.0), batch.load(square, 0.0));
                let mut g = penalized(simd, batch.load(gradient, 0.0), w, scale, decay);
                stages! { i in 2 => v[i] = mean_square(simd, v[i], g[i], a, b); }
                batch.store(v, square);
                if !mean.is_empty() {
                    let mut m = batch.load(mean, 0.0);
                    stages! { i in 2 =>
                        m[i] = ops.mul_add(ops.sub(g[i], m[i]), ops.splat(b), m[i]);
                        m[i] = math::flushed(simd, m[i]);
                        v[i] = ops.sub(v[i], ops.mul(m[i], m[i]));
                        v[i] = ops.select(zero, v[i], ops.lt(v[i], zero));
                    }
                    batch.store(m, mean);
                }
                stages! { i in 2 =>
                    v[i] = ops.add(math::sqrt(simd, v[i]), ops.splat(eps));
                    g[i] = ops.div(g[i], v[i]);
                }
                if !velocity.is_empty() {
                    let old = batch.load(velocity, 0.0);
                    stages! { i in 2 =>
                        g[i] = math::flushed(simd, ops.mul_add(old[i], ops.splat(momentum), g[i]));
                    }
                    batch.store(g, velocity);
                }
                stages! { i in 2 => w[i] = ops.mul_add(g[i], ops.splat(-rate), w[i]); }
                batch.store(w, weight);
            });
        },
    );
}

/// `gradient * scale + decay * weight`. With no decay, an infinite weight makes no NaN.
#[inline(always)]
fn penalized<S: Simd>(
    simd: S,
    mut gradient: [S::F32; 2],
    weight: [S::F32; 2],
    scale: f32,
    decay: f32,
) -> [S::F32; 2] {
    let ops = simd.f32();
    stages! { i in 2 => gradient[i] = ops.mul(gradient[i], ops.splat(scale)); }
    if decay != 0.0 {
        stages! { i in 2 => gradient[i] = ops.mul_add(weight[i], ops.splat(decay), gradient[i]); }
    }
    gradient
}

/// `kept * old + share * g * g`. It stops short of 0, since with no eps it is all of the divisor.
#[inline(always)]
fn mean_square<S: Simd>(simd: S, old: S::F32, g: S::F32, kept: f32, share: f32) -> S::F32 {
    let (ops, tiny) = (simd.f32(), simd.f32().splat(TINY));
    let new = ops.mul_add(ops.mul(g, ops.splat(share)), g, ops.mul(old, ops.splat(kept)));
    ops.select(ops.select(tiny, new, ops.lt(new, tiny)), new, ops.gt(new, ops.zero()))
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
                update.adam([&mut weight, &mut mean, &mut square], &zeros, no_eps, true);
                update.sgd([&mut weight, &mut velocity], &zeros, [1.0, 0.0, 1e-3, 0.9], false);
                assert!(![mean, square, velocity].as_flattened().iter().any(|x| x.is_subnormal()));
            }
            assert_eq!((mean, velocity), (zeros, zeros));
            assert!(weight.iter().all(|weight| weight.is_finite()), "{weight:?}");
        }
    }
}
