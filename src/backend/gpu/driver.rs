//! What the shared layer asks of a GPU's library, and what it keeps for each device.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use once_cell::race::OnceBox;
use rustc_hash::FxHashMap;

use super::memory::{self, Block};
use super::ops::Translation;
use super::queue::Queue;
use super::script::Command;
use crate::backend::memory::{BufferType, CachingAllocator};
use crate::error::{Result, ensure};
use crate::process::fork_count;

/// One device. Its memory is named by addresses, which a driver without pointers makes up.
///
/// Every other call is made inside [`enter`](Self::enter). For those that are unsafe, each range
/// must lie in one live allocation, which no other thread is writing.
pub trait Driver: Sized + Send + Sync + 'static {
    type Stream: Stream;

    /// What the addresses and the size of a copy on a stream must be multiples of.
    const COPY_ALIGNMENT: u64;
    /// Whether several values may share one allocation, whichever of them a kernel writes.
    const SHARES_ALLOCATIONS: bool;

    /// Runs `calls` into the library, whose panics become errors. It refuses a forked child.
    fn enter<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T>;

    /// The address of `size` bytes, which is a multiple of 256.
    fn allocate(&self, size: usize) -> Result<u64>;
    unsafe fn free(&self, address: u64);
    fn free_and_total(&self) -> Result<(usize, usize)>;

    /// Whatever is started after one of these four has returned sees its effect. For a stream
    /// that takes [`finish_uploads`](Self::finish_uploads) too.
    unsafe fn upload(&self, to: u64, data: &[u8]) -> Result<()>;
    unsafe fn download(&self, from: u64, data: &mut [u8]) -> Result<()>;
    unsafe fn zero(&self, to: u64, size: usize) -> Result<()>;
    /// False, if the bytes must go through the host.
    unsafe fn copy(&self, to: u64, from: (&Self, u64), size: usize) -> Result<bool>;

    /// Waits for the uploads that have returned early, if this driver has such.
    fn finish_uploads(&self) -> Result<()> {
        Ok(())
    }

    fn stream(gpu: &'static Gpu<Self>) -> Result<Self::Stream>;

    /// Compiles the kernels of `commands`, unless an earlier plan has needed them.
    fn load(&self, commands: &[Command]) -> Result<Kernels<Self>>;
}

/// Work that runs in order. The memory of an unsafe call must be valid until that has finished.
pub trait Stream: Send + Sync {
    type Kernels: Send + Sync;
    /// Launches that are bound to their addresses, and so are quick to start again.
    type Recording: Send + Sync;

    unsafe fn copy(&mut self, to: u64, from: u64, size: usize) -> Result<()>;
    unsafe fn launch(&mut self, run: &mut Run<Self::Kernels>) -> Result<()>;
    /// It starts nothing.
    fn record(&mut self, run: &mut Run<Self::Kernels>) -> Result<Self::Recording>;
    unsafe fn replay(&mut self, recording: &Self::Recording) -> Result<()>;

    /// Waits for all that was started. If a kernel `may_fail`, it gives the first two words of the
    /// `fault` record, and otherwise it may give zeros.
    fn finish(&mut self, fault: u64, may_fail: bool) -> Result<[u64; 2]>;
}

pub type Kernels<D> = <<D as Driver>::Stream as Stream>::Kernels;
pub type Recording<D> = <<D as Driver>::Stream as Stream>::Recording;

/// A compiled script, and the addresses of the run at hand.
pub struct Run<K> {
    pub translation: Translation,
    pub kernels: K,
    /// By [`Pointer::base`](super::tensor::Pointer::base).
    pub addresses: Vec<u64>,
}

/// A device, for the life of the process.
pub struct Gpu<D: Driver> {
    pub driver: D,
    pub freed: Mutex<CachingAllocator<Block>>,
    /// How many small blocks of each size are not among those.
    pub in_use: Mutex<FxHashMap<usize, usize>>,
    pub idle_queues: Mutex<Vec<Queue<D>>>,
    buffer_type: OnceBox<BufferType>,
}

impl<D: Driver> Gpu<D> {
    pub fn new(driver: D, total_bytes: usize) -> Self {
        let freed = Mutex::new(memory::caching_allocator(total_bytes));
        let (in_use, idle_queues) = Default::default();
        Self { driver, freed, in_use, idle_queues, buffer_type: OnceBox::new() }
    }

    pub fn buffer_type(&'static self) -> BufferType {
        self.buffer_type.get_or_init(|| Box::new(BufferType::device(Arc::new(self)))).clone()
    }
}

/// When a library was first touched. No GPU's survives a fork, so a child must not call it at all.
pub struct Started(OnceBox<u32>);

impl Started {
    pub const fn not_yet() -> Self {
        Self(OnceBox::new())
    }

    pub fn now(&self) {
        self.0.get_or_init(|| Box::new(fork_count()));
    }

    pub fn check_not_forked(&self, library: &str) -> Result<()> {
        ensure!(
            self.0.get().is_none_or(|forks| *forks == fork_count()),
            Backend,
            "{library} was started before this process forked, and cannot be used in the child; \
             open or list devices only after the fork"
        );
        Ok(())
    }
}

/// Not for a forked child, where its holder may be gone. None gets into [`Driver::enter`].
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
