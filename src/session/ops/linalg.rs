//! Matrix products.

use crate::error::Result;
use crate::graph::Op;
use crate::session::{Session, Tensor};

pub fn matmul(s: &mut Session, a: Tensor, b: Tensor) -> Result<Tensor> {
    s.apply(Op::MatMul { transposed: false }, [a, b])
}
