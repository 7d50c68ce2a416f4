//! The op table's composed rows. Each is a function here, made of other ops, and so has its gradient
//! and every back end for nothing.

mod elementwise;
mod linalg;
mod logic;
mod loss;
mod reduce;
mod shape;

use elementwise::*;
use linalg::*;
use logic::*;
use loss::*;
use reduce::*;
use shape::*;

use crate::error::Result;
use crate::graph::{Binary, Number, Op};
use crate::op_table::{setting_type, with_op_table};
use crate::session::{LossReduction, Session, Tensor};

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

/// So that a refusal names the caller's tensor, and not a node on the way.
fn check_axes(s: &mut Session, x: Tensor, axes: &[isize]) -> Result<()> {
    // Asking for the type settles any resize.
    let id = s.dtype(x).and_then(|_| s.node(x))?;
    axes.iter().try_for_each(|&axis| s.graph.check_axis(id, axis))
}
