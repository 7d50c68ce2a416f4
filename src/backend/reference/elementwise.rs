//! Elementwise ops, by their definitions.

use std::f64::consts::{FRAC_2_PI, SQRT_2, TAU};

use super::{Operand, Output};
use crate::error::{Error, Result};
use crate::graph::{Binary, Number, Unary};
use crate::op_table::with_op_table;
use crate::tensor::{DType, Distribution, Mask, Random};

// SAFETY: this is C's declaration, and the function is defined for every argument.
#[allow(unsafe_code)]
unsafe extern "C" {
    safe fn erf(x: f64) -> f64;
}

pub fn constant(number: Number, out: &mut Output) -> Result<()> {
    match number {
        Number::Float(value) => out.set(0, value.get().into()),
        Number::Integer(value) => out.set(0, value.into()),
    }
}

macro_rules! definitions {
    (
        unary { $($(#[$u_doc:meta])* $unary:ident => $u_op:ident: $u_is:expr,)* }
        binary { $($(#[$b_doc:meta])* $binary:ident => $b_op:ident: $b_is:expr,)* }
        comparisons { $($(#[$c_doc:meta])* $comparison:ident => $c_op:ident $c_name:literal: $c_is:expr,)* }
        $($others:tt)*
    ) => {
        fn of_one(op: Unary) -> fn(f64) -> f64 {
            match op {
                $(Unary::$u_op => $u_is,)*
                Unary::SiluGrad => |x| slope(x, sigmoid(x) * (1.0 + x * sigmoid(-x))),
                Unary::GeluGrad => |x| slope(x, gelu_grad(x)),
                Unary::GeluErfGrad => |x| slope(x, gelu_erf_grad(x)),
            }
        }

        fn of_two(op: Binary) -> fn(f64, f64) -> f64 {
            match op {
                $(Binary::$b_op => $b_is,)*
                $(Binary::$c_op => $c_is,)*
            }
        }
    };
}
with_op_table!(definitions);

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// The derivative of an activation, whose `formula` gives NaN at an infinity.
fn slope(x: f64, formula: f64) -> f64 {
    if x.is_infinite() { (x > 0.0).into() } else { formula }
}

fn gelu_grad(x: f64) -> f64 {
    let [inner, steepness] = [x + 0.044715 * x.powi(3), 1.0 + 3.0 * 0.044715 * x * x]
        .map(|value| 2.0 * FRAC_2_PI.sqrt() * value);
    sigmoid(inner) * (1.0 + x * steepness * sigmoid(-inner))
}

fn gelu_erf_grad(x: f64) -> f64 {
    0.5 * (1.0 + erf(x / SQRT_2)) + x * (-x * x / 2.0).exp() / TAU.sqrt()
}

pub fn unary(op: Unary, x: &Operand, out: &mut Output) -> Result<()> {
    let function = of_one(op);
    out.fill(|index| function(x.at(index)))
}

pub fn binary(op: Binary, a: &Operand, b: &Operand, out: &mut Output) -> Result<()> {
    let (function, [a, b]) = (of_two(op), [a, b].map(|x| x.broadcast_to(out.shape())));
    out.fill(|index| function(a.at(index), b.at(index)))
}

pub fn divmod(remainder: bool, a: &Operand, b: &Operand, out: &mut Output) -> Result<()> {
    let [a, b] = [a, b].map(|x| x.broadcast_to(out.shape()));
    (0..out.shape().elements()).try_for_each(|index| {
        let (a, b) = (a.at(index), b.at(index));
        if b == 0.0 && out.dtype() == DType::I32 {
            return Err(Error::integer_division());
        }
        // Rust's remainder is that of a quotient which is rounded towards zero.
        let (mut quotient, mut rest) = (((a - a % b) / b).round(), a % b);
        if rest * b < 0.0 {
            (quotient, rest) = (quotient - 1.0, rest + b);
        }
        out.set(
            index,
            if remainder {
                rest
            } else if b == 0.0 {
                a / b
            } else {
                quotient
            },
        )
    })
}

pub fn select(condition: &Operand, a: &Operand, b: &Operand, out: &mut Output) -> Result<()> {
    let [condition, a, b] = [condition, a, b].map(|x| x.broadcast_to(out.shape()));
    out.fill(|index| if condition.at(index) != 0.0 { a.at(index) } else { b.at(index) })
}

pub fn dropout(x: &Operand, key: &Operand, probability: f32, out: &mut Output) -> Result<()> {
    let mask = Mask::new(std::array::from_fn(|at| key.at(at) as i32), probability);
    out.fill(|index| x.at(index) * f64::from(mask.factor(index)))
}

pub fn random(distribution: Distribution, key: &Operand, out: &mut Output) -> Result<()> {
    let values = distribution.values(std::array::from_fn(|at| key.at(at) as i32), 0);
    (0..out.shape().elements()).zip(values).try_for_each(|(index, x)| out.set(index, x.into()))
}

pub fn randint(bounds: [i32; 2], key: &Operand, out: &mut Output) -> Result<()> {
    let mut random = Random::keyed(std::array::from_fn(|at| key.at(at) as i32));
    out.integers().fill_with(|| random.integer(bounds));
    Ok(())
}

pub fn advance(key: &mut Output) -> Result<()> {
    let key = key.integers();
    key[2] = key[2].wrapping_add(1);
    key[3] = key[3].wrapping_add((key[2] == 0).into());
    Ok(())
}

/// Whether `a` is greater than `b`, where NaN is greater than any number.
pub fn exceeds(a: f64, b: f64) -> bool {
    a > b || (a.is_nan() && !b.is_nan())
}

pub fn maximum(a: f64, b: f64) -> f64 {
    if exceeds(b, a) { b } else { a }
}
