use super::kernels::Cpu;
use super::program::Kernel;
use crate::plan::Operation;

pub fn causal_mask(_: Cpu, _: Option<usize>, _: &Operation) -> Box<dyn Kernel> {
    todo!()
}

pub fn rope(_: Cpu, _: crate::graph::Rope, _: &Operation) -> Box<dyn Kernel> {
    todo!()
}

pub fn attention(_: Cpu, _: crate::graph::Attention, _: &Operation) -> Box<dyn Kernel> {
    todo!()
}
