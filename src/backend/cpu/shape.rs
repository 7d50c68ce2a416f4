//! Steps that only move values.

use bytemuck::{cast_slice, cast_slice_mut};

use super::kernels::Cpu;
use super::kernels::transfer::{Transfer, add_into};
use super::kernels::walk::{Axis, Walk};
use super::program::Kernel;
use super::quant;
use crate::backend::StepMemory;
use crate::error::Result;
use crate::graph;
use crate::plan::Operation;
use crate::tensor::{Layout, TensorType};

pub fn concat(cpu: Cpu, axis: graph::Axis, operation: &Operation) -> Box<dyn Kernel> {
    let result = operation.result();
    let (axis, mut before) = (axis.index(result.shape().len()), 0);
    let parts = operation.operands().iter().map(|part| {
        let offset = before * result.strides()[axis] * result.dtype().block_bytes();
        before += part.shape()[axis];
        // An empty result has strides all the same.
        (offset.min(result.span()), transfer(part, result))
    });
    Box::new(Concat { cpu, parts: parts.collect() })
}

pub fn cast(cpu: Cpu, operation: &Operation) -> Box<dyn Kernel> {
    let x = &operation.operands()[0];
    if x.dtype().is_quantized() || operation.result().dtype().is_quantized() {
        return quant::cast(cpu, operation);
    }
    let result = Layout::dense(TensorType { dtype: operation.result().dtype(), ..x.ty });
    Box::new(Move { cpu, source: 0, transfer: transfer(x, &result) })
}

pub fn copy_into(cpu: Cpu, operation: &Operation) -> Box<dyn Kernel> {
    let target = operation.result();
    if target.dtype().is_quantized() {
        return quant::gather(operation, 1);
    }
    let source = operation.operands()[1].broadcast_to(*target.shape());
    Box::new(Move { cpu, source: 1, transfer: transfer(&source, target) })
}

pub fn slice_add(
    cpu: Cpu,
    axis: graph::Axis,
    start: isize,
    step: usize,
    operation: &Operation,
) -> Box<dyn Kernel> {
    let ([base, part], result) = ([0, 1].map(|i| &operation.operands()[i]), operation.result());
    let (axis, shape) = (axis.index(result.shape().len()), result.shape());
    let start = start.try_into().unwrap_or_else(|_| shape[axis].saturating_add_signed(start));
    let mut axes = Axis::all(part.shape(), [part.strides(), result.strides()]);
    // A slice of one position may have any step, and an empty one any start.
    axes[axis].strides[1] *= step.min(shape[axis]);
    let offset = start.saturating_mul(result.strides()[axis]).min(shape.elements());
    Box::new(SliceAdd { cpu, base: transfer(base, result), offset, part: Walk::new(&axes) })
}

impl Cpu {
    /// Copies the values that lie in `from` as `layout` says into `to`, in row-major order.
    pub fn gather(self, layout: &Layout, from: &[u8], to: &mut [u8]) -> Result<()> {
        let transfer = transfer(layout, &Layout::dense(layout.ty));
        transfer.run(self, from, to).map_err(|why| transfer.explain(why))
    }
}

/// From all of `source` to the leading corner of `target`.
fn transfer(source: &Layout, target: &Layout) -> Transfer {
    let axes = Axis::all(source.shape(), [source.strides(), target.strides()]);
    Transfer::new(&axes, [source.dtype(), target.dtype()])
}

struct Move {
    cpu: Cpu,
    /// The operand that is copied.
    source: usize,
    transfer: Transfer,
}

impl Kernel for Move {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let (from, to) = (memory.reads[self.source], memory.take_result());
        self.transfer.run(self.cpu, from, to).map_err(|why| self.transfer.explain(why))
    }

    fn width(&self) -> usize {
        self.transfer.width(self.cpu)
    }
}

struct SliceAdd {
    cpu: Cpu,
    base: Transfer,
    /// The slice's first value in the result, and the way there.
    offset: usize,
    part: Walk<2>,
}

impl Kernel for SliceAdd {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let (out, reads) = (memory.take_result(), memory.reads);
        if !reads[0].is_empty() {
            self.base.run(self.cpu, reads[0], out).map_err(|why| self.base.explain(why))?;
        }
        let slice = &mut cast_slice_mut(out)[self.offset..];
        add_into(self.cpu, &self.part, cast_slice(reads[1]), slice);
        Ok(())
    }

    fn width(&self) -> usize {
        self.base.width(self.cpu)
    }
}

struct Concat {
    cpu: Cpu,
    /// Each operand's first byte in the result, and its way there.
    parts: Box<[(usize, Transfer)]>,
}

impl Kernel for Concat {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let out = memory.take_result();
        for ((offset, transfer), part) in self.parts.iter().zip(memory.reads) {
            transfer
                .run(self.cpu, part, &mut out[*offset..])
                .map_err(|why| transfer.explain(why))?;
        }
        Ok(())
    }

    fn width(&self) -> usize {
        self.parts.iter().map(|(_, transfer)| transfer.width(self.cpu)).max().unwrap_or(1)
    }
}
