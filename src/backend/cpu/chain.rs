//! Passes that are several elementwise ops of one shape, fused.

use arrayvec::ArrayVec;

use super::elementwise::{function, overflowed};
use super::kernels::chain::{Chain, Input, Instruction};
use super::kernels::walk::{Axis, Walk};
use super::kernels::{Cpu, Disjoint};
use super::program::Kernel;
use crate::backend::StepMemory;
use crate::error::Result;
use crate::plan::{MAX_STAGES, Step, Tables};

pub fn chain(cpu: Cpu, tables: &Tables, step: &Step) -> Box<dyn Kernel> {
    let (shape, mut reads) = (tables.values[step.result].ty.shape, 0);
    let instructions = step.ops().map(|stage| {
        let inputs = stage.inputs.iter().map(|input| match input.made {
            Some(result) => Input::Result(result),
            None => {
                let layout = tables.layout(input.value).broadcast_to(shape);
                reads += 1;
                match layout.dtype().block_bytes() {
                    2 => Input::Halves(reads - 1),
                    _ => Input::Read(reads - 1, Walk::new(&Axis::all(&shape, [layout.strides()]))),
                }
            }
        });
        Instruction { inputs: inputs.collect(), function: function(&tables.operation_of(&stage)) }
    });
    Box::new(Chain::new(cpu, instructions.collect(), shape.elements()))
}

impl Kernel for Chain {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let mut results = ArrayVec::<_, { 1 + MAX_STAGES }>::new();
        results.extend(memory.results.iter_mut().map(|result| result.take().map(Disjoint::new)));
        Chain::run(self, memory.reads, &results, memory.scratch).map_err(|index| {
            if let Some(stage) = index.checked_sub(1) {
                memory.blame(stage);
            }
            overflowed(self.instructions[index].function)
        })
    }

    fn width(&self) -> usize {
        self.width
    }

    fn scratch_bytes(&self) -> usize {
        Chain::scratch_bytes(self)
    }
}
