//! Clipping gradients by their global norm.

use crate::error::{Result, ensure};
use crate::graph::Op;
use crate::session::{Session, Tensor};

pub fn global_norm(s: &mut Session, tensors: &[Tensor]) -> Result<Tensor> {
    s.atomically(|s| {
        let mut total = s.scalar(0.0)?;
        for &tensor in tensors {
            total = s.apply(Op::SumSquares, [tensor]).and_then(|own| s.add(total, own))?;
        }
        s.sqrt(total)
    })
}

pub fn clip_grad_norm(s: &mut Session, gradients: &[Tensor], max_norm: f32) -> Result<Vec<Tensor>> {
    s.atomically(|s| {
        let factor = s.global_norm(gradients).and_then(|norm| clip_factor(s, norm, max_norm))?;
        gradients.iter().map(|&gradient| s.mul(gradient, factor)).collect()
    })
}

/// PyTorch's.
pub fn clip_factor(s: &mut Session, norm: Tensor, max_norm: f32) -> Result<Tensor> {
    check_max_norm(max_norm)?;
    let (limit, tiny, one) = (s.scalar(max_norm)?, s.scalar(1e-6)?, s.scalar(1.0)?);
    let ratio = s.add(norm, tiny).and_then(|norm| s.div(limit, norm))?;
    s.minimum(ratio, one)
}

pub fn check_max_norm(max_norm: f32) -> Result<()> {
    ensure!(max_norm > 0.0, Argument, "max_norm is {max_norm}; give a positive one");
    Ok(())
}
