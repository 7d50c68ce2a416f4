//! Memory that holds no value between runs: the arenas, and buffers that are kept for reuse.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::backend::Memory;
use crate::backend::bindings::Arenas;
use crate::backend::buffer_type::BufferType;
use crate::backend::executable::Executable;
use crate::backend::host::MAP_FROM;
use crate::error::Result;

const MAX_BYTES: usize = 64 << 20;

/// For buffers from the heap, and for mapped ones: how many are kept, and for how many runs. A new
/// mapping costs a page fault for each page, so those wait for as long as a garbage collector lets
/// them pile up.
const LIMITS: [(usize, u64); 2] = [(64, 32), (256, 256)];

/// It serves one device, and can pass from one session to another. A buffer that an array still
/// shares becomes free once the array is gone.
#[derive(Default)]
pub struct CachingAllocator {
    pub arenas: Arenas,
    /// As in [`LIMITS`]. Oldest first, each with the run at which it came.
    queues: [VecDeque<(Arc<dyn Memory>, u64)>; 2],
    bytes: usize,
    runs: u64,
}

fn queue_for(bytes: usize) -> usize {
    usize::from(bytes >= MAP_FROM)
}

pub fn is_free(buffer: &Arc<dyn Memory>) -> bool {
    Arc::strong_count(buffer) == 1
}

/// Whether `buffer` holds `bytes` without much waste.
pub fn is_snug(buffer: &Arc<dyn Memory>, bytes: usize) -> bool {
    (bytes..=2 * bytes).contains(&buffer.size())
}

impl CachingAllocator {
    pub fn bytes(&self) -> usize {
        size_of_all(&self.arenas) + self.bytes
    }

    /// Makes room for a plan's temporaries and scratch, on a back end that computes in `device`.
    pub fn grow_arenas(&mut self, executable: &Executable, device: &BufferType) -> Result<()> {
        let ([own, on_host], host) =
            (executable.plan.tables().footprint.arenas, BufferType::host());
        let needs = [(own, device), (on_host, &host), (executable.scratch_bytes, &host)];
        let mut pairs = self.arenas.iter_mut().zip(needs);
        pairs.try_for_each(|(arena, (bytes, buffer_type))| grow(arena, bytes, buffer_type))
    }

    /// At least `bytes` that nothing shares, with unspecified contents.
    pub fn allocate(&mut self, bytes: usize, device: &BufferType) -> Result<Arc<dyn Memory>> {
        self.take(bytes).map_or_else(|| device.unwritten(bytes), Ok)
    }

    pub fn keep(&mut self, buffer: Arc<dyn Memory>) {
        self.bytes += buffer.size();
        self.queues[queue_for(buffer.size())].push_back((buffer, self.runs));
        self.trim();
    }

    fn take(&mut self, bytes: usize) -> Option<Arc<dyn Memory>> {
        let queue = &mut self.queues[queue_for(bytes)];
        // The newest is the likeliest to be in cache.
        let index = queue.iter().rposition(|(b, _)| is_free(b) && is_snug(b, bytes))?;
        let (mut buffer, _) = queue.remove(index)?;
        self.bytes -= buffer.size();
        Arc::get_mut(&mut buffer)?.discard();
        Some(buffer)
    }

    pub fn count_run(&mut self) {
        self.runs += 1;
        self.trim();
    }

    /// The large ones come first, so that they are what makes room.
    fn trim(&mut self) {
        for (queue, (count, runs)) in self.queues.iter_mut().zip(LIMITS).rev() {
            while let Some((oldest, since)) = queue.front()
                && (queue.len() > count || self.bytes > MAX_BYTES || self.runs - since > runs)
            {
                self.bytes -= oldest.size();
                queue.pop_front();
            }
        }
    }
}

/// An arena holds nothing between runs, so the old one can go before the new one comes.
pub fn grow(arena: &mut Option<Arc<dyn Memory>>, bytes: usize, of: &BufferType) -> Result<()> {
    arena.take_if(|memory| memory.size() < bytes);
    if arena.is_none() {
        *arena = Some(of.unwritten(bytes)?);
    }
    Ok(())
}

pub fn size_of_all(slots: &[Option<Arc<dyn Memory>>]) -> usize {
    slots.iter().flatten().map(|memory| memory.size()).sum()
}
