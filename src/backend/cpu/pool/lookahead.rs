//! Prefetches the next product's weights, on threads that have nothing else to do.
//!
//! Decoding waits for memory, which would rest during each small step and at the end of each job.

use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::super::kernels::{fitted, prefetch};
use super::throttle;

/// The bytes that a thread asks for between two looks for work, and in all.
const BURST: usize = 512;
const MOST: usize = 256 << 10;

/// Weights that threads read once, each an equal share from its front. They are only prefetched,
/// so the address may be stale.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Stream {
    start: usize,
    share: usize,
    width: usize,
}

impl Stream {
    pub fn new(weights: &[u8], width: usize) -> Self {
        let width = width.min(throttle::limit());
        Self { start: weights.as_ptr().addr(), share: weights.len() / width, width }
    }
}

/// The stream that comes next. A mixture of two is merely of no help.
#[derive(Default)]
pub(super) struct Lookahead([AtomicUsize; 3]);

/// How far one thread has come.
#[derive(Default)]
pub(super) struct Cursor {
    stream: Stream,
    done: usize,
}

impl Lookahead {
    pub fn expect(&self, Stream { start, share, width }: Stream) {
        self.0.iter().zip([start, share, width]).for_each(|(to, word)| to.store(word, Relaxed));
    }

    /// Asks for a little more of the share of `thread`.
    pub fn advance(&self, thread: usize, cursor: &mut Cursor) {
        let [start, share, width] = self.0.each_ref().map(|word| word.load(Relaxed));
        let stream = Stream { start, share, width };
        if cursor.stream != stream {
            *cursor = Cursor { stream, done: 0 };
        }
        if thread < width && cursor.done < share.min(fitted(MOST)) {
            let first = start.wrapping_add(thread.wrapping_mul(share)).wrapping_add(cursor.done);
            for line in (0..BURST).step_by(64) {
                prefetch(ptr::without_provenance(first.wrapping_add(line)));
            }
            cursor.done += BURST;
        }
    }
}
