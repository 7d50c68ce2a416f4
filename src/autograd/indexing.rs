//! Gradients of ops that take indices as data.

use super::Writer;
use crate::error::Result;
use crate::graph::{NodeId, Op};

pub fn index_add(w: &mut Writer, operands: &[NodeId], dy: NodeId) -> Result<()> {
    let [base, indices, rows] = [0, 1, 2].map(|position| operands[position]);
    w.pass(base, |_| Ok(dy))?;
    w.pass(rows, |w| w.op(Op::GetRows, [dy, indices]))
}
