//! The session's method for each primitive and composed row of the op table.

use super::{Interpolation, LossReduction, Padding, composed};
use crate::error::Result;
use crate::op_table::{setting_type, with_op_table};
use crate::session::{Generator, Session, Tensor};

mod primitive {
    pub use super::super::{conv::*, elementwise::*, indexing::*, linalg::*, norm::*, shape::*};
}

macro_rules! methods {
    (unary $u:tt binary $b:tt comparisons $c:tt $($section:ident { $(
        $(#[doc = $doc:literal])*
        $name:ident(
            $($operand:ident),* $([$($optional:ident),*])?
            $(; $($setting:ident: $kind:ident $(= $default:expr)?),*)?
        ) $($in_c:literal)? -> $gives:ident $(+ $second:ident)?,
    )* })*) => {$($(
        $(#[doc = $doc])*
        #[allow(unused_parens, clippy::too_many_arguments)]
        pub fn $name(
            &mut self,
            $($operand: Tensor,)*
            $($($optional: impl Into<Option<Tensor>>,)*)?
            $($($setting: setting_type!($kind)),*)?
        ) -> Result<(Tensor $(, methods!($second))?)> {
            let add = |s: &mut Self| {
                $section::$name(s, $($operand,)* $($($optional.into(),)*)? $($($setting),*)?)
            };
            methods!($section $name, self, add)
        }
    )*)*};
    // Its node names it in any error.
    (primitive $name:ident, $s:expr, $add:ident) => { $add($s) };
    (composed $name:ident, $s:expr, $add:ident) => { $s.composing(stringify!($name), $add) };
    ($second:ident) => { Tensor };
}

impl Session {
    with_op_table!(methods);
}
