//! The CUDA back end. NVIDIA's libraries are loaded when a device is first asked for.
//!
//! `ops` turns steps into a [`Script`](script::Script) of launches and products, without a device.
//! `program` binds that to a session's memory and a queue, and replays it as a CUDA graph.

mod blas;
mod device;
mod driver;
mod memory;
mod modules;
mod ops;
mod program;
mod queue;
mod script;
mod staging;
mod tensor;

use std::env;

use device::Gpu;
pub use memory::Registration;
use program::CudaProgram;
use script::Bfloat16;

use super::memory::BufferType;
use super::{Backend, Program};
use crate::error::{Result, error};
use crate::plan::{Fusion, Operation, Plan};

/// One session's use of one device.
pub struct Cuda {
    gpu: &'static Gpu,
    tf32: bool,
    bfloat16: Bfloat16,
}

/// How many devices there are, or else why there is none.
pub fn count() -> Result<usize> {
    device::all().map(<[_]>::len)
}

impl Cuda {
    /// The device with this number, which is below the [`count`].
    pub fn open(number: usize) -> Result<Self> {
        let gpu = &device::all()?[number];
        let bfloat16 = match (gpu.architecture >= 80, is_set("TANNIN_CUDA_BF16")?) {
            (false, _) => Bfloat16::Widened,
            (true, false) => Bfloat16::AsGiven,
            (true, true) => Bfloat16::Always,
        };
        Ok(Self { gpu, tf32: is_set("TANNIN_CUDA_TF32")?, bfloat16 })
    }
}

fn is_set(variable: &str) -> Result<bool> {
    match env::var_os(variable).unwrap_or_default().to_string_lossy().trim() {
        "" | "0" => Ok(false),
        "1" => Ok(true),
        other => Err(error!(Backend, "{variable} is '{other}'; unset it, or give 0 or 1")),
    }
}

impl Backend for Cuda {
    fn description(&self) -> String {
        format!("{}, sm_{}", self.gpu.name, self.gpu.architecture)
    }

    fn buffer_type(&self) -> BufferType {
        self.gpu.buffer_type()
    }

    fn supports(&self, operation: &Operation) -> bool {
        ops::supports(operation, self.bfloat16)
    }

    fn fusion(&self) -> Fusion {
        Fusion::Epilogues
    }

    fn compile(&self, plan: Plan) -> Result<Box<dyn Program>> {
        Ok(Box::new(CudaProgram::compile(self, &plan)?))
    }
}

#[cfg(test)]
mod tests;
