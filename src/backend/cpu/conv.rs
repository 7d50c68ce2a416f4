use super::kernels::Cpu;
use super::program::Kernel;
use crate::plan::Operation;

pub fn im2col(_: Cpu, _: [u32; 2], _: crate::graph::Sliding, _: &Operation) -> Box<dyn Kernel> {
    todo!()
}

pub fn conv(_: Cpu, _: u8, _: crate::graph::Sliding, _: u32, _: &Operation) -> Box<dyn Kernel> {
    todo!()
}

pub fn pool(
    _: Cpu,
    _: crate::graph::Pooling,
    _: [u32; 2],
    _: crate::graph::Sliding,
    _: &Operation,
) -> Box<dyn Kernel> {
    todo!()
}
