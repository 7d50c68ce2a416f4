//! Ops whose shapes depend on values.

use magnus::prelude::*;
use magnus::{RModule, Ruby, Value};
use tannin::{Array, Session};

use crate::argument::Argument;
use crate::entry::function;
use crate::error::{Result, guard};
use crate::tensor::Tensor;
use crate::{number, vm};

fn counted(
    ruby: &Ruby,
    work: u64,
    count: impl FnMut() -> tannin::Result<Array> + Send,
) -> Result<Tensor> {
    Ok(Tensor::new(ruby, vm::run(ruby, work, count)?))
}

fn work(x: &Tensor) -> u64 {
    number::work(&x.array.shape())
}

fn masked_select(ruby: &Ruby, x: &Tensor, mask: &Tensor) -> Result<Tensor> {
    // Broadcast against each other, they can be as large as their product.
    let pairs =
        if x.array.shape() == mask.array.shape() { 1 } else { mask.array.shape().elements() };
    counted(ruby, work(x).saturating_mul(pairs as u64), || x.array.masked_select(&mask.array))
}

fn nonzero(ruby: &Ruby, x: &Tensor) -> Result<Tensor> {
    counted(ruby, work(x), || x.array.nonzero())
}

fn unique(ruby: &Ruby, x: &Tensor) -> Result<(Tensor, Tensor, Tensor)> {
    let (values, inverse, counts) = vm::run(ruby, work(x), || x.array.unique())?;
    Ok([values, inverse, counts].map(|array| Tensor::new(ruby, array)).into())
}

fn bincount(ruby: &Ruby, x: &Tensor, weights: Option<&Tensor>, minlength: Value) -> Result<Tensor> {
    let minlength = usize::read("minlength", minlength)?;
    counted(ruby, work(x), || x.array.bincount(weights.map(|own| &*own.array), minlength))
}

fn histc(ruby: &Ruby, x: &Tensor, bins: Value, min: Value, max: Value) -> Result<Tensor> {
    let (min, max) = (f64::read("min", min)?, f64::read("max", max)?);
    let bins = usize::read("bins", bins)?;
    counted(ruby, work(x), || x.array.histc(bins, min, max))
}

fn chunk_sizes(length: usize, chunks: Value) -> Result<Vec<usize>> {
    guard(|| Ok(Session::chunk_sizes(length, usize::read("chunks", chunks)?)?))
}

pub fn define(native: RModule) -> std::result::Result<(), magnus::Error> {
    native.define_singleton_method("masked_select", function!(masked_select, 2))?;
    native.define_singleton_method("nonzero", function!(nonzero, 1))?;
    native.define_singleton_method("unique", function!(unique, 1))?;
    native.define_singleton_method("bincount", function!(bincount, 3))?;
    native.define_singleton_method("histc", function!(histc, 4))?;
    native.define_singleton_method("chunk_sizes", function!(chunk_sizes, 2))
}
