//! The GPU back ends: one layer that they share, over a thin [`Driver`](driver::Driver) for each.
//!
//! `ops` lowers steps to a [`Script`](script::Script) of launches, without a device. `program`
//! binds that to a session's memory and a queue, and replays it from a recording. A driver supplies
//! the kernels, the matrix products and the calls into its library.

mod compiled;
#[cfg(feature = "cuda")]
pub mod cuda;
mod driver;
mod memory;
mod ops;
mod program;
mod queue;
mod script;
mod staging;
mod tensor;
#[cfg(test)]
mod tests;
#[cfg(feature = "wgpu")]
pub mod wgpu;

use std::env;

use crate::error::{Result, error};

/// Whether a switch in the environment is on.
fn is_set(variable: &str) -> Result<bool> {
    match env::var_os(variable).unwrap_or_default().to_string_lossy().trim() {
        "" | "0" => Ok(false),
        "1" => Ok(true),
        other => Err(error!(Backend, "{variable} is '{other}'; unset it, or give 0 or 1")),
    }
}
