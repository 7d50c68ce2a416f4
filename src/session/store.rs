//! The memory of each node that owns storage, and whether it holds a value.

use std::sync::Arc;

use super::run::Route;
use crate::backend::bindings::{Arenas, size_of_all};
use crate::backend::executable::Executable;
use crate::backend::memory::{Array, BufferType, HostMemory, Memory, read_only};
use crate::error::{Result, error};
use crate::fallible;
use crate::graph::{Graph, NodeId, Source};
use crate::tensor::{Layout, TensorType};

pub struct Store {
    pub buffer_type: BufferType,
    /// By node. Memory appears when it is first needed; a shared weight has none of its own.
    pub slots: Vec<Option<Arc<dyn Memory>>>,
    pub states: Vec<State>,
    /// That of the last array that each gave, which the next can share.
    layouts: Vec<Option<Arc<Layout>>>,
    /// When each was last written, by a clock that each write moves on. A write from outside the
    /// session counts from when a plan finds it.
    pub written_at: Vec<u64>,
    pub clock: u64,
    /// The sizes in `slots`, as a running sum, since a host may ask after every call.
    pub slot_bytes: usize,
    placed_bytes: usize,
    pub arenas: Arenas,
}

pub enum State {
    Empty,
    /// There is a value to read. A weight has its zeros even without memory.
    Filled,
    /// An input that stands for an array during one call, and so is neither written nor packed.
    Argument,
    /// A weight that other sessions can share, and which is therefore locked for each use.
    Shared {
        array: Array,
        writable: bool,
        /// Its buffer's version when the session last looked, and any checksum that it took.
        seen: (u64, Option<u64>),
    },
}

impl Store {
    pub fn new(buffer_type: BufferType) -> Self {
        let (slots, states, layouts, written_at, arenas) = Default::default();
        Self {
            buffer_type,
            slots,
            states,
            layouts,
            written_at,
            clock: 0,
            slot_bytes: 0,
            placed_bytes: 0,
            arenas,
        }
    }

    pub fn arena_bytes(&self) -> usize {
        size_of_all(&self.arenas)
    }

    pub fn bytes(&self) -> usize {
        debug_assert_eq!(self.slot_bytes, size_of_all(&self.slots));
        self.slot_bytes + self.placed_bytes + self.arena_bytes()
    }

    /// Gives `node` other memory, or none, and returns what it had.
    fn swap(&mut self, node: NodeId, memory: Option<Arc<dyn Memory>>) -> Option<Arc<dyn Memory>> {
        self.slot_bytes += memory.as_ref().map_or(0, |new| new.size());
        let old = std::mem::replace(&mut self.slots[node], memory);
        old.inspect(|old| self.slot_bytes -= old.size())
    }

    /// Makes a place for each node that `graph` has gained.
    pub fn grow_to(&mut self, graph: &Graph) -> Result<()> {
        for node in self.states.len()..graph.len() {
            let is_weight = graph[node].source == Source::Weight;
            fallible::push(&mut self.slots, None)?;
            fallible::push(&mut self.layouts, None)?;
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
        self.layouts.truncate(len);
        self.written_at.truncate(len);
    }

    /// Follows a reset of the graph, which kept the nodes marked in `remains`.
    pub fn retain(&mut self, remains: &[bool]) {
        (0..remains.len()).filter(|&node| !remains[node]).for_each(|node| self.release(node));
        let (mut slot_remains, mut state_remains) = (remains.iter(), remains.iter());
        self.slots.retain(|_| slot_remains.next() == Some(&true));
        self.states.retain(|_| state_remains.next() == Some(&true));
        self.layouts.truncate(self.states.len());
        self.written_at.truncate(self.states.len());
        self.written_at.fill(0);
    }

    pub fn is_filled(&self, node: NodeId) -> bool {
        !matches!(self.states[node], State::Empty)
    }

    pub fn set_filled(&mut self, node: NodeId, filled: bool) {
        if self.shared(node).is_none() {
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

    pub fn shared(&self, node: NodeId) -> Option<&Array> {
        match &self.states[node] {
            State::Shared { array, .. } => Some(array),
            _ => None,
        }
    }

    pub fn check_writable(&self, node: NodeId) -> Result<()> {
        match self.states[node] {
            State::Shared { writable: false, .. } => Err(read_only()),
            _ => Ok(()),
        }
    }

    /// Makes `array` the value of a weight, in place of any memory of its own.
    pub fn share(&mut self, node: NodeId, array: Array, writable: bool) {
        self.placed_bytes += if array.buffer.has_weights() { array.nbytes() } else { 0 };
        self.swap(node, None);
        let seen = (array.buffer.version(), None);
        self.states[node] = State::Shared { array, writable, seen };
    }

    pub fn set_argument(&mut self, input: NodeId, memory: Arc<dyn Memory>) {
        self.swap(input, Some(memory));
        self.states[input] = State::Argument;
    }

    /// Drops the value of `node`, and its memory.
    pub fn release(&mut self, node: NodeId) {
        self.set_filled(node, false);
        self.swap(node, None);
    }

    /// Drops the value of `node`, but keeps its memory unless that was packed for its shape.
    pub fn forget(&mut self, node: NodeId) {
        self.set_filled(node, false);
        if self.slots[node]
            .as_deref()
            .and_then(<dyn Memory>::host)
            .is_some_and(HostMemory::has_regions)
        {
            self.swap(node, None);
        }
    }

    /// Shows `read` the memory of a filled node of `bytes`, and the offset of its value.
    pub fn read<R>(
        &mut self,
        node: NodeId,
        bytes: usize,
        read: impl FnOnce(&dyn Memory, usize) -> Result<R>,
    ) -> Result<R> {
        match self.shared(node) {
            Some(array) => array.buffer.read(|memory| read(memory, array.start)),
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
        let Some(array) = self.shared(node) else {
            return write(self.writable(node, bytes)?, 0).map(|()| self.set_filled(node, true));
        };
        self.check_writable(node)?;
        array.buffer.write(array.range(), |memory| write(memory, array.start))
    }

    /// The memory of a filled node that is the session's own, which an array may go on to share.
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

    /// Gives `node` at least `bytes` that nothing shares. A filled leaf keeps its own; a result is
    /// marked empty first, since it may get other memory.
    fn make_writable(&mut self, node: NodeId, bytes: usize) -> Result<()> {
        match &self.slots[node] {
            Some(memory) if Arc::strong_count(memory) == 1 && memory.size() >= bytes => {}
            None if self.is_filled(node) => _ = self.readable(node, bytes)?,
            _ => _ = self.swap(node, Some(self.buffer_type.cached(bytes)?)),
        }
        Ok(())
    }

    /// That memory.
    pub fn writable(&mut self, node: NodeId, bytes: usize) -> Result<&mut (dyn Memory + 'static)> {
        self.make_writable(node, bytes)?;
        let memory = self.slots[node].as_mut().and_then(Arc::get_mut);
        memory.ok_or_else(|| error!(Internal, "free memory is shared"))
    }

    /// The memory of a result, for an array. It may once have held a larger shape, and a small
    /// array must not keep all that alive.
    pub fn shrunk_to_fit(&mut self, node: NodeId, bytes: usize) -> Result<Arc<dyn Memory>> {
        let mut memory = Arc::clone(self.readable(node, bytes)?);
        if memory.size() > 2 * bytes {
            memory = memory.duplicate(0..bytes, &self.buffer_type)?;
            self.swap(node, Some(Arc::clone(&memory)));
        }
        Ok(memory)
    }

    /// The dense layout of `ty`, for an array that `node` gives.
    pub fn layout(&mut self, node: NodeId, ty: TensorType) -> Arc<Layout> {
        self.layouts[node].take_if(|kept| kept.ty != ty);
        Arc::clone(self.layouts[node].get_or_insert_with(|| Layout::dense(ty).into()))
    }

    /// Gives a plan all its memory, or else takes back what it was given. No value changes.
    pub fn allocate(
        &mut self,
        graph: &Graph,
        route: &Route,
        executable: &Executable,
    ) -> Result<()> {
        let storage = || route.reads.iter().chain(&route.writes);
        let allocated = storage().try_for_each(|&(node, bytes)| {
            let allocated = match self.is_filled(node) {
                true => self.readable(node, bytes).map(drop),
                false => self.make_writable(node, bytes),
            };
            allocated.map_err(|error| error.within(graph[node].label()))
        });
        let allocated =
            allocated.and_then(|()| executable.grow_arenas(&mut self.arenas, &self.buffer_type));
        allocated.inspect_err(|_| {
            for &(node, _) in storage() {
                if !self.is_filled(node) {
                    self.swap(node, None);
                }
            }
        })
    }
}
