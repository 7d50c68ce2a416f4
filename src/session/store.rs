//! The memory of each node that owns storage, and whether it holds a value.

use std::ops::Range;
use std::sync::Arc;

use super::allocator::{CachingAllocator, is_free, size_of_all};
use super::run::Route;
use crate::backend::Memory;
use crate::backend::buffer::Buffer;
use crate::backend::buffer_type::BufferType;
use crate::backend::executable::Executable;
use crate::backend::storage::Storage;
use crate::error::{Result, error};
use crate::fallible;
use crate::graph::{Graph, NodeId, Source};

pub struct Store {
    pub buffer_type: BufferType,
    /// By node. Memory appears when it is first needed; a placed weight has none of its own.
    pub slots: Vec<Option<Arc<dyn Memory>>>,
    pub states: Vec<State>,
    /// When each was last written, by a clock that each write moves on. A write from outside the
    /// session counts from when a plan finds it.
    pub written_at: Vec<u64>,
    pub clock: u64,
    /// The sizes in `slots`, as a running sum, since a host may ask after every call.
    pub slot_bytes: usize,
    placed_bytes: usize,
    pub allocator: CachingAllocator,
}

pub enum State {
    Empty,
    /// There is a value to read. A weight has its zeros even without memory.
    Filled,
    /// An input that stands for an array during one call, and so is neither written nor packed.
    Borrowed,
    Placed(Box<Placement>),
}

/// Where a weight is, if that is not the session's own memory.
pub struct Placement {
    pub storage: Arc<Storage>,
    /// Its bytes there.
    pub range: Range<usize>,
    pub writable: bool,
    /// The buffer that the storage is, unless it is an array's.
    pub buffer: Option<Buffer>,
    /// The storage's version when the session last looked, and any checksum that it took.
    pub seen: (u64, Option<u64>),
}

impl Placement {
    pub fn check_writable(&self) -> Result<()> {
        if self.writable { Ok(()) } else { Err(crate::backend::host::read_only()) }
    }

    /// Says that the write which the storage counted last is to this weight.
    pub fn note_write(&self) -> Result<()> {
        self.buffer.as_ref().map_or(Ok(()), |buffer| buffer.note_write(self.range.clone()))
    }
}

impl Store {
    pub fn new(buffer_type: BufferType) -> Self {
        let (slots, states, written_at, allocator) = Default::default();
        Self {
            buffer_type,
            slots,
            states,
            written_at,
            clock: 0,
            slot_bytes: 0,
            placed_bytes: 0,
            allocator,
        }
    }

    pub fn arena_bytes(&self) -> usize {
        size_of_all(&self.allocator.arenas)
    }

    pub fn bytes(&self) -> usize {
        debug_assert_eq!(self.slot_bytes, size_of_all(&self.slots));
        self.slot_bytes + self.placed_bytes + self.allocator.bytes()
    }

    /// Gives `node` other memory, or none, and returns what it had.
    fn swap(&mut self, node: NodeId, memory: Option<Arc<dyn Memory>>) -> Option<Arc<dyn Memory>> {
        self.slot_bytes += memory.as_ref().map_or(0, |new| new.size());
        let old = std::mem::replace(&mut self.slots[node], memory);
        old.inspect(|old| self.slot_bytes -= old.size())
    }

    /// Makes a place for each node that `graph` has gained.
    pub fn follow(&mut self, graph: &Graph) -> Result<()> {
        for node in self.states.len()..graph.len() {
            let is_weight = graph[node].source == Source::Weight;
            fallible::push(&mut self.slots, None)?;
            fallible::push(&mut self.written_at, 0)?;
            fallible::push(&mut self.states, if is_weight { State::Filled } else { State::Empty })?;
        }
        Ok(())
    }

    /// Forgets the nodes from `len` on.
    pub fn truncate(&mut self, len: usize) {
        (len..self.slots.len()).for_each(|node| _ = self.swap(node, None));
        self.slots.truncate(len);
        self.states.truncate(len);
        self.written_at.truncate(len);
    }

    /// Follows a reset of the graph, which kept the nodes marked in `remains`.
    pub fn retain(&mut self, remains: &[bool]) {
        (0..remains.len()).filter(|&node| !remains[node]).for_each(|node| self.give_up(node));
        let (mut slot_remains, mut state_remains) = (remains.iter(), remains.iter());
        self.slots.retain(|_| slot_remains.next() == Some(&true));
        self.states.retain(|_| state_remains.next() == Some(&true));
        self.written_at.truncate(self.states.len());
        self.written_at.fill(0);
    }

    pub fn is_filled(&self, node: NodeId) -> bool {
        !matches!(self.states[node], State::Empty)
    }

    pub fn set_filled(&mut self, node: NodeId, filled: bool) {
        if self.placement(node).is_none() {
            self.states[node] = if filled { State::Filled } else { State::Empty };
        }
    }

    /// Notes that `nodes` have been written, in this order.
    pub fn stamp(&mut self, nodes: impl Iterator<Item = NodeId>) {
        for node in nodes {
            self.clock += 1;
            self.written_at[node] = self.clock;
        }
    }

    pub fn placement(&self, node: NodeId) -> Option<&Placement> {
        match &self.states[node] {
            State::Placed(placement) => Some(placement),
            _ => None,
        }
    }

    /// Gives a weight other storage in place of its own.
    pub fn place(&mut self, node: NodeId, placement: Placement) {
        self.placed_bytes += placement.buffer.as_ref().map_or(0, |_| placement.range.len());
        self.swap(node, None);
        self.states[node] = State::Placed(Box::new(placement));
    }

    pub fn borrow(&mut self, input: NodeId, memory: Arc<dyn Memory>) {
        self.give_up(input);
        self.swap(input, Some(memory));
        self.states[input] = State::Borrowed;
    }

    pub fn end_borrow(&mut self, input: NodeId) {
        if matches!(self.states[input], State::Borrowed) {
            self.swap(input, None);
            self.states[input] = State::Empty;
        }
    }

    /// Drops the value of `node`, and keeps its memory for reuse.
    pub fn give_up(&mut self, node: NodeId) {
        self.set_filled(node, false);
        self.swap(node, None).into_iter().for_each(|memory| self.allocator.keep(memory));
    }

    /// Drops the value of `node` and any layout that went with its shape, but keeps the memory.
    pub fn forget(&mut self, node: NodeId) {
        self.set_filled(node, false);
        self.slots[node].as_mut().and_then(Arc::get_mut).map(<dyn Memory>::discard);
    }

    pub fn count_run(&mut self) {
        self.allocator.count_run();
    }

    /// Shows `read` the memory of a filled node of `bytes`, and the offset of its value.
    pub fn read<R>(
        &mut self,
        node: NodeId,
        bytes: usize,
        read: impl FnOnce(&dyn Memory, usize) -> Result<R>,
    ) -> Result<R> {
        match self.placement(node) {
            Some(placed) => placed.storage.read(|memory| read(memory, placed.range.start)),
            None => read(&**self.readable(node, bytes)?, 0),
        }
    }

    /// As [`read`](Self::read), for a leaf that the caller writes.
    pub fn write(
        &mut self,
        node: NodeId,
        bytes: usize,
        write: impl FnOnce(&mut dyn Memory, usize) -> Result<()>,
    ) -> Result<()> {
        self.stamp([node].into_iter());
        let Some(placed) = self.placement(node) else {
            return write(self.writable(node, bytes)?, 0).map(|()| self.set_filled(node, true));
        };
        placed.check_writable()?;
        placed
            .storage
            .write(|memory| placed.note_write().and_then(|()| write(memory, placed.range.start)))
    }

    /// The memory of a filled node that is not placed, which an array may go on to share.
    pub fn readable(&mut self, node: NodeId, bytes: usize) -> Result<&Arc<dyn Memory>> {
        Ok(match &mut self.slots[node] {
            Some(memory) => memory,
            none => {
                let memory = none.insert(self.buffer_type.memory(bytes)?);
                self.slot_bytes += memory.size();
                memory
            }
        })
    }

    /// At least `bytes` for `node` that nothing shares. A filled leaf keeps its own; a result is
    /// marked empty first, since it may get other memory.
    pub fn writable(&mut self, node: NodeId, bytes: usize) -> Result<&mut (dyn Memory + 'static)> {
        match &self.slots[node] {
            Some(memory) if is_free(memory) && memory.size() >= bytes => {}
            None if self.is_filled(node) => _ = self.readable(node, bytes)?,
            _ => {
                let fresh = self.allocator.allocate(bytes, &self.buffer_type)?;
                let old = self.swap(node, Some(fresh));
                if let Some(shared) = old.filter(|old| !is_free(old)) {
                    self.allocator.keep(shared);
                }
            }
        }
        let memory = self.slots[node].as_mut().and_then(Arc::get_mut);
        memory.ok_or_else(|| error!(Internal, "free memory is shared"))
    }

    /// Moves the value of `node` to memory of just its `bytes`, and keeps the old for reuse.
    pub fn shrink(&mut self, node: NodeId, bytes: usize) -> Result<()> {
        let old = Arc::clone(self.readable(node, bytes)?);
        self.swap(node, Some(old.duplicate(0..bytes, &self.buffer_type)?));
        self.allocator.keep(old);
        Ok(())
    }

    /// Gives a plan all its memory, or else takes back what it was given. No value changes. An
    /// error comes with the node that could not be served, if it was one.
    pub fn provide(
        &mut self,
        route: &Route,
        executable: &Executable,
    ) -> Result<(), (crate::Error, Option<NodeId>)> {
        let storage = || route.reads.iter().chain(&route.writes);
        let mut provide_all = || {
            for &(node, bytes) in storage() {
                let provided = match self.is_filled(node) {
                    true => self.readable(node, bytes).map(drop),
                    false => self.writable(node, bytes).map(drop),
                };
                provided.map_err(|error| (error, Some(node)))?;
            }
            self.allocator.grow_arenas(executable, &self.buffer_type).map_err(|error| (error, None))
        };
        provide_all().inspect_err(|_| {
            for &(node, _) in storage() {
                if !self.is_filled(node) {
                    self.swap(node, None);
                }
            }
        })
    }
}
