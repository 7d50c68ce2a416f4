//! Memory that outlives sessions and is shared between them, under a read-write lock.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use super::Memory;
use super::buffer_type::BufferType;
use super::host::{HostMemory, PLAIN_COPY, Pages};
use super::storage::Storage;
use crate::error::{Result, ensure};
use crate::fallible;
use crate::process::Shared;

/// Memory for weights, which any number of sessions and back ends can use without a copy. Clones
/// are the same buffer, and it lives as long as one of them, or a weight placed in it.
///
/// Plans that only read it run side by side. A write, by a caller or a plan, has it alone.
#[derive(Clone)]
pub struct Buffer(Arc<Inner>);

struct Inner {
    buffer_type: BufferType,
    /// Where borrowed bytes start. Other memory starts on a cache line, and counts as 0.
    address: usize,
    writable: bool,
    /// It only ever has one copy, since only back ends that reach it may use it.
    storage: Arc<Storage>,
    /// The buffer, cut at both ends of each weight: the first byte of each segment, and the
    /// storage's version when that segment was last written.
    segments: Shared<Vec<(usize, u64)>>,
}

impl Buffer {
    pub(super) fn new(
        buffer_type: BufferType,
        memory: Arc<dyn Memory>,
        address: usize,
        writable: bool,
    ) -> Self {
        let storage = Arc::new(Storage::new(memory.size(), buffer_type.clone(), memory));
        let segments = Shared::new(vec![(0, 0)]);
        Self(Arc::new(Inner { buffer_type, address, writable, storage, segments }))
    }

    /// A buffer over the caller's own bytes, which are never packed or moved. `keeper` is dropped
    /// once nothing uses them, on whichever thread finishes last.
    ///
    /// # Safety
    /// The bytes must stay valid until then, for writes too if `writable`. While a call uses the
    /// buffer nothing else may write them, nor read them if that call writes. No other writable
    /// buffer may cover them.
    #[allow(unsafe_code)]
    pub unsafe fn borrowed(
        bytes: NonNull<[u8]>,
        writable: bool,
        keeper: impl Any + Send + Sync,
    ) -> Self {
        // SAFETY: the caller's promise.
        let pages = unsafe { Pages::borrowed(bytes, writable, Box::new(keeper)) };
        let memory = Arc::new(HostMemory::new(pages, PLAIN_COPY));
        Self::new(BufferType::BORROWED, memory, bytes.addr().get(), writable)
    }

    /// A read-only buffer over bytes that something else holds, such as a mapped file.
    #[allow(unsafe_code)]
    pub fn sharing(holder: Arc<dyn AsRef<[u8]> + Send + Sync>) -> Self {
        let bytes = NonNull::from((*holder).as_ref());
        // SAFETY: the holder stays alive and in place, and is only ever borrowed shared.
        unsafe { Self::borrowed(bytes, false, holder) }
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.0.storage.size
    }

    /// The kind of memory.
    pub fn buffer_type(&self) -> &BufferType {
        &self.0.buffer_type
    }

    /// Writes bytes from `offset`, as though no weight in the buffer were packed.
    pub fn set_bytes(&self, offset: usize, data: &[u8]) -> Result<()> {
        self.check_range(offset, data.len())?;
        let range = offset..offset + data.len();
        self.0
            .storage
            .write(|memory| self.note_write(range).and_then(|()| memory.set(offset, data)))
    }

    /// Reads bytes from `offset`, as though no weight in the buffer were packed.
    pub fn get_bytes(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        self.check_range(offset, data.len())?;
        self.0.storage.read(|memory| memory.get(offset, data))
    }

    pub(crate) fn check_range(&self, offset: usize, size: usize) -> Result<()> {
        ensure!(
            offset.checked_add(size).is_some_and(|end| end <= self.size()),
            Argument,
            "{size} bytes at offset {offset} run past the end of a buffer of {} bytes",
            self.size()
        );
        Ok(())
    }

    /// From now on, tells writes to `range` from those beside it.
    pub(crate) fn track(&self, range: Range<usize>) -> Result<()> {
        let mut segments = self.0.segments.lock_briefly()?;
        for cut in [range.start, range.end] {
            if let Err(index) = segments.binary_search_by_key(&cut, |segment| segment.0) {
                fallible::make_room(&mut segments)?;
                let version = segments[index - 1].1;
                segments.insert(index, (cut, version));
            }
        }
        Ok(())
    }

    /// Says which bytes the write that was counted last is to.
    pub(crate) fn note_write(&self, range: Range<usize>) -> Result<()> {
        let (mut segments, version) = (self.0.segments.lock_briefly()?, self.0.storage.version());
        overlapping(&mut segments, range).iter_mut().for_each(|segment| segment.1 = version);
        Ok(())
    }

    /// Whether any of `range` has been written since the storage had this `version`.
    pub(crate) fn is_written_since(&self, range: Range<usize>, version: u64) -> Result<bool> {
        let mut segments = self.0.segments.lock_briefly()?;
        Ok(overlapping(&mut segments, range).iter().any(|segment| segment.1 > version))
    }

    pub(crate) fn is_borrowed(&self) -> bool {
        self.0.address != 0
    }

    pub(crate) fn address(&self) -> usize {
        self.0.address
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.0.writable
    }

    pub(crate) fn storage(&self) -> &Arc<Storage> {
        &self.0.storage
    }
}

fn overlapping(segments: &mut [(usize, u64)], range: Range<usize>) -> &mut [(usize, u64)] {
    let first = segments.partition_point(|segment| segment.0 <= range.start) - 1;
    let end = segments.partition_point(|segment| segment.0 < range.end);
    &mut segments[first..if range.is_empty() { first } else { end }]
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Buffer {}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({:?}, {} bytes)", self.buffer_type(), self.size())
    }
}
