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
#[cfg(wgpu)]
pub mod wgpu;
