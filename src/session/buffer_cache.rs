//! Buffers that a session has given up, kept so that it need not allocate others.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::backend::Memory;
use crate::backend::host::MAP_FROM;

const MAX_BYTES: usize = 64 << 20;

/// For buffers from the heap, and for mapped ones: how many are kept, and for how many runs. A new
/// mapping costs a page fault for each page, so those wait for as long as a garbage collector lets
/// them pile up.
const LIMITS: [(usize, u64); 2] = [(64, 32), (256, 256)];

/// A buffer that an array still shares becomes free once the array is gone.
#[derive(Default)]
pub struct BufferCache {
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

impl BufferCache {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn keep(&mut self, buffer: Arc<dyn Memory>) {
        self.bytes += buffer.size();
        self.queues[queue_for(buffer.size())].push_back((buffer, self.runs));
        self.trim();
    }

    /// A free buffer of `bytes`, with unspecified contents.
    pub fn take(&mut self, bytes: usize) -> Option<Arc<dyn Memory>> {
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
