//! Elementwise ops. They broadcast as NumPy does. Int32 with int32 gives int32, and an overflow is
//! an error; int32 with a float gives float32. A bool counts as the int32 0 or 1.

use crate::error::Result;
use crate::graph::{Op, Real, Unary};
use crate::session::{Generator, Session, Tensor};
use crate::tensor::DType;

pub fn scale(s: &mut Session, x: Tensor, factor: f32) -> Result<Tensor> {
    s.node(x)?;
    s.scalar(factor).and_then(|factor| s.mul(x, factor))
}

pub fn select(s: &mut Session, condition: Tensor, a: Tensor, b: Tensor) -> Result<Tensor> {
    s.apply(Op::Where, [condition, a, b])
}

pub fn dropout(s: &mut Session, x: Tensor, p: f32, from: &Generator) -> Result<Tensor> {
    s.node(x)?;
    draw(s, Op::Dropout(Real::new(p)), x, from)
}

/// The kernels round only floats, since integers are whole already.
pub fn unary(s: &mut Session, op: Unary, x: Tensor) -> Result<Tensor> {
    let rounds = matches!(op, Unary::Floor | Unary::Ceil | Unary::Round | Unary::Sign);
    if !rounds || s.dtype(x)?.is_float() {
        return s.apply(Op::Unary(op), [x]);
    }
    s.atomically(|s| {
        let whole = s.cast(x, DType::I32)?;
        if op != Unary::Sign {
            return Ok(whole);
        }
        let (least, most) = (s.scalar(-1)?, s.scalar(1)?);
        s.clamp(whole, least, most)
    })
}

/// A random `op` that takes only its shape from its operand.
pub fn random(s: &mut Session, op: Op, shape: &[usize], from: &Generator) -> Result<Tensor> {
    let like = s.atomically(|s| s.scalar(0.0).and_then(|x| s.broadcast_to(x, shape)))?;
    draw(s, op, like, from)
}

/// A random `op` of `x`, whose key comes from advancing the generator.
pub fn draw(s: &mut Session, op: Op, x: Tensor, from: &Generator) -> Result<Tensor> {
    let state = s.bind(from.state(), true)?;
    s.atomically(|s| {
        // A gradient needs the same key, by when the state may have moved on.
        let key = s.apply(Op::Advance, [state]).and_then(|state| s.cast(state, DType::I32))?;
        s.apply(op, [x, key])
    })
}
