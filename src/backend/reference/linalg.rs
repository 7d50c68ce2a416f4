//! Matrix products, by their definition.

use super::reduce::sum;
use super::{Operand, Output};
use crate::error::Result;
use crate::tensor::Shape;

pub fn matmul(a: &Operand, b: &Operand, transposed: bool, out: &mut Output) -> Result<()> {
    // With `b` as `[.., n, k]`, each value is a row of one times a row of the other.
    let b = match b.shape().len().checked_sub(2) {
        Some(batch) if !transposed => b.permuted((0..batch).chain([batch + 1, batch]))?,
        _ => *b,
    };
    let k = a.shape().length_from_end(0);
    let [m, n] = [a, &b].map(|x| x.shape().length_from_end(1));
    let batch_rank = a.shape().len().max(b.shape().len()).saturating_sub(2);
    let batch = &out.shape()[..batch_rank];
    let a = a.broadcast_to(Shape::from_parts(&[batch, &[m, k]])?);
    let b = b.broadcast_to(Shape::from_parts(&[batch, &[n, k]])?);
    out.fill(|index| dot(a.row(index / n), b.row(index / (m * n) * n + index % n)))
}

pub fn routed_linear(
    weight: &Operand,
    indices: &Operand,
    x: &Operand,
    out: &mut Output,
) -> Result<()> {
    let n = weight.shape()[1];
    out.fill(|at| dot(x.row(at / n), weight.row(indices.offset_at(at / n) * n + at % n)))
}

pub fn routed_linear_backward(
    indices: &Operand,
    x: &Operand,
    gradient: &Operand,
    out: &mut Output,
) -> Result<()> {
    let [experts, n, k] = [0, 1, 2].map(|axis| out.shape()[axis]);
    (0..experts * n).try_for_each(|row| {
        let routed = (0..indices.shape().elements()).filter(|&at| indices.offset_at(at) == row / n);
        out.set_weighted_sum(row, k, routed.map(|at| (gradient.at(at * n + row % n), x, at)))
    })
}

pub fn dot(a: impl Iterator<Item = f64>, b: impl Iterator<Item = f64>) -> f64 {
    sum(a.zip(b).map(|(a, b)| a * b))
}
