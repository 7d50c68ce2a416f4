//! Shape rules of elementwise ops.

use super::rules::{Operand, floats};
use super::{Binary, Real, Unary};
use crate::error::{Result, ensure, error};
use crate::tensor::{DType, Shape, TensorType};

pub(super) fn unary(op: Unary, x: &Operand) -> Result<TensorType> {
    if !matches!(op, Unary::Neg | Unary::Abs) {
        x.check_float()?;
    }
    Ok(TensorType { dtype: x.ty.dtype.widened(), ..*x.ty })
}

pub(super) fn binary(op: Binary, a: &Operand, b: &Operand) -> Result<TensorType> {
    let dtype = match op {
        _ if op.compares() => DType::Bool,
        // Of two masks these make a mask, as in NumPy.
        Binary::Mul | Binary::Maximum | Binary::Minimum => promoted(a.ty.dtype, b.ty.dtype),
        _ => op.works_in(a.ty.dtype, b.ty.dtype),
    };
    Ok(TensorType { dtype, shape: broadcast(a.shape(), b.shape(), a, b)? })
}

pub(super) fn select(condition: &Operand, a: &Operand, b: &Operand) -> Result<TensorType> {
    let values = broadcast(a.shape(), b.shape(), a, b)?;
    broadcast(condition.shape(), a.shape(), condition, a)?;
    let shape = broadcast(condition.shape(), &values, condition, b)?;
    Ok(TensorType { dtype: promoted(a.ty.dtype, b.ty.dtype), shape })
}

pub(super) fn dropout(x: &Operand, key: &Operand, probability: Real) -> Result<TensorType> {
    x.check_float().and(check_key(key))?;
    ensure!(
        (0.0..=1.0).contains(&probability.get()),
        Argument,
        "the probability is {probability:?}; give one from 0 to 1"
    );
    Ok(floats(*x.shape()))
}

pub(super) fn randint(like: &Operand, key: &Operand, [low, high]: [i32; 2]) -> Result<TensorType> {
    ensure!(low < high, Argument, "no integer lies in {low}...{high}; give a greater high");
    check_key(key).map(|()| TensorType { dtype: DType::I32, shape: *like.shape() })
}

pub(super) fn check_key(key: &Operand) -> Result<()> {
    key.check_integer().and(key.check_shape(&[4], "the state of a generator"))
}

impl Binary {
    /// The type that operands of these types are brought to.
    pub(crate) fn works_in(self, a: DType, b: DType) -> DType {
        if matches!(self, Self::Div | Self::Pow) { DType::F32 } else { promoted(a, b).widened() }
    }
}

/// The type that holds values picked from both.
pub(super) fn promoted(a: DType, b: DType) -> DType {
    match (a, b) {
        _ if a.is_float() || b.is_float() => DType::F32,
        (DType::Bool, DType::Bool) => DType::Bool,
        _ => DType::I32,
    }
}

/// [`Shape::broadcast`] of `left` and `right`, which are axes of `a` and `b`.
pub(super) fn broadcast(
    left: &[usize],
    right: &[usize],
    a: &Operand,
    b: &Operand,
) -> Result<Shape> {
    Shape::broadcast(left, right).ok_or_else(|| {
        error!(
            Shape,
            "cannot broadcast {a} against {b}; counting from the end of {left:?} and \
             {right:?}, make each pair of lengths equal or one of them 1"
        )
    })?
}
