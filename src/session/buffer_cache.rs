//! Buffers that a session has given up, kept so that it need not allocate others.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::backend::Memory;

/// These bounds cover what a garbage collector lets pile up between two collections.
const MAX_COUNT: usize = 64;
const MAX_BYTES: usize = 64 << 20;
const MAX_AGE_IN_RUNS: u64 = 32;

/// One that an array still shares becomes free once the array is gone.
#[derive(Default)]
pub struct BufferCache {
    /// Oldest first, each with the run at which it came.
    buffers: VecDeque<(Arc<dyn Memory>, u64)>,
    bytes: usize,
    runs: u64,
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
        self.buffers.push_back((buffer, self.runs));
        self.trim();
    }

    /// A free buffer of `bytes`, with unspecified contents.
    pub fn take(&mut self, bytes: usize) -> Option<Arc<dyn Memory>> {
        // The newest is the likeliest to be in cache.
        let index = self.buffers.iter().rposition(|(b, _)| is_free(b) && is_snug(b, bytes))?;
        let (mut buffer, _) = self.buffers.remove(index)?;
        self.bytes -= buffer.size();
        Arc::get_mut(&mut buffer)?.discard();
        Some(buffer)
    }

    pub fn count_run(&mut self) {
        self.runs += 1;
        self.trim();
    }

    fn trim(&mut self) {
        while let Some((oldest, since)) = self.buffers.front()
            && (self.buffers.len() > MAX_COUNT
                || self.bytes > MAX_BYTES
                || self.runs - since > MAX_AGE_IN_RUNS)
        {
            self.bytes -= oldest.size();
            self.buffers.pop_front();
        }
    }
}
