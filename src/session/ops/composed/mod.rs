//! The op table's composed rows. Each is a function here, made of other ops, and so has its gradient
//! and every back end for nothing.

mod elementwise;
mod logic;
mod reduce;

use elementwise::*;
use logic::*;
use reduce::*;

use crate::error::Result;
use crate::graph::{Binary, Number, Op};
use crate::op_table::{setting_type, with_op_table};
use crate::session::{Session, Tensor};

macro_rules! methods {
    (unary $unary:tt binary $binary:tt comparisons $comparisons:tt composed { $(
        $(#[doc = $doc:literal])*
        $name:ident(
            $($operand:ident),* $([$($optional:ident),*])?
            $(; $($setting:ident: $kind:ident = $default:expr),*)?
        ) $($suffix:literal)? -> $gives:ident $(+ $second:ident)?,
    )* }) => {$(
        $(#[doc = $doc])*
        #[allow(unused_parens)]
        pub fn $name(
            &mut self,
            $($operand: Tensor,)*
            $($($optional: impl Into<Option<Tensor>>,)*)?
            $($($setting: setting_type!($kind)),*)?
        ) -> Result<(Tensor $(, methods!($second))?)> {
            self.composing(stringify!($name), |s| {
                $name(s, $($operand,)* $($($optional.into(),)*)? $($($setting),*)?)
            })
        }
    )*};
    ($second:ident) => { Tensor };
}

impl Session {
    with_op_table!(methods);

    /// Adds all of an op's nodes or none, and names the op in any error.
    fn composing<R>(&mut self, name: &str, add: impl FnOnce(&mut Self) -> Result<R>) -> Result<R> {
        self.atomically(add).map_err(|error| match error.to_string().split_once(':') {
            Some((own, _)) if own == name => error,
            _ => error.within(name),
        })
    }
}

/// `op` of `x` and a number.
fn with(s: &mut Session, op: Binary, x: Tensor, number: impl Into<Number>) -> Result<Tensor> {
    s.scalar(number).and_then(|number| s.apply(Op::Binary(op), [x, number]))
}
