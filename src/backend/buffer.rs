//! Memory that outlives sessions and is shared between them, under a read-write lock.

use std::any::Any;
use std::fmt;
use std::ptr::NonNull;
use std::sync::{Arc, Condvar};

use super::Memory;
use super::buffer_type::BufferType;
use super::host::{HostMemory, PLAIN_COPY, Pages, read_only};
use crate::error::{Result, ensure};
use crate::process::{Shared, Turn, fork_count};

/// Memory for weights, which any number of sessions and back ends can use without a copy. Clones
/// are the same buffer, and it lives as long as one of them, or a weight placed in it.
///
/// Plans that only read it run side by side. A write, by a caller or a plan, has it alone.
#[derive(Clone)]
pub struct Buffer(Arc<Inner>);

struct Inner {
    buffer_type: BufferType,
    size: usize,
    /// Where borrowed bytes start. Other memory starts on a cache line, and counts as 0.
    address: usize,
    writable: bool,
    state: Shared<State>,
    returned: Condvar,
}

/// The memory itself is the lock: readers clone it, and a writer takes it away. So a plan can hold
/// any number of buffers without a list of guards.
struct State {
    memory: Option<Arc<dyn Memory>>,
    /// New readers let these go first.
    waiting_writers: usize,
    /// The fork count when the memory was last lent.
    forks: u32,
    /// Lent at a fork, to a thread that this process does not have.
    orphaned: bool,
}

impl Buffer {
    pub(super) fn new(
        buffer_type: BufferType,
        memory: Arc<dyn Memory>,
        address: usize,
        writable: bool,
    ) -> Self {
        let (size, memory) = (memory.size(), Some(memory));
        let state = State { memory, waiting_writers: 0, forks: fork_count(), orphaned: false };
        let (state, returned) = (Shared::new(state), Condvar::new());
        Self(Arc::new(Inner { buffer_type, size, address, writable, state, returned }))
    }

    /// A buffer over the caller's own bytes, which are never packed or moved. `keeper` is dropped
    /// once nothing uses them, on whichever thread finishes last.
    ///
    /// # Safety
    /// The bytes must stay valid until then, for writes too if `writable`. While a call uses the
    /// buffer nothing else may write them, nor read them if that call writes. No other writable
    /// buffer may cover them.
    #[allow(unsafe_code)]
    pub unsafe fn borrowed(
        bytes: NonNull<[u8]>,
        writable: bool,
        keeper: impl Any + Send + Sync,
    ) -> Self {
        // SAFETY: the caller's promise.
        let pages = unsafe { Pages::borrowed(bytes, writable, Box::new(keeper)) };
        let memory = Arc::new(HostMemory::new(pages, PLAIN_COPY));
        Self::new(BufferType::BORROWED, memory, bytes.addr().get(), writable)
    }

    /// A read-only buffer over bytes that something else holds, such as a mapped file.
    #[allow(unsafe_code)]
    pub fn sharing(holder: Arc<dyn AsRef<[u8]> + Send + Sync>) -> Self {
        let bytes = NonNull::from((*holder).as_ref());
        // SAFETY: the holder stays alive and in place, and is only ever borrowed shared.
        unsafe { Self::borrowed(bytes, false, holder) }
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// The kind of memory.
    pub fn buffer_type(&self) -> &BufferType {
        &self.0.buffer_type
    }

    /// Writes bytes from `offset`, as though no weight in the buffer were packed.
    pub fn set(&self, offset: usize, data: &[u8]) -> Result<()> {
        self.check_range(offset, data.len())?;
        self.write(|memory| memory.set(offset, data))
    }

    /// Reads bytes from `offset`, as though no weight in the buffer were packed.
    pub fn get(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        self.check_range(offset, data.len())?;
        self.read(|memory| memory.get(offset, data))
    }

    pub(crate) fn check_range(&self, offset: usize, size: usize) -> Result<()> {
        ensure!(
            offset.checked_add(size).is_some_and(|end| end <= self.size()),
            Argument,
            "{size} bytes at offset {offset} run past the end of a buffer of {} bytes",
            self.size()
        );
        Ok(())
    }

    pub(crate) fn address(&self) -> usize {
        self.0.address
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.0.writable { Ok(()) } else { Err(read_only()) }
    }

    /// The order in which buffers are locked, so that no two plans wait for each other.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn read<R>(&self, read: impl FnOnce(&dyn Memory) -> Result<R>) -> Result<R> {
        let loan = Loan(self, Some(self.lend(false)?));
        read(loan.1.as_deref().expect("it was lent"))
    }

    pub(crate) fn write<R>(&self, write: impl FnOnce(&mut dyn Memory) -> Result<R>) -> Result<R> {
        let mut loan = Loan(self, Some(self.lend(true)?));
        write(loan.1.as_mut().and_then(Arc::get_mut).expect("it was lent to us alone"))
    }

    /// Waits for the memory, which must go to [`take_back`](Self::take_back) afterwards.
    pub(crate) fn lend(&self, alone: bool) -> Result<Arc<dyn Memory>> {
        let mut state = self.state()?;
        ensure!(
            !state.orphaned || (!alone && state.memory.is_some()),
            State,
            "this buffer was in use on another thread when the process forked; \
             make a new one in the child"
        );
        state.waiting_writers += usize::from(alone);
        loop {
            let lent = match alone {
                true => state.memory.take_if(|memory| Arc::strong_count(memory) == 1),
                false if state.waiting_writers == 0 => state.memory.clone(),
                false => None,
            };
            if let Some(memory) = lent {
                state.waiting_writers -= usize::from(alone);
                return Ok(memory);
            }
            state = state.wait(&self.0.returned);
        }
    }

    pub(crate) fn take_back(&self, memory: Arc<dyn Memory>) {
        if let Ok(mut state) = self.state() {
            // A reader's clone is dropped here, under the lock.
            state.memory = Some(memory);
            self.0.returned.notify_all();
        }
    }

    fn state(&self) -> Result<Turn<'_, State>> {
        let mut state = self.0.state.lock()?;
        if std::mem::replace(&mut state.forks, fork_count()) != fork_count() {
            state.orphaned = state.memory.as_ref().is_none_or(|m| Arc::strong_count(m) > 1);
            state.waiting_writers = 0;
        }
        Ok(state)
    }
}

/// Gives the memory back even if its user panics.
struct Loan<'a>(&'a Buffer, Option<Arc<dyn Memory>>);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.1.take().into_iter().for_each(|memory| self.0.take_back(memory));
    }
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Buffer {}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({:?}, {} bytes)", self.buffer_type(), self.size())
    }
}
