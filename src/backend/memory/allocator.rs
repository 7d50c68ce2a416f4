//! The caching allocator, of which the host and each device have one.
//!
//! A system takes far longer to give memory than a small plan takes to run: a driver waits for its
//! whole device, and a new mapping costs a page fault for each page. So freed blocks are kept.

use std::collections::VecDeque;

/// What a [`CachingAllocator`] may keep.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The most bytes.
    pub bytes: usize,
    /// The most blocks.
    pub blocks: usize,
    /// How many of the newest a request looks at.
    pub searched: usize,
    /// The requests after which a block that has served none goes.
    pub age: u64,
    /// A block serves a request if the rest of it is at most the request over this.
    pub waste_divisor: usize,
}

struct Freed<B> {
    block: B,
    size: usize,
    since: u64,
}

/// Freed blocks, the oldest first. Its owner asks the system for new ones, and gives back the
/// [`excess`](Self::excess).
pub struct CachingAllocator<B> {
    freed: VecDeque<Freed<B>>,
    limits: Limits,
    bytes: usize,
    requests: u64,
}

impl<B> CachingAllocator<B> {
    /// An empty one.
    pub fn new(limits: Limits) -> Self {
        Self { freed: VecDeque::new(), limits, bytes: 0, requests: 0 }
    }

    /// The size of all the blocks that it keeps.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The newest block that suits `size`, since that is the likeliest to be in cache.
    pub fn take(&mut self, size: usize) -> Option<B> {
        self.requests += 1;
        let sizes = size..=size.saturating_add(size / self.limits.waste_divisor);
        let mut newest = self.freed.iter().rev().take(self.limits.searched);
        let back = newest.position(|freed| sizes.contains(&freed.size))?;
        self.remove(self.freed.len() - 1 - back)
    }

    /// Keeps a freed block. One that is too large to stay is the first to go, so that it pushes out no others.
    pub fn keep(&mut self, block: B, size: usize) {
        let freed = Freed { block, size, since: self.requests };
        match size > self.limits.bytes {
            true => self.freed.push_front(freed),
            false => self.freed.push_back(freed),
        }
        self.bytes += size;
    }

    /// The oldest block, if it is beyond the limits.
    pub fn excess(&mut self) -> Option<B> {
        let (Limits { bytes, blocks, age, .. }, since) = (self.limits, self.freed.front()?.since);
        let is_full = self.bytes > bytes || self.freed.len() > blocks;
        (is_full || self.requests - since > age).then(|| self.oldest())?
    }

    /// The oldest block, for when the system has run out.
    pub fn oldest(&mut self) -> Option<B> {
        self.remove(0)
    }

    fn remove(&mut self, index: usize) -> Option<B> {
        let Freed { block, size, .. } = self.freed.remove(index)?;
        self.bytes -= size;
        Some(block)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits { bytes: 1000, blocks: 3, searched: 3, age: 5, waste_divisor: 2 };

    fn keeping(sizes: &[usize]) -> CachingAllocator<usize> {
        let mut allocator = CachingAllocator::new(LIMITS);
        sizes.iter().for_each(|&size| allocator.keep(size, size));
        allocator
    }

    #[test]
    fn the_newest_block_that_wastes_little_is_taken() {
        let mut allocator = keeping(&[100, 150, 151]);
        assert_eq!([100; 3].map(|size| allocator.take(size)), [Some(150), Some(100), None]);
        assert_eq!(allocator.bytes(), 151);
    }

    #[test]
    fn blocks_go_when_they_are_too_many_too_large_or_too_old() {
        let excess =
            |mut own: CachingAllocator<_>| Vec::from_iter(std::iter::from_fn(|| own.excess()));
        assert_eq!(excess(keeping(&[1, 2, 3, 4])), [1]);
        assert_eq!(excess(keeping(&[400, 500, 200])), [400]);
        assert_eq!(excess(keeping(&[400, 2000])), [2000]);

        let mut allocator = keeping(&[400]);
        (0..6).for_each(|_| assert_eq!(allocator.take(1), None));
        allocator.keep(300, 300);
        assert_eq!(excess(allocator), [400]);
    }
}
