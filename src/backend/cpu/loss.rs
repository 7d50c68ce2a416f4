//! Cross-entropy.

use bytemuck::{cast_slice, cast_slice_mut};

use super::kernels::Cpu;
use super::kernels::loss::{CrossEntropy, Targets};
use super::program::Kernel;
use crate::backend::StepMemory;
use crate::error::Result;
use crate::plan::Operation;
use crate::tensor::DType;

/// The loss, or with a third operand, its gradient.
pub fn cross_entropy(cpu: Cpu, ignored: i32, operation: &Operation) -> Box<dyn Kernel> {
    let [logits, targets] = [0, 1].map(|i| &operation.operands()[i]);
    let (rows, classes) = logits.shape().as_matrix();
    let ignored = (targets.dtype() == DType::I32).then_some(ignored);
    Box::new(CrossEntropyStep { kernel: CrossEntropy { cpu, rows, classes }, ignored })
}

struct CrossEntropyStep {
    kernel: CrossEntropy,
    /// If the targets are classes.
    ignored: Option<i32>,
}

impl Kernel for CrossEntropyStep {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let (out, reads) = (cast_slice_mut(memory.take_result()), memory.reads);
        let targets = match self.ignored {
            Some(ignored) => Targets::Classes(cast_slice(reads[1]), ignored),
            None => Targets::Weights(cast_slice(reads[1])),
        };
        let x = cast_slice(reads[0]);
        match reads.get(2) {
            Some(gradient) => self.kernel.backward(x, targets, cast_slice(gradient), out),
            None => self.kernel.run(x, targets, out),
        }
        Ok(())
    }

    fn width(&self) -> usize {
        self.kernel.width()
    }
}
