//! Products of vectors.

use crate::error::{Result, ensure};
use crate::session::{Session, Tensor};

pub fn dot(s: &mut Session, a: Tensor, b: Tensor) -> Result<Tensor> {
    check_vectors(s, [a, b])?;
    let products = s.shaped_like(b, a).and_then(|b| s.mul(a, b))?;
    s.sum(products, &[], false)
}

pub fn outer(s: &mut Session, a: Tensor, b: Tensor) -> Result<Tensor> {
    check_vectors(s, [a, b])?;
    s.unsqueeze(a, 1).and_then(|column| s.mul(column, b))
}

fn check_vectors(s: &mut Session, operands: [Tensor; 2]) -> Result<()> {
    operands.into_iter().try_for_each(|x| {
        let (shape, label) = (s.shape(x)?, s.graph[s.node(x)?].label());
        ensure!(shape.len() == 1, Shape, "{label} {shape} is no vector; flatten it, or use matmul");
        Ok(())
    })
}
