//! The caller's numbers, as the types that the core takes.

use std::ffi::c_int;

use super::TNN_AUTO;
use crate::error::{Result, ensure, error};

pub fn count(name: &str, value: impl Into<i64>) -> Result<usize> {
    let value = value.into();
    value.try_into().map_err(|_| error!(Argument, "{name} is {value}; it cannot be negative"))
}

/// A count that may be `TNN_AUTO`.
pub fn count_or_auto(name: &str, value: i64) -> Result<Option<usize>> {
    (value != TNN_AUTO).then(|| count(name, value)).transpose()
}

/// A real number as a float, unless that would turn it into infinity.
pub fn real(name: &str, value: f64) -> Result<f32> {
    ensure!(
        (value as f32).is_finite() || !value.is_finite(),
        Argument,
        "{name} is {value:e}, which float32 cannot hold; bring it into range"
    );
    Ok(value as f32)
}

/// A real number that may be `TNN_AUTO`.
pub fn real_or_auto(value: f64) -> Option<f64> {
    (value != TNN_AUTO as f64).then_some(value)
}

pub fn tolerance(name: &str, value: f64) -> Result<f64> {
    let refusal = || error!(Argument, "{name} is {value}; give a tolerance of 0 or more");
    (value >= 0.0).then_some(value).ok_or_else(refusal)
}

/// Whether `flags` has `flag`. Other bits are refused, and no two flags share one, so that
/// another call's flag is an error.
pub fn flag(flags: c_int, flag: c_int, name: &str) -> Result<bool> {
    ensure!(flags & !flag == 0, Argument, "the flags {flags} are unknown here; give 0 or {name}");
    Ok(flags == flag)
}
