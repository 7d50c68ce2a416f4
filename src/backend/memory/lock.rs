//! A buffer's copies on each device, and the read-write lock over them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{Buffer, BufferType, Fetch, Memory, Packing, unshared};
use crate::error::{Result, ensure};
use crate::process::{Caller, SharedGuard, fork_count};

static IMPLICIT_COPIES: AtomicUsize = AtomicUsize::new(0);

pub(super) fn note_implicit_copy(bytes: usize) {
    IMPLICIT_COPIES.fetch_add(bytes, Relaxed);
}

/// The bytes that copy-on-write and the copying of views have allocated since this was last asked,
/// and those that views have kept from being freed. No new array shows them, so a garbage collector
/// would not know to run.
pub fn take_implicit_copies() -> usize {
    if IMPLICIT_COPIES.load(Relaxed) == 0 { 0 } else { IMPLICIT_COPIES.swap(0, Relaxed) }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    /// Alone, to change the layout but no value.
    Repack,
    /// Alone, in memory that nothing else shares. The other copies are dropped.
    Write,
}

#[derive(Default)]
pub(super) struct State {
    /// The copies, all of the same bytes. A snapshot may share their memory, so they are
    /// copy-on-write. The first is apart so that most buffers need no list.
    first: Option<Replica>,
    others: Vec<Replica>,
    /// Until the bytes are first needed, this stands for them, and there is no copy.
    source: Option<Arc<dyn Fetch>>,
    /// The buffer, cut at both ends of each weight that is placed in it: the first byte of each
    /// segment, and the version at which that segment was last written.
    pub segments: Vec<(usize, u64)>,
    freed: bool,
    readers: u32,
    /// The thread that has it alone, and has taken its copy away.
    holder: Option<Caller>,
    waiting: u32,
    /// New readers let one of these go first.
    waiting_alone: u32,
    /// Counts the times that it was had alone.
    round: u64,
    /// Readers who came in an earlier round. No one has it alone again before they have had it.
    overdue: u32,
    /// The fork count at the last look.
    forks: u32,
    /// Locked at a fork, by a thread that this process does not have.
    orphaned: bool,
}

type Replica = (BufferType, Arc<dyn Memory>);

impl State {
    pub fn new(first: Option<Replica>, source: Option<Arc<dyn Fetch>>) -> Self {
        Self { first, source, forks: fork_count(), ..Self::default() }
    }

    fn copies(&self) -> impl Iterator<Item = &Replica> {
        self.first.iter().chain(&self.others)
    }

    fn add(&mut self, copy: Replica) {
        match self.first {
            None => self.first = Some(copy),
            Some(_) => self.others.push(copy),
        }
    }

    fn remove(&mut self, goes: impl Fn(&Replica) -> bool) {
        self.first.take_if(|copy| goes(copy));
        self.others.retain(|copy| !goes(copy));
    }

    /// The host's copy if there is one, since that can be read where it lies.
    fn nearest(&self) -> &Replica {
        self.copies().min_by_key(|copy| !copy.0.is_host()).expect("a live buffer has a copy")
    }

    /// The copy that `wanted` reaches, made now if need be, or with none the nearest.
    fn copy_in(&mut self, wanted: Option<&BufferType>, size: usize) -> Result<Replica> {
        if let Some(source) = &self.source {
            self.add((BufferType::host(), Arc::new(source.all()?)));
            self.source = None;
        }
        let Some(wanted) = wanted else { return Ok(self.nearest().clone()) };
        if let Some(copy) = self.copies().find(|copy| wanted.reaches(&copy.0)) {
            return Ok(copy.clone());
        }
        let copy = (wanted.clone(), self.nearest().1.duplicate(0..size, wanted)?);
        self.add(copy.clone());
        Ok(copy)
    }
}

impl Buffer {
    /// Another buffer with the bytes as they are now. Nothing is copied, nor read from a file.
    pub(super) fn snapshot(&self) -> Result<Self> {
        let state = self.wait_for(Access::Read)?;
        Ok(match state.source.clone() {
            Some(source) => Self::deferred(self.size(), source),
            None => {
                let (buffer_type, memory) = state.nearest().clone();
                Self::new(self.size(), buffer_type, memory)
            }
        })
    }

    /// What stands for the bytes, if they have never been needed. They have then never been written.
    pub(crate) fn source(&self) -> Result<Option<Arc<dyn Fetch>>> {
        Ok(self.state()?.source.clone())
    }

    /// The bytes as they are now, in memory that `wanted` reaches. Later writes go elsewhere.
    pub(crate) fn replica(&self, wanted: Option<&BufferType>) -> Result<Replica> {
        self.wait_for(Access::Read)?.copy_in(wanted, self.size())
    }

    /// Whether `wanted` reaches a copy that there is.
    pub(super) fn is_in(&self, wanted: &BufferType) -> Result<bool> {
        let state = self.wait_for(Access::Read)?;
        let is_unread = state.source.is_some() && wanted.is_host();
        Ok(is_unread || state.copies().any(|copy| wanted.reaches(&copy.0)))
    }

    /// Drops every copy. One that is locked goes when it is unlocked.
    pub(super) fn free(&self) {
        if let Ok(mut state) = self.state() {
            if self.0.has_views.swap(false, Relaxed) {
                note_implicit_copy(self.size());
            }
            (state.freed, state.source) = (true, None);
            state.remove(|_| true);
            self.wake(&state);
        }
    }

    pub(super) fn is_freed(&self) -> bool {
        self.state().is_ok_and(|state| state.freed)
    }

    pub(crate) fn read<R>(&self, read: impl FnOnce(&dyn Memory) -> Result<R>) -> Result<R> {
        read(&**self.guard(None, Access::Read)?.memory())
    }

    /// Shows `write` the memory, of which it may change `range`.
    pub(crate) fn write(
        &self,
        range: Range<usize>,
        write: impl FnOnce(&mut dyn Memory) -> Result<()>,
    ) -> Result<()> {
        let mut guard = self.guard(None, Access::Write)?;
        self.note_write(range).and_then(|()| write(guard.memory_mut()))
    }

    /// As [`lock`](Self::lock), until the guard is dropped.
    pub(crate) fn guard(&self, wanted: Option<&BufferType>, access: Access) -> Result<BufferGuard> {
        let mut guard = BufferGuard(self.clone(), Some(self.lock(wanted, access)?));
        if access == Access::Write {
            // Read-only bytes fail now, so that writing several buffers cannot fail halfway.
            guard.memory_mut().host_mut().map(|host| host.bytes_mut()).transpose()?;
            self.count_write();
        }
        Ok(guard)
    }

    /// Waits for the copy that `wanted` reaches, or with none the nearest. A plan may hold any
    /// number of locks and must not allocate, so it has no guards, and unlocks each itself.
    pub(crate) fn lock(&self, wanted: Option<&BufferType>, access: Access) -> Result<Replica> {
        let mut state = self.wait_for(access)?;
        let (buffer_type, mut memory) = state.copy_in(wanted, self.size())?;
        if access == Access::Read {
            state.readers += 1;
            return Ok((buffer_type, memory));
        }
        // The state has one reference, and this is another.
        if access == Access::Write && Arc::strong_count(&memory) > 2 {
            memory = memory.duplicate(0..self.size(), &buffer_type)?;
            note_implicit_copy(self.size());
        }
        state.remove(|copy| access == Access::Write || buffer_type.reaches(&copy.0));
        state.holder = Some(Caller::current());
        Ok((buffer_type, memory))
    }

    /// One who had it alone may bring back other memory with the same bytes.
    pub(crate) fn unlock(&self, copy: Replica) {
        let Ok(mut state) = self.state() else { return };
        if state.holder.is_some() {
            (state.round, state.overdue) = (state.round + 1, state.waiting - state.waiting_alone);
        }
        match state.holder.take() {
            Some(_) if !state.freed => state.add(copy),
            Some(_) => {}
            None => {
                // Under the lock, so that the next writer finds the memory unshared.
                drop(copy);
                state.readers -= 1;
            }
        }
        self.wake(&state);
    }

    /// Waits until `access` can be given.
    fn wait_for(&self, access: Access) -> Result<SharedGuard<'_, State>> {
        let (mut state, alone) = (self.state()?, access != Access::Read);
        let arrival = state.round;
        loop {
            ensure!(!state.freed, Handle, "this tensor was freed; make a new one");
            let is_next = match alone {
                true => state.readers + state.overdue == 0,
                false => state.waiting_alone == 0 || state.round != arrival,
            };
            if state.holder.is_none() && is_next {
                // Those who let this thread go first must look again, in case it borrows nothing.
                if alone || state.round != arrival {
                    self.wake(&state);
                }
                return Ok(state);
            }
            ensure!(
                state.holder != Some(Caller::current()),
                State,
                "this thread is in the middle of writing these bytes; finish that first"
            );
            ensure!(
                !state.orphaned,
                State,
                "another thread was using this memory when the process forked; \
                 make it again in the child"
            );
            state.waiting += 1;
            state.waiting_alone += u32::from(alone);
            let round = state.round;
            let outcome;
            (state, outcome) = state.wait(&self.0.returned);
            state.overdue -= u32::from(!alone && state.round != round);
            state.waiting -= 1;
            state.waiting_alone -= u32::from(alone);
            // Others may have been waiting only for this thread.
            outcome.inspect_err(|_| self.wake(&state))?;
        }
    }

    fn wake(&self, state: &State) {
        if state.waiting > 0 {
            self.0.returned.notify_all();
        }
    }

    pub(super) fn state(&self) -> Result<SharedGuard<'_, State>> {
        let mut state = self.0.state.lock_briefly()?;
        if std::mem::replace(&mut state.forks, fork_count()) != fork_count() {
            let is_other = |holder| holder != Caller::current();
            state.orphaned |= state.readers > 0 || state.holder.is_some_and(is_other);
            (state.waiting, state.waiting_alone, state.overdue) = (0, 0, 0);
        }
        Ok(state)
    }
}

/// Unlocks the buffer even if its user panics.
pub struct BufferGuard(Buffer, Option<Replica>);

impl BufferGuard {
    pub fn replica(&self) -> &Replica {
        self.1.as_ref().expect("it is locked")
    }

    pub fn memory(&self) -> &Arc<dyn Memory> {
        &self.replica().1
    }

    /// For one who has it alone: puts other memory with the same bytes in its place.
    pub fn replace(&mut self, memory: Arc<dyn Memory>) {
        self.1.as_mut().expect("it is locked").1 = memory;
    }

    /// For the same: packs the tensor at `range`, if it can be, and gives the memory.
    pub fn pack(
        &mut self,
        range: Range<usize>,
        packing: &Arc<dyn Packing>,
    ) -> Result<Arc<dyn Memory>> {
        let (buffer_type, memory) = self.1.as_mut().expect("it is locked");
        if memory.host().is_some_and(|host| host.can_pack(&range)) {
            note_implicit_copy(if Arc::strong_count(memory) > 1 { memory.size() } else { 0 });
            unshared(memory, buffer_type)?.pack(range, packing)?;
        }
        Ok(Arc::clone(memory))
    }

    /// Under a write lock.
    pub fn memory_mut(&mut self) -> &mut (dyn Memory + 'static) {
        self.1
            .as_mut()
            .and_then(|copy| Arc::get_mut(&mut copy.1))
            .expect("it is locked for writing")
    }
}

impl Drop for BufferGuard {
    fn drop(&mut self) {
        self.1.take().into_iter().for_each(|copy| self.0.unlock(copy));
    }
}
