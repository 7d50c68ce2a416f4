//! Elementwise steps.

use std::array;

use bytemuck::{cast_slice, cast_slice_mut, pod_read_unaligned};

use super::kernels::overflow::{Outcome, Overflow};
use super::kernels::walk::{Axis, Walk};
use super::kernels::{Cpu, elementwise, pow};
use super::program::Kernel;
use crate::backend::host::StepMemory;
use crate::error::{Error, Result};
use crate::graph::{Binary, Number, Unary};
use crate::plan::Operation;
use crate::tensor::{DType, Distribution, Layout, Mask, Random};

pub fn constant(number: Number) -> Box<dyn Kernel> {
    Box::new(Constant(match number {
        Number::Float(value) => value.get().to_ne_bytes(),
        Number::Integer(value) => value.to_ne_bytes(),
    }))
}

pub fn unary(cpu: Cpu, op: Unary, operation: &Operation) -> Box<dyn Kernel> {
    let isa = cpu.isa;
    match operation.result().dtype() {
        DType::I32 => {
            map(cpu, operation, move |x, out| elementwise::integer_unary(isa, op, x, out))
        }
        _ => map(cpu, operation, move |x, out| elementwise::float_unary(isa, op, x, out)),
    }
}

pub fn binary(cpu: Cpu, op: Binary, operation: &Operation) -> Box<dyn Kernel> {
    let (isa, second) = (cpu.isa, &operation.operands()[1]);
    match second.dtype() {
        DType::I32 => {
            map(cpu, operation, move |x, out| elementwise::integer_binary(isa, op, x, out))
        }
        _ if op == Binary::Pow && second.span() == size_of::<f32>() => {
            map(cpu, operation, move |x, out| pow::uniform(isa, x, out))
        }
        _ => map(cpu, operation, move |x, out| elementwise::float_binary(isa, op, x, out)),
    }
}

pub fn select(cpu: Cpu, operation: &Operation) -> Box<dyn Kernel> {
    // A float is zero whatever its sign.
    let significant = u32::MAX >> u32::from(operation.operands()[0].dtype() == DType::F32);
    let isa = cpu.isa;
    map(cpu, operation, move |x, out| elementwise::select(isa, significant, x, out))
}

pub fn dropout(cpu: Cpu, probability: f32, operation: &Operation) -> Box<dyn Kernel> {
    Box::new(Dropout { cpu, probability, len: operation.result().shape().elements() })
}

pub fn random(cpu: Cpu, distribution: Distribution, operation: &Operation) -> Box<dyn Kernel> {
    let width = elementwise::width(cpu, operation.result().shape().elements());
    Box::new(Draw { cpu, distribution, width })
}

pub fn advance() -> Box<dyn Kernel> {
    Box::new(Advance)
}

/// The error of integer arithmetic.
pub fn overflowed(_: Overflow) -> Error {
    Error::integer_overflow()
}

struct Constant([u8; 4]);

impl Kernel for Constant {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        memory.take_result().copy_from_slice(&self.0);
        Ok(())
    }

    fn width(&self) -> usize {
        1
    }
}

struct Dropout {
    cpu: Cpu,
    probability: f32,
    len: usize,
}

impl Kernel for Dropout {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let mask = Mask::new(pod_read_unaligned(memory.reads[1]), self.probability);
        let (x, out) = (cast_slice(memory.reads[0]), cast_slice_mut(memory.take_result()));
        elementwise::dropout(self.cpu, mask, x, out);
        Ok(())
    }

    fn width(&self) -> usize {
        elementwise::width(self.cpu, self.len)
    }
}

struct Draw {
    cpu: Cpu,
    distribution: Distribution,
    width: usize,
}

impl Kernel for Draw {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let (key, out) = (pod_read_unaligned(memory.reads[1]), memory.take_result());
        elementwise::random(self.cpu, self.distribution, key, cast_slice_mut(out));
        Ok(())
    }

    fn width(&self) -> usize {
        self.width
    }
}

struct Advance;

impl Kernel for Advance {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        Random::advance(cast_slice_mut(memory.take_result()));
        Ok(())
    }

    fn width(&self) -> usize {
        1
    }
}

/// An op of `N` operands, which `dense` computes once they are broadcast and gathered.
struct Map<const N: usize, F> {
    cpu: Cpu,
    walk: Walk<N>,
    dense: F,
}

fn map<const N: usize>(
    cpu: Cpu,
    operation: &Operation,
    dense: impl Fn([&[u8]; N], &mut [u8]) -> Outcome + Send + Sync + 'static,
) -> Box<dyn Kernel> {
    let shape = operation.result().shape();
    let operands: [_; N] = array::from_fn(|i| operation.operands()[i].broadcast_to(*shape));
    let walk = Walk::new(&Axis::all(shape, operands.each_ref().map(Layout::strides)));
    Box::new(Map { cpu, walk, dense })
}

impl<const N: usize, F> Kernel for Map<N, F>
where
    F: Fn([&[u8]; N], &mut [u8]) -> Outcome + Send + Sync,
{
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let (operands, out) = (array::from_fn(|i| memory.reads[i]), memory.take_result());
        elementwise::run(self.cpu, &self.walk, operands, out, &self.dense).map_err(overflowed)
    }

    fn width(&self) -> usize {
        elementwise::width(self.cpu, self.walk.len)
    }
}
