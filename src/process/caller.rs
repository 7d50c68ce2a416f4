//! Which thread a call is made for.

use std::cell::Cell;

/// A thread, as the holder of memory that it has alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Caller(usize);

thread_local!(static ACTING_FOR: Cell<Option<Caller>> = const { Cell::new(None) });

impl Caller {
    /// This thread, or the one that it acts for.
    pub fn current() -> Self {
        ACTING_FOR.with(|other| other.get().unwrap_or(Self(std::ptr::from_ref(other).addr())))
    }

    /// Makes this thread, for the rest of its life, act for one that waits for it. It then never
    /// waits for memory that the other holds, and what it takes is the other's.
    pub fn impersonate(self) {
        ACTING_FOR.set(Some(self));
    }
}
