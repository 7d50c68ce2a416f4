//! Kernels for quantized weights.
//!
//! [`Linear`] multiplies integers. Its weights are [`Interleaved`], so that each lane of a vector
//! belongs to one column of the result, and a format's bit fields come apart with the same shifts
//! and masks in every lane. One tile therefore serves all of the types. [`Expanding`] is the
//! product the other way round, which multiplies floats.

pub mod convert;
mod dot;
mod expanding;
mod finish;
mod layout;
mod linear;
mod prologue;
mod round;
mod scratch;
#[cfg(test)]
mod tests;
mod tile;
mod unpack;

pub use expanding::Expanding;
pub use layout::Interleaved;
pub use linear::{Fused, FusedOperands, Linear};

/// The vectors across a panel of weights.
const PANEL_VECTORS: usize = 2;

/// Evaluates `$body` with the quantized `$dtype` as a constant, so that it is compiled for each.
macro_rules! with_type {
    ($dtype:expr, $constant:ident => $body:expr) => {
        with_type!($dtype, $constant => $body; Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q4_K Q5_K Q6_K Q2_K Q3_K IQ4_NL IQ4_XS)
    };
    ($dtype:expr, $constant:ident => $body:expr; $($name:ident)*) => {
        match $dtype {
            $($crate::tensor::DType::$name => {
                const $constant: $crate::tensor::DType = $crate::tensor::DType::$name;
                $body
            })*
            _ => unreachable!("only quantized types have blocks"),
        }
    };
}
use with_type;
