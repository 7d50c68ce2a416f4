//! The native parts of the benchmark, called from Python like every other contender.

mod dispatch;
mod peak;
mod rten;

// Tannin's pool is private, so it is compiled in here, with the modules that it needs.
#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../../../src/error.rs"]
mod error;
#[allow(dead_code, unused_imports)]
#[path = "../../../src/backend/cpu/pool/mod.rs"]
mod pool;
#[allow(dead_code, unused_imports)]
#[path = "../../../src/process/mod.rs"]
mod process;

/// What the pool's lookahead asks of the kernels. Nothing here names weights to prefetch.
mod kernels {
    pub fn fitted(size: usize) -> usize {
        size
    }

    pub fn prefetch(_: *const f32) {}
}
