//! Who owns bytes. An [`Array`] is a layout over a [`Buffer`], which sessions can share. A buffer
//! has a copy of its bytes in the [`Memory`] of each device that has needed them.

mod allocator;
mod array;
mod buffer;
mod buffer_type;
mod bytes;
mod constant;
mod host;
mod lock;
mod mapping;
pub mod multi_lock;
mod numbers;
mod packed;
mod packing;
mod view;

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

pub use allocator::{CachingAllocator, Limits};
pub use array::Array;
pub use buffer::{Buffer, Fetch};
pub use buffer_type::BufferType;
pub use bytes::{Bytes, BytesMut};
pub use constant::Constant;
pub use host::{HostMemory, read_only};
pub use lock::{Access, BufferGuard, take_implicit_copies};
pub use mapping::Mapping;
pub use packing::{Packing, Preference};

use crate::error::{Result, error};
use crate::tensor::Layout;

/// About how many bytes could cross to a device in the time that it takes to start a copy.
const BYTES_PER_CROSSING: usize = 32 << 10;

/// A block of bytes of fixed size. A back end with memory of its own implements this, and gets its
/// own type back from [`Bindings`](crate::backend::Bindings) through [`Any`].
pub trait Memory: Any + Send + Sync {
    /// The size in bytes. Ranges that are passed in lie within it.
    fn size(&self) -> usize;

    /// Copies `data` in from the host, to the byte at `offset`.
    fn set(&mut self, offset: usize, data: &[u8]) -> Result<()>;

    /// Copies out to the host, from the byte at `offset`.
    fn get(&self, offset: usize, data: &mut [u8]) -> Result<()>;

    /// Sets the first `size` bytes to zero.
    fn zero(&mut self, size: usize) -> Result<()> {
        static ZEROS: [u8; 1 << 14] = [0; _];
        let mut starts = (0..size).step_by(ZEROS.len());
        starts.try_for_each(|start| self.set(start, &ZEROS[..ZEROS.len().min(size - start)]))
    }

    /// Copies `range` of `source` to the start of this, and says so, if that need not go
    /// through the host.
    fn copy_directly(&mut self, _source: &dyn Memory, _range: Range<usize>) -> Result<bool> {
        Ok(false)
    }
}

/// The source of a device's [`Memory`]. It is asked for each result that a caller keeps, so if
/// that is slow, it should keep what is dropped in a [`CachingAllocator`].
pub trait Allocator: Send + Sync + 'static {
    /// `size` bytes of zeros, aligned to 64.
    fn allocate(&self, size: usize) -> Result<Box<dyn Memory>>;

    /// The same with unspecified contents.
    fn allocate_unwritten(&self, size: usize) -> Result<Box<dyn Memory>> {
        self.allocate(size)
    }

    /// The bytes that are free, and the bytes that there are.
    fn free_and_total(&self) -> (u64, u64);
}

/// Host memory whose layout is about to change. A snapshot must keep its bytes as they are, so
/// memory that is shared is copied first.
pub fn unshared<'a>(
    memory: &'a mut Arc<dyn Memory>,
    of: &BufferType,
) -> Result<&'a mut HostMemory> {
    if Arc::strong_count(memory) > 1 {
        *memory = memory.duplicate(0..memory.size(), of)?;
    }
    let host = Arc::get_mut(memory).and_then(<dyn Memory>::host_mut);
    host.ok_or_else(|| error!(Internal, "only the host's memory is packed"))
}

impl dyn Memory {
    pub(crate) fn host(&self) -> Option<&HostMemory> {
        (self as &dyn Any).downcast_ref()
    }

    pub(crate) fn host_mut(&mut self) -> Option<&mut HostMemory> {
        (self as &mut dyn Any).downcast_mut()
    }

    /// The bytes of `range`, if they lie on the host as they read.
    pub(crate) fn plain(&self, range: Range<usize>) -> Option<&[u8]> {
        let host = self.host().filter(|host| host.is_plain(&range))?;
        Some(&host.bytes()[if range.is_empty() { 0..0 } else { range }])
    }

    /// Shows `read` the bytes of `range`, where they lie if that is possible.
    pub(crate) fn with_plain(
        &self,
        range: Range<usize>,
        read: impl FnOnce(&[u8]) -> Result<()>,
    ) -> Result<()> {
        if let Some(bytes) = self.plain(range.clone()) {
            return read(bytes);
        }
        let mut staged = HostMemory::zeroed(range.len())?;
        self.get(range.start, staged.bytes_mut()?).and_then(|()| read(staged.bytes()))
    }

    /// New memory of `buffer_type` that holds `range` of this, plain.
    pub(crate) fn duplicate(
        &self,
        range: Range<usize>,
        buffer_type: &BufferType,
    ) -> Result<Arc<Self>> {
        // What comes from a device is mostly a result, and new pages take longer than the copy.
        let allocate =
            if self.host().is_some() { BufferType::unwritten } else { BufferType::cached };
        let mut copy = allocate(buffer_type, range.len())?;
        let target =
            Arc::get_mut(&mut copy).ok_or_else(|| error!(Internal, "new memory is shared"))?;
        if let Some(host) = target.host_mut() {
            self.get(range.start, host.bytes_mut()?)?;
        } else if !target.copy_directly(self, range.clone())? {
            self.with_plain(range, |bytes| target.set(0, bytes))?;
        }
        Ok(copy)
    }

    /// A copy of a view's whole span, if that is a device's and crosses sooner than the pieces of
    /// `bytes` would, one by one.
    fn staged(
        &self,
        (start, layout): (usize, &Layout),
        bytes: usize,
    ) -> Result<Option<HostMemory>> {
        if self.host().is_some() || layout.is_dense() {
            return Ok(None);
        }
        let pieces = bytes / layout.dtype().bytes(layout.run());
        if pieces < 2 || pieces < layout.span() / BYTES_PER_CROSSING {
            return Ok(None);
        }
        let mut copy = HostMemory::zeroed(layout.span())?;
        self.get(start, copy.bytes_mut()?).map(|()| Some(copy))
    }

    /// Reads from `offset` of the row-major form of a tensor that lies at `start`.
    pub(crate) fn gather(
        &self,
        (start, layout): (usize, &Layout),
        offset: usize,
        data: &mut [u8],
    ) -> Result<()> {
        if layout.is_dense() {
            return self.get(start + offset, data);
        }
        let staged = self.staged((start, layout), data.len())?;
        let plain =
            staged.as_ref().map(HostMemory::bytes).or(self.plain(start..start + layout.span()));
        layout.for_each_piece(offset..offset + data.len(), |at, piece| {
            let to = &mut data[piece.start - offset..piece.end - offset];
            match plain {
                Some(bytes) => to.copy_from_slice(&bytes[at..][..to.len()]),
                None => self.get(start + at, to)?,
            }
            Ok(())
        })
    }

    /// Writes from `offset` of the row-major form of a tensor that lies at `start`.
    pub(crate) fn scatter(
        &mut self,
        (start, layout): (usize, &Layout),
        offset: usize,
        data: &[u8],
    ) -> Result<()> {
        let mut staged = self.staged((start, layout), data.len())?;
        layout.for_each_piece(offset..offset + data.len(), |at, piece| {
            let from = &data[piece.start - offset..piece.end - offset];
            match &mut staged {
                Some(copy) => {
                    copy.bytes_mut().map(|to| to[at..][..from.len()].copy_from_slice(from))
                }
                None => self.set(start + at, from),
            }
        })?;
        staged.map_or(Ok(()), |copy| self.set(start, copy.bytes()))
    }
}
