//! Host bytes: from the heap, mapped, locked in place, a mapped file's, or the caller's.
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
use crate::error::{Result, error};
use crate::process::{
    HUGE_PAGE, Shared, SharedGuard, give_back_pages, has_room_for, prefer_huge_pages,
};

const CACHE_LINE: usize = 64;

/// From this size memory is mapped: it costs nothing until touched, and all of it goes back to
/// the system when dropped.
const MAP_FROM: usize = 256 << 10;

/// A garbage collector frees results by the hundred, and their sizes vary with a text's length.
const KEPT: Limits = Limits { bytes: 64 << 20, blocks: 256, age: 256, waste_divisor: 1 };

pub struct Pages {
    bytes: NonNull<[u8]>,
    owner: Owner,
}

#[expect(dead_code, reason = "some fields are only kept alive")]
#[derive(Default)]
enum Owner {
    #[default]
    Nobody,
    Heap(Vec<u8>),
    Mapped(MmapMut),
    /// With the bytes that it can hold. It goes back to the caching allocator.
    Cached(MmapMut, usize),
    /// What is told of the bytes goes before they do.
    Locked(Box<dyn Any + Send + Sync>, MmapMut),
    /// With where the bytes start in it. They are read-only.
    File(Arc<Mapping>, usize),
    Caller {
        keeper: Box<dyn Any + Send + Sync>,
        writable: bool,
    },
}

// SAFETY: the bytes belong to `owner`, or were lent for use from any thread.
unsafe impl Send for Pages {}
// SAFETY: writing needs `&mut self`, or the pointer, whose user answers for it.
unsafe impl Sync for Pages {}

impl Pages {
    /// Zeros that start on a cache line.
    pub fn zeroed(size: usize) -> Result<Self> {
        let allocate = if size < MAP_FROM { heap } else { map };
        let attempt = || has_room_for(size).then_some(size).and_then(allocate);
        let pages = attempt().or_else(|| {
            let mut cache = cache()?;
            while cache.oldest().is_some() {}
            attempt()
        });
        pages.ok_or_else(|| error!(Memory, "out of memory: cannot allocate {size} bytes"))
    }

    /// Unspecified bytes on a cache line, for a result: others of its size will soon be needed.
    /// Small ones are left to `malloc`, which has a cache of its own.
    pub fn cached(size: usize) -> Result<Self> {
        if size < MAP_FROM {
            return Self::zeroed(size);
        }
        let mut pages = match cache().and_then(|mut cache| cache.take(size)) {
            Some(pages) => pages,
            None => Self::zeroed(size)?,
        };
        let Owner::Mapped(map) = std::mem::take(&mut pages.owner) else {
            unreachable!("it is large")
        };
        let bytes = NonNull::slice_from_raw_parts(pages.bytes.cast(), size);
        Ok(Self { bytes, owner: Owner::Cached(map, pages.bytes.len()) })
    }

    pub fn empty() -> Self {
        let start = NonNull::without_provenance(const { NonZero::new(CACHE_LINE).unwrap() });
        Self { bytes: NonNull::slice_from_raw_parts(start, 0), owner: Owner::Nobody }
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
        Ok(Self { bytes, owner: Owner::Locked(Box::new(announce(bytes.as_ptr())), map) })
    }

    /// A file's bytes where they lie, for a caller who has asked for a mapping.
    pub fn of_file(mapping: Arc<Mapping>, range: Range<usize>) -> Self {
        let start = range.start;
        Self { bytes: NonNull::from(&mapping[range]), owner: Owner::File(mapping, start) }
    }

    /// # Safety
    /// As for [`Buffer::borrowed`](crate::Buffer::borrowed).
    pub unsafe fn borrowed(
        bytes: NonNull<[u8]>,
        writable: bool,
        keeper: Box<dyn Any + Send + Sync>,
    ) -> Self {
        Self { bytes, owner: Owner::Caller { keeper, writable } }
    }

    pub fn is_borrowed(&self) -> bool {
        matches!(self.owner, Owner::Caller { .. })
    }

    /// Gives the system back the pages within `unused`, of which only the last `new` bytes have not
    /// been offered before. Their contents are unspecified afterwards.
    pub fn release(&mut self, unused: Range<usize>, new: usize) {
        // A page across the start of the new bytes was not whole the last time.
        let range = unused.start.max((unused.end - new).saturating_sub(HUGE_PAGE))..unused.end;
        match &self.owner {
            Owner::File(mapping, start) => mapping.release(start + range.start..start + range.end),
            Owner::Mapped(map) | Owner::Cached(map, _) => {
                // The system would fill the gaps again to make huge pages.
                refuse_huge_pages(map);
                // SAFETY: the owner keeps the bytes alive, and `&mut self` keeps others away.
                give_back_pages(&mut unsafe { self.bytes.as_mut() }[range]);
            }
            _ => {}
        }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the owner keeps the bytes alive.
        unsafe { self.bytes.as_ref() }
    }

    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        // SAFETY: the owner keeps the bytes alive, and `&mut self` keeps others away.
        self.pointer_mut().map(|bytes| unsafe { &mut *bytes })
    }

    /// Unlike a slice, this stays valid while other parts of the bytes are written.
    pub fn pointer(&self) -> *const [u8] {
        self.bytes.as_ptr()
    }

    pub fn pointer_mut(&mut self) -> Result<*mut [u8]> {
        match self.owner {
            Owner::File(..) | Owner::Caller { writable: false, .. } => Err(read_only()),
            _ => Ok(self.bytes.as_ptr()),
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        match std::mem::take(&mut self.owner) {
            // The file's other tensors may keep its mapping alive.
            Owner::File(mapping, start) => mapping.release(start..start + self.bytes.len()),
            Owner::Cached(map, size) => {
                let Some(mut cache) = cache() else { return };
                let bytes = NonNull::slice_from_raw_parts(self.bytes.cast(), size);
                cache.keep(Self { bytes, owner: Owner::Mapped(map) }, size);
                while cache.excess().is_some() {}
            }
            _ => {}
        }
    }
}

/// The host's caching allocator. No one waits for it, so neither a fork nor a collector can hang.
fn cache() -> Option<SharedGuard<'static, CachingAllocator<Pages>>> {
    static CACHE: OnceBox<Shared<CachingAllocator<Pages>>> = OnceBox::new();
    CACHE.get_or_init(|| Box::new(Shared::new(CachingAllocator::new(KEPT)))).try_lock().ok()?
}

pub fn read_only() -> crate::Error {
    error!(Argument, "its memory is read-only; copy the values to a weight that is not")
}

fn heap(size: usize) -> Option<Pages> {
    let mut heap: Vec<u8> = bytemuck::allocation::try_zeroed_vec(size + CACHE_LINE).ok()?;
    let start = heap.as_ptr().align_offset(CACHE_LINE);
    Some(Pages { bytes: NonNull::from(&mut heap[start..][..size]), owner: Owner::Heap(heap) })
}

fn map(size: usize) -> Option<Pages> {
    let huge = size >= HUGE_PAGE;
    let mut map = MmapMut::map_anon(size.checked_add(usize::from(huge) * HUGE_PAGE)?).ok()?;
    let start = if huge { map.as_ptr().align_offset(HUGE_PAGE) } else { 0 };
    // Huge pages spare a streamed weight its TLB misses. The padding must not get any.
    if huge {
        refuse_huge_pages(&map);
    }
    prefer_huge_pages(&mut map[start..][..size]);
    Some(Pages { bytes: NonNull::from(&mut map[start..][..size]), owner: Owner::Mapped(map) })
}

fn refuse_huge_pages(_map: &MmapMut) {
    #[cfg(target_os = "linux")]
    let _ = _map.advise(memmap2::Advice::NoHugePage);
}
