//! Memory for code that aborts if an allocation fails, such as another crate's.

use std::sync::atomic::Ordering::Relaxed;

use super::headroom::{RESERVED, has_room_in_pieces};
use super::{fork_count, free_and_total_memory, interrupt};
use crate::error::{Result, error};

/// Reserved beyond each request, so that most small ones are only counted.
const SLACK: usize = 16 << 10;
/// What a few lists and maps, with a name in each, take for one weight or one step.
const PER_ITEM: usize = 1 << 10;
/// From this size the machine's free memory counts too.
const LARGE: usize = 64 << 20;

/// Memory that was found free, and that Tannin's other calls leave alone until this is dropped.
#[derive(Debug, Default)]
pub struct Reservation {
    reserved: usize,
    left: usize,
}

impl Reservation {
    /// Reserves `bytes`, in pieces of any size. `purpose` completes "out of memory".
    pub fn new(bytes: usize, purpose: &str) -> Result<Self> {
        let mut reservation = Self::default();
        reservation.renew(bytes, purpose).map(|()| reservation)
    }

    /// Reserves for the bookkeeping of `count` weights, arrays or steps.
    pub fn for_items(count: usize, purpose: &str) -> Result<Self> {
        Self::new(count.saturating_mul(PER_ITEM), purpose)
    }

    /// Reserves `bytes` for the next step of some work, whose earlier steps have taken theirs.
    /// An [`Interrupt`](crate::Interrupt) stops the work here.
    pub fn renew(&mut self, bytes: usize, purpose: &str) -> Result<()> {
        interrupt::check()?;
        if bytes > self.left {
            // The bound keeps the sum of all reservations from overflowing.
            self.set(bytes.min(1 << 48) + SLACK);
            // Reservations are for the worst case, and lists leave half their room untouched.
            let is_free = || RESERVED.load(Relaxed) as u64 / 2 <= free_and_total_memory().0;
            if bytes >= LARGE && !is_free() || !has_room_in_pieces(self.reserved) {
                self.set(0);
                let megabytes = bytes.div_ceil(1 << 20);
                return Err(error!(
                    Memory,
                    "out of memory {purpose}, which may take {megabytes} MiB more; \
                     free some, or do less at a time"
                ));
            }
        }
        self.left = self.left.saturating_sub(bytes);
        Ok(())
    }

    fn set(&mut self, bytes: usize) {
        // From the first count on, a forked child drops the reservations of the parent's threads.
        fork_count();
        let replaced = |all: usize| Some(all.saturating_sub(self.reserved) + bytes);
        let _ = RESERVED.fetch_update(Relaxed, Relaxed, replaced);
        (self.reserved, self.left) = (bytes, bytes);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.reserved > 0 {
            self.set(0);
        }
    }
}
