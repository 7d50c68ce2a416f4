//! The memory of each node that owns storage, and whether it holds a value.

use std::sync::Arc;

use crate::backend::bindings::{Arenas, size_of_all};
use crate::backend::executable::Executable;
use crate::backend::memory::{Array, BufferType, HostMemory, Memory, read_only};
use crate::error::{Result, catch_panic, error};
use crate::fallible;
use crate::graph::{Graph, NodeId, Source};
use crate::tensor::{Layout, TensorType};

pub struct Store {
    pub buffer_type: BufferType,
    /// By node, apart from its record so that a run can borrow them. Memory appears when it is first
    /// needed. A shared weight's is here only while a run has it locked.
    pub slots: Vec<Option<Arc<dyn Memory>>>,
    pub records: Vec<Record>,
    /// Each write moves it on.
    pub clock: u64,
    /// The sizes in `slots`, as a running sum, since a host may ask after every call.
    slot_bytes: usize,
    /// Those of the shared weights that the session has made or placed.
    shared_bytes: usize,
    pub arenas: Arenas,
}

#[derive(Default)]
pub struct Record {
    /// There is a value to read. A weight has its zeros even without memory.
    filled: bool,
    /// For an input that stands for an array during one call, and so is neither written nor packed:
    /// the byte of its memory at which it starts.
    pub argument: Option<usize>,
    pub sharing: Option<Sharing>,
    /// A write from outside the session counts from when a plan finds it.
    pub written_at: u64,
    /// That of the last array that it gave, which the next can share.
    layout: Option<Arc<Layout>>,
}

/// The array of a weight that others can reach, and which is therefore locked for each use.
pub struct Sharing {
    pub array: Array,
    writable: bool,
    /// The session made the array, and counts its bytes.
    is_own: bool,
    /// Its buffer's version when the session last looked, and any checksum that it took.
    pub seen: (u64, Option<u64>),
}

impl Store {
    pub fn new(buffer_type: BufferType) -> Self {
        let (slots, records, arenas) = Default::default();
        Self { buffer_type, slots, records, clock: 0, slot_bytes: 0, shared_bytes: 0, arenas }
    }

    pub fn arena_bytes(&self) -> usize {
        size_of_all(&self.arenas)
    }

    pub fn bytes(&self) -> usize {
        debug_assert_eq!(self.slot_bytes, size_of_all(&self.slots));
        self.slot_bytes + self.shared_bytes + self.arena_bytes()
    }

    /// Gives `node` other memory, or none.
    fn replace(&mut self, node: NodeId, memory: Option<Arc<dyn Memory>>) {
        self.slot_bytes += memory.as_ref().map_or(0, |new| new.size());
        let old = std::mem::replace(&mut self.slots[node], memory);
        self.slot_bytes -= old.map_or(0, |old| old.size());
    }

    /// Makes a place for each node that `graph` has gained.
    pub fn grow_to(&mut self, graph: &Graph) -> Result<()> {
        for node in self.records.len()..graph.len() {
            let filled = graph[node].source == Source::Weight;
            fallible::push(&mut self.slots, None)?;
            fallible::push(&mut self.records, Record { filled, ..Record::default() })?;
        }
        Ok(())
    }

    /// Forgets the nodes from `len` on.
    pub fn truncate(&mut self, len: usize) {
        (len..self.slots.len()).for_each(|node| self.replace(node, None));
        self.slots.truncate(len);
        self.records.truncate(len);
    }

    /// Follows a reset of the graph, which kept the nodes marked in `remains`.
    pub fn retain(&mut self, remains: &[bool]) {
        (0..remains.len()).filter(|&node| !remains[node]).for_each(|node| self.replace(node, None));
        let (mut slot_remains, mut record_remains) = (remains.iter(), remains.iter());
        self.slots.retain(|_| slot_remains.next() == Some(&true));
        self.records.retain(|_| record_remains.next() == Some(&true));
        self.records.iter_mut().for_each(|record| record.written_at = 0);
    }

    pub fn is_filled(&self, node: NodeId) -> bool {
        self.records[node].filled
    }

    pub fn set_filled(&mut self, node: NodeId, filled: bool) {
        self.records[node].filled = filled;
    }

    /// Notes that `node` has been written.
    pub fn stamp(&mut self, node: NodeId) {
        self.clock += 1;
        self.records[node].written_at = self.clock;
    }

    pub fn shared(&self, node: NodeId) -> Option<&Array> {
        self.records[node].sharing.as_ref().map(|sharing| &sharing.array)
    }

    pub fn check_writable(&self, node: NodeId) -> Result<()> {
        match self.records[node].sharing {
            Some(Sharing { writable: false, .. }) => Err(read_only()),
            _ => Ok(()),
        }
    }

    /// Whether nothing but the session can reach the value of `node`, so that it may be moved.
    pub fn is_private(&self, node: NodeId) -> bool {
        self.records[node].sharing.as_ref().is_none_or(|Sharing { array, is_own, .. }| {
            *is_own && !array.buffer.has_weights() && array.buffer.is_unique()
        })
    }

    /// Makes `array` the value of a weight that was [private](Self::is_private).
    pub fn share(&mut self, node: NodeId, array: Array, writable: bool, is_own: bool) {
        match &self.records[node].sharing {
            // No plan will now find a write to the array that goes.
            Some(old) if old.array.version() != old.seen.0 => self.stamp(node),
            None if is_own => self.shared_bytes += array.nbytes(),
            _ => {}
        }
        self.replace(node, None);
        let seen = (array.buffer.version(), None);
        self.records[node].sharing = Some(Sharing { array, writable, is_own, seen });
    }

    pub fn set_argument(&mut self, input: NodeId, memory: Arc<dyn Memory>, start: usize) {
        self.replace(input, Some(memory));
        (self.records[input].filled, self.records[input].argument) = (true, Some(start));
    }

    /// Drops the value of an input or a result, and its memory.
    pub fn release(&mut self, node: NodeId) {
        (self.records[node].filled, self.records[node].argument) = (false, None);
        self.replace(node, None);
    }

    /// Drops the value, but keeps the memory unless that was packed for its shape.
    pub fn forget(&mut self, node: NodeId) {
        let host = self.slots[node].as_deref().and_then(<dyn Memory>::host);
        match host.is_some_and(HostMemory::has_regions) {
            true => self.release(node),
            false => self.set_filled(node, false),
        }
    }

    /// Shows `read` the memory of a filled node of `bytes`, and the offset of its value.
    pub fn read<R>(
        &mut self,
        node: NodeId,
        bytes: usize,
        read: impl FnOnce(&dyn Memory, usize) -> Result<R>,
    ) -> Result<R> {
        match (self.shared(node), self.records[node].argument.unwrap_or(0)) {
            (Some(array), _) => array.buffer.read(|memory| read(memory, array.start)),
            (None, start) => read(&**self.readable(node, bytes)?, start),
        }
    }

    /// As [`read`](Self::read), for a leaf that the caller writes.
    pub fn write(
        &mut self,
        node: NodeId,
        bytes: usize,
        write: impl FnOnce(&mut dyn Memory, usize) -> Result<()>,
    ) -> Result<()> {
        self.stamp(node);
        let Some(array) = self.shared(node) else {
            self.make_writable(node, bytes)?;
            let memory = self.slots[node].as_mut().and_then(Arc::get_mut);
            write(memory.ok_or_else(|| error!(Internal, "free memory is shared"))?, 0)?;
            self.set_filled(node, true);
            return Ok(());
        };
        self.check_writable(node)?;
        array.buffer.write(array.range(), |memory| write(memory, array.start))
    }

    /// The memory of a filled node that is not a shared weight.
    fn readable(&mut self, node: NodeId, bytes: usize) -> Result<&Arc<dyn Memory>> {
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
            _ => self.replace(node, Some(self.buffer_type.cached(bytes)?)),
        }
        Ok(())
    }

    /// The array of a shared weight, or else a new one of type `ty` over the memory of `node`, which
    /// may not be written while they share it.
    pub fn array(&mut self, node: NodeId, ty: TensorType) -> Result<Array> {
        if let Some(array) = self.shared(node) {
            return Ok(array.clone());
        }
        let (bytes, kept) = (ty.bytes(), &mut self.records[node].layout);
        kept.take_if(|layout| layout.ty != ty);
        let layout = Arc::clone(kept.get_or_insert_with(|| Layout::dense(ty).into()));
        let mut memory = Arc::clone(self.readable(node, bytes)?);
        // It may once have held a larger shape, and a small array must not keep all that alive.
        if memory.size() > 2 * bytes {
            memory = memory.duplicate(0..bytes, &self.buffer_type)?;
            self.replace(node, Some(Arc::clone(&memory)));
        }
        Ok(Array::sharing(layout, self.buffer_type.clone(), memory))
    }

    /// Leaves the memory of some nodes to their new `arrays` while `write` fills those, all or none.
    /// Memory that was still shared would be copied first.
    pub fn lend<R>(
        &mut self,
        arrays: &[(NodeId, Array)],
        write: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        arrays.iter().for_each(|&(node, _)| self.replace(node, None));
        let outcome = catch_panic(write);
        for (node, array) in arrays {
            self.replace(*node, Some(array.memory_in(&self.buffer_type)?));
            if outcome.is_ok() {
                self.set_filled(*node, true);
                self.stamp(*node);
            }
        }
        outcome
    }

    /// Gives a plan its arenas, and each node of its `storage` so many bytes, or else takes back what
    /// it was given. No value changes.
    pub fn allocate<'a>(
        &mut self,
        graph: &Graph,
        storage: impl Iterator<Item = &'a (NodeId, usize)> + Clone,
        executable: &Executable,
    ) -> Result<()> {
        let allocated = storage.clone().try_for_each(|&(node, bytes)| {
            let allocated = match self.is_filled(node) {
                true => self.readable(node, bytes).map(drop),
                false => self.make_writable(node, bytes),
            };
            allocated.map_err(|error| error.within(graph[node].label()))
        });
        let allocated =
            allocated.and_then(|()| executable.grow_arenas(&mut self.arenas, &self.buffer_type));
        allocated.inspect_err(|_| {
            for &(node, _) in storage {
                if !self.is_filled(node) {
                    self.release(node);
                }
            }
        })
    }
}
