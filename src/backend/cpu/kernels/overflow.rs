//! The one way in which a kernel can fail.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Some result does not fit its type.
#[derive(Debug, PartialEq)]
pub struct Overflow;

pub type Outcome = Result<(), Overflow>;

/// The outcome of a job that several threads share.
#[derive(Default)]
pub struct Verdict(AtomicBool);

impl Verdict {
    pub fn note(&self, outcome: Outcome) {
        if outcome.is_err() {
            self.0.store(true, Relaxed);
        }
    }

    pub fn result(self) -> Outcome {
        if self.0.into_inner() { Err(Overflow) } else { Ok(()) }
    }
}
