//! An optimizer's updates.

use bytemuck::{cast_slice, cast_slice_mut, pod_read_unaligned as read};

use super::kernels::Cpu;
use super::kernels::update::Update;
use super::program::Kernel;
use crate::backend::StepMemory;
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
        if cast_slice::<_, f32>(settings) == self.op.idle_settings() {
            return Ok(());
        }
        let (gradient, mut targets) = (cast_slice(gradient), results.iter_mut().flatten());
        let mut next = || cast_slice_mut(targets.next().expect("every target is written"));
        let update = &self.update;
        match self.op {
            Op::Sgd { velocity: false, .. } => update.descend(next(), gradient, read(settings)),
            Op::Sgd { nesterov, .. } => {
                update.sgd([next(), next()], gradient, read(settings), nesterov);
            }
            Op::RmsProp { velocity, centered } => {
                let targets = [true, true, velocity, centered].map(|kept| kept.then(&mut next));
                update.rmsprop(targets.map(Option::unwrap_or_default), gradient, read(settings));
            }
            op => update.adam([next(), next(), next()], gradient, read(settings), op == Op::AdamW),
        }
        Ok(())
    }

    fn width(&self) -> usize {
        self.update.width()
    }
}
