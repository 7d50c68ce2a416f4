//! A session's memory during one run, with its buffers locked and its weights prepacked.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::route::{Route, Use};
use crate::backend::Bindings;
use crate::backend::bindings::{Address, SCRATCH, grow};
use crate::backend::executable::{Executable, Prepack};
use crate::backend::memory::{Access, BufferType, HostMemory};
use crate::error::Result;
use crate::graph::{Graph, NodeId};
use crate::plan::ValueId;
use crate::process::StandardFloats;
use crate::session::store::{State, Store};

impl Store {
    /// The plan must have been [provided](Self::provide) for.
    pub fn lock<'a>(&'a mut self, route: &'a Route, plan: &Executable) -> Result<RunGuard<'a>> {
        let mut guard = RunGuard { store: self, route, _floats: StandardFloats::enter() };
        guard.lock(Access::Read)?;
        let mut is_packed =
            plan.prepacks.iter().all(|prepack| guard.scratch_for(prepack).is_none());
        if !is_packed && plan.prepacks.iter().any(|prepack| guard.can_pack(prepack.value)) {
            guard.unlock();
            guard.lock(Access::Arrange)?;
            for prepack in &plan.prepacks {
                if guard.can_pack(prepack.value) {
                    guard
                        .change(prepack.value, |host, range| host.pack(range, &prepack.packing))?;
                }
            }
        }
        for &value in &plan.mutated {
            if guard.on_host(value).is_some_and(|(host, range)| !host.is_plain(&range)) {
                guard.change(value, |host, range| host.unpack(&range))?;
                is_packed = false;
            }
        }
        if !is_packed {
            let scratch =
                plan.prepacks.iter().filter_map(|prepack| guard.scratch_for(prepack)).max();
            grow(&mut guard.store.arenas[SCRATCH], scratch.unwrap_or(0), &BufferType::host())?;
        }
        Ok(guard)
    }
}

/// Unlocks the buffers even if a back end panics.
pub struct RunGuard<'a> {
    pub store: &'a mut Store,
    route: &'a Route,
    _floats: StandardFloats,
}

impl RunGuard<'_> {
    pub fn bindings(&mut self) -> Bindings<'_> {
        Bindings {
            tables: self.route.plan.tables(),
            addresses: &self.route.addresses,
            slots: &mut self.store.slots,
            arenas: &mut self.store.arenas,
            busy_with: None,
        }
    }

    /// Stamps the shared weights that have been written since the session last looked.
    pub fn stamp_outside_writes(&mut self, graph: &Graph) -> Result<()> {
        for weight in &self.route.weights {
            if self.observe(graph, weight)? {
                self.store.stamp([weight.of].into_iter());
            }
        }
        Ok(())
    }

    /// Counts the writes that the plan is about to make, for this session and for others.
    pub fn stamp_own_writes(&mut self) -> Result<()> {
        self.store.stamp(self.route.changes.iter().copied());
        self.route.buffers.iter().filter(|own| own.written).for_each(|own| own.of.count_write());
        let written = self.route.weights.iter().filter(|own| own.written);
        let mut arrays = written.filter_map(|own| Some(&self.store.shared(own.of)?.array));
        arrays.try_for_each(|array| array.buffer.note_write(array.range()))
    }

    /// After a run, keeps its own writes from being taken for those of another.
    pub fn observe_own_writes(&mut self, graph: &Graph) -> Result<()> {
        let mut written = self.route.weights.iter().filter(|own| own.written);
        written.try_for_each(|weight| self.observe(graph, weight).map(drop))
    }

    /// Whether a weight has been written since this was last asked.
    fn observe(&mut self, graph: &Graph, used: &Use<NodeId>) -> Result<bool> {
        let State::Shared(weight) = &mut self.store.states[used.of] else { return Ok(false) };
        let (array, (version, checksum)) = (&weight.array, weight.seen);
        // The owner of borrowed bytes writes them without the lock, so only a checksum can tell.
        let needs_checksum =
            array.buffer.is_borrowed() && graph.tapes.iter().any(|tape| tape.saves(used.of));
        let memory = self.store.slots[used.slot].as_ref().filter(|_| needs_checksum);
        let bytes = memory.and_then(|memory| memory.plain(array.range()));
        let now = (array.buffer.version(), bytes.map(|bytes| FxBuildHasher.hash_one(bytes)));
        let is_written = now.1 != checksum
            || now.0 != version && array.buffer.is_written_since(array.range(), version)?;
        weight.seen = now;
        Ok(is_written)
    }

    /// Locks what the plan writes for writing, and the rest for `access`.
    fn lock(&mut self, access: Access) -> Result<()> {
        for Use { of: buffer, slot, written } in &self.route.buffers {
            let access = if *written { Access::Write } else { access };
            self.store.slots[*slot] = Some(buffer.lock(Some(&self.store.buffer_type), access)?.1);
        }
        Ok(())
    }

    fn unlock(&mut self) {
        for Use { of: buffer, slot, .. } in &self.route.buffers {
            if let Some(memory) = self.store.slots[*slot].take() {
                buffer.unlock((self.store.buffer_type.clone(), memory));
            }
        }
    }

    /// The slot of a leaf, and its bytes there.
    fn locate(&self, value: ValueId) -> (usize, Range<usize>) {
        let Address { slot, offset } = self.route.addresses[value];
        (slot, offset..offset + self.route.plan.tables().values[value].ty.bytes())
    }

    fn on_host(&self, value: ValueId) -> Option<(&HostMemory, Range<usize>)> {
        let (slot, range) = self.locate(value);
        Some((self.store.slots.get(slot)?.as_deref()?.host()?, range))
    }

    fn scratch_for(&self, prepack: &Prepack) -> Option<usize> {
        self.on_host(prepack.value).and_then(|(host, range)| prepack.scratch(host, &range))
    }

    fn can_pack(&self, value: ValueId) -> bool {
        self.on_host(value).is_some_and(|(host, range)| host.can_pack(&range))
            && !matches!(self.store.states[self.route.addresses[value].slot], State::Borrowed)
    }

    /// Lets `arrange` change how a leaf lies, in memory that nothing else shares.
    fn change(
        &mut self,
        value: ValueId,
        arrange: impl FnOnce(&mut HostMemory, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let (slot, range) = self.locate(value);
        let Some(memory) = &mut self.store.slots[slot] else { return Ok(()) };
        // A snapshot of an array must keep its bytes as they are.
        if Arc::strong_count(memory) > 1 {
            *memory = memory.duplicate(0..memory.size(), &self.store.buffer_type)?;
        }
        let host = Arc::get_mut(memory).and_then(|own| own.host_mut());
        host.map_or(Ok(()), |host| arrange(host, range))
    }
}

impl Drop for RunGuard<'_> {
    fn drop(&mut self) {
        self.unlock();
    }
}
