//! Reductions, by their definitions.

use super::elementwise::{exceeds, maximum};
use super::{Operand, Output};
use crate::error::Result;
use crate::graph::{Axes, Axis, Reduction};
use crate::tensor::DType;

pub fn reduce(op: Reduction, x: &Operand, axes: Axes, out: &mut Output) -> Result<()> {
    // With the combined axes last, the values of each result follow each other.
    let rank = x.shape().len();
    let those = |combined| (0..rank).filter(move |&axis| axes.contains(axis, rank) == combined);
    let x = &x.permuted(those(false).chain(those(true)))?;
    let (count, is_integer) =
        (x.shape().elements() / out.shape().elements(), out.dtype() == DType::I32);
    out.fill(|index| {
        let value = |position: usize| x.at(index * count + position);
        let values = (0..count).map(value);
        match op {
            // A long sum of integers could pass what an f64 holds exactly, and come back.
            Reduction::Sum if is_integer => values.map(|x| x as i128).sum::<i128>() as f64,
            Reduction::Sum => sum(values),
            Reduction::Mean => sum(values) / count as f64,
            Reduction::Max => greatest(values),
            Reduction::Argmax => {
                let better =
                    |best, next| if exceeds(value(next), value(best)) { next } else { best };
                (1..count).fold(0, better) as f64
            }
        }
    })
}

pub fn scan(product: bool, x: &Operand, axis: Axis, reverse: bool, out: &mut Output) -> Result<()> {
    let (shape, axis) = (x.shape(), axis.index(x.shape().len()));
    let (len, inner) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
    for line in 0..shape.elements() / len {
        let mut total = f64::from(product);
        for step in 0..len {
            let position = if reverse { len - 1 - step } else { step };
            let index = (line / inner * len + position) * inner + line % inner;
            total = if product { total * x.at(index) } else { total + x.at(index) };
            out.set(index, total)?;
        }
    }
    Ok(())
}

pub fn sum_squares(x: &Operand, out: &mut Output) -> Result<()> {
    out.set(0, sum((0..x.shape().elements()).map(|index| x.at(index).powi(2))))
}

/// Keeps each row of the result sorted, as the positions of `x` are inserted one by one.
pub fn top_k(x: &Operand, descending: bool, out: &mut Output) -> Result<()> {
    let (n, k) = (x.shape().length_from_end(0), out.shape().length_from_end(0));
    let precedes = |a, b| if descending { exceeds(a, b) } else { exceeds(b, a) };
    for (row, best) in out.integers().chunks_mut(k).enumerate() {
        for (position, value) in x.row(row).enumerate() {
            let stays_ahead = |&held: &i32| !precedes(value, x.at(row * n + held as usize));
            let rank = best[..position.min(k)].partition_point(stays_ahead);
            if rank < k {
                best.copy_within(rank..position.min(k - 1), rank + 1);
                best[rank] = position as i32;
            }
        }
    }
    Ok(())
}

/// Unlike [`Iterator::sum`], it gives a positive zero for no values.
pub fn sum(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(0.0, |sum, value| sum + value)
}

pub fn greatest(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(f64::NEG_INFINITY, maximum)
}
