//! Gradients of views, and of ops that only move values.

use super::{Writer, no_gradient};
use crate::error::Result;
use crate::graph::{Axis, Binary, Fit, NodeId, Op, Reduction, View};
use crate::tensor::{DType, Shape};

pub fn view(w: &mut Writer, view: &View, operands: &[NodeId], dy: NodeId) -> Result<()> {
    let x = operands[0];
    match *view {
        View::Reshape { .. } => w.pass(x, |w| w.fit(Fit::Reshape, dy, x)),
        View::Transpose(..) => w.pass(x, |w| w.view(view.clone(), dy)),
        View::Permute(ref axes) => {
            let mut inverse = axes.clone();
            for (position, axis) in (0..).zip(axes) {
                inverse[axis.index(axes.len())] = Axis::new(position)?;
            }
            w.pass(x, |w| w.view(View::Permute(inverse), dy))
        }
        View::Slice { axis, start, step, .. } => {
            w.pass_onto(x, Op::SliceAdd { axis, start, step }, [dy])
        }
        View::Broadcast(_) => w.pass_summed(x, |_| Ok(dy)),
        View::Strided { shape, stride, offset } => {
            w.pass(x, |w| unstride(w, x, dy, shape.as_matrix(), stride, offset))
        }
        View::Layout(_) => w.pass(x, |_| Err(no_gradient())),
        View::Then => w.pass(x, |_| Ok(dy)),
        View::Detach => Ok(()),
        View::Fit(fit) => w.pass(x, |w| unfit(w, fit, x, operands[1], dy)),
    }
}

/// Zeros in the shape of `x`, with the rows of `dy` where a strided view took them from.
fn unstride(
    w: &mut Writer,
    x: NodeId,
    dy: NodeId,
    (rows, columns): (usize, usize),
    stride: usize,
    offset: usize,
) -> Result<NodeId> {
    let (stride, from) = (if rows > 1 { stride } else { columns }, w.graph.window(x)?.layout);
    let span = rows.saturating_sub(1) * stride + columns;
    if stride < columns || !from.is_dense() || offset + span > from.shape().elements() {
        return Err(no_gradient());
    }
    let reshape = |w: &mut Writer, x, lengths: &[isize]| {
        w.view(View::Reshape { axes: None, lengths: lengths.iter().copied().collect() }, x)
    };
    let (axis, zero) = (Axis::new(-1)?, w.scalar(0.0)?);
    let mut spaced = reshape(w, dy, &[rows as isize, columns as isize])?;
    if stride > columns {
        let gaps = w.view(View::Broadcast(Shape::new(&[rows, stride - columns])?), zero)?;
        spaced = w.op(Op::Concat(axis), [spaced, gaps])?;
    }
    let flat = reshape(w, spaced, &[-1])?;
    let part = w.view(View::Slice { axis, start: 0, end: Some(span as isize), step: 1 }, flat)?;
    let zeros = w.filled(0.0, x).and_then(|zeros| reshape(w, zeros, &[-1]))?;
    let sum = w.op(Op::SliceAdd { axis, start: offset as isize, step: 1 }, [zeros, part])?;
    w.fit(Fit::Reshape, sum, x)
}

/// For the gradient of a gradient.
fn unfit(w: &mut Writer, fit: Fit, x: NodeId, model: NodeId, dy: NodeId) -> Result<NodeId> {
    let zeros = w.filled(0.0, x)?;
    match fit {
        Fit::Same => Ok(dy),
        Fit::Reshape => w.fit(Fit::Reshape, dy, x),
        Fit::Sum => w.binary(Binary::Add, dy, zeros),
        Fit::Spread { axes, keep } => w.op(Op::Reduce { op: Reduction::Sum, axes, keep }, [dy]),
        Fit::Resize { .. } | Fit::Along(_) => w.fit(Fit::Sum, dy, x),
        Fit::Count(_) => Ok(zeros),
        Fit::Head(axis) => {
            w.fit(Fit::Tail(axis), zeros, model).and_then(|rest| w.op(Op::Concat(axis), [dy, rest]))
        }
        Fit::Tail(axis) => {
            w.fit(Fit::Head(axis), zeros, model).and_then(|rest| w.op(Op::Concat(axis), [rest, dy]))
        }
    }
}

pub fn concat(w: &mut Writer, axis: Axis, parts: &[NodeId], mut rest: NodeId) -> Result<()> {
    for &part in parts {
        w.pass(part, |w| w.fit(Fit::Head(axis), rest, part))?;
        rest = w.fit(Fit::Tail(axis), rest, part)?;
    }
    Ok(())
}

/// Rounding to a narrower float passes the gradient on as it is.
pub fn cast(w: &mut Writer, dtype: DType, x: NodeId, dy: NodeId) -> Result<()> {
    match dtype {
        DType::F32 | DType::F16 | DType::BF16 => w.pass(x, |_| Ok(dy)),
        _ => Err(no_gradient()),
    }
}
