//! Gradients of attention, and of the ops that lead up to it.

use super::{Writer, no_gradient};
use crate::error::{Result, ensure};
use crate::graph::{Attention, Axis, Fit, NodeId, Op, Real, Rope};

pub fn causal_mask(w: &mut Writer, op: Op, x: NodeId, dy: NodeId) -> Result<()> {
    w.pass(x, |w| {
        let hidden = w.filled(0.0, x).and_then(|zeros| w.op(op, [zeros]))?;
        w.except_where(hidden, dy)
    })
}

/// A rotation is undone by rotating back.
pub fn rope(w: &mut Writer, settings: Rope, operands: &[NodeId], dy: NodeId) -> Result<()> {
    if operands.get(2).is_some_and(|&factors| w.wants(factors)) {
        return Err(no_gradient().within("its factors"));
    }
    let back = Op::Rope(Rope { scale: Real::new(-settings.scale.get()), ..settings });
    w.pass(operands[0], |w| w.op(back, [dy].iter().chain(&operands[1..]).copied()))
}

pub fn attention(w: &mut Writer, settings: Attention, x: &[NodeId], dy: NodeId) -> Result<()> {
    ensure!(
        !settings.packed && !settings.paged,
        Argument,
        "packed or paged sequences have no gradient; pad them into a batch, and give their lengths"
    );
    let backward = |w: &mut Writer, of_scores| {
        let operands = x[..3].iter().chain([&dy]).chain(&x[3..]).copied();
        w.op(Op::AttentionBackward { settings, of_scores }, operands)
    };
    let (mut rest, along) = (backward(w, false)?, Axis::new(0)?);
    for &operand in &x[..3] {
        let flat = w.regroup(operand, [0, -1], &[-1])?;
        w.pass(operand, |w| {
            w.fit(Fit::Head(along), rest, flat).and_then(|own| w.fit(Fit::Reshape, own, operand))
        })?;
        rest = w.fit(Fit::Tail(along), rest, flat)?;
    }
    match settings.mask {
        true => w.pass_summed(x[3], |w| backward(w, true)),
        false => Ok(()),
    }
}
