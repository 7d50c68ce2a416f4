use super::kernels::Cpu;
use super::program::Kernel;
use crate::plan::Operation;

pub fn constant(_: crate::graph::Number) -> Box<dyn Kernel> {
    todo!()
}

pub fn unary(_: Cpu, _: crate::graph::Unary, _: &Operation) -> Box<dyn Kernel> {
    todo!()
}

pub fn binary(_: Cpu, _: crate::graph::Binary, _: &Operation) -> Box<dyn Kernel> {
    todo!()
}

pub fn select(_: Cpu, _: &Operation) -> Box<dyn Kernel> {
    todo!()
}
