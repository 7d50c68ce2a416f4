//! Ops that add or drop axes, or that take their shape from a tensor.

use super::{check_axes, describe, measure, with};
use crate::error::{Result, ensure, error};
use crate::graph::Binary;
use crate::session::{Session, Tensor};
use crate::tensor::Shape;

pub fn zeros_like(s: &mut Session, x: Tensor) -> Result<Tensor> {
    s.scalar(0).and_then(|zero| s.full_like(x, zero))
}

pub fn ones_like(s: &mut Session, x: Tensor) -> Result<Tensor> {
    s.scalar(1).and_then(|one| s.full_like(x, one))
}

pub fn full_like(s: &mut Session, x: Tensor, value: Tensor) -> Result<Tensor> {
    let (dtype, shape) = (s.dtype(x)?, s.shape(value)?);
    ensure!(shape.is_empty(), Shape, "the value has shape {shape}; give a single number");
    s.everywhere(value, x).and_then(|all| s.cast(all, dtype))
}

pub fn squeeze(s: &mut Session, x: Tensor, axes: &[isize]) -> Result<Tensor> {
    check_axes(s, x, axes)?;
    let shape = s.shape(x)?;
    let rank = shape.len() as isize;
    let is_named = |axis| axes.is_empty() || axes.contains(&axis) || axes.contains(&(axis - rank));
    let mut dropped = (0..rank).rev().filter(|&axis| is_named(axis) && shape[axis as usize] == 1);
    dropped.try_fold(x, |x, axis| s.unflatten(x, axis, &[]))
}

pub fn unsqueeze(s: &mut Session, x: Tensor, axis: isize) -> Result<Tensor> {
    let rank = s.shape(x)?.len() as isize;
    ensure!(
        (-rank - 1..=rank).contains(&axis),
        Shape,
        "a new axis cannot be number {axis} beside {rank} others; give one from {} to {rank}",
        -rank - 1
    );
    match axis.rem_euclid(rank + 1) {
        _ if rank == 0 => s.reshape(x, &[1]),
        0 => s.unflatten(x, 0, &[1, -1]),
        after => s.unflatten(x, after - 1, &[-1, 1]),
    }
}

pub fn narrow(
    s: &mut Session,
    x: Tensor,
    axis: isize,
    start: i32,
    length: usize,
) -> Result<Tensor> {
    let (own, start) = (measure(s, x, axis)?.1 as isize, start as isize);
    let end = start.saturating_add_unsigned(length);
    ensure!(
        start >= -own && end <= if start < 0 { 0 } else { own },
        Shape,
        "{length} positions from {start} leave axis {axis} of {}; keep them inside it",
        describe(s, x)?
    );
    if start < 0 && end == 0 { s.slice(x, axis, start..) } else { s.slice(x, axis, start..end) }
}

pub fn expand(s: &mut Session, x: Tensor, sizes: &[isize]) -> Result<Tensor> {
    let (own, name) = (Shape::check_rank(sizes.len()).and_then(|()| s.shape(x))?, describe(s, x)?);
    let lengths = sizes.iter().enumerate().map(|(axis, &size)| match size {
        -1 => (axis + own.len()).checked_sub(sizes.len()).map(|axis| own[axis]),
        _ => size.try_into().ok(),
    });
    let refusal =
        || error!(Shape, "{sizes:?} is no shape for {name}; give -1 only for an axis that it has");
    s.broadcast_to(x, &lengths.collect::<Option<Vec<_>>>().ok_or_else(refusal)?)
}

pub fn tril(s: &mut Session, x: Tensor, diagonal: i32) -> Result<Tensor> {
    let (kept, zeros) = (up_to_diagonal(s, x, diagonal.into())?, s.zeros_like(x)?);
    s.select(kept, x, zeros)
}

pub fn triu(s: &mut Session, x: Tensor, diagonal: i32) -> Result<Tensor> {
    let (dropped, zeros) = (up_to_diagonal(s, x, i64::from(diagonal) - 1)?, s.zeros_like(x)?);
    s.select(dropped, zeros, x)
}

/// Where the column is at most the row plus `diagonal`. A causal mask knows that at any size.
fn up_to_diagonal(s: &mut Session, x: Tensor, diagonal: i64) -> Result<Tensor> {
    check_axes(s, x, &[-2])?;
    let zeros = s.spread_zeros(x)?;
    if let Ok(past) = usize::try_from(diagonal) {
        return s.causal_mask(zeros, past).and_then(|mask| with(s, Binary::Eq, mask, 0.0));
    }
    let mask =
        s.transpose(zeros, -2, -1).and_then(|x| s.causal_mask(x, (-diagonal - 1) as usize))?;
    s.transpose(mask, -2, -1).and_then(|mask| with(s, Binary::Ne, mask, 0.0))
}
