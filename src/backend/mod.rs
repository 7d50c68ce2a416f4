//! The contract between a session and the hardware.
//!
//! A [`Backend`] makes [`Buffer`]s, and compiles a whole [`Plan`] into a [`Program`]. It owns no
//! tensor: the session holds the buffers and lends them to each run as [`Bindings`].

pub mod cpu;
pub mod host;
pub mod reference;
pub mod registry;

use std::any::Any;
use std::sync::Arc;

use crate::error::{Result, error};
use crate::graph::NodeId;
use crate::plan::{Plan, ValueId};

pub trait Backend: Send + Sync {
    /// The kind of back end, in lower case.
    fn kind(&self) -> &'static std::ffi::CStr;

    /// A buffer of `bytes` zeros.
    fn allocate(&self, bytes: usize) -> Result<Box<dyn Buffer>>;

    /// Picks the kernels. The program outlives any buffer that it runs on.
    fn compile(&self, plan: Plan) -> Result<Box<dyn Program>>;
}

/// Memory that reads and writes as plain row-major bytes, however it is laid out inside.
/// Callers keep ranges within [`len`](Self::len).
pub trait Buffer: Any + Send + Sync {
    fn len(&self) -> usize;

    /// The bytes of memory that it occupies.
    fn capacity(&self) -> usize;

    /// Becomes a buffer of `bytes`, at most its capacity, with unspecified contents.
    fn recycle(&mut self, bytes: usize);

    fn zero(&mut self) -> Result<()>;

    fn set(&mut self, offset: usize, data: &[u8]) -> Result<()>;

    fn get(&self, offset: usize, data: &mut [u8]) -> Result<()>;

    /// The contents, if they lie in host memory as they read.
    fn as_host(&self) -> Option<&[u8]>;
}

pub trait Program: Send + Sync {
    fn plan(&self) -> &Plan;

    /// The arena that a run needs: the plan's temporaries, then any scratch of the kernels.
    fn arena_bytes(&self) -> usize {
        self.plan().arena_bytes
    }

    /// Does whatever may allocate before a run on these buffers, such as packing weights.
    /// Values do not change. It is called before every run, and is cheap the second time.
    fn prepare(&mut self, _bindings: &mut Bindings) -> Result<()> {
        Ok(())
    }

    /// Runs every step, without allocating.
    fn run(&mut self, bindings: &mut Bindings) -> Result<()>;
}

/// The memory of one run: a buffer for each leaf and pinned value of the plan, and the arena.
pub struct Bindings<'a> {
    /// The node whose buffer holds each value.
    pub owners: &'a [NodeId],
    pub buffers: &'a mut [Option<Arc<dyn Buffer>>],
    pub arena: &'a mut dyn Buffer,
}

impl Bindings<'_> {
    /// The buffer of `value`, as the back end's own type.
    pub fn buffer<B: Buffer>(&self, value: ValueId) -> Result<&B> {
        (self.buffers[self.owners[value]].as_deref())
            .and_then(|buffer| (buffer as &dyn Any).downcast_ref())
            .ok_or_else(|| error!(Internal, "value {value} has no buffer on this back end"))
    }

    /// The same, for writing. It fails for a buffer that an array shares.
    pub fn buffer_mut<B: Buffer>(&mut self, value: ValueId) -> Result<&mut B> {
        (self.buffers[self.owners[value]].as_mut())
            .and_then(Arc::get_mut)
            .and_then(|buffer| (buffer as &mut dyn Any).downcast_mut())
            .ok_or_else(|| error!(Internal, "value {value} has no writable buffer"))
    }

    pub fn arena<B: Buffer>(&mut self) -> Result<&mut B> {
        ((self.arena as &mut dyn Any).downcast_mut())
            .ok_or_else(|| error!(Internal, "the arena belongs to another back end"))
    }
}
