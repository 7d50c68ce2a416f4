//! Constants and random numbers.

use crate::backend::gpu::script::{Grid, Guard, Module, Script};
use crate::backend::gpu::tensor::Tensor;
use crate::error::Result;
use crate::tensor::{Distribution, Mask};

const ELEMENTWISE: Module = Module::named("elementwise");

pub fn constant(s: &mut Script, bits: u32, to: &Tensor) -> Result<()> {
    s.launch((ELEMENTWISE, c"constant"), Grid::threads(1), &[&to.at, &bits])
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
