//! Matrix products.

use std::any::Any;
use std::sync::Arc;

use arrayvec::ArrayVec;
use bytemuck::{cast_slice, cast_slice_mut};

use super::kernels::gemm::{Action, Gemm, Matrix, PackedLayout, Weights};
use super::kernels::{Cpu, Disjoint};
use super::program::Kernel;
use crate::backend::host::{Packing, Preference, StepMemory};
use crate::error::Result;
use crate::graph::{Binary, Unary};
use crate::plan::{MAX_STAGES, Operation, Stage, StageOp};

struct MatMul {
    cpu: Cpu,
    gemm: Gemm,
    stages: ArrayVec<StageOp, MAX_STAGES>,
}

pub fn matmul(cpu: Cpu, transposed: bool, op: &Operation, stages: &[Stage]) -> Box<dyn Kernel> {
    let ((m, n), (_, k)) = (op.result.shape().as_matrix(), op.operands[0].shape().as_matrix());
    let gemm = Gemm::new(cpu, m, Matrix { k, n, transposed });
    Box::new(MatMul { cpu, gemm, stages: stages.iter().map(|stage| stage.op).collect() })
}

impl Kernel for MatMul {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let mut reads = memory.reads.iter().map(|bytes| cast_slice::<u8, f32>(bytes));
        let mut read = || reads.next().expect("the step reads every operand");
        let (x, w) = (read(), read());
        let weights = memory.packings[1].map_or(Weights::Plain(w), |_| Weights::Packed(w));

        let mut epilogue = ArrayVec::<Action, { 2 * MAX_STAGES + 1 }>::new();
        let stages = std::iter::once(None).chain(self.stages.iter().map(Some));
        for (stage, result) in stages.zip(&mut memory.results) {
            epilogue.extend(stage.map(|stage| match stage {
                StageOp::Unary(Unary::Gelu) => Action::Gelu,
                StageOp::Binary { op: Binary::Add, .. } => Action::Add(read()),
                _ => todo!(),
            }));
            if let Some(out) = result {
                epilogue.push(Action::Store(Disjoint::new(cast_slice_mut(out))));
            }
        }
        self.gemm.run(x, weights, &epilogue, cast_slice_mut(memory.scratch));
        Ok(())
    }

    fn width(&self) -> usize {
        self.gemm.width
    }

    fn scratch_bytes(&self) -> usize {
        self.gemm.scratch_len() * size_of::<f32>()
    }

    fn preference(&self, operand: usize) -> Preference {
        let layout = PackedLayout::new(self.cpu.isa, self.gemm.weights);
        match operand {
            1 => Preference::Packed(Arc::new(Panels(self.cpu, layout))),
            _ => Preference::Plain,
        }
    }
}

struct Panels(Cpu, PackedLayout);

impl Packing for Panels {
    fn write(&self, packed: &mut [u8], offset: usize, data: &[u8]) {
        self.1.write(self.0, packed, offset, data);
    }

    fn read(&self, packed: &[u8], offset: usize, data: &mut [u8]) {
        self.1.read(packed, offset, data);
    }

    fn same_as(&self, other: &dyn Packing) -> bool {
        (other as &dyn Any).downcast_ref::<Self>().is_some_and(|other| other.1 == self.1)
    }
}
