//! A session or a block that Ruby threads use in turn, and that can be freed early.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use magnus::{RHash, Ruby};
use tannin::{Error, ErrorKind, Shared, SharedGuard, Stats};

use crate::error::Result;
use crate::vm::{self, Footprint};

pub struct Locked<T> {
    value: Shared<Option<T>>,
    /// Held by the thread that is next, so that one which calls in a loop cannot starve it.
    turnstile: Shared<()>,
    stats: fn(&T) -> Stats,
    /// What the value took when its lock was last released. The footprint follows under the GVL.
    bytes: AtomicUsize,
    pub footprint: Footprint,
}

/// The lock is released before the GVL is asked for, and notes the value's size.
struct Guard<'a, T>(SharedGuard<'a, Option<T>>, &'a Locked<T>);

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        // After a panic, the value may be in no state to count.
        if !std::thread::panicking() {
            self.1.bytes.store(self.0.as_ref().map_or(0, |own| (self.1.stats)(own).bytes), Relaxed);
        }
    }
}

fn live<T>(value: &mut Option<T>) -> tannin::Result<&mut T> {
    let freed = || Error::new(ErrorKind::Handle, "used after free was called; make a new one");
    value.as_mut().ok_or_else(freed)
}

impl<T: Send> Locked<T> {
    pub fn new(ruby: &Ruby, value: T, stats: fn(&T) -> Stats) -> Self {
        let (bytes, footprint) = (stats(&value).bytes.into(), Footprint::default());
        let (value, turnstile) = (Shared::new(Some(value)), Shared::new(()));
        let locked = Self { value, turnstile, stats, bytes, footprint };
        locked.recount(ruby);
        locked
    }

    /// For a call that takes no time. It gives up the GVL only to wait for the lock.
    pub fn quick<R: Send>(
        &self,
        ruby: &Ruby,
        call: impl FnOnce(&mut T) -> tannin::Result<R> + Send,
    ) -> Result<R> {
        match self.value.try_lock()? {
            Some(mut guard) => Ok(tannin::catch_panic(|| call(live(&mut guard)?))?),
            None => self.slow(ruby, call),
        }
    }

    /// For a call of known `work`, as [`vm::run`] runs it.
    pub fn run<R: Send>(
        &self,
        ruby: &Ruby,
        work: u64,
        mut call: impl FnMut(&mut T) -> tannin::Result<R> + Send,
    ) -> Result<R> {
        let outcome = vm::run(ruby, work, || call(live(&mut self.lock()?.0)?));
        self.recount(ruby);
        outcome
    }

    /// Like [`run`](Self::run), when it takes the value to tell the work. While another thread has
    /// the lock, the call counts as long.
    pub fn measured<R: Send>(
        &self,
        ruby: &Ruby,
        measure: impl FnOnce(&mut T) -> tannin::Result<u64>,
        call: impl FnMut(&mut T) -> tannin::Result<R> + Send,
    ) -> Result<R> {
        let work = self.value.try_lock()?.map_or(u64::MAX, |mut guard| {
            // The call will meet the same fault, and says better what it is.
            tannin::catch_panic(|| measure(live(&mut guard)?)).unwrap_or(0)
        });
        self.run(ruby, work, call)
    }

    /// For a call that may take any time.
    pub fn slow<R: Send>(
        &self,
        ruby: &Ruby,
        call: impl FnOnce(&mut T) -> tannin::Result<R> + Send,
    ) -> Result<R> {
        let outcome = vm::interruptibly(ruby, || call(live(&mut self.lock()?.0)?));
        self.recount(ruby);
        outcome
    }

    fn recount(&self, ruby: &Ruby) {
        self.footprint.set(ruby, self.bytes.load(Relaxed));
    }

    fn lock(&self) -> tannin::Result<Guard<'_, T>> {
        let _next = self.turnstile.lock()?;
        Ok(Guard(self.value.lock()?, self))
    }

    /// Frees the value if it can. It is meant for `ensure` clauses, so it never refuses.
    pub fn free(&self, ruby: &Ruby) -> Result<()> {
        let work = vm::copying(self.footprint.bytes());
        _ = vm::run(ruby, work, || Ok(self.lock().map(|mut guard| *guard.0 = None)))?;
        self.recount(ruby);
        Ok(())
    }

    pub fn stats(&self, ruby: &Ruby) -> Result<RHash> {
        let stats = self.quick(ruby, |value| Ok((self.stats)(value)))?;
        let counters = [
            ("hits", stats.hits),
            ("misses", stats.misses),
            ("plans", stats.plans as u64),
            ("bytes", stats.bytes as u64),
            ("arena_bytes", stats.arena_bytes as u64),
        ];
        Ok(ruby.hash_from_iter(counters.map(|(name, count)| (ruby.to_symbol(name), count))))
    }
}
