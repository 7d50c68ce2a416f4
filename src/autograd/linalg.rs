//! Gradients of matrix products.

use super::Writer;
use crate::error::Result;
use crate::graph::{Fit, NodeId, Op};

pub fn matmul(w: &mut Writer, transposed: bool, a: NodeId, b: NodeId, dy: NodeId) -> Result<()> {
    // A vector becomes one row, so that all three are matrices, or batches of them.
    let [a_is_vector, b_is_vector] = [w.rank(a)? == 1, w.rank(b)? == 1];
    let transposed = transposed || b_is_vector;
    let mut matrix = |x, is_vector| if is_vector { w.regroup(x, [0, 0], &[1, -1]) } else { Ok(x) };
    let (left, right) = (matrix(a, a_is_vector)?, matrix(b, b_is_vector)?);
    let dy = match a_is_vector || b_is_vector {
        true => product(w, left, right, transposed).and_then(|y| w.fit(Fit::Reshape, dy, y))?,
        false => dy,
    };

    w.pass_summed(b, |w| {
        // With one matrix for the whole batch, the product itself sums over the batch.
        let is_shared = w.rank(right)? == 2;
        let mut rows = |x| if is_shared { w.regroup(x, [0, -2], &[-1]) } else { Ok(x) };
        let (left, dy) = (rows(left)?, rows(dy)?);
        let (first, second) = if transposed { (dy, left) } else { (left, dy) };
        w.transposed(first).and_then(|first| product(w, first, second, false))
    })?;
    // Last, so that what is done with it next can join its step.
    w.pass_summed(a, |w| product(w, dy, right, !transposed))
}

pub fn routed_linear(w: &mut Writer, operands: &[NodeId], dy: NodeId) -> Result<()> {
    let [weight, indices, x] = [0, 1, 2].map(|position| operands[position]);
    w.pass(weight, |w| {
        w.filled(0.0, weight)
            .and_then(|like| w.op(Op::RoutedLinearBackward, [like, indices, x, dy]))
    })?;
    w.pass(x, |w| w.transposed(weight).and_then(|back| w.op(Op::RoutedLinear, [back, indices, dy])))
}

pub fn product(w: &mut Writer, a: NodeId, b: NodeId, transposed: bool) -> Result<NodeId> {
    w.op(Op::MatMul { transposed }, [a, b])
}
