//! An optimizer's updates.

use bytemuck::{cast_slice, cast_slice_mut, pod_read_unaligned};

use super::kernels::Cpu;
use super::kernels::update::Update;
use super::program::Kernel;
use crate::backend::host::StepMemory;
use crate::error::Result;
use crate::graph::Op;
use crate::plan::Operation;

pub fn update(cpu: Cpu, operation: &Operation) -> Box<dyn Kernel> {
    let update = Update { cpu, len: operation.result().shape().elements() };
    Box::new(UpdateStep { update, op: *operation.op() })
}

struct UpdateStep {
    update: Update,
    op: Op,
}

impl Kernel for UpdateStep {
    fn run(&self, StepMemory { reads, results, .. }: StepMemory) -> Result<()> {
        let [gradient, settings] = [0, 1].map(|i| reads[self.op.targets() + i]);
        let (gradient, mut targets) = (cast_slice(gradient), results.iter_mut().flatten());
        let mut next = || cast_slice_mut(targets.next().expect("every target is written"));
        match self.op {
            Op::Sgd { velocity: false, .. } => {
                self.update.descend(next(), gradient, pod_read_unaligned(settings));
            }
            Op::Sgd { nesterov, .. } => {
                self.update.sgd([next(), next()], gradient, pod_read_unaligned(settings), nesterov);
            }
            _ => {
                self.update.adamw([next(), next(), next()], gradient, pod_read_unaligned(settings))
            }
        }
        Ok(())
    }

    fn width(&self) -> usize {
        self.update.width()
    }
}
