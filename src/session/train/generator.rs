//! Randomness inside a plan.

use crate::backend::cpu::Cpu;
use crate::backend::memory::Array;
use crate::error::Result;
use crate::process::interrupt;
#[cfg(doc)]
use crate::session::Session;
use crate::tensor::{DType, Distribution, Random, TensorType};

/// The random state of [`Session::dropout`], [`Session::rand`] and [`Session::randn`]. Clones are
/// the same generator.
#[derive(Debug, Clone)]
pub struct Generator(Array);

impl Generator {
    /// One that gives the same draws whenever it has the same seed, on every back end.
    pub fn new(seed: u64) -> Result<Self> {
        Array::from_slice(&[4], &[seed as i32, (seed >> 32) as i32, 0, 0]).map(Self)
    }

    /// Starts again from `seed`.
    pub fn reseed(&self, seed: u64) -> Result<()> {
        self.0.assign(&Self::new(seed)?.0)
    }

    /// A new source of values for the host. It advances the generator, as an op does.
    pub fn random(&self) -> Result<Random> {
        let mut bytes = self.0.bytes_mut()?;
        let key: &mut [i32; 4] = bytemuck::from_bytes_mut(&mut bytes);
        Random::advance(key);
        Ok(Random::keyed(*key))
    }

    /// The state itself, to save or to overwrite: the seed and the count of draws so far, each as a
    /// low and a high int32.
    pub fn state(&self) -> &Array {
        &self.0
    }
}

impl Random {
    /// The float32 values that this source would give next, drawn on all the cores.
    pub fn array(&self, of: Distribution, shape: &[usize]) -> Result<Array> {
        let cpu = Cpu::from_environment()?;
        Array::filled_by(TensorType::new(DType::F32, shape)?, |bytes| {
            let mode = interrupt::abandonable(false);
            cpu.draw(of, self, bytemuck::cast_slice_mut(bytes));
            interrupt::finished(mode)
        })
    }
}
