//! Ops that normalise rows.

use super::{Call, optional};
use crate::backend::gpu::script::{Argument, Arguments, Grid, Module, Script};
use crate::backend::gpu::tensor::{Pointer, Rows, Tensor};
use crate::error::Result;
use crate::graph::{Norm, Op};

const NORM: Module = Module::named("norm");

pub fn softmax(s: &mut Script, x: &[Tensor], scale: f32, log: bool, to: &Tensor) -> Result<()> {
    let (rows, n) = to.shape().as_matrix();
    let mask = Rows(x.get(1).map(|mask| mask.broadcast_to(to.shape())));
    let (kernel, grid) = ((NORM, c"softmax"), Grid::rows(rows, n));
    s.launch(kernel, grid, &[&x[0].rows(), &mask, &to.at, &rows, &scale, &log])
}

/// A kernel's `Norm`.
pub struct Weights {
    weight: Pointer,
    bias: Pointer,
    centred: bool,
    eps: f32,
}

impl Weights {
    pub const NONE: Self =
        Self { weight: Pointer::NULL, bias: Pointer::NULL, centred: false, eps: 0.0 };

    pub fn of(Call { operation, x, .. }: &Call) -> Self {
        let Op::Norm(Norm { centred, eps, weight, bias }) = operation.op else { return Self::NONE };
        let (weight, bias) = (x.get(1).filter(|_| weight), x.last().filter(|_| bias));
        Self { weight: optional(weight), bias: optional(bias), centred, eps: eps.get() }
    }
}

impl Argument for Weights {
    fn put(&self, to: &mut Arguments) {
        to.all(&[&self.weight, &self.bias, &self.centred, &self.eps]);
    }
}

pub fn norm(s: &mut Script, call: &Call) -> Result<()> {
    let (rows, n) = call.to.shape().as_matrix();
    let (kernel, grid) = ((NORM, c"normalise"), Grid::rows(rows, n));
    s.launch(kernel, grid, &[&call.x[0].rows(), &Weights::of(call), &call.to.at, &rows])
}

pub fn backward(s: &mut Script, x: &[Tensor], settings: Norm, to: &Tensor) -> Result<()> {
    let ((rows, n), Norm { centred, eps, .. }) = (to.shape().as_matrix(), settings);
    let (values, gradient, weight) = (x[0].rows(), x[1].rows(), optional(x.get(2)));
    let (kernel, grid) = ((NORM, c"normalise_backward"), Grid::rows(rows, n));
    s.launch(kernel, grid, &[&values, &gradient, &weight, &to.at, &rows, &centred, &eps.get()])
}
