//! Ops that take int32 indices as data. A row is one place along the first axis. An index that is
//! negative or too large makes the compute fail.

use crate::error::Result;
use crate::graph::Op;
use crate::session::{Session, Tensor};

impl Session {
    /// The rows of `table [rows, ..]` that `indices` name, as `[..indices, ..]`.
    pub fn get_rows(&mut self, table: Tensor, indices: Tensor) -> Result<Tensor> {
        self.apply(Op::GetRows, [table, indices])
    }

    /// From each row of `x [.., n]`, the values that `indices [.., k]` name.
    pub fn take_along(&mut self, x: Tensor, indices: Tensor) -> Result<Tensor> {
        self.apply(Op::TakeAlong, [x, indices])
    }

    /// The `k` greatest values along the last axis, greatest first, and their indices as int32. NaN
    /// is the greatest, and of equal values the first wins.
    pub fn top_k(&mut self, x: Tensor, k: usize) -> Result<(Tensor, Tensor)> {
        let indices = self.apply(Op::TopK(k), [x])?;
        Ok((self.take_along(x, indices)?, indices))
    }

    /// A copy of `base` with each of `rows` added to the row that its index names. Repeats add up.
    pub fn index_add(&mut self, base: Tensor, indices: Tensor, rows: Tensor) -> Result<Tensor> {
        self.apply(Op::IndexAdd, [base, indices, rows])
    }

    /// Overwrites the rows of `target` that `indices` name; of repeats, the last stays. It is a
    /// write, like [`copy_into`](Self::copy_into), and its result is all of `target`.
    pub fn set_rows(&mut self, target: Tensor, indices: Tensor, rows: Tensor) -> Result<Tensor> {
        self.apply(Op::SetRows, [target, indices, rows])
    }
}
