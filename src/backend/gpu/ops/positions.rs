//! The ops that tell attention of positions.

use super::optional;
use crate::backend::gpu::script::{Grid, Module, Script};
use crate::backend::gpu::tensor::Tensor;
use crate::error::Result;
use crate::graph::{Pairing, Rope};
use crate::tensor::Shape;

const POSITIONS: Module = Module::named("positions");

pub fn causal_mask(s: &mut Script, x: &Tensor, past: Option<usize>, to: &Tensor) -> Result<()> {
    let ([keys, queries], count) = ([0, 1].map(|back| x.shape().length_from_end(back)), x.count());
    let past = past.map_or(keys as i32 - queries as i32, |past| past.min(keys) as i32);
    let kernel = (POSITIONS, c"causal_mask");
    s.launch(kernel, Grid::threads(count), &[&x.at, &to.at, &count, &queries, &keys, &past])
}

pub fn rope(s: &mut Script, x: &[Tensor], settings: Rope, to: &Tensor) -> Result<()> {
    let positions = x[1].broadcast_to(&Shape::new(&to.shape()[..to.shape().len() - 1])?);
    let (dims, count) = (settings.dims.unwrap_or(to.shape().length_from_end(0)), to.count());
    let [base, scale] = [settings.base, settings.scale].map(|value| f64::from(value.get()));
    let (adjacent, ratio) = (settings.pairing == Pairing::Adjacent, base.powf(-2.0 / dims as f64));
    let (rows, factors) = (x[0].rows(), optional(x.get(2)));
    s.launch(
        (POSITIONS, c"rope"),
        Grid::threads(count),
        &[&rows, &positions, &factors, &to.at, &count, &dims, &adjacent, &scale, &ratio],
    )
}
