//! Shape rules of matrix products.

use arrayvec::ArrayVec;

use super::op::Operand;
use crate::error::{Result, ensure, error};
use crate::tensor::{MAX_RANK, Shape};

/// `x [.., k]` times `w [k, n]`, or `w [n, k]` if transposed, gives `[.., n]`.
pub(super) fn matmul(x: &Operand, w: &Operand, transposed: bool) -> Result<Shape> {
    let (&[rows, columns], Some((&given, leading))) = (&*w.ty.shape, x.ty.shape.split_last())
    else {
        return Err(error!(
            Shape,
            "cannot multiply {x} by {w}; give the first at least one axis and the second two"
        ));
    };
    let (k, n, axis) = match transposed {
        true => (columns, rows, "last"),
        false => (rows, columns, "first"),
    };
    ensure!(
        given == k,
        Shape,
        "the last axis of {x} must be as long as the {axis} axis of {w}, \
         but {given} is not {k}; resize or transpose one of them"
    );
    let lengths: ArrayVec<_, MAX_RANK> = leading.iter().copied().chain([n]).collect();
    Shape::new(&lengths)
}
