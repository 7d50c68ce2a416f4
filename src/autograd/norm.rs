//! Gradients of ops that normalise rows.

use super::Writer;
use super::reduce::sum;
use crate::error::Result;
use crate::graph::Binary::{Eq, Mul, Sub};
use crate::graph::{NodeId, Norm, Op, Unary};

pub fn softmax(
    w: &mut Writer,
    (scale, log): (f32, bool),
    operands: &[NodeId],
    y: NodeId,
    dy: NodeId,
) -> Result<()> {
    let (x, mask) = (operands[0], operands.get(1).copied());
    // A hidden position counts for nothing, whatever comes back for it.
    let dy = match mask {
        Some(mask) => {
            w.with(Eq, mask, f32::NEG_INFINITY).and_then(|hid| w.except_where(hid, dy))?
        }
        None => dy,
    };
    let of_scores = if log {
        let (shares, total) = (w.op(Op::Unary(Unary::Exp), [y])?, sum(w, dy, &[-1])?);
        w.mul(shares, total).and_then(|taken| w.binary(Sub, dy, taken))?
    } else {
        let mean = w.mul(y, dy).and_then(|weighted| sum(w, weighted, &[-1]))?;
        w.binary(Sub, dy, mean).and_then(|excess| w.mul(y, excess))?
    };
    w.pass(x, |w| if scale == 1.0 { Ok(of_scores) } else { w.with(Mul, of_scores, scale) })?;
    mask.map_or(Ok(()), |mask| w.pass_summed(mask, |_| Ok(of_scores)))
}

pub fn norm(w: &mut Writer, settings: Norm, operands: &[NodeId], dy: NodeId) -> Result<()> {
    let x = operands[0];
    let weight = settings.weight.then(|| operands[1]);
    let unbiased = Norm { bias: false, ..settings };
    w.pass(x, |w| w.op(Op::NormBackward(unbiased), [x, dy].into_iter().chain(weight)))?;
    if let Some(weight) = weight {
        let bare = Op::Norm(Norm { weight: false, ..unbiased });
        of_factor(w, weight, |w| w.op(bare, [x]).and_then(|normal| w.mul(normal, dy)))?;
    }
    match operands.last().filter(|_| settings.bias) {
        Some(&bias) => of_factor(w, bias, |_| Ok(dy)),
        None => Ok(()),
    }
}

/// A factor is one row, but may have more axes than `x`.
fn of_factor(
    w: &mut Writer,
    factor: NodeId,
    each: impl FnOnce(&mut Writer) -> Result<NodeId>,
) -> Result<()> {
    w.pass_summed(factor, |w| {
        let mut each = each(w)?;
        while w.rank(each)? < w.rank(factor)? {
            each = w.regroup(each, [0, 0], &[1, -1])?;
        }
        Ok(each)
    })
}
