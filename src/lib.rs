//! Tannin runs neural networks as persistent graphs. A [`Session`] realizes its graph into a plan
//! on the first shape that it meets, and replays the plan afterwards.
//!
//! ```
//! use tannin::{DType, Session};
//!
//! let mut s = Session::new()?;
//! let x = s.input(DType::F32, &[1, 2])?;
//! let w = s.weight(DType::F32, &[2, 2])?;
//! let pre = s.matmul(x, w)?;
//! let hidden = s.gelu(pre)?;
//! s.set_output(pre)?; // pinned, so that it can be read too
//! s.realize(hidden)?;
//!
//! s.upload(w, &[1.0f32, 2.0, 3.0, 4.0])?;
//! s.upload(x, &[1.0f32, 1.0])?;
//! s.compute()?;
//! assert_eq!(s.value(pre)?.to_vec::<f32>()?, [4.0, 6.0]);
//! # Ok::<(), tannin::Error>(())
//! ```
//!
//! [`nn`] has the same ops as methods and operators, for writing models. [`Ffn`] is a transformer's
//! feed-forward block, ready made.
// The shim is the only user of a few of the core's items.
#![cfg_attr(not(feature = "toy"), allow(dead_code))]
#![cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]

#[cfg(not(all(unix, target_pointer_width = "64")))]
compile_error!("Tannin needs a 64-bit Unix system, such as Linux or macOS");

// The catalogue runs a back end that is written as a user would write it.
#[cfg(test)]
extern crate self as tannin;
#[cfg(all(wgpu, not(feature = "wgpu")))]
extern crate tannin_metal as wgpu;

mod autograd;
pub mod backend;
mod capi;
#[cfg(test)]
mod catalogue;
mod error;
mod fallible;
mod formats;
#[cfg(feature = "models")]
pub mod generate;
mod graph;
#[cfg(feature = "models")]
pub mod models;
pub mod nn;
mod op_table;
mod plan;
mod process;
mod session;
mod tensor;
#[cfg(feature = "models")]
pub mod text;

pub use backend::memory::{Array, Buffer, BufferType, Bytes, BytesMut};
pub use backend::registry::{Device, backend_names, devices};
pub use error::{Error, ErrorKind, Result};
pub use formats::{Format, Metadata, SaveOptions, TensorFile, TensorInfo, save};
pub use graph::{PAGE_LEN, Pairing};
pub use half::{bf16, f16};
pub use process::interrupt::Interrupt;
pub use process::{Shared, SharedGuard};
pub use session::{Adam, ParameterGroup, RmsProp};
pub use session::{
    AdamW, AttentionOptions, Checkpoint, Comparison, ConvOptions, CrossEntropyOptions, Ffn,
    FfnGradients, FfnOptions, FfnOutput, FfnWeights, Function, Generator, GradOptions,
    Interpolation, LossReduction, NonFinite, Optimizer, OptimizerRule, Padding, PlanId, Profile,
    RopeOptions, Session, Sgd, SoftmaxOptions, Stats, StepSummary, StepTime, Summary, Tensor,
    Workspace, Yarn,
};
pub use tensor::{Bool, DType, Element, MAX_RANK, Random, Shape};
#[doc(hidden)] // For the Ruby gem; not part of the stable interface.
pub use {
    backend::memory::take_implicit_copies, backend::registry::backend_key, error::catch_panic,
    error::catch_panic_as, formats::NumberFormat, formats::NumberKind, formats::replace_file,
    process::Caller, process::Reservation, process::has_room_for, process::has_room_for_thread,
    process::interrupt::without_waiting, process::thread_has_arena, process::without_forks,
    process::without_signals, session::Cache, session::EagerOp, session::Gives, session::OP_TABLE,
    session::Setting, session::TableOp,
};

/// Runs the examples of the manual.
#[cfg(doctest)]
#[doc = concat!(include_str!("../docs/rust.md"), include_str!("../docs/ops.md"), include_str!("../docs/backends.md"), include_str!("../docs/files.md"), include_str!("../docs/gradients.md"))]
struct Manual;
