//! Device memory that has been freed, and is kept for reuse: the driver takes far longer to
//! allocate or free than a small plan takes to run, and waits for the whole device meanwhile.

use std::collections::VecDeque;

const MOST_BLOCKS: usize = 4096;

/// An allocation of the driver's.
#[derive(Clone, Copy)]
pub struct Block {
    pub address: u64,
    pub size: usize,
}

#[derive(Default)]
pub struct BlockCache {
    /// Oldest first.
    blocks: VecDeque<Block>,
    bytes: usize,
}

impl BlockCache {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The newest block that holds `size` bytes without much waste.
    pub fn take(&mut self, size: usize) -> Option<Block> {
        let is_snug =
            |block: &Block| block.size.checked_sub(size).is_some_and(|rest| rest <= size / 8);
        let block = self.blocks.remove(self.blocks.iter().rposition(is_snug)?)?;
        self.bytes -= block.size;
        Some(block)
    }

    /// One of over `most` bytes is the first to go, so that it does not push out the others.
    pub fn keep(&mut self, block: Block, most: usize) {
        self.bytes += block.size;
        self.blocks.insert(if block.size > most { 0 } else { self.blocks.len() }, block);
    }

    /// The oldest block, if more is kept than `most` bytes.
    pub fn excess(&mut self, most: usize) -> Option<Block> {
        let is_full = self.bytes > most || self.blocks.len() > MOST_BLOCKS;
        let block = self.blocks.pop_front_if(|_| is_full)?;
        self.bytes -= block.size;
        Some(block)
    }
}
