//! Shape rules of ops that take indices as data. A row is one position along the first axis.

use super::rules::{Operand, floats};
use crate::error::{Result, ensure};
use crate::tensor::{Shape, TensorType};

pub(super) fn get_rows(table: &Operand, indices: &Operand) -> Result<TensorType> {
    Ok(TensorType { dtype: table.ty.dtype.picked(), shape: picked(table, indices)? })
}

pub(super) fn take_along(x: &Operand, indices: &Operand) -> Result<TensorType> {
    indices.check_integer()?;
    ensure!(
        x.split::<1>("n")?.0 == indices.split::<1>("k")?.0,
        Shape,
        "{x} and {indices} differ before their last axis; give indices for each row"
    );
    Ok(TensorType { dtype: x.ty.dtype.picked(), shape: *indices.shape() })
}

pub(super) fn put_along(base: &Operand, indices: &Operand, values: &Operand) -> Result<TensorType> {
    let (taken, own) = (take_along(base, indices)?, values.ty.dtype);
    values.check_shape(&taken.shape, indices)?;
    ensure!(
        taken.dtype.is_float() || !own.is_float(),
        DType,
        "{base} holds {}, which may not hold the {own} of {values}; cast one of them",
        taken.dtype
    );
    Ok(TensorType { shape: *base.shape(), ..taken })
}

pub(super) fn index_add(base: &Operand, indices: &Operand, rows: &Operand) -> Result<TensorType> {
    base.check_float().and(rows.check_float())?;
    check_rows(base, indices, rows).map(|()| floats(*base.shape()))
}

pub(super) fn set_rows(target: &Operand, indices: &Operand, rows: &Operand) -> Result<TensorType> {
    // Blocks can be moved as they are.
    if rows.ty.dtype != target.ty.dtype || target.shape().len() < 2 {
        target.check_writable()?;
    }
    check_rows(target, indices, rows).map(|()| *target.ty)
}

fn check_rows(target: &Operand, indices: &Operand, rows: &Operand) -> Result<()> {
    let shape = picked(target, indices)?;
    ensure!(
        *rows.shape() == shape,
        Shape,
        "{rows} is not one row of {target} for each of {indices}; give it as {shape}"
    );
    Ok(())
}

/// The shape of the rows of `table` that `indices` name.
fn picked(table: &Operand, indices: &Operand) -> Result<Shape> {
    indices.check_integer()?;
    ensure!(!table.shape().is_empty(), Shape, "{table} has no rows; give it at least one axis");
    Shape::from_parts(&[indices.shape(), &table.shape()[1..]])
}
