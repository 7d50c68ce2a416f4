//! Host memory, for the back ends that compute in it and for arrays.

mod frame;

pub use frame::{StepMemory, step_memory};
use memmap2::MmapMut;

use super::Buffer;
use crate::error::{Result, error};

const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// From this size memory is mapped: it costs nothing until touched, and all of it goes back to
/// the system when dropped.
const MAP_FROM: usize = 256 << 10;

/// Plain bytes that start on a cache line.
pub struct HostBuffer {
    memory: Memory,
    start: usize,
    len: usize,
    capacity: usize,
}

enum Memory {
    Heap(Vec<u8>),
    Mapped(MmapMut),
}

impl HostBuffer {
    pub fn zeroed(bytes: usize) -> Result<Self> {
        let allocated = if bytes < MAP_FROM { heap(bytes) } else { map(bytes) };
        let (memory, start) = allocated
            .ok_or_else(|| error!(Memory, "out of memory: cannot allocate {bytes} bytes"))?;
        Ok(Self { memory, start, len: bytes, capacity: bytes })
    }

    pub fn bytes(&self) -> &[u8] {
        let all: &[u8] = match &self.memory {
            Memory::Heap(heap) => heap,
            Memory::Mapped(map) => map,
        };
        &all[self.start..][..self.len]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let all: &mut [u8] = match &mut self.memory {
            Memory::Heap(heap) => heap,
            Memory::Mapped(map) => map,
        };
        &mut all[self.start..][..self.len]
    }
}

fn heap(bytes: usize) -> Option<(Memory, usize)> {
    let heap: Vec<u8> = bytemuck::allocation::try_zeroed_vec(bytes + CACHE_LINE).ok()?;
    let start = heap.as_ptr().align_offset(CACHE_LINE);
    Some((Memory::Heap(heap), start))
}

fn map(bytes: usize) -> Option<(Memory, usize)> {
    if bytes < HUGE_PAGE {
        return Some((Memory::Mapped(MmapMut::map_anon(bytes).ok()?), 0));
    }
    let map = MmapMut::map_anon(bytes.checked_add(HUGE_PAGE)?).ok()?;
    let start = map.as_ptr().align_offset(HUGE_PAGE);
    // Huge pages spare a streamed weight its TLB misses. Only whole ones are asked for, so that
    // resident memory is not rounded up. It is advice, and a refusal does no harm.
    #[cfg(target_os = "linux")]
    {
        use memmap2::Advice;
        let _ = map.advise(Advice::NoHugePage);
        let _ = map.advise_range(Advice::HugePage, start, bytes - bytes % HUGE_PAGE);
    }
    Some((Memory::Mapped(map), start))
}

impl Buffer for HostBuffer {
    fn len(&self) -> usize {
        self.len
    }

    fn capacity(&self) -> usize {
        self.capacity
    }

    fn recycle(&mut self, bytes: usize) {
        assert!(bytes <= self.capacity);
        self.len = bytes;
    }

    fn zero(&mut self) -> Result<()> {
        self.bytes_mut().fill(0);
        Ok(())
    }

    fn set(&mut self, offset: usize, data: &[u8]) -> Result<()> {
        self.bytes_mut()[offset..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    fn get(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        data.copy_from_slice(&self.bytes()[offset..][..data.len()]);
        Ok(())
    }

    fn as_host(&self) -> Option<&[u8]> {
        Some(self.bytes())
    }
}

/// A buffer whose memory, in whatever layout, is a [`HostBuffer`].
pub trait InHostMemory: Buffer {
    fn memory(&self) -> &HostBuffer;
    fn memory_mut(&mut self) -> &mut HostBuffer;
}

impl InHostMemory for HostBuffer {
    fn memory(&self) -> &HostBuffer {
        self
    }

    fn memory_mut(&mut self) -> &mut HostBuffer {
        self
    }
}
