use super::kernels::Cpu;
use super::program::Kernel;
use crate::plan::Operation;

pub fn softmax(_: Cpu, _: f32, _: bool, _: &Operation) -> Box<dyn Kernel> {
    todo!()
}

pub fn norm(_: Cpu, _: crate::graph::Norm, _: &Operation) -> Box<dyn Kernel> {
    todo!()
}
