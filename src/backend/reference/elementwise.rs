//! Elementwise ops, by their definitions.

use std::f64::consts::FRAC_2_PI;

use super::Operand;
use crate::graph::{Binary, Unary};
use crate::tensor::Shape;

pub(super) fn unary(op: Unary, x: f64) -> f64 {
    match op {
        Unary::Gelu => 0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()),
    }
}

pub(super) fn binary(op: Binary, a: f64, b: f64) -> f64 {
    match op {
        Binary::Add => a + b,
    }
}

/// The value at the row-major `index` of `operand`, once it is broadcast to `shape`.
pub(super) fn broadcast_at(operand: Operand, shape: &Shape, mut index: usize) -> f64 {
    let (mut offset, mut stride) = (0, 1);
    for (&own, &full) in operand.shape.iter().rev().zip(shape.iter().rev()) {
        offset += index % full % own * stride;
        stride *= own;
        index /= full;
    }
    f64::from(operand.values[offset])
}
