use super::kernels::Cpu;
use super::program::Kernel;
use crate::plan::Operation;

pub fn reduce(
    _: Cpu,
    _: crate::graph::Reduction,
    _: crate::graph::Axes,
    _: &Operation,
) -> Box<dyn Kernel> {
    todo!()
}

pub fn top_k(_: Cpu, _: usize, _: &Operation) -> Box<dyn Kernel> {
    todo!()
}
