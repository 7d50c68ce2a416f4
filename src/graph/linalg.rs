//! Shape rules of matrix products.

use super::elementwise::broadcast;
use super::rules::{Operand, floats};
use crate::error::{Result, ensure};
use crate::tensor::{Shape, TensorType};

/// NumPy's rule: `[.., m, k]` times `[.., k, n]`, with the leading axes broadcast. A vector has no
/// `m`, or no `n`, and then nor has the result.
pub(super) fn matmul(a: &Operand, b: &Operand, transposed: bool) -> Result<TensorType> {
    a.check_float().and(b.check_float())?;
    ensure!(
        !a.shape().is_empty() && !b.shape().is_empty(),
        Shape,
        "cannot multiply {a} by {b}; give each at least one axis"
    );
    let [(batch_a, left), (batch_b, right)] =
        [a, b].map(|x| x.shape().split_at(x.shape().len().saturating_sub(2)));
    let (m, given) = left.split_at(left.len() - 1);
    let (k, n, axis) = match (transposed, right.len()) {
        (false, 2) if batch_b.is_empty() => (right[0], &right[1..], "first"),
        (false, 2) => (right[0], &right[1..], "second-last"),
        (_, rank) => (right[rank - 1], &right[..rank - 1], "last"),
    };
    ensure!(
        given[0] == k,
        Shape,
        "the last axis of {a} must be as long as the {axis} axis of {b}, \
         but {} is not {k}; resize or transpose one of them",
        given[0]
    );
    Shape::from_parts(&[&broadcast(batch_a, batch_b, a, b)?, m, n]).map(floats)
}

pub(super) fn routed_linear(
    weight: &Operand,
    indices: &Operand,
    x: &Operand,
) -> Result<TensorType> {
    weight.check_float().and(indices.check_integer()).and(x.check_float())?;
    let (experts, [n, k]) = weight.split("n, k")?;
    ensure!(experts.len() == 1, Shape, "{weight} is no stack of matrices; give [experts, n, k]");
    let rows = indices.shape();
    ensure!(rows.elements() <= 1 << 31, Shape, "{indices} is too long; take it in parts");
    x.check_shape(&Shape::from_parts(&[rows, &[k]])?, format_args!("{weight} and {indices}"))?;
    Shape::from_parts(&[rows, &[n]]).map(floats)
}
