//! What a run has to itself while it lasts.

use super::driver::{Driver, Gpu, Stream, lock};
use super::memory::DeviceMemory;
use crate::backend::Memory;
use crate::error::Result;

/// Scratch beyond this goes back to the device's freed memory after each run.
const MOST_KEPT: usize = 256 << 20;

/// The bytes of a fault record: two 64-bit words for kernels that fail, and two for the driver.
pub const FAULT_BYTES: usize = 32;
/// The 32-bit words after it, in which the blocks of a kernel count themselves. It leaves them zeros.
pub const COUNTERS: usize = 256;

/// A stream, and what the work on it needs. None is destroyed: a cuBLAS handle is slow to make, and
/// destroying one would spoil any capture that another thread has begun.
pub struct Queue<D: Driver> {
    gpu: &'static Gpu<D>,
    pub stream: D::Stream,
    /// The kernels' words of it are zeros between runs.
    fault: DeviceMemory<D>,
    /// What steps need besides their operands and results.
    scratch: Option<DeviceMemory<D>>,
}

/// Which launch failed, counted from 0, where, and with which bits.
pub struct Fault {
    pub launch: usize,
    pub position: usize,
    pub value: u32,
}

/// All of these are for inside [`Driver::enter`].
impl<D: Driver> Queue<D> {
    /// An idle queue. Recordings belong to a queue, so it is the one with the `usual`
    /// [fault address](Self::fault_address) if that can be had.
    pub fn take(gpu: &'static Gpu<D>, usual: u64) -> Result<Self> {
        let mut idle = lock(&gpu.idle_queues);
        let at = idle.iter().position(|queue| queue.fault_address() == usual);
        let found = at.map(|at| idle.remove(at)).or_else(|| idle.pop());
        drop(idle);
        found.map_or_else(|| Self::new(gpu), Ok)
    }

    /// Its work must have [finished](Self::finish).
    pub fn give_back(mut self) {
        self.scratch.take_if(|scratch| scratch.size() > MOST_KEPT);
        lock(&self.gpu.idle_queues).push(self);
    }

    fn new(gpu: &'static Gpu<D>) -> Result<Self> {
        let mut fault = DeviceMemory::new(gpu, FAULT_BYTES + 4 * COUNTERS)?;
        fault.zero(fault.size())?;
        Ok(Self { gpu, stream: D::stream(gpu)?, fault, scratch: None })
    }

    pub fn fault_address(&self) -> u64 {
        self.fault.address()
    }

    /// The address of at least `size` bytes.
    pub fn scratch(&mut self, size: usize) -> Result<u64> {
        self.scratch.take_if(|scratch| scratch.size() < size);
        if self.scratch.is_none() && size > 0 {
            self.scratch = Some(DeviceMemory::new(self.gpu, size)?);
        }
        Ok(self.scratch.as_ref().map_or(0, DeviceMemory::address))
    }

    /// Waits for all that was launched. If a kernel `may_fail`, it also finds out whether one did.
    pub fn finish(&mut self, may_fail: bool) -> Result<Option<Fault>> {
        let words = self.stream.finish(self.fault.address(), may_fail)?;
        let Some(launch) = (words[0] as usize).checked_sub(1) else { return Ok(None) };
        self.fault.zero(size_of_val(&words))?;
        Ok(Some(Fault { launch, position: (!words[1] >> 32) as usize, value: !words[1] as u32 }))
    }
}
