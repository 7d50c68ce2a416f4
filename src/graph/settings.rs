//! What the variants of [`Op`](super::Op) carry.

use std::fmt;

#[cfg(doc)]
use super::Op;
use crate::op_table::with_op_table;

/// Declares an enum whose variants are known by name.
macro_rules! named {
    ($(#[$doc:meta])* $enum:ident { $($(#[$about:meta])* $variant:ident = $name:expr,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $enum {
            $(#[doc = concat!("`", $name, "`")] #[doc = ""] $(#[$about])* $variant,)*
        }

        impl $enum {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name that messages use.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

macro_rules! elementwise {
    (
        unary { $($(#[$u_doc:meta])* $unary:ident => $u_op:ident: $u_is:expr,)* }
        binary { $($(#[$b_doc:meta])* $binary:ident => $b_op:ident: $b_is:expr,)* }
        comparisons { $($(#[$c_doc:meta])* $comparison:ident => $c_op:ident $c_name:literal: $c_is:expr,)* }
        primitive $primitive:tt
        composed $composed:tt
    ) => {
        named! {
            /// A function of one value.
            Unary {
                $($(#[$u_doc])* $u_op = stringify!($unary),)*
                /// The derivative of `silu`.
                SiluGrad = "silu_grad",
                /// The derivative of `gelu`.
                GeluGrad = "gelu_grad",
                /// The derivative of `gelu_erf`.
                GeluErfGrad = "gelu_erf_grad",
            }
        }

        named! {
            /// A function of two values.
            Binary {
                $($(#[$b_doc])* $b_op = stringify!($binary),)*
                $($(#[$c_doc])* $c_op = $c_name,)*
            }
        }

        impl Binary {
            /// Whether it is a comparison, whose result is bool.
            pub fn compares(self) -> bool {
                matches!(self, $(Self::$c_op)|*)
            }
        }
    };
}
with_op_table!(elementwise);

named! {
    /// A function of all the values along some axes.
    Reduction {
        Sum = "sum",
        Mean = "mean",
        Max = "max",
        Argmax = "argmax",
    }
}

named! {
    /// A function of the values in a window.
    Pooling {
        Max = "max_pool2d",
        Average = "avg_pool2d",
    }
}

/// What an [`Op::Check`] asks of some values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Requirement {
    /// Each is from 0 to 1.
    Probabilities,
    /// Each is finite, and not below 0.
    Weights,
    /// Each row has a weight above 0 for every draw.
    EnoughWeights,
}

impl Requirement {
    /// What the compute fails with if it is not met.
    pub(crate) fn complaint(self) -> &'static str {
        match self {
            Self::Probabilities => {
                "bernoulli was given a value that is no probability; give numbers from 0 to 1"
            }
            Self::Weights => {
                "multinomial was given a weight that is negative, infinite or NaN; give finite \
                 weights of 0 or more, and for logits their softmax"
            }
            Self::EnoughWeights => {
                "multinomial ran out of weights in a row; give enough above 0: one for each \
                 sample, or with replacement, one in all"
            }
        }
    }
}

impl Unary {
    /// Whether it is the derivative of an activation.
    pub(crate) fn is_derivative(self) -> bool {
        matches!(self, Self::SiluGrad | Self::GeluGrad | Self::GeluErfGrad)
    }
}

/// A float32 that is compared by its bits, so that it can be part of a plan's key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Real(u32);

impl Real {
    pub(crate) fn new(value: f32) -> Self {
        Self(value.to_bits())
    }

    /// The value.
    pub fn get(self) -> f32 {
        f32::from_bits(self.0)
    }
}

impl fmt::Debug for Real {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

/// The value of an [`Op::Constant`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Number {
    /// A float32.
    Float(Real),
    /// An int32.
    Integer(i32),
}

impl Number {
    pub(crate) fn to_bits(self) -> u32 {
        match self {
            Self::Float(Real(bits)) => bits,
            Self::Integer(value) => value.cast_unsigned(),
        }
    }
}

impl From<f32> for Number {
    fn from(value: f32) -> Self {
        Self::Float(Real::new(value))
    }
}

impl From<i32> for Number {
    fn from(value: i32) -> Self {
        Self::Integer(value)
    }
}

/// The settings of an [`Op::Norm`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Norm {
    /// Whether the mean is subtracted: true for layer norm, false for RMS norm.
    pub centred: bool,
    /// Added to the mean square, inside the root.
    pub eps: Real,
    /// Whether there is a weight.
    pub weight: bool,
    /// Whether there is a bias.
    pub bias: bool,
}

/// Which two values of a head a rotary embedding rotates together.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pairing {
    /// `i` and `i + dims / 2`, as in GPT-NeoX and Hugging Face's Llama.
    #[default]
    Halves,
    /// `2i` and `2i + 1`, as in GPT-J and the original Llama.
    Adjacent,
}

/// The settings of an [`Op::Rope`]. Pair `i` rotates by
/// `position * scale * base^(-2i / dims) / factors[i]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Rope {
    /// Which values make a pair.
    pub pairing: Pairing,
    /// How many leading values of each row rotate; by default, all.
    pub dims: Option<usize>,
    /// The base of the frequencies.
    pub base: Real,
    /// What positions are multiplied by.
    pub scale: Real,
}

/// The keys in a [page](crate::AttentionOptions::pages) of a cache.
pub const PAGE_LEN: usize = 64;

/// The settings of an [`Op::Attention`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Attention {
    /// What scores are multiplied by; by default, one over the root of the head's size.
    pub scale: Option<Real>,
    /// Whether a query sees no later key. The last query stands at the last key in use.
    pub causal: bool,
    /// Whether there is a mask to add to the scores.
    pub mask: bool,
    /// Whether there is a length: the number of keys in use.
    pub length: bool,
    /// Whether the lengths are instead those of sequences that lie end to end, and see only
    /// themselves. A mask is then that of each sequence, from its own first token.
    pub packed: bool,
    /// Whether a table of pages comes before the length. It says where the keys lie.
    pub paged: bool,
    /// A query sees only the keys that are less than this far from it.
    pub window: Option<u32>,
}

/// How a window moves over an image. Each pair is height, then width.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Sliding {
    /// The distance from one window to the next.
    pub stride: [u32; 2],
    /// What is added on both sides.
    pub padding: [u32; 2],
    /// The distance between the values in a window.
    pub dilation: [u32; 2],
}
