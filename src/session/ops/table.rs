//! The op table as data, for the bindings and for what writes their declarations.

use crate::error::Result;
use crate::op_table::with_op_signatures;
use crate::session::{LossReduction, Session, Tensor};

/// A row of the op table.
#[derive(Debug)]
pub struct TableOp {
    /// That of the session's method.
    pub name: &'static str,
    /// What follows the name in C.
    pub suffix: &'static str,
    /// Its documentation, by lines.
    pub text: &'static [&'static str],
    /// The names of its operands.
    pub operands: &'static [&'static str],
    /// The names of further operands, which may be left out.
    pub optional: &'static [&'static str],
    /// The names and defaults of its settings.
    pub settings: &'static [(&'static str, Setting)],
    /// What its first result is.
    pub gives: Gives,
    /// The names of any other results.
    pub more_results: &'static [&'static str],
    /// The session's method. It must be given operands and settings like those of the row.
    pub apply: Apply,
}

type Apply = fn(&mut Session, &[Option<Tensor>], &[Setting]) -> Result<Vec<Tensor>>;

/// The value of an op's setting.
#[derive(Debug, Clone)]
pub enum Setting {
    /// A number.
    Real(f32),
    /// An integer.
    Whole(i32),
    /// What becomes of the losses of all the items.
    Loss(LossReduction),
    /// One axis.
    Axis(isize),
    /// Some axes, or with none, all.
    Axes(Vec<isize>),
    /// A choice.
    Flag(bool),
    /// Whether reduced axes stay, which in C is a bit among flags.
    Keep(bool),
}

const ALL: Vec<isize> = Vec::new();
const MEAN: LossReduction = LossReduction::Mean;

/// What an op's result is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gives {
    /// Of a type that may depend on the operands.
    Values,
    /// Always bool.
    Bool,
    /// Always bool, from an op that Ruby spells as an operator.
    Operator,
}

macro_rules! argument {
    (Axes $value:ident) => {
        $value
    };
    ($kind:ident $value:ident) => {
        *$value
    };
}

macro_rules! rows {
    ($(
        $(#[doc = $doc:literal])*
        $name:ident(
            $($operand:ident),* $([$($optional:ident),*])?
            $(; $($setting:ident: $kind:ident = $default:expr),*)?
        ) $($suffix:literal)? -> $gives:ident $(+ $second:ident)?,
    )*) => {
        /// Every row.
        #[allow(unused_parens)]
        pub const OP_TABLE: &[TableOp] = &[$(TableOp {
            name: stringify!($name),
            suffix: concat!($($suffix)?),
            text: &[$($doc),*],
            operands: &[$(stringify!($operand)),*],
            optional: &[$($(stringify!($optional)),*)?],
            settings: &[$($((stringify!($setting), Setting::$kind($default))),*)?],
            gives: Gives::$gives,
            more_results: &[$(stringify!($second))?],
            apply: |s, operands, settings| match (operands, settings) {
                (&[$(Some($operand),)* $($($optional),*)?], [$($(Setting::$kind($setting)),*)?]) => {
                    s.$name($($operand,)* $($($optional,)*)? $($(argument!($kind $setting)),*)?)
                        .map(|(first $(, $second)?)| vec![first $(, $second)?])
                }
                _ => unreachable!("the caller follows the row"),
            },
        }),*];
    };
}
with_op_signatures!(rows);
