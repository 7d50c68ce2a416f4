//! Host bytes: from the heap, mapped, locked in place, a mapped file's, or the caller's.
#![allow(unsafe_code)]

use std::any::Any;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::MmapMut;

use super::Mapping;
use crate::error::{Result, error};
use crate::process::{HUGE_PAGE, has_room_for, prefer_huge_pages};

const CACHE_LINE: usize = 64;

/// From this size memory is mapped: it costs nothing until touched, and all of it goes back to
/// the system when dropped.
pub const MAP_FROM: usize = 256 << 10;

pub struct Pages {
    bytes: NonNull<[u8]>,
    owner: Owner,
}

#[expect(dead_code, reason = "some fields are only kept alive")]
enum Owner {
    Heap(Vec<u8>),
    Mapped(MmapMut),
    /// What is told of the bytes goes before they do.
    Locked(Box<dyn Any + Send + Sync>, MmapMut),
    /// With where the bytes start in it. They are read-only, but move out to be packed.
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
        let pages = has_room_for(size).then_some(size).and_then(allocate);
        pages.ok_or_else(|| error!(Memory, "out of memory: cannot allocate {size} bytes"))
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

    pub fn is_in_file(&self) -> bool {
        matches!(self.owner, Owner::File(..))
    }

    /// Moves to new memory, into which `store` puts each piece, given its offset. A file's pages do
    /// not stay resident beside it.
    pub fn relocate(&mut self, store: impl Fn(&mut [u8], usize, &[u8])) -> Result<()> {
        let mut new = Self::zeroed(self.bytes.len())?;
        let bytes = new.bytes_mut()?;
        for start in (0..bytes.len()).step_by(HUGE_PAGE) {
            let piece = start..bytes.len().min(start + HUGE_PAGE);
            store(bytes, start, &self.bytes()[piece.clone()]);
            self.release(piece);
        }
        *self = new;
        Ok(())
    }

    /// Gives the pages of a file back to the system. A later read brings them in again.
    fn release(&self, range: Range<usize>) {
        if let Owner::File(mapping, start) = &self.owner {
            mapping.release(start + range.start..start + range.end);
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
    /// The file's other tensors may keep its mapping alive.
    fn drop(&mut self) {
        self.release(0..self.bytes.len());
    }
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
    #[cfg(target_os = "linux")]
    if huge {
        let _ = map.advise(memmap2::Advice::NoHugePage);
    }
    prefer_huge_pages(&mut map[start..][..size]);
    Some(Pages { bytes: NonNull::from(&mut map[start..][..size]), owner: Owner::Mapped(map) })
}
