//! Ops that take int32 indices as data. A row is one position along the first axis. An index that is
//! negative or too large makes the compute fail.

use crate::error::Result;
use crate::graph::Op;
use crate::session::{Session, Tensor};

pub fn get_rows(s: &mut Session, table: Tensor, indices: Tensor) -> Result<Tensor> {
    s.apply(Op::GetRows, [table, indices])
}

pub fn take_along(s: &mut Session, x: Tensor, indices: Tensor) -> Result<Tensor> {
    s.apply(Op::TakeAlong, [x, indices])
}

pub fn top_k(s: &mut Session, x: Tensor, k: usize) -> Result<(Tensor, Tensor)> {
    let indices = s.apply(Op::TopK(k), [x])?;
    Ok((s.take_along(x, indices)?, indices))
}
