//! Ops that give bool.

use super::{check_bool, with};
use crate::error::Result;
use crate::graph::{Binary, Op};
use crate::session::{Session, Tensor};
use crate::tensor::DType;

pub fn logical_and(s: &mut Session, a: Tensor, b: Tensor) -> Result<Tensor> {
    logical(s, Binary::Minimum, [a, b])
}

pub fn logical_or(s: &mut Session, a: Tensor, b: Tensor) -> Result<Tensor> {
    logical(s, Binary::Maximum, [a, b])
}

pub fn logical_xor(s: &mut Session, a: Tensor, b: Tensor) -> Result<Tensor> {
    logical(s, Binary::Ne, [a, b])
}

pub fn logical_not(s: &mut Session, x: Tensor) -> Result<Tensor> {
    check_bool(s, x).and_then(|()| with(s, Binary::Eq, x, 0))
}

pub fn isnan(s: &mut Session, x: Tensor) -> Result<Tensor> {
    s.not_equal(x, x)
}

pub fn isfinite(s: &mut Session, x: Tensor) -> Result<Tensor> {
    s.sub(x, x).and_then(|zero_or_nan| s.equal(zero_or_nan, zero_or_nan))
}

pub fn any(s: &mut Session, x: Tensor, axes: &[isize], keep: bool) -> Result<Tensor> {
    count_against_zero(s, Binary::Ne, x, axes, keep)
}

pub fn all(s: &mut Session, x: Tensor, axes: &[isize], keep: bool) -> Result<Tensor> {
    count_against_zero(s, Binary::Eq, x, axes, keep)
}

/// Counts the values that stand in `relation` to 0, and asks the same of the count.
fn count_against_zero(
    s: &mut Session,
    relation: Binary,
    x: Tensor,
    axes: &[isize],
    keep: bool,
) -> Result<Tensor> {
    // A count in int32 could overflow.
    let ones = with(s, relation, x, 0).and_then(|x| s.cast(x, DType::F32))?;
    s.sum(ones, axes, keep).and_then(|count| with(s, relation, count, 0))
}

fn logical(s: &mut Session, op: Binary, operands: [Tensor; 2]) -> Result<Tensor> {
    operands.iter().try_for_each(|&x| check_bool(s, x))?;
    s.apply(Op::Binary(op), operands)
}
