//! The driver for Metal and Vulkan, through wgpu. Nothing of theirs is touched until a device is
//! asked for.

mod adapters;
mod buffers;
mod connection;
mod device;
mod pipeline;
mod products;
mod shaders;
mod stream;
#[cfg(test)]
mod tests;

pub use adapters::{count, has_hardware};
use device::WgpuDevice;

use super::driver::Gpu;
use super::ops::linalg::Epilogue;
use super::script::{Launch, Lowering, Script};
use super::tensor::Tensor;
use super::{ops, program};
use crate::backend::memory::BufferType;
use crate::backend::{Backend, Program};
use crate::error::{Result, ensure};
use crate::plan::{Fusion, MAX_EPILOGUE, Operation, Plan};

/// One device.
pub struct Wgpu(&'static Gpu<WgpuDevice>);

impl Wgpu {
    /// The device with this number, which is below the [`count`].
    pub fn open(number: usize) -> Result<Self> {
        adapters::open(number).map(Self)
    }
}

impl Lowering for Wgpu {
    fn product(
        &self,
        s: &mut Script,
        operands: [&Tensor; 2],
        sizes: [usize; 4],
        epilogue: &Epilogue,
    ) -> Result<()> {
        products::product(s, operands, sizes, epilogue)
    }

    fn attention_rows(&self) -> usize {
        2
    }

    fn admit(&self, launch: &Launch) -> Result<()> {
        let (device, shader) = (&self.0.driver, shaders::of(launch)?);
        let bound = || shader.bound(&launch.arguments).map(|(_, pointer)| pointer);
        ensure!(
            bound().count() <= device.most_bindings,
            Backend,
            "a kernel binds too many tensors"
        );
        let fits = bound().all(|at| at.end.saturating_sub(at.offset) <= device.most_bound_bytes);
        ensure!(fits, Backend, "a tensor is larger than this GPU can bind");
        Ok(())
    }
}

impl Backend for Wgpu {
    fn description(&self) -> String {
        self.0.driver.description.clone()
    }

    fn buffer_type(&self) -> BufferType {
        self.0.buffer_type()
    }

    fn supports(&self, operation: &Operation) -> bool {
        ops::supports(operation, self)
    }

    fn fusion(&self) -> Fusion {
        // A product binds its operands and its result, and each stage an operand and a result.
        let needed = ops::chain::TENSORS.max(3 + 2 * MAX_EPILOGUE);
        match self.0.driver.most_bindings >= needed {
            true => Fusion::Chains,
            false => Fusion::None,
        }
    }

    fn compile(&self, plan: Plan) -> Result<Box<dyn Program>> {
        program::compile(self.0, self, &plan)
    }
}
