//! The host's memory: how much this process may have, and in which pages.
#![allow(unsafe_code)]

use std::fs;

pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// Asks for the whole huge pages within `memory`, so that resident memory is not rounded up. It is
/// advice, and a refusal does no harm.
pub(crate) fn prefer_huge_pages<T>(memory: &mut [T]) {
    let (start, size) = (memory.as_mut_ptr().cast::<u8>(), size_of_val(memory));
    let skipped = start.align_offset(HUGE_PAGE);
    let whole = size.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if whole > 0 {
        #[cfg(target_os = "linux")]
        // SAFETY: the range lies within `memory`, and this advice changes no byte.
        unsafe {
            libc::madvise(start.add(skipped).cast(), whole, libc::MADV_HUGEPAGE);
        }
    }
}

/// Lets the system take the whole pages within `memory`, whose bytes are unspecified until they are
/// written again.
pub(crate) fn give_back_pages(memory: &mut [u8]) {
    #[cfg(target_os = "linux")]
    const ADVICE: libc::c_int = libc::MADV_DONTNEED;
    #[cfg(not(target_os = "linux"))]
    const ADVICE: libc::c_int = libc::MADV_FREE;
    // SAFETY: `sysconf` takes no pointer.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let skipped = memory.as_ptr().align_offset(page);
    let whole = memory.len().saturating_sub(skipped) / page * page;
    if whole > 0 {
        // SAFETY: the range lies within `memory`, and any bytes are valid there.
        unsafe { libc::madvise(memory.as_mut_ptr().add(skipped).cast(), whole, ADVICE) };
    }
}

/// The bytes that are free and the bytes that there are, within the container's limit if any.
/// Where the system does not say what is free, all of it counts.
pub(crate) fn free_and_total_memory() -> (u64, u64) {
    // SAFETY: `sysconf` takes no pointer.
    let setting = |name| u64::try_from(unsafe { libc::sysconf(name) }).unwrap_or(0);
    let total = setting(libc::_SC_PHYS_PAGES) * setting(libc::_SC_PAGESIZE);
    let free = number("/proc/meminfo", "MemAvailable:").map_or(total, |kib| kib << 10);
    match number("/sys/fs/cgroup/memory.max", "").filter(|&limit| limit < total) {
        Some(limit) => {
            let used = number("/sys/fs/cgroup/memory.stat", "anon ").unwrap_or(0);
            (free.min(limit.saturating_sub(used)), limit)
        }
        None => (free.min(total), total),
    }
}

/// The number after `label`, on the first line of the file that starts with that.
fn number(path: &str, label: &str) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}
