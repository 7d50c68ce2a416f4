//! A session or a block that Ruby threads use in turn, and that can be freed early.

use magnus::{RHash, Ruby};
use tannin::{Error, ErrorKind, Shared, SharedGuard, Stats};

use crate::error::Result;
use crate::vm::{self, Footprint};

pub struct Locked<T> {
    value: Shared<Option<T>>,
    /// Held by the thread that is next, so that one which calls in a loop cannot starve it.
    turnstile: Shared<()>,
    stats: fn(&T) -> Stats,
    pub footprint: Footprint,
}

fn live<T>(value: &mut Option<T>) -> tannin::Result<&mut T> {
    let freed = || Error::new(ErrorKind::Handle, "used after free was called; make a new one");
    value.as_mut().ok_or_else(freed)
}

impl<T: Send> Locked<T> {
    pub fn new(ruby: &Ruby, value: T, stats: fn(&T) -> Stats) -> Self {
        let footprint = Footprint::default();
        footprint.set(ruby, stats(&value).bytes);
        Self { value: Shared::new(Some(value)), turnstile: Shared::new(()), stats, footprint }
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
        self.counting(ruby, |bytes| vm::run(ruby, work, || self.with_lock(bytes, &mut call)))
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
        self.counting(ruby, |bytes| vm::interruptibly(ruby, || self.with_lock(bytes, call)))
    }

    /// Tells the collector of the bytes that `body` notes, even if it fails.
    fn counting<R>(&self, ruby: &Ruby, body: impl FnOnce(&mut Option<usize>) -> R) -> R {
        let mut bytes = None;
        let outcome = body(&mut bytes);
        bytes.into_iter().for_each(|bytes| self.footprint.set(ruby, bytes));
        outcome
    }

    fn lock(&self) -> tannin::Result<SharedGuard<'_, Option<T>>> {
        let _next = self.turnstile.lock()?;
        self.value.lock()
    }

    /// The lock is released here, so it is never held while waiting for the GVL.
    fn with_lock<R>(
        &self,
        bytes: &mut Option<usize>,
        call: impl FnOnce(&mut T) -> tannin::Result<R>,
    ) -> tannin::Result<R> {
        let mut guard = self.lock()?;
        let value = live(&mut guard)?;
        let outcome = call(value);
        *bytes = Some((self.stats)(value).bytes);
        outcome
    }

    /// Frees the value if it can. It is meant for `ensure` clauses, so it never refuses.
    pub fn free(&self, ruby: &Ruby) -> Result<()> {
        let work = vm::copying(self.footprint.bytes());
        if vm::run(ruby, work, || Ok(self.lock().map(|mut guard| *guard = None)))?.is_ok() {
            self.footprint.set(ruby, 0);
        }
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
