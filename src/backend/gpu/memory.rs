//! A device's memory.
#![allow(unsafe_code)]

use std::any::Any;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use super::driver::{Driver, Gpu, lock};
use crate::backend::memory::{Allocator, CachingAllocator, Limits, Memory};
use crate::error::{ErrorKind, Result};

/// A write of up to this many bytes is remembered on the host.
const REMEMBERED: usize = 16 << 10;

/// A garbage collector keeps small results by the thousand. So once this many of one size are in
/// use, several times as many are allocated at once, up to a number of blocks and of bytes.
const MANY: usize = 8;
const BATCH_BLOCKS: usize = 1024;
const BATCH_BYTES: usize = 8 << 20;
/// The most bytes that count as small.
const SMALL: usize = 256 << 10;
const ALIGNMENT: usize = 256;

/// An allocation of the driver's, or part of one.
pub struct Block {
    address: u64,
    size: usize,
    /// The address of the whole, which the last of its parts frees.
    batch: Option<Arc<u64>>,
}

/// For a device with this much memory.
pub fn caching_allocator(total: usize) -> CachingAllocator<Block> {
    CachingAllocator::new(Limits {
        bytes: total / 16,
        blocks: 4096,
        searched: 4096,
        age: u64::MAX,
        waste_divisor: 8,
    })
}

pub struct DeviceMemory<D: Driver> {
    gpu: &'static Gpu<D>,
    block: Block,
    size: usize,
    /// The last write, if it was small and still holds, and its offset. Indices are checked on the
    /// host before a run, and this spares them the way back.
    last_write: (usize, Vec<u8>),
}

impl<D: Driver> DeviceMemory<D> {
    /// Its contents are unspecified.
    pub fn new(gpu: &'static Gpu<D>, size: usize) -> Result<Self> {
        let block = gpu.driver.enter(|| {
            allocate(gpu, size.max(1)).inspect(|block| _ = count_in_use(gpu, block.size, 1))
        })?;
        Ok(Self { gpu, block, size, last_write: Default::default() })
    }

    /// For reading.
    pub fn address(&self) -> u64 {
        self.block.address
    }

    pub fn address_mut(&mut self) -> u64 {
        self.last_write.1.clear();
        self.block.address
    }

    pub fn is_on(&self, gpu: &Gpu<D>) -> bool {
        ptr::eq(self.gpu, gpu)
    }

    fn at(&self, offset: usize, size: usize) -> u64 {
        assert!(offset <= self.size && size <= self.size - offset);
        self.block.address + offset as u64
    }

    /// Calls the driver, unless there are no bytes to work on.
    fn work_on(&self, size: usize, work: impl FnOnce(&D) -> Result<()>) -> Result<()> {
        let driver = &self.gpu.driver;
        if size == 0 { Ok(()) } else { driver.enter(|| work(driver)) }
    }
}

impl<D: Driver> Memory for DeviceMemory<D> {
    fn size(&self) -> usize {
        self.size
    }

    fn set(&mut self, offset: usize, data: &[u8]) -> Result<()> {
        self.address_mut();
        let (to, size) = (self.at(offset, data.len()), data.len());
        // SAFETY: the range is this memory's.
        self.work_on(size, |driver| unsafe { driver.upload(to, data) })?;
        if size <= REMEMBERED {
            self.last_write.0 = offset;
            self.last_write.1.extend_from_slice(data);
        }
        Ok(())
    }

    fn get(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        let (from, size) = (self.at(offset, data.len()), data.len());
        let (start, written) = &self.last_write;
        if let Some(known) = offset.checked_sub(*start).and_then(|at| written.get(at..at + size)) {
            data.copy_from_slice(known);
            return Ok(());
        }
        // SAFETY: the range is this memory's.
        self.work_on(size, |driver| unsafe { driver.download(from, data) })
    }

    fn zero(&mut self, size: usize) -> Result<()> {
        self.address_mut();
        let to = self.at(0, size);
        // SAFETY: the range is this memory's.
        self.work_on(size, |driver| unsafe { driver.zero(to, size) })
    }

    fn copy_directly(&mut self, source: &dyn Memory, range: Range<usize>) -> Result<bool> {
        let Some(source) = (source as &dyn Any).downcast_ref::<Self>() else { return Ok(false) };
        self.address_mut();
        let (size, mut is_done) = (range.len(), true);
        let (to, from) = (self.at(0, size), (&source.gpu.driver, source.at(range.start, size)));
        // SAFETY: each range is its memory's.
        let copy = |driver: &D| unsafe { driver.copy(to, from, size) }.map(|done| is_done = done);
        self.work_on(size, copy).map(|()| is_done)
    }
}

impl<D: Driver> Drop for DeviceMemory<D> {
    fn drop(&mut self) {
        // Every use of the memory has been waited for.
        let _ = self.gpu.driver.enter(|| {
            let block = Block { batch: self.block.batch.take(), ..self.block };
            count_in_use(self.gpu, block.size, -1);
            lock(&self.gpu.freed).keep(block, self.block.size);
            release(self.gpu, CachingAllocator::excess);
            Ok(())
        });
    }
}

fn allocate<D: Driver>(gpu: &Gpu<D>, size: usize) -> Result<Block> {
    if let Some(block) = lock(&gpu.freed).take(size) {
        return Ok(block);
    }
    if let Some(block) = allocate_batch(gpu, size) {
        return Ok(block);
    }
    let address = match gpu.driver.allocate(size) {
        Err(error)
            if error.kind() == ErrorKind::Memory && release(gpu, CachingAllocator::oldest) =>
        {
            gpu.driver.allocate(size)
        }
        first => first,
    };
    Ok(Block { address: address?, size, batch: None })
}

/// One block of a new batch, if many of its size are in use. The others are kept as though freed.
fn allocate_batch<D: Driver>(gpu: &Gpu<D>, size: usize) -> Option<Block> {
    let in_use = Some(count_in_use(gpu, size, 0)).filter(|&count| count >= MANY)?;
    let stride = size.next_multiple_of(ALIGNMENT);
    let count = ((MANY - 1) * in_use).min(BATCH_BLOCKS).min(BATCH_BYTES / stride);
    let whole = Arc::new(gpu.driver.allocate(count * stride).ok()?);
    let block =
        |at| Block { address: *whole + (at * stride) as u64, size, batch: Some(whole.clone()) };
    let (first, mut freed) = (block(0), lock(&gpu.freed));
    (1..count).for_each(|at| freed.keep(block(at), size));
    Some(first)
}

/// How many blocks of `size` are in use after a `change`. Only those that may be batched count.
fn count_in_use<D: Driver>(gpu: &Gpu<D>, size: usize, change: isize) -> usize {
    if size > SMALL || !D::SHARES_ALLOCATIONS {
        return 0;
    }
    let mut counts = lock(&gpu.in_use);
    let count = counts.remove(&size).unwrap_or(0).saturating_add_signed(change);
    counts.extend((count > 0).then_some((size, count)));
    count
}

/// Drops each block that `next` picks, and says whether the driver got anything back.
fn release<D: Driver>(
    gpu: &Gpu<D>,
    next: fn(&mut CachingAllocator<Block>) -> Option<Block>,
) -> bool {
    let excess = std::iter::from_fn(|| next(&mut lock(&gpu.freed)));
    let wholes =
        excess.filter_map(|block| block.batch.map_or(Some(block.address), Arc::into_inner));
    // SAFETY: nothing else has any part of it.
    wholes.inspect(|&address| unsafe { gpu.driver.free(address) }).count() > 0
}

impl<D: Driver> Allocator for &'static Gpu<D> {
    fn allocate(&self, size: usize) -> Result<Box<dyn Memory>> {
        let mut memory = self.allocate_unwritten(size)?;
        memory.zero(size).map(|()| memory)
    }

    fn allocate_unwritten(&self, size: usize) -> Result<Box<dyn Memory>> {
        Ok(Box::new(DeviceMemory::new(*self, size)?))
    }

    fn free_and_total(&self) -> (u64, u64) {
        let counted = self.driver.enter(|| {
            let (free, total) = self.driver.free_and_total()?;
            Ok(((free + lock(&self.freed).bytes()) as u64, total as u64))
        });
        counted.unwrap_or_default()
    }
}
