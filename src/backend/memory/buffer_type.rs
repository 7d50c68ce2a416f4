//! The kinds of memory.

use std::fmt;
use std::sync::Arc;

use super::{Allocator, Buffer, HostMemory, Memory};
use crate::error::{Result, ensure, error};

/// A kind of memory. It stands apart from back ends: each one on the host computes on host, pinned
/// and borrowed memory alike, and back ends that share a device share its buffers.
#[derive(Clone)]
pub struct BufferType(Kind);

#[derive(Clone)]
enum Kind {
    Host,
    PinnedHost,
    Borrowed,
    Device(Arc<dyn Allocator>),
}

impl BufferType {
    pub(super) const BORROWED: Self = Self(Kind::Borrowed);

    /// Ordinary memory.
    pub fn host() -> Self {
        Self(Kind::Host)
    }

    /// Host memory that is never paged out. The system limits how much a process may have. If a
    /// CUDA device is in use when it is allocated, devices copy to and from it directly.
    pub fn pinned_host() -> Self {
        Self(Kind::PinnedHost)
    }

    /// The memory of a device. Two such types are the same if they have the same allocator.
    pub fn device(allocator: Arc<dyn Allocator>) -> Self {
        Self(Kind::Device(allocator))
    }

    /// `"host"`, `"pinned_host"`, `"borrowed"` or `"device"`.
    pub fn name(&self) -> &'static str {
        match self.0 {
            Kind::Host => "host",
            Kind::PinnedHost => "pinned_host",
            Kind::Borrowed => "borrowed",
            Kind::Device(_) => "device",
        }
    }

    /// Whether the host's processor can address it.
    pub fn is_host(&self) -> bool {
        !matches!(self.0, Kind::Device(_))
    }

    /// A buffer of `size` zero bytes.
    pub fn allocate(&self, size: usize) -> Result<Buffer> {
        Ok(Buffer::new(size, self.clone(), self.memory(size)?))
    }

    /// `size` zero bytes.
    pub(crate) fn memory(&self, size: usize) -> Result<Arc<dyn Memory>> {
        self.new_memory(size, |allocator| allocator.allocate(size))
    }

    /// `size` bytes with unspecified contents.
    pub(crate) fn unwritten(&self, size: usize) -> Result<Arc<dyn Memory>> {
        self.new_memory(size, |allocator| allocator.allocate_unwritten(size))
    }

    /// The same for an input or a result, from the device's caching allocator.
    pub(crate) fn cached(&self, size: usize) -> Result<Arc<dyn Memory>> {
        match self.0 {
            Kind::Host => Ok(Arc::new(HostMemory::cached(size)?)),
            _ => self.unwritten(size),
        }
    }

    fn new_memory(
        &self,
        size: usize,
        on_device: impl FnOnce(&dyn Allocator) -> Result<Box<dyn Memory>>,
    ) -> Result<Arc<dyn Memory>> {
        Ok(match &self.0 {
            Kind::Host => Arc::new(HostMemory::zeroed(size)?),
            Kind::PinnedHost => {
                #[cfg(feature = "cuda")]
                let register = crate::backend::gpu::cuda::Registration::of;
                #[cfg(not(feature = "cuda"))]
                let register = drop;
                Arc::new(HostMemory::locked(size, register)?)
            }
            Kind::Device(allocator) => {
                let memory = on_device(&**allocator)?;
                let given = memory.size();
                ensure!(given >= size, Backend, "the device gave {given} bytes, not {size}");
                memory.into()
            }
            Kind::Borrowed => {
                return Err(error!(Argument, "borrowed memory cannot be allocated; use host"));
            }
        })
    }

    /// Whether a back end that computes in this memory can use `other` as it lies.
    pub(crate) fn reaches(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Kind::Device(own), Kind::Device(other)) => Arc::ptr_eq(own, other),
            _ => self.is_host() && other.is_host(),
        }
    }

    pub(crate) fn free_and_total(&self) -> (u64, u64) {
        match &self.0 {
            Kind::Device(allocator) => allocator.free_and_total(),
            _ => crate::process::free_and_total_memory(),
        }
    }
}

impl fmt::Debug for BufferType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
