//! Ops that only move or convert values.

use super::chain;
use crate::backend::gpu::script::{Failure, Grid, Guard, Module, Script};
use crate::backend::gpu::tensor::Tensor;
use crate::error::Result;
use crate::graph::{Axis, Binary, Op};
use crate::tensor::DType;

const SHAPE: Module = Module::named("shape");

/// In row-major order, between any strides and any types that a plan can ask for.
pub fn copy(s: &mut Script, from: &Tensor, to: &Tensor) -> Result<()> {
    let (dtype, kernel) = (to.dtype(), (SHAPE, c"copy_values"));
    if !dtype.is_quantized() {
        let count = to.count();
        let (kernel, grid) = match (from.dtype(), dtype.block_bytes()) {
            (own, 4) if own == dtype => ((SHAPE, c"copy_words"), Grid::fours(count)),
            (DType::F32, 2) if to.layout.is_dense() => {
                ((SHAPE, c"narrow_floats"), Grid::fours(count))
            }
            _ => (kernel, Grid::threads(count)),
        };
        let guard = Guard(Failure::of_cast(from.dtype(), dtype));
        return s.launch(kernel, grid, &[from, to, &count, &guard]);
    }
    if from.dtype() == dtype {
        return copy(s, &from.raw()?, &to.raw()?);
    }
    let (blocks, guard) = (to.count() / dtype.block_len(), Guard(Some(Failure::Quantizing(dtype))));
    let (kernel, grid) = ((SHAPE, c"quantize"), Grid::warps(blocks));
    s.launch(kernel, grid, &[&from.at, &to.at, &dtype.code(), &blocks, &guard])
}

/// A dense copy of `x` for the rest of the step.
pub fn dense(s: &mut Script, x: &Tensor, dtype: DType) -> Result<Tensor> {
    let to = s.temporary(dtype, x.shape())?;
    copy(s, x, &to).map(|()| to)
}

/// Copies the `base` of a sum, unless the step accumulates where that lies.
pub fn start_from(s: &mut Script, base: &Tensor, to: &Tensor) -> Result<()> {
    if base.at == to.at { Ok(()) } else { copy(s, base, to) }
}

pub fn concat(s: &mut Script, parts: &[Tensor], axis: Axis, to: &Tensor) -> Result<()> {
    let (axis, mut start) = (axis.index(to.shape().len()), 0);
    for part in parts {
        copy(s, part, &to.slice(axis, start, 1, part.shape()[axis])?)?;
        start += part.shape()[axis];
    }
    Ok(())
}

pub fn slice_add(
    s: &mut Script,
    x: &[Tensor],
    axis: Axis,
    start: isize,
    step: usize,
    to: &Tensor,
) -> Result<()> {
    let axis = axis.index(to.shape().len());
    start_from(s, &x[0], to)?;
    if x[1].count() == 0 {
        return Ok(());
    }
    let start = start.try_into().unwrap_or_else(|_| to.shape()[axis] - start.unsigned_abs());
    let slice = to.slice(axis, start, step, x[1].shape()[axis])?;
    chain::one(s, Op::Binary(Binary::Add), &[slice, x[1]], &slice)
}
