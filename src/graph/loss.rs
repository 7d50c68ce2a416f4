//! Shape rules of losses.

use super::rules::{Operand, floats};
use crate::error::{Result, ensure};
use crate::tensor::{Shape, TensorType};

pub(super) fn cross_entropy(logits: &Operand, targets: &Operand) -> Result<TensorType> {
    logits.check_float()?;
    let (rows, [_]) = logits.split("classes")?;
    let wanted = match targets.ty.dtype.is_float() {
        true => logits.shape(),
        false => targets.check_integer().map(|()| rows)?,
    };
    ensure!(
        **targets.shape() == *wanted,
        Shape,
        "the {} targets {targets} do not fit the logits {logits}; give int32 classes as {rows:?}, \
         or float probabilities as {}",
        targets.ty.dtype,
        logits.shape()
    );
    Shape::new(rows).map(floats)
}
