//! Bytes that sessions share: a copy in each memory that has needed them, under a read-write lock.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar};

use super::Memory;
use super::buffer_type::BufferType;
use super::host::{HostMemory, PLAIN_COPY, Pages};
use super::strided::Strided;
use crate::error::{Result, ensure};
use crate::process::{Caller, Shared, Turn, fork_count};

/// A plan may hold any number of these and must not allocate, so it calls [`lock`](Self::lock) and
/// [`unlock`](Self::unlock) itself. Others use a [`StorageGuard`].
pub struct Storage {
    pub size: usize,
    state: Shared<State>,
    returned: Condvar,
    /// It changes only under the write lock, which is what orders it.
    version: AtomicU64,
    asked_to_pack: AtomicBool,
    has_views: AtomicBool,
}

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
    Arrange,
    /// Alone, in memory that nothing else shares. The other copies are dropped.
    Write,
}

#[derive(Default)]
struct State {
    /// The copies, all of the same bytes. A snapshot may share their memory, so they are
    /// copy-on-write. The first is apart so that most storage needs no list.
    first: Option<Replica>,
    others: Vec<Replica>,
    /// Until the bytes are first needed, this stands for them, and there is no copy.
    source: Option<Source>,
    freed: bool,
    readers: usize,
    /// The thread that has it alone, and has taken its copy away.
    holder: Option<Caller>,
    waiting: usize,
    /// New readers let one of these go first.
    waiting_alone: usize,
    /// Counts the turns that were had alone.
    round: u64,
    /// Readers who came in an earlier round. No one has it alone again before they have had it.
    overdue: usize,
    /// The fork count at the last look.
    forks: u32,
    /// Locked at a fork, by a thread that this process does not have.
    orphaned: bool,
}

type Replica = (BufferType, Arc<dyn Memory>);

/// Fetches bytes that have not been read yet, the same each time.
pub trait Fetch: Send + Sync {
    fn all(&self) -> Result<Pages>;

    /// Fills `data` with the bytes from `offset` and says so, if that does not take all of them.
    fn part(&self, offset: usize, data: &mut [u8]) -> Result<bool>;

    /// Where the bytes lie, if they are a view of others.
    fn view(&self) -> Option<&Strided> {
        None
    }
}

pub type Source = Arc<dyn Fetch>;

impl State {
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
        self.copies().min_by_key(|copy| !copy.0.is_host()).expect("live storage has a copy")
    }

    /// The copy that `wanted` reaches, made now if need be, or with none the nearest.
    fn copy_in(&mut self, wanted: Option<&BufferType>, size: usize) -> Result<Replica> {
        if let Some(source) = &self.source {
            self.add((BufferType::host(), Arc::new(HostMemory::new(source.all()?, PLAIN_COPY))));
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

impl Storage {
    pub fn new(size: usize, buffer_type: BufferType, memory: Arc<dyn Memory>) -> Self {
        Self::starting(size, State { first: Some((buffer_type, memory)), ..State::default() })
    }

    /// Storage on the host that asks `source` for its bytes when they are first needed.
    pub fn deferred(size: usize, source: Source) -> Self {
        Self::starting(size, State { source: Some(source), ..State::default() })
    }

    fn starting(size: usize, mut state: State) -> Self {
        state.forks = fork_count();
        let (returned, version, asked_to_pack, has_views) = Default::default();
        Self { size, state: Shared::new(state), returned, version, asked_to_pack, has_views }
    }

    /// Other storage with the bytes as they are now. Nothing is copied, nor read from a source.
    pub fn twin(&self) -> Result<Self> {
        let state = self.turn(Access::Read)?;
        Ok(match state.source.clone() {
            Some(source) => Self::deferred(self.size, source),
            None => {
                let (buffer_type, memory) = state.nearest().clone();
                Self::new(self.size, buffer_type, memory)
            }
        })
    }

    /// What stands for the bytes, if they have never been needed. They have then never been written.
    pub fn source(&self) -> Result<Option<Source>> {
        Ok(self.state()?.source.clone())
    }

    /// The order in which storage is locked, so that no two plans wait for each other.
    pub fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// How many times it has been written.
    pub fn version(&self) -> u64 {
        self.version.load(Relaxed)
    }

    /// Notes that an eager op would like it packed, and says whether one has before.
    pub fn asked_to_pack_before(&self) -> bool {
        self.asked_to_pack.swap(true, Relaxed)
    }

    /// Notes that a view shares its memory, and may outlive it.
    pub fn note_view(&self) {
        self.has_views.store(true, Relaxed);
    }

    /// For the holder of the write lock. A [`StorageGuard`] does this by itself.
    pub fn count_write(&self) {
        self.version.store(self.version() + 1, Relaxed);
    }

    /// The bytes as they are now, in memory that `wanted` reaches. Later writes go elsewhere.
    pub fn snapshot(&self, wanted: Option<&BufferType>) -> Result<Replica> {
        self.turn(Access::Read)?.copy_in(wanted, self.size)
    }

    pub fn buffer_types(&self) -> Result<Vec<BufferType>> {
        let state = self.turn(Access::Read)?;
        let unread = state.source.iter().map(|_| BufferType::host());
        Ok(state.copies().map(|copy| copy.0.clone()).chain(unread).collect())
    }

    /// Drops every copy. One that is locked goes when it is unlocked.
    pub fn free(&self) {
        if let Ok(mut state) = self.state() {
            if self.has_views.swap(false, Relaxed) {
                note_implicit_copy(self.size);
            }
            (state.freed, state.source) = (true, None);
            state.remove(|_| true);
            self.wake(&state);
        }
    }

    pub fn is_freed(&self) -> bool {
        self.state().is_ok_and(|state| state.freed)
    }

    pub fn read<R>(&self, read: impl FnOnce(&dyn Memory) -> Result<R>) -> Result<R> {
        read(&**StorageGuard::new(self, None, Access::Read)?.memory())
    }

    pub fn write<R>(&self, write: impl FnOnce(&mut dyn Memory) -> Result<R>) -> Result<R> {
        write(StorageGuard::new(self, None, Access::Write)?.memory_mut())
    }

    /// Waits for the copy that `wanted` reaches, or with none the nearest.
    pub fn lock(&self, wanted: Option<&BufferType>, access: Access) -> Result<Replica> {
        let mut state = self.turn(access)?;
        let (buffer_type, mut memory) = state.copy_in(wanted, self.size)?;
        if access == Access::Read {
            state.readers += 1;
            return Ok((buffer_type, memory));
        }
        // The state has one reference, and this is another.
        if access == Access::Write && Arc::strong_count(&memory) > 2 {
            memory = memory.duplicate(0..self.size, &buffer_type)?;
            note_implicit_copy(self.size);
        }
        state.remove(|copy| access == Access::Write || buffer_type.reaches(&copy.0));
        state.holder = Some(Caller::current());
        Ok((buffer_type, memory))
    }

    /// One who had it alone may bring back other memory with the same bytes.
    pub fn unlock(&self, copy: Replica) {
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
    fn turn(&self, access: Access) -> Result<Turn<'_, State>> {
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
            state.waiting_alone += usize::from(alone);
            let round = state.round;
            let outcome;
            (state, outcome) = state.wait(&self.returned);
            state.overdue -= usize::from(!alone && state.round != round);
            state.waiting -= 1;
            state.waiting_alone -= usize::from(alone);
            // Others may have been waiting only for this thread.
            outcome.inspect_err(|_| self.wake(&state))?;
        }
    }

    fn wake(&self, state: &State) {
        if state.waiting > 0 {
            self.returned.notify_all();
        }
    }

    fn state(&self) -> Result<Turn<'_, State>> {
        let mut state = self.state.lock_briefly()?;
        if std::mem::replace(&mut state.forks, fork_count()) != fork_count() {
            let is_other = |holder| holder != Caller::current();
            state.orphaned |= state.readers > 0 || state.holder.is_some_and(is_other);
            (state.waiting, state.waiting_alone, state.overdue) = (0, 0, 0);
        }
        Ok(state)
    }
}

/// Unlocks the storage even if its user panics.
pub struct StorageGuard<S: Deref<Target = Storage>>(S, Option<Replica>);

impl<S: Deref<Target = Storage>> StorageGuard<S> {
    pub fn new(storage: S, wanted: Option<&BufferType>, access: Access) -> Result<Self> {
        let copy = storage.lock(wanted, access)?;
        let mut guard = Self(storage, Some(copy));
        if access == Access::Write {
            // Any copy-on-write happens now, so that writing several storages cannot fail halfway.
            guard.memory_mut().host_mut().map(HostMemory::bytes_mut).transpose()?;
            guard.0.count_write();
        }
        Ok(guard)
    }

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

    /// Under a write lock.
    pub fn memory_mut(&mut self) -> &mut (dyn Memory + 'static) {
        self.1
            .as_mut()
            .and_then(|copy| Arc::get_mut(&mut copy.1))
            .expect("it is locked for writing")
    }
}

impl<S: Deref<Target = Storage>> Drop for StorageGuard<S> {
    fn drop(&mut self) {
        self.1.take().into_iter().for_each(|copy| self.0.unlock(copy));
    }
}
