//! Byte offsets to character offsets.

use std::ops::Range;

use super::reserve;
use crate::Result;

const BLOCK: usize = 128;

/// Turns the byte offsets of an [`Encoding`](super::Encoding) into character offsets, as Ruby and
/// Python count them, in constant time each.
#[derive(Debug, Clone)]
pub struct CharIndex<'a> {
    bytes: &'a [u8],
    /// The characters that begin before each block.
    counts: Vec<usize>,
}

impl<'a> CharIndex<'a> {
    /// Reads `text` once.
    pub fn new(text: &'a str) -> Result<Self> {
        let (bytes, mut counts, mut count) = (text.as_bytes(), Vec::new(), 0);
        reserve(&mut counts, 1 + bytes.len() / BLOCK)?;
        counts.push(0);
        for block in bytes.chunks_exact(BLOCK) {
            count += characters(block);
            counts.push(count);
        }
        Ok(Self { bytes, counts })
    }

    /// The characters that lie at `bytes`. An offset past the text counts as its end.
    pub fn range(&self, bytes: Range<usize>) -> Range<usize> {
        self.before(bytes.start)..self.before(bytes.end)
    }

    fn before(&self, offset: usize) -> usize {
        let offset = offset.min(self.bytes.len());
        self.counts[offset / BLOCK] + characters(&self.bytes[offset / BLOCK * BLOCK..offset])
    }
}

/// Every byte of UTF-8 begins a character, except those of the form 10xxxxxx.
fn characters(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte >> 6 != 2).count()
}
