//! The composed ops. Each is a function here, made of other ops, and so has its gradient and every
//! back end for nothing.

mod checks;
mod conv;
mod einsum;
mod elementwise;
mod indexing;
mod linalg;
mod lists;
mod logic;
mod loss;
mod norm;
mod order;
mod random;
mod rearrange;
mod reduce;
mod resample;
mod shape;

use checks::{check_axes, check_bool, check_floats, check_indices, describe, to_i32};
pub(super) use conv::*;
pub(super) use einsum::*;
pub(super) use elementwise::*;
pub(super) use indexing::*;
pub(super) use linalg::*;
pub(super) use lists::*;
pub(super) use logic::*;
pub(super) use loss::*;
pub(super) use norm::*;
pub(super) use order::*;
pub(super) use random::*;
pub use rearrange::Padding;
pub(super) use rearrange::*;
pub(super) use reduce::*;
pub use resample::Interpolation;
pub(super) use resample::*;
pub(super) use shape::*;

use crate::error::Result;
use crate::graph::{Axis, Binary, Fit, Number, Op};
use crate::session::{Session, Tensor};

/// Adds all of an op's nodes or none, and names the op in any error.
pub fn composing<R>(
    s: &mut Session,
    name: &str,
    add: impl FnOnce(&mut Session) -> Result<R>,
) -> Result<R> {
    s.atomically(add).map_err(|error| match error.to_string().split_once(':') {
        Some((own, _)) if own == name => error,
        _ => error.within(name),
    })
}

/// `op` of `x` and a number.
fn with(s: &mut Session, op: Binary, x: Tensor, number: impl Into<Number>) -> Result<Tensor> {
    s.scalar(number).and_then(|number| s.apply(Op::Binary(op), [x, number]))
}

/// The position of `axis` in `x`, and the length that it has now.
pub fn measure(s: &mut Session, x: Tensor, axis: isize) -> Result<(usize, usize)> {
    let shape = check_axes(s, x, &[axis]).and_then(|()| s.shape(x))?;
    let position = Axis::new(axis)?.index(shape.len());
    Ok((position, shape[position]))
}

/// One `value` in the shape of `model`, but with a length that is multiplied and then added to.
fn resized(
    s: &mut Session,
    value: Tensor,
    model: Tensor,
    axis: isize,
    (times, plus): (usize, isize),
) -> Result<Tensor> {
    s.fit(Fit::Resize { axis: Axis::new(axis)?, times, plus }, value, model)
}

/// Zeros in the shape of `model`, but with `length` positions along `axis`. They take no memory.
fn with_length(s: &mut Session, model: Tensor, axis: isize, length: usize) -> Result<Tensor> {
    let (zero, length) = (s.scalar(0.0)?, length.try_into().unwrap_or(isize::MAX));
    resized(s, zero, model, axis, (0, length))
}

/// For an op that relies on a length: that, and a view of `x` that is in conflict if it changes.
fn fixed(s: &mut Session, x: Tensor, axis: isize) -> Result<(Tensor, usize)> {
    let (_, length) = measure(s, x, axis)?;
    let model = with_length(s, x, axis, length)?;
    Ok((s.shaped_like(x, model)?, length))
}

/// A vector of int32 ones, as long as an axis of `model`.
fn ones_along(s: &mut Session, model: Tensor, axis: isize) -> Result<Tensor> {
    let one = check_axes(s, model, &[axis]).and_then(|()| s.scalar(1))?;
    s.fit(Fit::Along(Axis::new(axis)?), one, model)
}

/// The length of an axis of `model` as an int32, which follows a resize.
fn length_of(s: &mut Session, model: Tensor, axis: isize) -> Result<Tensor> {
    ones_along(s, model, axis).and_then(|ones| s.sum(ones, &[], false))
}

/// 0, 1, 2 and so on as int32, for each position along an axis of `model`.
fn positions(s: &mut Session, model: Tensor, axis: isize) -> Result<Tensor> {
    let counts = ones_along(s, model, axis).and_then(|ones| s.cumsum(ones, 0))?;
    with(s, Binary::Sub, counts, 1)
}

/// The positions along `axis` that a vector of `indices` names.
fn pick(s: &mut Session, x: Tensor, axis: isize, indices: Tensor) -> Result<Tensor> {
    let rows = s.transpose(x, axis, 0).and_then(|x| s.get_rows(x, indices))?;
    s.transpose(rows, axis, 0)
}

fn swap_last(s: &mut Session, x: Tensor, axis: isize) -> Result<Tensor> {
    if axis == -1 { Ok(x) } else { s.transpose(x, axis, -1) }
}

/// A vector as a column, with `after` more axes of length 1.
fn column(s: &mut Session, vector: Tensor, after: usize) -> Result<Tensor> {
    (0..after).try_fold(vector, |x, _| s.unsqueeze(x, -1))
}
