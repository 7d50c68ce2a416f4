//! The contract between a session and the hardware, for those who write a back end of their own.
//!
//! A [`Backend`] says which ops it [supports](Backend::supports), and compiles steps of a [`Plan`]
//! into a [`Program`]. Whatever it lacks runs on the CPU. It owns no tensor: the session holds the
//! memory, and lends it to each run as [`Bindings`].
//!
//! The rest is optional, and is all that the built-in back ends use. A device can
//! [submit](Program::submit) its work and be [waited](Program::wait) for. Kernels can take
//! [fused](Backend::fusion) steps. On the host they can work on [memory where it
//! lies](Bindings::step_memory), ask for [scratch](Program::scratch_bytes), and keep weights in a
//! [form of their own](Packing).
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

pub(crate) mod bindings;
pub(crate) mod cpu;
pub(crate) mod executable;
#[cfg(any(feature = "cuda", wgpu))]
mod gpu;
pub(crate) mod memory;
pub(crate) mod reference;
pub(crate) mod registry;
mod step_memory;

pub use bindings::Bindings;
use memory::BufferType;
pub use memory::{Allocator, CachingAllocator, Limits, Memory, Packing, Preference};
pub use reference::{evaluate, evaluate_all};
pub use registry::register;
pub use step_memory::StepMemory;

use crate::error::Result;
pub use crate::graph::{
    Attention, Axes, Axis, Binary, Norm, Number, Op, Pooling, Real, Reduction, Requirement, Rope,
    Sliding, Unary,
};
pub use crate::plan::{Fusion, Operation, Plan, Stage, Step, ValueId};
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
    fn supports_all(&self) -> bool {
        false
    }

    /// What its kernels can do in one step.
    fn fusion(&self) -> Fusion {
        Fusion::None
    }
}

/// Compiled steps.
pub trait Program: Send + Sync {
    /// Runs the steps in order, and returns when they have finished. An index that is out of range
    /// must give an error.
    fn run(&mut self, bindings: &mut Bindings) -> Result<()>;

    /// Starts the steps of a back end that has memory of its own, and may return before they have
    /// finished. Until [`wait`](Self::wait) has returned, the memory stays where it is, and only steps
    /// on other memory run. By default this is [`run`](Self::run).
    fn submit(&mut self, bindings: &mut Bindings) -> Result<()> {
        self.run(bindings)
    }

    /// Returns when all that was submitted has finished. It follows every `submit` that returns,
    /// even with an error.
    fn wait(&mut self, _bindings: &mut Bindings) -> Result<()> {
        Ok(())
    }

    /// The host memory that a step needs besides its operands and results, if all the operands that
    /// it prefers `packed` are, or if some are not.
    fn scratch_bytes(&self, _step: usize, _packed: bool) -> usize {
        0
    }

    /// How it would like one of a step's [reads](Step::reads). One of the first two, or a
    /// projection's matrix, is packed if it is a whole input or weight, which all the plan's steps
    /// can read so and no other plan has packed.
    fn preference(&self, _step: usize, _operand: usize) -> Preference {
        Preference::Plain
    }
}
