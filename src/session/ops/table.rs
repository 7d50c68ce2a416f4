//! The op table as data, for the bindings and for what writes their declarations.

use crate::error::Result;
use crate::op_table::{symbol, with_op_signatures};
use crate::session::{Generator, Interpolation, LossReduction, Padding, Session, Tensor};

/// A row of the op table.
#[derive(Debug)]
pub struct TableOp {
    /// That of the session's method.
    pub name: &'static str,
    /// That of its C call.
    pub symbol: &'static str,
    /// Its documentation, by lines.
    pub text: &'static [&'static str],
    /// The names of its operands.
    pub operands: &'static [&'static str],
    /// The names of further operands, which may be left out.
    pub optional: &'static [&'static str],
    /// The names of its settings, their kinds, and whether the value that comes with that is a default.
    pub settings: &'static [(&'static str, Setting, bool)],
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
    /// An integer that is not negative.
    Count(usize),
    /// A count for height, and one for width.
    Pair([usize; 2]),
    /// Some integers.
    Wholes(Vec<isize>),
    /// Some numbers, which multiply lengths and so need all their digits.
    Factors(Vec<f64>),
    /// What padding is made of.
    Padding(Padding),
    /// How an image is resampled.
    Interpolation(Interpolation),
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
    /// What a random op draws from. Only the table's own rows have none.
    Generator(Option<Generator>),
}

const ALL: Vec<isize> = Vec::new();
const MEAN: LossReduction = LossReduction::Mean;
const CONSTANT: Padding = Padding::Constant;
const NEAREST: Interpolation = Interpolation::Nearest;

/// What an op's result is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gives {
    /// Of a type that may depend on the operands.
    Values,
    /// Always bool.
    Bool,
    /// Always bool, from an op that Ruby spells as an operator.
    Operator,
    /// As `Values`, from an op whose Ruby method, if any, is written by hand.
    ByHand,
}

impl TableOp {
    /// Whether its Ruby method follows from the row.
    pub fn has_method(&self) -> bool {
        matches!(self.gives, Gives::Values | Gives::Bool)
    }

    /// How many of its optional operands and settings Ruby takes by position. As in Torch.rb, that
    /// is all of them, or else up to `dim` and any that have no default.
    pub fn positional(&self) -> usize {
        let dim = self.settings.iter().position(|(name, ..)| *name == "dim");
        let required = self.settings.iter().rposition(|(.., has_default)| !has_default);
        self.optional.len() + dim.and(dim.max(required)).map_or(self.settings.len(), |at| at + 1)
    }
}

/// One that has no default gets any value of its kind.
macro_rules! setting {
    ($name:ident: $kind:ident = $default:expr) => {
        (stringify!($name), Setting::$kind($default), true)
    };
    ($name:ident: $kind:ident) => {
        (stringify!($name), Setting::$kind(setting!($kind)), false)
    };
    (Pair) => {
        [0; 2]
    };
    (Axes) => {
        ALL
    };
    (Wholes) => {
        Vec::new()
    };
    (Generator) => {
        None
    };
    (Flag) => {
        false
    };
    ($number:ident) => {
        0 as _
    };
}

macro_rules! argument {
    (Wholes $value:ident) => {
        $value
    };
    (Factors $value:ident) => {
        $value
    };
    (Axes $value:ident) => {
        $value
    };
    (Generator $value:ident) => {
        $value.as_ref().expect("the caller gives one")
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
            $(; $($setting:ident: $kind:ident $(= $default:expr)?),*)?
        ) $($in_c:literal)? -> $gives:ident $(+ $second:ident)?,
    )*) => {
        /// Every row.
        #[allow(unused_parens)]
        pub const OP_TABLE: &[TableOp] = &[$(TableOp {
            name: stringify!($name),
            symbol: symbol!($name $($in_c)?),
            text: &[$($doc),*],
            operands: &[$(stringify!($operand)),*],
            optional: &[$($(stringify!($optional)),*)?],
            settings: &[$($(setting!($setting: $kind $(= $default)?)),*)?],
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
