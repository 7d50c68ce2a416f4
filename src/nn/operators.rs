//! Rust's operators on values and on references to them. An `f32` may stand on the left too.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Sub};

use super::var::{Operand, Var};

macro_rules! operators {
    ($($trait:ident $method:ident => $op:ident $(($other:ident))? $(for $number:ty)?,)*) => {$(
        operators!(@on Var<'g>, 'g, $trait $method $op $($other)?);
        operators!(@on &Var<'g>, 'g, $trait $method $op $($other)?);
        $(
            operators!(@left $number, Var<'g>, 'g, $trait $method $op);
            operators!(@left $number, &Var<'g>, 'g, $trait $method $op);
        )?
    )*};
    (@on $var:ty, $g:lifetime, $trait:ident $method:ident $op:ident) => {
        impl<$g> $trait for $var {
            type Output = Var<$g>;

            fn $method(self) -> Var<$g> {
                Var::$op(&self)
            }
        }
    };
    (@on $var:ty, $g:lifetime, $trait:ident $method:ident $op:ident $other:ident) => {
        impl<$g, T: Operand> $trait<T> for $var {
            type Output = Var<$g>;

            fn $method(self, $other: T) -> Var<$g> {
                Var::$op(&self, $other)
            }
        }
    };
    (@left $number:ty, $var:ty, $g:lifetime, $trait:ident $method:ident $op:ident) => {
        impl<$g> $trait<$var> for $number {
            type Output = Var<$g>;

            fn $method(self, other: $var) -> Var<$g> {
                Var::$op(&other.lift(self), other)
            }
        }
    };
}

operators! {
    Add add => add(other) for f32,
    Sub sub => sub(other) for f32,
    Mul mul => mul(other) for f32,
    Div div => div(other) for f32,
    BitAnd bitand => logical_and(other),
    BitOr bitor => logical_or(other),
    BitXor bitxor => logical_xor(other),
    Neg neg => neg,
    Not not => logical_not,
}
