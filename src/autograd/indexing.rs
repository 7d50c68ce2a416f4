//! Gradients of ops that take indices as data.

use super::Writer;
use crate::error::Result;
use crate::graph::{NodeId, Op};

pub fn index_add(w: &mut Writer, operands: &[NodeId], dy: NodeId) -> Result<()> {
    let [base, indices, rows] = [0, 1, 2].map(|position| operands[position]);
    w.pass(base, |_| Ok(dy))?;
    w.pass(rows, |w| w.op(Op::GetRows, [dy, indices]))
}

/// As in PyTorch, a value that a later one overwrites still gets its position's gradient.
pub fn put_along(w: &mut Writer, operands: &[NodeId], dy: NodeId) -> Result<()> {
    let [base, indices, values] = [0, 1, 2].map(|position| operands[position]);
    w.pass(base, |w| {
        w.filled(0.0, values).and_then(|zeros| w.op(Op::PutAlong, [dy, indices, zeros]))
    })?;
    w.pass(values, |w| w.op(Op::TakeAlong, [dy, indices]))
}
