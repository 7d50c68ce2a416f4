//! Matrix products.

use crate::error::Result;
use crate::graph::Op;
use crate::session::{Session, Tensor};

pub fn matmul(s: &mut Session, a: Tensor, b: Tensor) -> Result<Tensor> {
    s.apply(Op::MatMul { transposed: false }, [a, b])
}

impl Session {
    /// [`matmul`](Self::matmul) by the transpose: `x [.., k]` and `w [.., n, k]` give `[.., n]`.
    /// If `w` is quantized, the CPU first rounds `x` to eight bits, 32 values at a time.
    pub fn linear(&mut self, x: Tensor, w: Tensor) -> Result<Tensor> {
        self.apply(Op::MatMul { transposed: true }, [x, w])
    }
}
