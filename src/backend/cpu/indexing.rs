use super::kernels::Cpu;
use super::program::Kernel;
use crate::plan::Operation;

pub fn get_rows(_: Cpu, _: &Operation) -> Box<dyn Kernel> {
    todo!()
}

pub fn take_along(_: Cpu, _: &Operation) -> Box<dyn Kernel> {
    todo!()
}

pub fn scatter_add(_: Cpu, _: &Operation) -> Box<dyn Kernel> {
    todo!()
}

pub fn set_rows(_: Cpu, _: &Operation) -> Box<dyn Kernel> {
    todo!()
}
