//! Shape rules of elementwise ops.

use arrayvec::ArrayVec;

use super::op::Operand;
use crate::error::{Result, ensure};
use crate::tensor::{MAX_RANK, Shape};

/// NumPy's rule: axes pair off from the last, and a length of 1 stretches to its partner's.
pub(super) fn broadcast(a: &Operand, b: &Operand) -> Result<Shape> {
    let (left, right) = (a.ty.shape, b.ty.shape);
    let mut lengths = ArrayVec::<_, MAX_RANK>::new();
    for back in (0..left.len().max(right.len())).rev() {
        let (x, y) = (left.length_from_end(back), right.length_from_end(back));
        ensure!(
            x == y || x == 1 || y == 1,
            Shape,
            "cannot broadcast {a} against {b}; counting from the last axis, \
             make each pair of lengths equal or one of them 1"
        );
        lengths.push(if x == 1 { y } else { x });
    }
    Shape::new(&lengths)
}
