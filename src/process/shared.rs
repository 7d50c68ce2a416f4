//! A lock that reports an error, where a mutex would hang, after a fork.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError, TryLockError};

use super::{fork_count, interrupt};
use crate::error::{Result, error};

/// A value, usually a [`Session`](crate::Session), that threads use in turn.
///
/// If some thread holds the lock when the process forks, the child's copy is half-changed and
/// its holder is gone, so the child gets an error. Otherwise the child carries on with its copy.
#[derive(Debug)]
pub struct Shared<T> {
    /// Present until the drop.
    value: Option<Mutex<T>>,
    /// The fork count at which the lock was last examined, and what was found.
    verdict: AtomicU64,
}

/// Exclusive use of a [`Shared`] value, until this is dropped.
#[derive(Debug)]
pub struct SharedGuard<'a, T>(MutexGuard<'a, T>);

const SOUND: u64 = 0;
const EXAMINING: u64 = 1;
const LOST: u64 = 2;

#[inline]
fn in_this_process(finding: u64) -> u64 {
    u64::from(fork_count()) << 2 | finding
}

impl<T> Shared<T> {
    /// Wraps `value`.
    pub fn new(value: T) -> Self {
        Self { value: Some(Mutex::new(value)), verdict: AtomicU64::new(in_this_process(SOUND)) }
    }

    /// Waits for the lock.
    pub fn lock(&self) -> Result<SharedGuard<'_, T>> {
        // The pauses grow slowly, so a short wait is not much longer than it has to be.
        let mut pause = interrupt::POLL / 100;
        loop {
            if let Some(guard) = self.try_lock()? {
                return Ok(guard);
            } else if !interrupt::must_poll()? {
                return self.lock_briefly();
            }
            std::thread::sleep(pause);
            pause = interrupt::POLL.min(pause + pause / 8);
        }
    }

    /// Waits for the lock, and nothing cuts that short. It is for values that no one holds long.
    pub(crate) fn lock_briefly(&self) -> Result<SharedGuard<'_, T>> {
        self.survived_forks()?;
        // A panic leaves a session usable: results are marked unreadable before a run starts.
        let guard = self.mutex().lock().unwrap_or_else(PoisonError::into_inner);
        Ok(SharedGuard(guard))
    }

    /// Takes the lock if no one has it.
    pub fn try_lock(&self) -> Result<Option<SharedGuard<'_, T>>> {
        self.survived_forks()?;
        Ok(self.if_free())
    }

    fn mutex(&self) -> &Mutex<T> {
        self.value.as_ref().expect("the value is present")
    }

    fn if_free(&self) -> Option<SharedGuard<'_, T>> {
        match self.mutex().try_lock() {
            Ok(guard) => Some(SharedGuard(guard)),
            Err(TryLockError::Poisoned(poisoned)) => Some(SharedGuard(poisoned.into_inner())),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    #[inline]
    fn survived_forks(&self) -> Result<()> {
        let is_known = self.verdict.load(Ordering::Acquire) == in_this_process(SOUND);
        if is_known { Ok(()) } else { self.examine() }
    }

    /// The first thread to arrive after a fork examines the lock while the others keep off it,
    /// so if it is held, the holder can only be a thread of the parent.
    #[cold]
    fn examine(&self) -> Result<()> {
        let examining = in_this_process(EXAMINING);
        loop {
            let seen = self.verdict.load(Ordering::Acquire);
            if seen == in_this_process(SOUND) {
                return Ok(());
            } else if seen == in_this_process(LOST) {
                return Err(error!(
                    State,
                    "this session or tensor was in use on another thread when the process forked; \
                     open a new one in the child"
                ));
            } else if seen == examining {
                std::thread::yield_now();
            } else if (self.verdict)
                .compare_exchange(seen, examining, Ordering::AcqRel, Ordering::Relaxed)
                .is_ok()
            {
                let finding = self.if_free().map_or(LOST, |_| SOUND);
                (self.verdict).store(in_this_process(finding), Ordering::Release);
            }
        }
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        // A half-changed value is not even safe to drop.
        if self.survived_forks().is_err() {
            std::mem::forget(self.value.take());
        }
    }
}

impl<T> SharedGuard<'_, T> {
    /// Gives up the lock until `condition` may have been signalled, or the wait is cut short.
    pub(crate) fn wait(self, condition: &Condvar) -> (Self, Result<()>) {
        let guard = match interrupt::must_poll() {
            Err(error) => return (self, Err(error)),
            Ok(false) => condition.wait(self.0).unwrap_or_else(PoisonError::into_inner),
            Ok(true) => {
                let woken = condition.wait_timeout(self.0, interrupt::POLL);
                woken.unwrap_or_else(PoisonError::into_inner).0
            }
        };
        (Self(guard), Ok(()))
    }
}

impl<T> Deref for SharedGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for SharedGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
