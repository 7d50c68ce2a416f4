//! The CUDA driver. NVIDIA's libraries are loaded when a device is first asked for.

mod api;
mod attention;
mod blas;
mod cache;
mod device;
mod gemv;
mod modules;
mod products;
mod split;
mod start;
mod status;
mod stream;
#[cfg(test)]
mod tests;
mod uploads;

pub use blas::Gemm;
use device::CudaDevice;
pub use device::Registration;

use super::driver::Gpu;
use super::ops::Peephole;
use super::ops::linalg::Epilogue;
use super::script::{Lowering, Script};
use super::tensor::Tensor;
use super::{ops, program};
use crate::backend::memory::BufferType;
use crate::backend::{Backend, Program};
use crate::error::Result;
use crate::graph::Op;
use crate::plan::{Fusion, Operation, Plan};
use crate::process::is_set;

/// One session's use of one device.
pub struct Cuda {
    gpu: &'static Gpu<CudaDevice>,
    tf32: bool,
    bfloat16: Bfloat16,
}

/// When cuBLAS is given products in bfloat16.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Bfloat16 {
    /// Never, since the device has no tensor cores for it.
    Widened,
    /// If an operand has that type.
    AsGiven,
    /// Float32 operands are rounded to it too.
    Always,
}

/// How many devices there are, or else why there is none.
pub fn count() -> Result<usize> {
    device::all().map(<[_]>::len)
}

impl Cuda {
    /// The device with this number, which is below the [`count`].
    pub fn open(number: usize) -> Result<Self> {
        let gpu = &device::all()?[number];
        let bfloat16 = match (gpu.driver.architecture >= 80, is_set("TANNIN_CUDA_BF16")?) {
            (false, _) => Bfloat16::Widened,
            (true, false) => Bfloat16::AsGiven,
            (true, true) => Bfloat16::Always,
        };
        Ok(Self { gpu, tf32: is_set("TANNIN_CUDA_TF32")?, bfloat16 })
    }
}

impl Lowering for Cuda {
    fn product(
        &self,
        s: &mut Script,
        operands: [&Tensor; 2],
        sizes: [usize; 4],
        epilogue: &Epilogue,
    ) -> Result<()> {
        products::product(self, s, operands, sizes, epilogue)
    }

    fn join(&self, s: &mut Script, peephole: &Peephole) -> Result<usize> {
        match peephole.calls[0].operation.op {
            Op::Norm(_) | Op::MatMul { .. } => gemv::join(self, s, peephole),
            Op::Rope(_) | Op::Cast(_) | Op::SetRows => cache::fill_cache(s, peephole),
            _ => attention::attention(self, s, &peephole.calls[0]).map(usize::from),
        }
    }

    fn attention_rows(&self) -> usize {
        4
    }
}

impl Backend for Cuda {
    fn description(&self) -> String {
        format!("{}, sm_{}", self.gpu.driver.name, self.gpu.driver.architecture)
    }

    fn buffer_type(&self) -> BufferType {
        self.gpu.buffer_type()
    }

    fn supports(&self, operation: &Operation) -> bool {
        ops::supports(operation, self)
    }

    fn fusion(&self) -> Fusion {
        Fusion::Chains
    }

    fn compile(&self, plan: Plan) -> Result<Box<dyn Program>> {
        program::compile(self.gpu, self, &plan)
    }
}
