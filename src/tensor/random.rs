//! Seeded random values, for filling tensors.

use std::f64::consts::TAU;

/// A seeded source of random values. It is not fit for secrets.
#[derive(Debug, Clone)]
pub struct Random(fastrand::Rng);

impl Random {
    /// A source that gives the same values whenever it has the same seed.
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    /// A value from the uniform distribution on [0, 1).
    pub fn uniform(&mut self) -> f32 {
        (self.0.u64(..) >> 40) as f32 / (1u32 << 24) as f32
    }

    /// A value from the standard normal distribution.
    pub fn normal(&mut self) -> f32 {
        // The Box-Muller transform; subtracting from one keeps the logarithm finite.
        let radius = (-2.0 * (1.0 - f64::from(self.uniform())).ln()).sqrt();
        (radius * (TAU * f64::from(self.uniform())).cos()) as f32
    }
}
