use super::kernels::Cpu;
use super::program::Kernel;
use crate::plan::Operation;

pub fn concat(_: Cpu, _: crate::graph::Axis, _: &Operation) -> Box<dyn Kernel> {
    todo!()
}

pub fn cast(_: Cpu, _: &Operation) -> Box<dyn Kernel> {
    todo!()
}

pub fn copy_into(_: Cpu, _: &Operation) -> Box<dyn Kernel> {
    todo!()
}
