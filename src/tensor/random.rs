//! Seeded random values, for filling tensors.

use std::f64::consts::TAU;

/// A seeded source of random values: SplitMix64, written out here so that no upgrade of a library
/// can change what a seed gives. It is not fit for secrets.
#[derive(Debug, Clone)]
pub struct Random(u64);

impl Random {
    /// A source that gives the same values whenever it has the same seed.
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    /// A value from the uniform distribution on [0, 1).
    pub fn uniform(&mut self) -> f32 {
        (self.bits() >> 40) as f32 / (1u32 << 24) as f32
    }

    /// A value from the standard normal distribution.
    pub fn normal(&mut self) -> f32 {
        // The Box-Muller transform; subtracting from one keeps the logarithm finite.
        let radius = (-2.0 * (1.0 - f64::from(self.uniform())).ln()).sqrt();
        (radius * (TAU * f64::from(self.uniform())).cos()) as f32
    }
}
