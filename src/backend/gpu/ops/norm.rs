//! Ops that normalise rows.

use super::optional;
use crate::backend::gpu::script::{Grid, Module, Script};
use crate::backend::gpu::tensor::{Rows, Tensor};
use crate::error::Result;
use crate::graph::Norm;

const NORM: Module = Module::named("norm");

pub fn softmax(s: &mut Script, x: &[Tensor], scale: f32, log: bool, to: &Tensor) -> Result<()> {
    let (rows, n) = to.shape().as_matrix();
    let mask = Rows(x.get(1).map(|mask| mask.broadcast_to(to.shape())));
    let (kernel, grid) = ((NORM, c"softmax"), Grid::rows(rows, n));
    s.launch(kernel, grid, &[&x[0].rows(), &mask, &to.at, &rows, &scale, &log])
}

pub fn norm(s: &mut Script, x: &[Tensor], settings: Norm, to: &Tensor) -> Result<()> {
    let ((rows, n), Norm { centred, eps, .. }) = (to.shape().as_matrix(), settings);
    let weight = optional(x.get(1).filter(|_| settings.weight));
    let bias = optional(x.last().filter(|_| settings.bias));
    let (kernel, grid) = ((NORM, c"normalise"), Grid::rows(rows, n));
    s.launch(kernel, grid, &[&x[0].rows(), &weight, &bias, &to.at, &rows, &centred, &eps.get()])
}

pub fn backward(s: &mut Script, x: &[Tensor], settings: Norm, to: &Tensor) -> Result<()> {
    let ((rows, n), Norm { centred, eps, .. }) = (to.shape().as_matrix(), settings);
    let (values, gradient, weight) = (x[0].rows(), x[1].rows(), optional(x.get(2)));
    let (kernel, grid) = ((NORM, c"normalise_backward"), Grid::rows(rows, n));
    s.launch(kernel, grid, &[&values, &gradient, &weight, &to.at, &rows, &centred, &eps.get()])
}
