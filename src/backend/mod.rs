//! The contract between a session and the hardware, for those who write a back end of their own.
//!
//! A [`Backend`] says which ops it [supports](Backend::supports), and compiles steps of a [`Plan`]
//! into a [`Program`]. Whatever it lacks runs on the CPU. It owns no tensor: the session holds the
//! memory, and lends it to each run as [`Bindings`].
//!
//! ```
//! use tannin::backend::{self, Backend, Bindings, Op, Operation, Plan, Program, Unary};
//! use tannin::{Array, DType, Result, Session};
//!
//! struct OnlyRelu;
//! struct Steps(Plan);
//!
//! impl Backend for OnlyRelu {
//!     fn supports(&self, operation: &Operation) -> bool {
//!         *operation.op() == Op::Unary(Unary::Relu)
//!     }
//!
//!     fn compile(&self, plan: Plan) -> Result<Box<dyn Program>> {
//!         Ok(Box::new(Steps(plan)))
//!     }
//! }
//!
//! impl Program for Steps {
//!     fn run(&mut self, bindings: &mut Bindings) -> Result<()> {
//!         for step in self.0.steps() {
//!             let x = bindings.get(step.operands()[0])?;
//!             let values = x.to_vec::<f32>()?;
//!             bindings.set(step.result(), &Array::from_fn(&x.shape(), |i| values[i].max(0.0))?)?;
//!         }
//!         Ok(())
//!     }
//! }
//!
//! backend::register("RELU", OnlyRelu)?;
//! let mut s = Session::open("relu")?;
//! let x = s.input(DType::F32, &[2])?;
//! let negated = s.neg(x)?; // runs on the CPU
//! let y = s.relu(negated)?;
//! s.realize(y)?;
//! s.upload(x, &[1.0f32, -2.0])?;
//! s.compute()?;
//! assert_eq!(s.value(y)?.to_vec::<f32>()?, [0.0, 2.0]);
//! # Ok::<(), tannin::Error>(())
//! ```

pub(crate) mod array;
pub(crate) mod bindings;
pub(crate) mod buffer;
pub(crate) mod buffer_type;
pub(crate) mod bytes;
pub(crate) mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
pub(crate) mod executable;
pub(crate) mod host;
mod memory;
pub(crate) mod multi_lock;
pub(crate) mod reference;
pub(crate) mod registry;
pub(crate) mod storage;
pub(crate) mod strided;

pub use bindings::Bindings;
use buffer_type::BufferType;
use host::Preference;
pub use memory::{Allocator, Memory};
pub use reference::{evaluate, evaluate_all};
pub use registry::register;

use crate::error::Result;
pub use crate::graph::{
    Attention, Axes, Axis, Binary, Norm, Number, Op, Pooling, Real, Reduction, Requirement, Rope,
    Sliding, Unary,
};
use crate::plan::Fusion;
pub use crate::plan::{Operation, Plan, Step, ValueId};
pub use crate::tensor::{Distribution, Layout, Mask};

/// Something that computes. One value serves every session that opens it, on any thread.
pub trait Backend: Send + Sync + 'static {
    /// A line for people to read, such as the hardware's name.
    fn description(&self) -> String {
        String::new()
    }

    /// The memory that it computes in.
    fn buffer_type(&self) -> BufferType {
        BufferType::host()
    }

    /// Whether it can compute this. Later releases add ops and element types, so say no to what you
    /// do not know.
    fn supports(&self, operation: &Operation) -> bool;

    /// Picks the kernels for steps that it supports. The program outlives any memory that it runs
    /// on, so it must keep no address.
    fn compile(&self, plan: Plan) -> Result<Box<dyn Program>>;

    /// Whether there is no need to ask about each op.
    #[doc(hidden)] // For the built-in back ends; not part of the stable interface.
    fn supports_all(&self) -> bool {
        false
    }

    /// What its kernels can do in one step.
    #[doc(hidden)] // For the built-in back ends; not part of the stable interface.
    fn fusion(&self) -> Fusion {
        Fusion::None
    }
}

/// Compiled steps.
pub trait Program: Send + Sync {
    /// Runs the steps in order, and returns when they have finished. An index that is out of range
    /// must give an error.
    fn run(&mut self, bindings: &mut Bindings) -> Result<()>;

    /// The host memory that a step needs besides its operands and results, if the operand that it
    /// prefers `packed` is, or is not.
    #[doc(hidden)] // As `Backend::fusion`.
    fn scratch_bytes(&self, _step: usize, _packed: bool) -> usize {
        0
    }

    /// How it would like an operand of one of its steps to be laid out.
    #[doc(hidden)] // As `Backend::fusion`.
    fn preference(&self, _step: usize, _operand: usize) -> Preference {
        Preference::Plain
    }
}
