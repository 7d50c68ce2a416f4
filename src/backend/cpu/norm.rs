//! Softmax, layer norm and RMS norm: from layouts to kernels.

use bytemuck::{cast_slice, cast_slice_mut};

use super::kernels::Cpu;
use super::kernels::norm::Normalise;
use super::kernels::softmax::Softmax;
use super::kernels::walk::{Axis, Walk};
use super::program::Kernel;
use crate::backend::StepMemory;
use crate::error::Result;
use crate::graph::Norm;
use crate::plan::Operation;

pub fn softmax(cpu: Cpu, scale: f32, log: bool, operation: &Operation) -> Box<dyn Kernel> {
    let (x, shape) = (&operation.operands()[0], *operation.result().shape());
    let mask = operation.operands().get(1).unwrap_or(x).broadcast_to(shape);
    let rows = rows_of(&shape, [x.strides(), mask.strides()]);
    Box::new(Softmax { cpu, rows, len: shape.length_from_end(0), scale, log })
}

impl Kernel for Softmax {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let (x, mask) = (cast_slice(memory.reads[0]), memory.reads.get(1).copied().map(cast_slice));
        self.run(x, mask, cast_slice_mut(memory.take_result()));
        Ok(())
    }

    fn width(&self) -> usize {
        self.width()
    }
}

pub fn norm(cpu: Cpu, settings: Norm, operation: &Operation) -> Box<dyn Kernel> {
    Box::new(normalise::<1>(cpu, settings, operation))
}

pub fn backward(cpu: Cpu, settings: Norm, operation: &Operation) -> Box<dyn Kernel> {
    Box::new(normalise::<2>(cpu, settings, operation))
}

/// Over the rows of the first `N` operands.
pub fn normalise<const N: usize>(cpu: Cpu, settings: Norm, operation: &Operation) -> Normalise<N> {
    let (shape, Norm { centred, weight, eps, .. }) = (operation.result().shape(), settings);
    let rows = rows_of(shape, std::array::from_fn(|i| operation.operands()[i].strides()));
    Normalise {
        cpu,
        rows,
        len: shape.length_from_end(0),
        centred,
        has_weight: weight,
        eps: eps.get(),
    }
}

impl Kernel for Normalise<2> {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let (out, reads) = (cast_slice_mut(memory.take_result()), memory.reads);
        self.backward(
            [0, 1].map(|i| cast_slice(reads[i])),
            reads.get(2).copied().map(cast_slice),
            out,
        );
        Ok(())
    }

    fn width(&self) -> usize {
        self.width()
    }
}

impl Kernel for Normalise<1> {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let (out, reads) = (cast_slice_mut(memory.take_result()), memory.reads);
        self.run(cast_slice(reads[0]), self.affine(&reads[1..]), out);
        Ok(())
    }

    fn width(&self) -> usize {
        self.width()
    }
}

pub fn rows_of<const N: usize>(shape: &[usize], strides: [&[usize]; N]) -> Walk<N> {
    Walk::new(&Axis::all(&shape[..shape.len() - 1], strides))
}
