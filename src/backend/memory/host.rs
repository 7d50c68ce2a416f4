//! Memory on the host: from the heap, mapped, locked in place, a mapped file's, or the caller's.
#![allow(unsafe_code)]

use std::any::Any;
use std::num::NonZero;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::MmapMut;
use once_cell::race::OnceBox;

use super::allocator::{CachingAllocator, Limits};
use super::mapping::Mapping;
use super::packed::Region;
use crate::error::{Result, error};
use crate::process::{
    HUGE_PAGE, Shared, SharedGuard, give_back_pages, has_room_for, prefer_huge_pages,
};

const CACHE_LINE: usize = 64;

/// From this size memory is mapped: it costs nothing until touched, and all of it goes back to
/// the system when dropped.
const MAP_FROM: usize = 256 << 10;

/// What is kept of blocks from the heap, and of mapped ones. A garbage collector frees small results
/// by the thousand, and the sizes of large ones vary with a text's length.
const KEPT: [Limits; 2] = [
    Limits { bytes: 32 << 20, blocks: 1 << 14, searched: 16, age: 1 << 14, waste_divisor: 8 },
    Limits { bytes: 64 << 20, blocks: 256, searched: 256, age: 256, waste_divisor: 1 },
];

/// Every back end on the host shares it. Tensors in it may be [packed](super::packed).
pub struct HostMemory {
    pub(super) size: usize,
    /// In order and apart.
    pub(super) regions: Vec<Region>,
    /// The plain bytes. Those of a packed tensor mean nothing, and go back to the system, so that it
    /// is resident once. If that is all of them, this is empty.
    bytes: NonNull<[u8]>,
    backing: Backing,
    /// The bytes that go back to the caching allocator, or 0.
    cached: usize,
}

#[expect(dead_code, reason = "some fields are only kept alive")]
#[derive(Default)]
enum Backing {
    #[default]
    Empty,
    Heap(Vec<u8>),
    Mapped(MmapMut),
    /// What is told of the bytes goes before they do.
    Locked(Box<dyn Any + Send + Sync>, MmapMut),
    /// With where the bytes start in it. They are read-only.
    File(Arc<Mapping>, usize),
    Caller {
        keeper: Box<dyn Any + Send + Sync>,
        writable: bool,
    },
}

// SAFETY: the bytes belong to `backing`, or were lent for use from any thread.
unsafe impl Send for HostMemory {}
// SAFETY: writing needs `&mut self`, or the pointer, whose user answers for it.
unsafe impl Sync for HostMemory {}

impl HostMemory {
    /// Zeros that start on a cache line.
    pub fn zeroed(size: usize) -> Result<Self> {
        let allocate = if size < MAP_FROM { heap } else { map };
        let attempt = || has_room_for(size).then_some(size).and_then(allocate);
        let memory = attempt().or_else(|| {
            for mut cache in [0, MAP_FROM].into_iter().filter_map(cache) {
                while cache.oldest().is_some() {}
            }
            attempt()
        });
        memory.ok_or_else(|| error!(Memory, "out of memory: cannot allocate {size} bytes"))
    }

    /// Unspecified bytes on a cache line, for a result: others of its size will soon be needed.
    pub fn cached(size: usize) -> Result<Self> {
        let kept = cache(size).and_then(|mut cache| {
            let kept = cache.take(size);
            // So that odd sizes do not pile up. The heap gives the bytes out again.
            if kept.is_none() && size < MAP_FROM {
                cache.oldest();
            }
            kept
        });
        let mut memory = kept.map_or_else(|| Self::zeroed(size), Ok)?;
        (memory.cached, memory.size) = (memory.size, size);
        memory.bytes = NonNull::slice_from_raw_parts(memory.bytes.cast(), size);
        Ok(memory)
    }

    fn new(bytes: NonNull<[u8]>, backing: Backing) -> Self {
        Self { size: bytes.len(), regions: Vec::new(), bytes, backing, cached: 0 }
    }

    pub fn empty() -> Self {
        let start = NonNull::without_provenance(const { NonZero::new(CACHE_LINE).unwrap() });
        Self::new(NonNull::slice_from_raw_parts(start, 0), Backing::Empty)
    }

    /// Zeros that the system may not page out. What `announce` gives is kept for as long as they.
    pub fn locked<T: Any + Send + Sync>(
        size: usize,
        announce: impl FnOnce(*const [u8]) -> T,
    ) -> Result<Self> {
        let locked = MmapMut::map_anon(size.max(1)).and_then(|map| map.lock().map(|()| map));
        let mut map = locked.map_err(|reason| {
            error!(Memory, "cannot pin {size} bytes: {reason}; raise the limit (ulimit -l)")
        })?;
        let bytes = NonNull::from(&mut map[..size]);
        Ok(Self::new(bytes, Backing::Locked(Box::new(announce(bytes.as_ptr())), map)))
    }

    /// A file's bytes where they lie, for a caller who has asked for a mapping.
    pub fn of_file(mapping: Arc<Mapping>, range: Range<usize>) -> Self {
        let start = range.start;
        Self::new(NonNull::from(&mapping[range]), Backing::File(mapping, start))
    }

    /// # Safety
    /// As for [`Buffer::borrowed`](crate::Buffer::borrowed).
    pub unsafe fn borrowed(
        bytes: NonNull<[u8]>,
        writable: bool,
        keeper: Box<dyn Any + Send + Sync>,
    ) -> Self {
        Self::new(bytes, Backing::Caller { keeper, writable })
    }

    pub fn is_borrowed(&self) -> bool {
        matches!(self.backing, Backing::Caller { .. })
    }

    /// Drops its plain bytes, and takes those of `other`.
    pub(super) fn replace_plain(&mut self, mut other: Self) {
        (other.size, other.regions) = (self.size, std::mem::take(&mut self.regions));
        *self = other;
    }

    /// Gives the system back the pages within `unused`, of which only the last `new` bytes have not
    /// been offered before. Their contents are unspecified afterwards.
    pub(super) fn release(&mut self, unused: Range<usize>, new: usize) {
        // A page across the start of the new bytes was not whole the last time.
        let range = unused.start.max((unused.end - new).saturating_sub(HUGE_PAGE))..unused.end;
        match &self.backing {
            Backing::File(mapping, start) => {
                mapping.release(start + range.start..start + range.end)
            }
            Backing::Mapped(map) => {
                // The system would fill the gaps again to make huge pages.
                refuse_huge_pages(map);
                // SAFETY: the backing keeps the bytes alive, and `&mut self` keeps others away.
                give_back_pages(&mut unsafe { self.bytes.as_mut() }[range]);
            }
            _ => {}
        }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the backing keeps the bytes alive.
        unsafe { self.bytes.as_ref() }
    }

    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        // SAFETY: the backing keeps the bytes alive, and `&mut self` keeps others away.
        self.pointer_mut().map(|mut bytes| unsafe { bytes.as_mut() })
    }

    /// Unlike a slice, this stays valid while other parts of the bytes are written.
    pub fn pointer(&self) -> NonNull<[u8]> {
        self.bytes
    }

    pub fn pointer_mut(&mut self) -> Result<NonNull<[u8]>> {
        match self.backing {
            Backing::File(..) | Backing::Caller { writable: false, .. } => Err(read_only()),
            _ => Ok(self.bytes),
        }
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        if let Backing::File(mapping, start) = &self.backing {
            // The file's other tensors may keep its mapping alive.
            mapping.release(*start..start + self.bytes.len());
        } else if self.cached > 0
            && let Some(mut cache) = cache(self.cached)
        {
            let bytes = NonNull::slice_from_raw_parts(self.bytes.cast(), self.cached);
            cache.keep(Self::new(bytes, std::mem::take(&mut self.backing)), self.cached);
            while cache.excess().is_some() {}
        }
    }
}

/// The host's caching allocator for blocks of `size`. No one waits for it, so neither a fork nor a
/// collector can hang.
fn cache(size: usize) -> Option<SharedGuard<'static, CachingAllocator<HostMemory>>> {
    static CACHES: OnceBox<[Shared<CachingAllocator<HostMemory>>; 2]> = OnceBox::new();
    let caches = CACHES.get_or_init(|| Box::new(KEPT.map(CachingAllocator::new).map(Shared::new)));
    caches[usize::from(size >= MAP_FROM)].try_lock().ok()?
}

pub fn read_only() -> crate::Error {
    error!(Argument, "its memory is read-only; copy the values to a weight that is not")
}

fn heap(size: usize) -> Option<HostMemory> {
    let mut heap: Vec<u8> = bytemuck::allocation::try_zeroed_vec(size + CACHE_LINE).ok()?;
    let start = heap.as_ptr().align_offset(CACHE_LINE);
    Some(HostMemory::new(NonNull::from(&mut heap[start..][..size]), Backing::Heap(heap)))
}

fn map(size: usize) -> Option<HostMemory> {
    let huge = size >= HUGE_PAGE;
    let mut map = MmapMut::map_anon(size.checked_add(usize::from(huge) * HUGE_PAGE)?).ok()?;
    let start = if huge { map.as_ptr().align_offset(HUGE_PAGE) } else { 0 };
    // Huge pages spare a streamed weight its TLB misses. The padding must not get any.
    if huge {
        refuse_huge_pages(&map);
    }
    prefer_huge_pages(&mut map[start..][..size]);
    Some(HostMemory::new(NonNull::from(&mut map[start..][..size]), Backing::Mapped(map)))
}

fn refuse_huge_pages(_map: &MmapMut) {
    #[cfg(target_os = "linux")]
    let _ = _map.advise(memmap2::Advice::NoHugePage);
}
