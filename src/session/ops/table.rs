//! The op table as data, for the bindings and for what writes their declarations.

use crate::error::Result;
use crate::op_table::with_op_signatures;
use crate::session::{Session, Tensor};

/// A row of the op table.
#[derive(Debug)]
pub struct TableOp {
    /// That of the session's method.
    pub name: &'static str,
    /// Its documentation, by lines.
    pub text: &'static [&'static str],
    /// The names of its operands.
    pub operands: &'static [&'static str],
    /// Whether its result is always bool.
    pub gives_bool: bool,
    /// The session's method. It must be given as many tensors as there are operands.
    pub apply: fn(&mut Session, &[Tensor]) -> Result<Tensor>,
}

macro_rules! rows {
    ($($(#[doc = $doc:literal])* $name:ident($($operand:ident),*) $gives_bool:literal,)*) => {
        /// Every row.
        pub const OP_TABLE: &[TableOp] = &[$(TableOp {
            name: stringify!($name),
            text: &[$($doc),*],
            operands: &[$(stringify!($operand)),*],
            gives_bool: $gives_bool,
            apply: |s, operands| match *operands {
                [$($operand),*] => s.$name($($operand),*),
                _ => unreachable!("the caller counts the operands"),
            },
        }),*];
    };
}
with_op_signatures!(rows);
