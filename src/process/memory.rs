//! How much memory the host has for this process.
#![allow(unsafe_code)]

use std::fs;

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
