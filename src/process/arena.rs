//! glibc's malloc arenas.
//!
//! Every thread but the first allocates from heaps of 64 MiB. If a cap on the address space leaves
//! no room for one, each of its allocations maps a page of its own, however small it is.
#![allow(unsafe_code)]

/// The address space that a heap holds.
pub(super) const HEAP: usize = 64 << 20;
/// The address space in which a heap is sure to be made: twice its size, so that it can be aligned.
pub(super) const NEW_HEAP: usize = 2 * HEAP;
/// A page of 4 KiB over the least allocation, of 32 bytes.
pub(super) const MOST_WASTE: usize = 128;

/// Whether this thread's small allocations come from a heap.
pub fn thread_has_arena() -> bool {
    can_hold(1)
}

/// Whether this thread's heaps can grow by `bytes`. It takes them, and gives them back.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub(super) fn can_hold(bytes: usize) -> bool {
    /// Too small to be mapped for its size, and far from a whole number of pages.
    const BLOCK: usize = 66 << 10;

    let (mut blocks, count) = (Vec::new(), bytes.div_ceil(BLOCK));
    if blocks.try_reserve_exact(count).is_err() {
        return false;
    }
    // SAFETY: each block is only measured, and is freed once. A null one measures 0.
    unsafe {
        let in_heaps = (0..count).all(|_| {
            let block = libc::malloc(BLOCK);
            blocks.push(block);
            (BLOCK..BLOCK + 1024).contains(&libc::malloc_usable_size(block))
        });
        blocks.into_iter().rev().for_each(|block| libc::free(block));
        in_heaps
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(super) fn can_hold(_: usize) -> bool {
    true
}
