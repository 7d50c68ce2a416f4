//! Fits the sizes of blocks, and prefetching, to the caches of the CPU at hand. No result depends on them.

use std::num::NonZero;

use once_cell::race::{OnceBool, OnceNonZeroUsize};

/// The second-level cache, in KiB, that sizes are written for. Larger blocks gain nothing in a larger one.
const USUAL: usize = 512;

/// `size`, or less in proportion if a core's second-level cache is small.
pub fn fitted(size: usize) -> usize {
    static FOUND: OnceNonZeroUsize = OnceNonZeroUsize::new();
    let find = || NonZero::new(second_level().clamp(USUAL / 4, USUAL)).expect("it is clamped");
    size * FOUND.get_or_init(find).get() / USUAL
}

/// Whether weights that are read once gain from a prefetch into the first-level cache, as on Zen 5. Zen 4 then loses a
/// quarter of its bandwidth, since that cache has few misses under way at once.
#[inline]
pub fn prefers_near_prefetch() -> bool {
    static FOUND: OnceBool = OnceBool::new();
    FOUND.get_or_init(is_zen_5_or_later)
}

#[cfg(target_arch = "x86_64")]
fn is_zen_5_or_later() -> bool {
    use std::arch::x86_64::__cpuid;

    let (is_amd, signature) = (__cpuid(0).ebx.to_le_bytes() == *b"Auth", __cpuid(1).eax);
    is_amd && (signature >> 8 & 0xf) + (signature >> 20 & 0xff) >= 0x1a
}

#[cfg(not(target_arch = "x86_64"))]
fn is_zen_5_or_later() -> bool {
    false
}

#[cfg(target_arch = "x86_64")]
fn second_level() -> usize {
    // A virtual machine may report none.
    Some(std::arch::x86_64::__cpuid(0x8000_0006).ecx as usize >> 16)
        .filter(|&size| size > 0)
        .unwrap_or(USUAL)
}

/// Apple's and Arm's server cores have at least that, and no instruction tells a program.
#[cfg(not(target_arch = "x86_64"))]
fn second_level() -> usize {
    USUAL
}
