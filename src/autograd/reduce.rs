//! Gradients of reductions.

use super::{Writer, no_gradient};
use crate::error::Result;
use crate::graph::Binary::{Div, Eq, Mul};
use crate::graph::{Axes, Axis, Fit, NodeId, Op, Reduction};

pub fn reduce(
    w: &mut Writer,
    op: Reduction,
    (axes, keep): (Axes, bool),
    x: NodeId,
    y: NodeId,
    dy: NodeId,
) -> Result<()> {
    let spread = |w: &mut Writer, each| w.fit(Fit::Spread { axes, keep }, each, x);
    w.pass(x, |w| match op {
        Reduction::Sum => spread(w, dy),
        Reduction::Mean => {
            let count = w.fit(Fit::Count(axes), dy, x)?;
            w.binary(Div, dy, count).and_then(|share| spread(w, share))
        }
        // Values that tie share it evenly. A NaN equals nothing, and so gives NaN to all.
        Reduction::Max => {
            let top = w.value(y).and_then(|y| spread(w, y))?;
            let wins = w.binary(Eq, x, top)?;
            let count = w.op(Op::Reduce { op: Reduction::Sum, axes, keep }, [wins])?;
            let share = w.binary(Div, dy, count).and_then(|share| spread(w, share))?;
            w.mul(share, wins)
        }
        Reduction::Argmax => Err(no_gradient()),
    })
}

pub fn scan(
    w: &mut Writer,
    product: bool,
    (axis, reverse): (Axis, bool),
    x: NodeId,
    y: NodeId,
    dy: NodeId,
) -> Result<()> {
    let scan = |w: &mut Writer, product, reverse, x| w.op(Op::Scan { product, axis, reverse }, [x]);
    w.pass(x, |w| {
        if !product {
            return scan(w, false, !reverse, dy);
        }
        // Each later product is divided by this factor. That cannot be done for a zero, so the
        // first one takes the products in which 1 stands for it, and any other gets nothing.
        let (is_zero, one) = (w.with(Eq, x, 0.0)?, w.scalar(1.0)?);
        let is_alone = scan(w, false, reverse, is_zero).and_then(|zeros| w.with(Eq, zeros, 1.0))?;
        let is_first = w.mul(is_zero, is_alone)?;
        let others = w.op(Op::Where, [is_first, one, x]).and_then(|x| scan(w, true, reverse, x))?;
        let mut onwards = |y| w.mul(dy, y).and_then(|terms| scan(w, false, !reverse, terms));
        let (of_first, later) = (onwards(others)?, onwards(y)?);
        let usual = w.op(Op::Where, [is_zero, one, x]).and_then(|x| w.binary(Div, later, x))?;
        w.op(Op::Where, [is_first, of_first, usual])
    })
}

pub fn sum_squares(w: &mut Writer, x: NodeId, dy: NodeId) -> Result<()> {
    w.pass(x, |w| w.with(Mul, dy, 2.0).and_then(|twice| w.mul(x, twice)))
}

/// The sum along `axes`, which stay.
pub fn sum(w: &mut Writer, x: NodeId, axes: &[isize]) -> Result<NodeId> {
    w.op(Op::Reduce { op: Reduction::Sum, axes: Axes::new(axes)?, keep: true }, [x])
}
