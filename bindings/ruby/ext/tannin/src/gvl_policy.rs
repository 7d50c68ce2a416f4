//! How much work the next call of a compiled function is, for [`vm::run`](crate::vm::run).
//!
//! A long call gets a thread of its own, and the system takes milliseconds to find that thread a
//! core apart from the pool's. The count of work has to suit slow machines, so by itself it would
//! put that cost on every token of a small language model. The clock knows better.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::vm::{BRIEF, MIDDLING};

/// How many calls' worth of work the first one is, since it also realizes the plan and packs.
const FIRST_CALL: u64 = 8;
/// A call that Ctrl-C can wait for.
const QUICK: Duration = Duration::from_millis(60);
/// Beyond this, a quick call promises too little: the next may attend over a far longer cache.
const MOST_TRUSTED: u64 = 32 * BRIEF;

pub struct GvlPolicy {
    counted: u64,
    next: AtomicU64,
}

impl GvlPolicy {
    pub fn new(counted: u64) -> Self {
        Self { counted, next: counted.saturating_mul(FIRST_CALL).into() }
    }

    pub fn work(&self) -> u64 {
        self.next.load(Ordering::Relaxed)
    }

    /// The time at which a call begins, if that is worth knowing.
    pub fn start(&self) -> Option<Instant> {
        (self.counted >= BRIEF).then(Instant::now)
    }

    /// Learns from a call that has finished.
    pub fn finish(&self, start: Option<Instant>) {
        let quick = self.counted <= MOST_TRUSTED && start.is_some_and(|at| at.elapsed() < QUICK);
        self.next.store(if quick { MIDDLING } else { self.counted }, Ordering::Relaxed);
    }
}
