//! A device's memory, and host memory that devices can reach directly.
#![allow(unsafe_code)]

use std::any::Any;
use std::ops::Range;
use std::ptr;

use cudarc::driver::sys::{self, CUresult, CUstream};

use super::device::{self, Gpu, lock};
use super::driver::{Status, fetch};
use crate::backend::memory::{Allocator, CachingAllocator, Limits, Memory};
use crate::error::{ErrorKind, Result};

/// `CU_STREAM_PER_THREAD`. Copies go here, where they hold up no session's stream.
const THIS_THREAD: CUstream = ptr::without_provenance_mut(2);

/// A write of up to this many bytes is remembered on the host.
const REMEMBERED: usize = 16 << 10;

/// An allocation of the driver's.
#[derive(Clone, Copy)]
pub struct Block {
    address: u64,
    size: usize,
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

pub struct DeviceMemory {
    gpu: &'static Gpu,
    block: Block,
    size: usize,
    /// The last write, if it was small and still holds, and its offset. Indices are checked on the
    /// host before a run, and this spares them the way back.
    last_write: (usize, Vec<u8>),
}

impl DeviceMemory {
    /// Its contents are unspecified.
    pub fn new(gpu: &'static Gpu, size: usize) -> Result<Self> {
        let block = gpu.enter(|| allocate(gpu, size.max(1)))?;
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

    pub fn is_on(&self, gpu: &Gpu) -> bool {
        ptr::eq(self.gpu, gpu)
    }

    fn at(&self, offset: usize, size: usize) -> u64 {
        assert!(offset <= self.size && size <= self.size - offset);
        self.block.address + offset as u64
    }

    /// Starts work on `size` bytes, and waits for it.
    fn finish(&self, doing: &str, size: usize, start: impl FnOnce() -> CUresult) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        self.gpu.enter(|| {
            start().check(doing)?;
            // SAFETY: this stream always exists.
            unsafe { sys::cuStreamSynchronize(THIS_THREAD) }.check(doing)
        })
    }

    /// Lets this device read `other`'s memory itself. Where it cannot, the driver finds a way.
    fn reach(&self, other: &Gpu) -> Result<[sys::CUcontext; 2]> {
        self.gpu.enter(|| {
            let contexts = [self.gpu.context()?, other.context()?];
            // SAFETY: the first writes its answer, and the second fails harmlessly if repeated.
            unsafe {
                let ask = |to| sys::cuDeviceCanAccessPeer(to, self.gpu.id, other.id);
                if fetch("join two devices", ask)? != 0 {
                    sys::cuCtxEnablePeerAccess(contexts[1], 0);
                }
            }
            Ok(contexts)
        })
    }
}

impl Memory for DeviceMemory {
    fn size(&self) -> usize {
        self.size
    }

    fn set(&mut self, offset: usize, data: &[u8]) -> Result<()> {
        self.address_mut();
        let (to, size) = (self.at(offset, data.len()), data.len());
        // SAFETY: both ranges are valid until the copy has finished.
        let copy =
            || unsafe { sys::cuMemcpyHtoDAsync_v2(to, data.as_ptr().cast(), size, THIS_THREAD) };
        self.finish("copy to the device", size, copy)?;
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
        let to = data.as_mut_ptr().cast();
        // SAFETY: both ranges are valid until the copy has finished.
        let copy = || unsafe { sys::cuMemcpyDtoHAsync_v2(to, from, size, THIS_THREAD) };
        self.finish("copy from the device", size, copy)
    }

    fn zero(&mut self, size: usize) -> Result<()> {
        self.address_mut();
        let to = self.at(0, size);
        // SAFETY: the range is this memory's.
        self.finish("clear memory", size, || unsafe {
            sys::cuMemsetD8Async(to, 0, size, THIS_THREAD)
        })
    }

    fn copy_directly(&mut self, source: &dyn Memory, range: Range<usize>) -> Result<bool> {
        let Some(source) = (source as &dyn Any).downcast_ref::<Self>() else { return Ok(false) };
        self.address_mut();
        let (to, from, size) =
            (self.at(0, range.len()), source.at(range.start, range.len()), range.len());
        let peers = (!source.is_on(self.gpu)).then(|| self.reach(source.gpu)).transpose()?;
        // SAFETY: both ranges are valid until the copy has finished.
        let copy = || unsafe {
            match peers {
                Some([own, other]) => {
                    sys::cuMemcpyPeerAsync(to, own, from, other, size, THIS_THREAD)
                }
                None => sys::cuMemcpyDtoDAsync_v2(to, from, size, THIS_THREAD),
            }
        };
        self.finish("copy on the device", size, copy).map(|()| true)
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // Every use of the memory has been waited for.
        let _ = self.gpu.enter(|| {
            lock(&self.gpu.freed).keep(self.block, self.block.size);
            release(self.gpu, CachingAllocator::excess);
            Ok(())
        });
    }
}

/// The device must be current.
fn allocate(gpu: &Gpu, size: usize) -> Result<Block> {
    if let Some(block) = lock(&gpu.freed).take(size) {
        return Ok(block);
    }
    let doing = format!("allocate {size} bytes");
    // SAFETY: it writes the address.
    let ask = || unsafe { fetch(&doing, |to| sys::cuMemAlloc_v2(to, size)) };
    let address = match ask() {
        Err(error)
            if error.kind() == ErrorKind::Memory && release(gpu, CachingAllocator::oldest) =>
        {
            ask()
        }
        first => first,
    };
    Ok(Block { address: address?, size })
}

/// Gives the driver each block that `next` picks, and says whether there was any.
fn release(gpu: &Gpu, next: fn(&mut CachingAllocator<Block>) -> Option<Block>) -> bool {
    let excess = std::iter::from_fn(|| next(&mut lock(&gpu.freed)));
    // SAFETY: nothing else has the block.
    excess.inspect(|block| _ = unsafe { sys::cuMemFree_v2(block.address) }).count() > 0
}

impl Allocator for &'static Gpu {
    fn allocate(&self, size: usize) -> Result<Box<dyn Memory>> {
        let mut memory = self.allocate_unwritten(size)?;
        memory.zero(size).map(|()| memory)
    }

    fn allocate_unwritten(&self, size: usize) -> Result<Box<dyn Memory>> {
        Ok(Box::new(DeviceMemory::new(self, size)?))
    }

    fn free_and_total(&self) -> (u64, u64) {
        let (mut free, mut total) = (0, 0);
        let _ = self.enter(|| {
            // SAFETY: it writes the two counts.
            unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) }.check("count its memory")?;
            free += lock(&self.freed).bytes();
            Ok(())
        });
        (free as u64, total as u64)
    }
}

/// While this lives, every device copies to and from some host memory without a stop on the way.
pub struct Registration(&'static Gpu, usize);

impl Registration {
    /// It never starts CUDA, so it gives nothing unless a device is in use. The bytes must stay
    /// mapped until it is dropped.
    pub fn of(bytes: *const [u8]) -> Option<Self> {
        let (gpu, start) = (device::any_open().filter(|_| !bytes.is_empty())?, bytes.cast::<u8>());
        let all = sys::CU_MEMHOSTREGISTER_PORTABLE;
        // SAFETY: it only pins the pages.
        let register =
            || unsafe { sys::cuMemHostRegister_v2(start.cast_mut().cast(), bytes.len(), all) };
        gpu.enter(|| register().check("pin memory")).ok()?;
        Some(Self(gpu, start.expose_provenance()))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let start = ptr::with_exposed_provenance_mut(self.1);
        // SAFETY: this range was registered, and every copy has been waited for.
        let _ = self.0.enter(|| Ok(unsafe { sys::cuMemHostUnregister(start) }));
    }
}
