//! Reductions.

use arrayvec::ArrayVec;
use bytemuck::{cast_slice, cast_slice_mut};

use super::kernels::Cpu;
use super::kernels::reduce::Reduce;
use super::kernels::scan::Scan;
use super::kernels::top_k::TopK;
use super::kernels::walk::{Axis, Walk};
use super::program::Kernel;
use crate::backend::StepMemory;
use crate::error::{Error, Result};
use crate::graph::{self, Axes, Reduction};
use crate::plan::Operation;
use crate::tensor::{DType, MAX_RANK};

pub fn reduce(cpu: Cpu, op: Reduction, axes: Axes, operation: &Operation) -> Box<dyn Kernel> {
    let x = &operation.operands()[0];
    let [mut kept, mut reduced] = [const { ArrayVec::<_, MAX_RANK>::new_const() }; 2];
    for (index, &axis) in Axis::all(x.shape(), [x.strides()]).iter().enumerate() {
        if axes.contains(index, x.shape().len()) { &mut reduced } else { &mut kept }.push(axis);
    }
    let reduce = Reduce::new(Walk::new(&kept), Walk::new(&reduced));
    Box::new(ReduceStep { cpu, reduce, op: Some((op, x.dtype() == DType::I32)) })
}

pub fn sum_squares(cpu: Cpu, operation: &Operation) -> Box<dyn Kernel> {
    let all = Axis { len: operation.operands()[0].shape().elements(), strides: [1] };
    Box::new(ReduceStep { cpu, reduce: Reduce::new(Walk::new(&[]), Walk::new(&[all])), op: None })
}

pub fn scan(
    cpu: Cpu,
    product: bool,
    axis: graph::Axis,
    reverse: bool,
    operation: &Operation,
) -> Box<dyn Kernel> {
    let (shape, integer) = (operation.result.shape(), operation.result.dtype() == DType::I32);
    let axis = axis.index(shape.len());
    let (len, inner) = (shape[axis], shape[axis + 1..].iter().product());
    Box::new(Scan { cpu, values: shape.elements(), len, inner, product, reverse, integer })
}

impl Kernel for Scan {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        self.run(memory.reads[0], memory.take_result()).map_err(|_| Error::integer_overflow())
    }

    fn width(&self) -> usize {
        self.width()
    }
}

pub fn top_k(cpu: Cpu, descending: bool, operation: &Operation) -> Box<dyn Kernel> {
    let (rows, len) = operation.operands()[0].shape().as_matrix();
    let k = operation.result.shape().length_from_end(0);
    Box::new(TopKStep { cpu, top_k: TopK { rows, len, k, descending } })
}

struct ReduceStep {
    cpu: Cpu,
    reduce: Reduce,
    /// With whether the values are integers. A sum of squares has none.
    op: Option<(Reduction, bool)>,
}

impl Kernel for ReduceStep {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let (x, out) = (memory.reads[0], memory.take_result());
        let outcome = match self.op {
            Some(op) => self.reduce.run(self.cpu, op, x, out, memory.scratch),
            None => self.reduce.sum_squares(self.cpu, x, out, memory.scratch),
        };
        outcome.map_err(|_| Error::integer_overflow())
    }

    fn width(&self) -> usize {
        self.reduce.width(self.cpu)
    }

    fn scratch_bytes(&self) -> usize {
        self.reduce.scratch_bytes()
    }
}

struct TopKStep {
    cpu: Cpu,
    top_k: TopK,
}

impl Kernel for TopKStep {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let (x, out) = (cast_slice(memory.reads[0]), cast_slice_mut(memory.take_result()));
        self.top_k.run(self.cpu, x, out, memory.scratch);
        Ok(())
    }

    fn width(&self) -> usize {
        self.top_k.width(self.cpu)
    }

    fn scratch_bytes(&self) -> usize {
        self.top_k.scratch_bytes(self.cpu)
    }
}
