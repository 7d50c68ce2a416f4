//! Elementwise ops. They broadcast as NumPy does. Int32 with int32 gives int32, and an overflow is
//! an error; int32 with a float gives float32. A bool counts as the int32 0 or 1.

use crate::error::Result;
use crate::graph::{Binary, Number, Op, Real, Unary};
use crate::op_table::with_op_table;
use crate::session::{Generator, Session, Tensor};
use crate::tensor::DType;

macro_rules! methods {
    (
        unary { $($(#[$u_doc:meta])* $unary:ident => $u_op:ident: $u_is:expr,)* }
        binary { $($(#[$b_doc:meta])* $binary:ident => $b_op:ident: $b_is:expr,)* }
        comparisons { $($(#[$c_doc:meta])* $comparison:ident => $c_op:ident $c_name:literal: $c_is:expr,)* }
        primitive $primitive:tt
        composed $composed:tt
    ) => {
        $(
            $(#[$u_doc])*
            pub fn $unary(&mut self, x: Tensor) -> Result<Tensor> {
                self.unary(Unary::$u_op, x)
            }
        )*
        $(methods!($(#[$b_doc])* $binary(a, b) Op::Binary(Binary::$b_op));)*
        $(methods!($(#[$c_doc])* $comparison(a, b) Op::Binary(Binary::$c_op));)*
    };
    ($(#[$doc:meta])* $name:ident($($operand:ident),*) $op:expr) => {
        $(#[$doc])*
        pub fn $name(&mut self, $($operand: Tensor),*) -> Result<Tensor> {
            self.apply($op, [$($operand),*])
        }
    };
}

pub fn scale(s: &mut Session, x: Tensor, factor: f32) -> Result<Tensor> {
    s.node(x)?;
    s.scalar(factor).and_then(|factor| s.mul(x, factor))
}

pub fn select(s: &mut Session, condition: Tensor, a: Tensor, b: Tensor) -> Result<Tensor> {
    s.apply(Op::Where, [condition, a, b])
}

pub fn dropout(s: &mut Session, x: Tensor, p: f32, from: &Generator) -> Result<Tensor> {
    s.node(x)?;
    s.draw(Op::Dropout(Real::new(p)), x, from)
}

impl Session {
    /// A constant with no axes, from an `f32` or an `i32`. Its value is part of the plan; for one
    /// that changes, declare an input.
    pub fn scalar(&mut self, value: impl Into<Number>) -> Result<Tensor> {
        self.apply(Op::Constant(value.into()), [])
    }

    with_op_table!(methods);

    /// The kernels round only floats, since integers are whole already.
    fn unary(&mut self, op: Unary, x: Tensor) -> Result<Tensor> {
        let rounds = matches!(op, Unary::Floor | Unary::Ceil | Unary::Round | Unary::Sign);
        if !rounds || self.dtype(x)?.is_float() {
            return self.apply(Op::Unary(op), [x]);
        }
        self.atomically(|s| {
            let whole = s.cast(x, DType::I32)?;
            if op != Unary::Sign {
                return Ok(whole);
            }
            let (least, most) = (s.scalar(-1)?, s.scalar(1)?);
            s.clamp(whole, least, most)
        })
    }
}
