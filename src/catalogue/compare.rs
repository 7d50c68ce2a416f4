//! How near a result must come to the reference's.

use crate::DType;

/// Whatever it is, integers must be equal, and NaNs and infinities must be in the same positions.
#[derive(Clone, Copy)]
pub enum Tolerance {
    /// The same bits, but for the payload of a NaN.
    Bits,
    /// The same values, so a zero may have either sign.
    Equal,
    /// A few roundings of each value, plus this much. Large values cannot hide small ones here.
    Each(f64),
    /// The most that the mean squared error may be, over the mean square.
    Nmse(f64),
}

impl Tolerance {
    pub const ROUNDING: Self = Self::Nmse(1e-11);

    pub fn check(self, dtype: DType, found: &[u8], expected: &[u8]) -> Result<(), String> {
        if found == expected {
            return Ok(());
        }
        let tolerance = if dtype.is_float() { self } else { Self::Equal };
        let [found, expected] = [found, expected].map(|bytes| dtype.values(bytes));
        let (mut error, mut energy, mut worst) = (0.0, 0.0, (0.0, 0, 0.0, 0.0));
        for (index, (found, expected)) in found.zip(expected).enumerate() {
            if !tolerance.admits(found, expected) {
                return Err(format!("value {index} is {found:e}, not {expected:e}"));
            }
            if expected.is_finite() {
                let square = (found - expected).powi(2);
                (error, energy) = (error + square, energy + expected.powi(2));
                if square > worst.0 {
                    worst = (square, index, found, expected);
                }
            }
        }
        match (tolerance, worst) {
            (Self::Nmse(most), (_, index, found, expected)) if error > most * energy => {
                Err(format!(
                    "the normalised mean squared error is {:.1e}, over {most:e}; \
                 at worst, value {index} is {found:e}, not {expected:e}",
                    error / energy
                ))
            }
            _ => Ok(()),
        }
    }

    fn admits(self, found: f64, expected: f64) -> bool {
        if !found.is_finite() || !expected.is_finite() {
            return found == expected || (found.is_nan() && expected.is_nan());
        }
        match self {
            Self::Bits => found.to_bits() == expected.to_bits(),
            Self::Equal => found == expected,
            Self::Each(slack) => (found - expected).abs() <= 4e-6 * expected.abs() + slack,
            Self::Nmse(_) => true,
        }
    }
}
