//! An optimizer's updates, by their definitions. `operands` are the gradient and the settings.

use std::array;

use super::{Operand, Output};
use crate::error::Result;

pub fn sgd(operands: &[Operand], nesterov: bool, targets: &mut [Output]) -> Result<()> {
    let [scale, decay, rate, momentum] = array::from_fn(|at| operands[1].at(at));
    (0..targets[0].shape().elements()).try_for_each(|index| {
        let mut step = operands[0].at(index) * scale + penalty(decay, targets[0].at(index));
        if let Some(velocity) = targets.get_mut(1) {
            let new = momentum * velocity.at(index) + step;
            velocity.set(index, new)?;
            step = if nesterov { step + momentum * new } else { new };
        }
        targets[0].add(index, -rate * step)
    })
}

/// With `decoupled` weight decay it is AdamW.
pub fn adam(operands: &[Operand], decoupled: bool, targets: &mut [Output]) -> Result<()> {
    let [scale, second, rate, a, b, c, correction, eps] = array::from_fn(|at| operands[1].at(at));
    let (kept, decay) = if decoupled { (second, 0.0) } else { (1.0, second) };
    (0..targets[0].shape().elements()).try_for_each(|index| {
        let [weight, mean, square] = array::from_fn(|at| targets[at].at(index));
        let g = operands[0].at(index) * scale + penalty(decay, weight);
        let (mean, square) = (mean + a * (g - mean), b * square + c * g * g);
        let weight = kept * weight - rate * mean / (square.sqrt() * correction + eps);
        targets.iter_mut().zip([weight, mean, square]).try_for_each(|(to, new)| to.set(index, new))
    })
}

pub fn rmsprop(
    operands: &[Operand],
    velocity: bool,
    centered: bool,
    targets: &mut [Output],
) -> Result<()> {
    let [scale, decay, rate, a, b, momentum, eps] = array::from_fn(|at| operands[1].at(at));
    (0..targets[0].shape().elements()).try_for_each(|index| {
        let g = operands[0].at(index) * scale + penalty(decay, targets[0].at(index));
        let mut variance = a * targets[1].at(index) + b * g * g;
        targets[1].set(index, variance)?;
        if let Some(means) = targets.last_mut().filter(|_| centered) {
            let mean = means.at(index) + b * (g - means.at(index));
            means.set(index, mean)?;
            variance = (variance - mean * mean).clamp(0.0, f64::INFINITY);
        }
        let mut step = g / (variance.sqrt() + eps);
        if velocity {
            step += momentum * targets[2].at(index);
            targets[2].set(index, step)?;
        }
        targets[0].add(index, -rate * step)
    })
}

/// With no decay, an infinite weight makes no NaN.
fn penalty(decay: f64, weight: f64) -> f64 {
    if decay == 0.0 { 0.0 } else { decay * weight }
}
