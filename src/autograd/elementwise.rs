//! Gradients of elementwise ops. At a kink they are PyTorch's.

use std::f32::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};

use super::{Writer, no_gradient};
use crate::error::Result;
use crate::graph::Binary::{self, Add, Div, Eq, Ge, Gt, Le, Lt, Mul, Pow, Sub};
use crate::graph::{NodeId, Op, Unary};

pub fn unary(w: &mut Writer, op: Unary, x: NodeId, y: NodeId, dy: NodeId) -> Result<()> {
    w.pass(x, |w| {
        let derivative = match op {
            Unary::Neg => return w.op(Op::Unary(op), [dy]),
            Unary::Log => return w.binary(Div, dy, x),
            Unary::Log2 => return w.with(Mul, x, LN_2).and_then(|by| w.binary(Div, dy, by)),
            Unary::Log10 => return w.with(Mul, x, LN_10).and_then(|by| w.binary(Div, dy, by)),
            Unary::Log1p => return w.with(Add, x, 1.0).and_then(|by| w.binary(Div, dy, by)),
            Unary::Atan => {
                let by = w.mul(x, x).and_then(|square| w.with(Add, square, 1.0))?;
                return w.binary(Div, dy, by);
            }
            Unary::Floor | Unary::Ceil | Unary::Round | Unary::Sign => return w.filled(0.0, x),
            Unary::Sqrt => return w.binary(Add, y, y).and_then(|twice| w.binary(Div, dy, twice)),
            Unary::Relu => return w.with(Le, y, 0.0).and_then(|flat| w.except_where(flat, dy)),
            Unary::Abs => {
                let (above, below) = (w.with(Gt, x, 0.0)?, w.with(Lt, x, 0.0)?);
                w.binary(Sub, above, below)
            }
            Unary::Exp => Ok(y),
            Unary::Expm1 => w.op(Op::Unary(Unary::Exp), [x]),
            Unary::Sin => w.op(Op::Unary(Unary::Cos), [x]),
            Unary::Cos => w.op(Op::Unary(Unary::Sin), [x]).and_then(|sine| w.with(Mul, sine, -1.0)),
            Unary::Erf => {
                let exponent = w.mul(x, x).and_then(|square| w.with(Mul, square, -1.0))?;
                let bell = w.op(Op::Unary(Unary::Exp), [exponent])?;
                w.with(Mul, bell, FRAC_2_SQRT_PI)
            }
            Unary::Rsqrt => {
                let cube = w.mul(y, y).and_then(|square| w.mul(square, y))?;
                w.with(Mul, cube, -0.5)
            }
            Unary::Tanh => w.mul(y, y).and_then(|square| complement(w, square)),
            Unary::Sigmoid => complement(w, y).and_then(|rest| w.mul(y, rest)),
            Unary::Softplus => w.op(Op::Unary(Unary::Sigmoid), [x]),
            Unary::Silu => w.op(Op::Unary(Unary::SiluGrad), [x]),
            Unary::Gelu => w.op(Op::Unary(Unary::GeluGrad), [x]),
            Unary::GeluErf => w.op(Op::Unary(Unary::GeluErfGrad), [x]),
            Unary::SiluGrad | Unary::GeluGrad | Unary::GeluErfGrad => Err(no_gradient()),
        }?;
        w.mul(dy, derivative)
    })
}

pub fn binary(
    w: &mut Writer,
    op: Binary,
    [a, b]: [NodeId; 2],
    y: NodeId,
    dy: NodeId,
) -> Result<()> {
    for (x, other, is_first) in [(a, b, true), (b, a, false)] {
        w.pass_summed(x, |w| match (op, is_first) {
            (Add, _) | (Sub, true) => Ok(dy),
            (Sub, false) => w.op(Op::Unary(Unary::Neg), [dy]),
            (Mul, _) => w.mul(dy, other),
            (Div, true) => w.binary(Div, dy, b),
            (Div, false) => {
                let (derivative, negated) =
                    (w.binary(Div, y, b)?, w.op(Op::Unary(Unary::Neg), [dy])?);
                w.mul(negated, derivative)
            }
            (Pow, true) => of_base(w, a, b).and_then(|derivative| w.mul(dy, derivative)),
            (Pow, false) => of_exponent(w, a, b, y).and_then(|derivative| w.mul(dy, derivative)),
            (Binary::Maximum, _) => of_winner(w, Lt, x, other, dy),
            (Binary::Minimum, _) => of_winner(w, Gt, x, other, dy),
            (Eq | Binary::Ne | Lt | Le | Gt | Ge, _) => Err(no_gradient()),
        })?;
    }
    Ok(())
}

pub fn divmod(w: &mut Writer, remainder: bool, [a, b]: [NodeId; 2], dy: NodeId) -> Result<()> {
    if !remainder {
        return [a, b].into_iter().try_for_each(|x| w.pass(x, |w| w.filled(0.0, x)));
    }
    w.pass_summed(a, |_| Ok(dy))?;
    w.pass_summed(b, |w| {
        let quotient = w.op(Op::Divmod { remainder: false }, [a, b])?;
        w.op(Op::Unary(Unary::Neg), [dy]).and_then(|negated| w.mul(negated, quotient))
    })
}

pub fn select(w: &mut Writer, condition: NodeId, [a, b]: [NodeId; 2], dy: NodeId) -> Result<()> {
    w.pass_summed(a, |w| w.only_where(condition, dy))?;
    w.pass_summed(b, |w| w.except_where(condition, dy))
}

/// `1 - x`.
fn complement(w: &mut Writer, x: NodeId) -> Result<NodeId> {
    w.scalar(1.0).and_then(|one| w.binary(Sub, one, x))
}

/// The derivative of `a^b` along `a`. With an exponent of 0 it is flat, even at 0.
fn of_base(w: &mut Writer, a: NodeId, b: NodeId) -> Result<NodeId> {
    let lowered = w.with(Sub, b, 1.0)?;
    let lowered = w.only_where(b, lowered)?;
    w.binary(Pow, a, lowered).and_then(|power| w.mul(power, b))
}

/// The derivative of `y = a^b` along `b`. With a base of 0 it is flat, unless the exponent is negative.
fn of_exponent(w: &mut Writer, a: NodeId, b: NodeId, y: NodeId) -> Result<NodeId> {
    let base = w.as_f32(a)?;
    let derivative = w.op(Op::Unary(Unary::Log), [base]).and_then(|log| w.mul(y, log))?;
    let (is_zero, is_finite) = (w.with(Eq, a, 0.0)?, w.with(Ge, b, 0.0)?);
    w.mul(is_zero, is_finite).and_then(|flat| w.except_where(flat, derivative))
}

/// Nothing where `x` `loses` to the other, and half where they tie.
fn of_winner(
    w: &mut Writer,
    loses: Binary,
    x: NodeId,
    other: NodeId,
    dy: NodeId,
) -> Result<NodeId> {
    let (lost, tied, half) =
        (w.binary(loses, x, other)?, w.binary(Eq, x, other)?, w.with(Mul, dy, 0.5)?);
    w.op(Op::Where, [tied, half, dy]).and_then(|share| w.except_where(lost, share))
}
