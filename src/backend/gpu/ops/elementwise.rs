//! Elementwise ops.

use crate::backend::gpu::script::{Failure, Grid, Guard, Module, Script};
use crate::backend::gpu::tensor::Tensor;
use crate::error::Result;
use crate::graph::{Binary, Number, Unary};
use crate::tensor::{DType, Distribution, Mask};

const ELEMENTWISE: Module = Module::named("elementwise");

const CHECKED: Guard = Guard(Some(Failure::Arithmetic));

pub fn constant(s: &mut Script, number: Number, to: &Tensor) -> Result<()> {
    let bits = match number {
        Number::Float(value) => value.get().to_bits(),
        Number::Integer(value) => value as u32,
    };
    s.launch((ELEMENTWISE, c"constant"), Grid::threads(1), &[&to.at, &bits])
}

pub fn unary(s: &mut Script, op: Unary, x: &Tensor, to: &Tensor) -> Result<()> {
    let (grid, count, op) = (Grid::threads(to.count()), &to.count(), &(op as u32));
    match x.dtype() {
        DType::I32 => {
            s.launch((ELEMENTWISE, c"unary_integers"), grid, &[x, &to.at, count, op, &CHECKED])
        }
        _ => s.launch((ELEMENTWISE, c"unary_floats"), Grid::fours(*count), &[x, &to.at, count, op]),
    }
}

/// `to` may have any strides, and may be `a`.
pub fn binary(s: &mut Script, op: Binary, a: &Tensor, b: &Tensor, to: &Tensor) -> Result<()> {
    let (grid, count, op) = (Grid::threads(to.count()), &to.count(), &(op as u32));
    let [a, b] = &[a, b].map(|x| x.broadcast_to(to.shape()));
    match a.dtype() {
        DType::I32 => {
            s.launch((ELEMENTWISE, c"binary_integers"), grid, &[a, b, to, count, op, &CHECKED])
        }
        _ => s.launch((ELEMENTWISE, c"binary_floats"), Grid::fours(*count), &[a, b, to, count, op]),
    }
}

pub fn divmod(s: &mut Script, remainder: bool, x: &[Tensor], to: &Tensor) -> Result<()> {
    let ([a, b], count) = (&[0, 1].map(|at| x[at].broadcast_to(to.shape())), to.count());
    let (kernel, guard) = ((ELEMENTWISE, c"divmod"), Guard(Some(Failure::Division)));
    s.launch(kernel, Grid::threads(count), &[a, b, &to.at, &count, &u32::from(remainder), &guard])
}

pub fn choose(s: &mut Script, x: &[Tensor], to: &Tensor) -> Result<()> {
    let ([condition, a, b], count) =
        (&[0, 1, 2].map(|at| x[at].broadcast_to(to.shape())), to.count());
    s.launch((ELEMENTWISE, c"choose"), Grid::threads(count), &[condition, a, b, &to.at, &count])
}

pub fn dropout(s: &mut Script, x: &[Tensor], probability: f32, to: &Tensor) -> Result<()> {
    let ((dropped, factor), count) = (Mask::odds(probability), to.count());
    let kernel = (ELEMENTWISE, c"dropout");
    s.launch(kernel, Grid::threads(count), &[&x[0].at, &x[1].at, &to.at, &count, &dropped, &factor])
}

pub fn random(s: &mut Script, distribution: Distribution, key: &Tensor, to: &Tensor) -> Result<()> {
    let (count, normal) = (to.count(), u32::from(distribution == Distribution::Normal));
    s.launch((ELEMENTWISE, c"draw"), Grid::threads(count), &[&key.at, &to.at, &count, &normal])
}

pub fn randint(s: &mut Script, [low, high]: [i32; 2], key: &Tensor, to: &Tensor) -> Result<()> {
    let (kernel, count, span) = ((ELEMENTWISE, c"draw_integers"), to.count(), high.abs_diff(low));
    s.launch(kernel, Grid::threads(count), &[&key.at, &to.at, &count, &low.cast_unsigned(), &span])
}

pub fn advance(s: &mut Script, key: &Tensor) -> Result<()> {
    s.launch((ELEMENTWISE, c"advance_key"), Grid::threads(1), &[key, &Guard(None)])
}
