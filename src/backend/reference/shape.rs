//! Ops that only move values, by their definitions.

use super::{Operand, Output};
use crate::error::Result;
use crate::graph::Axis;

pub fn concat(parts: &[Operand], axis: Axis, out: &mut Output) -> Result<()> {
    // For each position along the axes before `axis`, the parts give one block each, in turn.
    let axis = axis.index(out.shape().len());
    let block = |shape: &[usize]| shape[axis..].iter().product::<usize>();
    let (whole, mut start) = (block(&out.shape()), 0);
    for part in parts {
        let own = block(part.shape());
        for index in 0..part.shape().elements() {
            out.set(index / own * whole + start + index % own, part.at(index))?;
        }
        start += own;
    }
    Ok(())
}

pub fn slice_add(
    base: &Operand,
    part: &Operand,
    axis: Axis,
    start: isize,
    step: usize,
    out: &mut Output,
) -> Result<()> {
    let axis = axis.index(out.shape().len());
    let (length, count) = (base.shape()[axis], part.shape()[axis]);
    let inner: usize = base.shape()[axis + 1..].iter().product();
    let start = start.try_into().unwrap_or_else(|_| length - start.unsigned_abs());
    out.fill(|index| base.at(index))?;
    (0..part.shape().elements()).try_for_each(|index| {
        let (outer, position) = (index / inner / count, start + index / inner % count * step);
        out.add((outer * length + position) * inner + index % inner, part.at(index))
    })
}

pub fn cast(x: &Operand, out: &mut Output) -> Result<()> {
    match out.dtype() {
        dtype if !dtype.is_quantized() => out.fill(|index| x.at(index)),
        dtype if dtype != x.dtype() => out.quantize(|index| x.at(index)),
        _ => {
            x.copy_to(out);
            Ok(())
        }
    }
}

pub fn copy_into(source: &Operand, out: &mut Output) -> Result<()> {
    cast(&source.broadcast_to(out.shape()), out)
}
