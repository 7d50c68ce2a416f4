use super::kernels::Cpu;
use super::program::Kernel;
use crate::plan::Operation;

pub fn matmul(_: Cpu, _: bool, _: &Operation, _: &[crate::plan::Stage]) -> Box<dyn Kernel> {
    todo!()
}
