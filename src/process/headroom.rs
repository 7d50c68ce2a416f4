//! Staying clear of a cap on the address space.
//!
//! A small allocation that fails aborts, in Rust and in the C library alike. So whatever can be
//! refused is refused a little early, which leaves room for those, and for the error's message.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::fs::File;
use std::io::Read;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::arena;

/// `malloc` may need a megabyte to grow at all.
const HEADROOM: usize = 4 << 20;
/// What a thread may take before it looks again.
const ALLOWANCE: usize = 256 << 10;
/// The same near the cap, where each small allocation may take a whole page.
const SHORT_ALLOWANCE: usize = 8 << 10;
/// Each request also stands for the small allocations that come with it.
const LEAST: usize = 512;

thread_local!(static LEFT: Cell<usize> = const { Cell::new(0) });

/// The bytes of all live [`Reservation`](super::Reservation)s.
pub(super) static RESERVED: AtomicUsize = AtomicUsize::new(0);

/// Whether `bytes` may be allocated in one piece. Most calls only count them.
#[inline]
pub fn has_room_for(bytes: usize) -> bool {
    let left = LEFT.get().checked_sub(bytes.max(LEAST)).or_else(|| allowance_after(bytes));
    LEFT.set(left.unwrap_or(0));
    left.is_some()
}

#[cold]
fn allowance_after(bytes: usize) -> Option<usize> {
    room_after(bytes).map(|room| if room < arena::NEW_HEAP { SHORT_ALLOWANCE } else { ALLOWANCE })
}

/// Whether a thread with this `stack` may start. If a heap fits, the thread takes one unasked, and
/// that must not come out of the headroom or a reservation.
pub fn has_room_for_thread(stack: usize) -> bool {
    let kept = HEADROOM + RESERVED.load(Ordering::Relaxed);
    room_after(stack).is_some_and(|room| room >= arena::HEAP || room + kept + stack < arena::HEAP)
}

/// Whether `bytes` that are already [`RESERVED`] may be allocated in pieces, however small.
pub(super) fn has_room_in_pieces(bytes: usize) -> bool {
    room_after(0).is_some_and(|room| {
        room >= arena::NEW_HEAP || room / arena::MOST_WASTE >= bytes || arena::can_hold(bytes)
    })
}

/// What the cap leaves beside `bytes`, the headroom and all that is reserved, if those fit.
fn room_after(bytes: usize) -> Option<usize> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limit` is valid to write.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) };
    if limit.rlim_cur == libc::RLIM_INFINITY {
        return Some(usize::MAX);
    }
    let wanted = bytes.saturating_add(HEADROOM).saturating_add(RESERVED.load(Ordering::Relaxed));
    match mapped_bytes() {
        Some(mapped) => (limit.rlim_cur as usize).checked_sub(mapped.saturating_add(wanted)),
        None => can_map(wanted).then_some(0),
    }
}

/// The address space in use, where the system tells. It allocates nothing.
fn mapped_bytes() -> Option<usize> {
    let mut line = [0; 32];
    let len = File::open("/proc/self/statm").ok()?.read(&mut line).ok()?;
    let pages: usize = str::from_utf8(&line[..len]).ok()?.split(' ').next()?.parse().ok()?;
    // SAFETY: `sysconf` takes no pointer.
    pages.checked_mul(unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize)
}

/// The second choice, since for a moment it takes room that other threads count on.
fn can_map(len: usize) -> bool {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
    // SAFETY: the mapping is new, and nothing uses it before it is unmapped.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), len, libc::PROT_NONE, flags, -1, 0);
        start != libc::MAP_FAILED && libc::munmap(start, len) == 0
    }
}
