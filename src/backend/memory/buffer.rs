//! Bytes that outlive sessions and are shared between them.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar};

use super::lock::State;
use super::view::Origin;
use super::{BufferType, HostMemory, Memory};
use crate::error::{Result, ensure};
use crate::fallible;
use crate::process::Shared;

/// Memory for weights, which any number of sessions and back ends can use without a copy. Clones
/// are the same buffer, and it lives as long as one of them, or a weight placed in it.
///
/// Plans that only read it run side by side. A write, by a caller or a plan, has it alone.
#[derive(Clone)]
pub struct Buffer(pub(super) Arc<Inner>);

pub(super) struct Inner {
    id: u64,
    size: usize,
    /// Where it was made. Only an array's buffer gets copies elsewhere.
    buffer_type: BufferType,
    /// Where borrowed bytes start. Other memory starts on a cache line, and counts as 0.
    address: usize,
    writable: bool,
    /// It cannot be freed either.
    is_constant: bool,
    pub state: Shared<State>,
    pub returned: Condvar,
    /// It changes only under the write lock, which is what orders it.
    version: AtomicU64,
    is_deferred: bool,
    has_weights: AtomicBool,
    asked_to_pack: AtomicBool,
    pub has_views: AtomicBool,
    origin: Option<Box<Origin>>,
}

/// Fetches bytes that have not been read yet, the same each time.
pub trait Fetch: Send + Sync {
    fn all(&self) -> Result<HostMemory>;

    /// Fills `data` with the bytes from `offset` and says so, if that does not take all of them.
    fn part(&self, offset: usize, data: &mut [u8]) -> Result<bool>;
}

impl Inner {
    fn new(size: usize, buffer_type: BufferType, state: State) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (returned, version, has_weights, asked_to_pack, has_views) = Default::default();
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            size,
            buffer_type,
            address: 0,
            writable: true,
            is_constant: false,
            state: Shared::new(state),
            returned,
            version,
            is_deferred: false,
            has_weights,
            asked_to_pack,
            has_views,
            origin: None,
        }
    }

    fn over(size: usize, buffer_type: BufferType, memory: Arc<dyn Memory>) -> Self {
        Self::new(size, buffer_type.clone(), State::new(Some((buffer_type, memory)), None))
    }
}

impl Buffer {
    /// What one takes besides its memory.
    pub(super) const OVERHEAD: usize = size_of::<Inner>();

    /// Over the first `size` bytes of `memory`.
    pub(super) fn new(size: usize, buffer_type: BufferType, memory: Arc<dyn Memory>) -> Self {
        Self(Arc::new(Inner::over(size, buffer_type, memory)))
    }

    /// One on the host that asks `source` for its bytes when they are first needed.
    pub(super) fn deferred(size: usize, source: Arc<dyn Fetch>) -> Self {
        let inner = Inner::new(size, BufferType::host(), State::new(None, Some(source)));
        Self(Arc::new(Inner { is_deferred: true, ..inner }))
    }

    pub(super) fn of_view(size: usize, memory: Arc<dyn Memory>, origin: Origin) -> Self {
        let inner = Inner::over(size, BufferType::host(), memory);
        Self(Arc::new(Inner { writable: false, origin: Some(Box::new(origin)), ..inner }))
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
        let memory = Arc::new(unsafe { HostMemory::borrowed(bytes, writable, Box::new(keeper)) });
        let inner = Inner::over(bytes.len(), BufferType::BORROWED, memory);
        Self(Arc::new(Inner { address: bytes.addr().get(), writable, ..inner }))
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
        self.0.size
    }

    /// The kind of memory.
    pub fn buffer_type(&self) -> &BufferType {
        &self.0.buffer_type
    }

    /// Writes bytes from `offset`, as though no weight in the buffer were packed.
    pub fn set_bytes(&self, offset: usize, data: &[u8]) -> Result<()> {
        self.check_range(offset, data.len())?;
        self.write(offset..offset + data.len(), |memory| memory.set(offset, data))
    }

    /// Reads bytes from `offset`, as though no weight in the buffer were packed.
    pub fn get_bytes(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        self.check_range(offset, data.len())?;
        self.read(|memory| memory.get(offset, data))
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

    /// No other buffer ever has it. They are locked in its order, so no two plans wait for each other.
    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    /// Whether it has no clone.
    pub(crate) fn is_unique(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    /// How many times it has been written.
    pub(crate) fn version(&self) -> u64 {
        self.0.version.load(Relaxed)
    }

    /// For the holder of the write lock. A guard does this by itself.
    pub(crate) fn count_write(&self) {
        self.0.version.store(self.version() + 1, Relaxed);
    }

    /// Whether weights are placed in it. If not, it is an array's own.
    pub(crate) fn has_weights(&self) -> bool {
        self.0.has_weights.load(Relaxed)
    }

    /// From now on, tells writes to the weight at `range` from those beside it.
    pub(crate) fn track(&self, range: Range<usize>) -> Result<()> {
        let segments = &mut self.state()?.segments;
        for cut in [0, range.start, range.end] {
            if let Err(index) = segments.binary_search_by_key(&cut, |segment| segment.0) {
                fallible::make_room(segments)?;
                let version = segments[..index].last().map_or(0, |before| before.1);
                segments.insert(index, (cut, version));
            }
        }
        self.0.has_weights.store(true, Relaxed);
        Ok(())
    }

    /// Says which bytes the write that was counted last is to.
    pub(crate) fn note_write(&self, range: Range<usize>) -> Result<()> {
        if self.has_weights() {
            let (segments, version) = (&mut self.state()?.segments, self.version());
            overlapping(segments, range).iter_mut().for_each(|segment| segment.1 = version);
        }
        Ok(())
    }

    /// Whether any of `range` has been written since the buffer had this `version`.
    pub(crate) fn is_written_since(&self, range: Range<usize>, version: u64) -> Result<bool> {
        if self.version() == version || !self.has_weights() {
            return Ok(self.version() != version);
        }
        Ok(overlapping(&mut self.state()?.segments, range)
            .iter()
            .any(|segment| segment.1 > version))
    }

    /// Notes that an eager op would like it packed, and says whether one has before.
    pub(super) fn asked_to_pack_before(&self) -> bool {
        self.0.asked_to_pack.swap(true, Relaxed)
    }

    /// Notes that a view shares its memory, and may outlive it.
    pub(super) fn note_view(&self) {
        self.0.has_views.store(true, Relaxed);
    }

    pub(super) fn origin(&self) -> Option<&Origin> {
        self.0.origin.as_deref()
    }

    pub(super) fn is_unread(&self) -> bool {
        self.0.is_deferred && matches!(self.source(), Ok(Some(_)))
    }

    pub(crate) fn is_borrowed(&self) -> bool {
        self.0.address != 0
    }

    pub(crate) fn address(&self) -> usize {
        self.0.address
    }

    pub(crate) fn is_constant(&self) -> bool {
        self.0.is_constant
    }

    /// For one that has just been made.
    pub(super) fn make_constant(&mut self) {
        let inner = Arc::get_mut(&mut self.0).expect("nothing else has it yet");
        (inner.writable, inner.is_constant) = (false, true);
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.0.writable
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
