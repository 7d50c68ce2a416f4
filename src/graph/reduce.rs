//! Shape rules of reductions.

use arrayvec::ArrayVec;

use super::axis::check_distinct;
use super::rules::Operand;
use super::{Axes, Axis, Reduction};
use crate::error::{Result, ensure};
use crate::tensor::{DType, MAX_RANK, Shape, TensorType};

pub(super) fn reduce(op: Reduction, x: &Operand, axes: Axes, keep: bool) -> Result<TensorType> {
    check_distinct(axes.listed(), x)?;
    let (mut lengths, mut count) = (ArrayVec::<_, MAX_RANK>::new(), 1);
    for (axis, &length) in x.shape().iter().enumerate() {
        if axes.contains(axis, x.shape().len()) {
            count *= length;
            lengths.extend(keep.then_some(1));
        } else {
            lengths.push(length);
        }
    }
    ensure!(
        count > 0 || matches!(op, Reduction::Sum | Reduction::Mean),
        Shape,
        "{x} has no values along these axes, so none is greatest or least; give it at least one"
    );
    let dtype = match op {
        Reduction::Sum => x.ty.dtype.widened(),
        Reduction::Max => x.ty.dtype.picked(),
        Reduction::Mean => DType::F32,
        Reduction::Argmax => index_type(x, count)?,
    };
    TensorType::new(dtype, &lengths)
}

pub(super) fn scan(x: &Operand, axis: Axis) -> Result<TensorType> {
    axis.of(x).map(|_| TensorType { dtype: x.ty.dtype.widened(), ..*x.ty })
}

/// With no `k`, all of each row.
pub(super) fn top_k(x: &Operand, k: Option<usize>) -> Result<TensorType> {
    x.check_float()?;
    let (leading, [n]) = x.split("n")?;
    let k = k.unwrap_or(n);
    ensure!(k <= n, Shape, "the rows of {x} have only {n} values, not {k}; ask for fewer");
    Ok(TensorType { dtype: index_type(x, n)?, shape: Shape::from_parts(&[leading, &[k]])? })
}

fn index_type(x: &Operand, count: usize) -> Result<DType> {
    ensure!(count <= 1 << 31, Shape, "int32 cannot index {count} values of {x}; take it in parts");
    Ok(DType::I32)
}
