//! Elementwise steps.

use std::array;

use bytemuck::{cast_slice, cast_slice_mut, pod_read_unaligned};

use super::kernels::Cpu;
use super::kernels::elementwise::{self, Function};
use super::kernels::overflow::Overflow;
use super::kernels::walk::{Axis, Walk};
use super::program::Kernel;
use crate::backend::StepMemory;
use crate::error::{Error, Result};
use crate::graph::{Binary, Number, Op};
use crate::plan::Operation;
use crate::tensor::{DType, Distribution, Layout, Mask, Random};

pub fn constant(number: Number) -> Box<dyn Kernel> {
    Box::new(Constant(number.to_bits().to_ne_bytes()))
}

/// A lone op of `N` operands.
pub fn map<const N: usize>(cpu: Cpu, operation: &Operation) -> Box<dyn Kernel> {
    let shape = operation.result().shape();
    let operands: [_; N] = array::from_fn(|i| operation.operands()[i].broadcast_to(*shape));
    let walk = Walk::new(&Axis::all(shape, operands.each_ref().map(Layout::strides)));
    Box::new(Map { cpu, walk, function: function(operation) })
}

/// What computes an elementwise op, once its operands are broadcast and gathered.
pub fn function(operation: &Operation) -> Function {
    let operands = operation.operands();
    match (operation.op, operands[0].dtype()) {
        (Op::Unary(op), DType::I32) => Function::IntegerUnary(op),
        (Op::Unary(op), _) => Function::FloatUnary(op),
        (Op::Binary(op), DType::I32) => Function::IntegerBinary(op),
        (Op::Binary(Binary::Pow), _) if operands[1].span() == size_of::<f32>() => {
            Function::UniformPow
        }
        (Op::Binary(op), _) => Function::FloatBinary(op),
        (Op::Divmod { remainder }, DType::I32) => Function::IntegerDivmod { remainder },
        (Op::Divmod { remainder }, _) => Function::FloatDivmod { remainder },
        // A float is zero whatever its sign.
        (Op::Where, dtype) => Function::Select(u32::MAX >> u32::from(dtype == DType::F32)),
        (Op::Cast(to), from) => Function::Cast([from, to]),
        _ => unreachable!("this op is not elementwise"),
    }
}

pub fn dropout(cpu: Cpu, probability: f32, operation: &Operation) -> Box<dyn Kernel> {
    Box::new(Dropout { cpu, probability, len: operation.result().shape().elements() })
}

pub fn random(cpu: Cpu, distribution: Distribution, operation: &Operation) -> Box<dyn Kernel> {
    let width = elementwise::width(cpu, operation.result().shape().elements());
    Box::new(Draw { cpu, distribution, width })
}

pub fn randint(bounds: [i32; 2]) -> Box<dyn Kernel> {
    Box::new(RandInt(bounds))
}

pub fn advance() -> Box<dyn Kernel> {
    Box::new(Advance)
}

/// The error for a result of `function` that does not fit its type.
pub fn overflowed(function: Function) -> Error {
    match function {
        Function::IntegerDivmod { .. } => Error::integer_division(),
        Function::Cast([_, to]) => Error::cast_overflow(to),
        _ => Error::integer_overflow(),
    }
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
        self.cpu.draw(self.distribution, &Random::keyed(key), cast_slice_mut(out));
        Ok(())
    }

    fn width(&self) -> usize {
        self.width
    }
}

struct RandInt([i32; 2]);

impl Kernel for RandInt {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let mut random = Random::keyed(pod_read_unaligned(memory.reads[1]));
        cast_slice_mut(memory.take_result()).fill_with(|| random.integer(self.0));
        Ok(())
    }

    fn width(&self) -> usize {
        1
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

struct Map<const N: usize> {
    cpu: Cpu,
    walk: Walk<N>,
    function: Function,
}

impl<const N: usize> Kernel for Map<N> {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let (operands, out) = (array::from_fn(|i| memory.reads[i]), memory.take_result());
        let outcome = elementwise::run(self.cpu, &self.walk, operands, out, self.function);
        outcome.map_err(|Overflow| overflowed(self.function))
    }

    fn width(&self) -> usize {
        elementwise::width(self.cpu, self.walk.len)
    }
}
