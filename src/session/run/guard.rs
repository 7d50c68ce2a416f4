//! A session's memory during one run, with shared storage locked and leaves laid out for the kernels.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::route::{PlacedLeaf, Route};
use crate::backend::Bindings;
use crate::backend::bindings::{Address, SCRATCH};
use crate::backend::buffer::Buffer;
use crate::backend::buffer_type::BufferType;
use crate::backend::executable::LayoutRequest;
use crate::backend::storage::Access;
use crate::error::{Result, error};
use crate::graph::Graph;
use crate::process::StandardFloats;
use crate::session::allocator::grow;
use crate::session::store::{Placement, State, Store};

impl Store {
    /// The plan must have been [provided](Self::provide) for.
    pub fn lock<'a>(
        &'a mut self,
        route: &'a Route,
        requests: &[LayoutRequest],
    ) -> Result<RunGuard<'a>> {
        let mut guard = RunGuard { store: self, route, _floats: StandardFloats::enter() };
        guard.lock(Access::Read)?;
        let scratch_bytes = match guard.scratch_if_arranged(requests) {
            Some(bytes) => bytes,
            None => {
                guard.unlock();
                guard.lock(Access::Arrange)?;
                requests.iter().try_for_each(|request| guard.arrange(request))?;
                let bytes = guard.scratch_if_arranged(requests);
                bytes.ok_or_else(|| error!(Internal, "a leaf could not be laid out"))?
            }
        };
        grow(&mut guard.store.allocator.arenas[SCRATCH], scratch_bytes, &BufferType::host())?;
        Ok(guard)
    }
}

/// Unlocks the storage even if a back end panics.
pub struct RunGuard<'a> {
    pub store: &'a mut Store,
    route: &'a Route,
    _floats: StandardFloats,
}

/// How a leaf stands to the plan's request.
enum Fit {
    Packed,
    Plain,
    /// It has to be laid out anew, at these bytes of this slot.
    Misfit(usize, Range<usize>),
}

impl RunGuard<'_> {
    pub fn bindings(&mut self) -> Bindings<'_> {
        Bindings {
            tables: self.route.plan.tables(),
            addresses: &self.route.addresses,
            slots: &mut self.store.slots,
            arenas: &mut self.store.allocator.arenas,
            busy_with: None,
        }
    }

    /// Stamps the placed weights that have been written since the session last looked.
    pub fn stamp_outside_writes(&mut self, graph: &Graph) -> Result<()> {
        for leaf in &self.route.placed {
            if self.observe(graph, leaf)? {
                self.store.stamp([leaf.node].into_iter());
            }
        }
        Ok(())
    }

    /// Counts the writes that the plan is about to make, for this session and for others.
    pub fn stamp_own_writes(&mut self) -> Result<()> {
        self.store.stamp(self.route.changes.iter().copied());
        let shared = self.route.shared.iter().filter(|shared| shared.written);
        shared.for_each(|shared| shared.storage.count_write());
        let written = self.route.placed.iter().filter(|leaf| leaf.written);
        written
            .filter_map(|leaf| self.store.placement(leaf.node))
            .try_for_each(Placement::note_write)
    }

    /// After a run, keeps its own writes from being taken for those of another.
    pub fn observe_own_writes(&mut self, graph: &Graph) -> Result<()> {
        let mut written = self.route.placed.iter().filter(|leaf| leaf.written);
        written.try_for_each(|leaf| self.observe(graph, leaf).map(drop))
    }

    /// Whether a weight has been written since this was last asked.
    fn observe(&mut self, graph: &Graph, leaf: &PlacedLeaf) -> Result<bool> {
        let State::Placed(placed) = &mut self.store.states[leaf.node] else { return Ok(false) };
        // The owner of borrowed bytes writes them without the lock, so only a checksum can tell.
        let needs_checksum = placed.buffer.as_ref().is_some_and(Buffer::is_borrowed)
            && graph.tapes.iter().any(|tape| tape.saves(leaf.node));
        let memory = self.store.slots[leaf.slot].as_ref().filter(|_| needs_checksum);
        let bytes = memory.and_then(|memory| memory.plain(placed.range.clone()));
        let now = (placed.storage.version(), bytes.map(|bytes| FxBuildHasher.hash_one(bytes)));
        let is_written = match &placed.buffer {
            Some(buffer) if now.0 != placed.seen.0 && now.1 == placed.seen.1 => {
                buffer.is_written_since(placed.range.clone(), placed.seen.0)?
            }
            _ => now != placed.seen,
        };
        placed.seen = now;
        Ok(is_written)
    }

    /// Locks what the plan writes for writing, and the rest for `access`.
    fn lock(&mut self, access: Access) -> Result<()> {
        for shared in &self.route.shared {
            let access = if shared.written { Access::Write } else { access };
            self.store.slots[shared.slot] =
                Some(shared.storage.lock(Some(&self.store.buffer_type), access)?.1);
        }
        Ok(())
    }

    fn unlock(&mut self) {
        for shared in &self.route.shared {
            if let Some(memory) = self.store.slots[shared.slot].take() {
                shared.storage.unlock((self.store.buffer_type.clone(), memory));
            }
        }
    }

    /// The scratch that unpacked leaves need, unless some leaf has yet to be laid out.
    fn scratch_if_arranged(&self, requests: &[LayoutRequest]) -> Option<usize> {
        requests.iter().try_fold(0, |bytes, request| match self.examine(request) {
            Fit::Packed => Some(bytes),
            Fit::Plain => Some(bytes.max(request.scratch_if_plain)),
            Fit::Misfit(..) => None,
        })
    }

    fn examine(&self, request: &LayoutRequest) -> Fit {
        let Address { slot, offset } = self.route.addresses[request.value];
        let range = offset..offset + self.route.plan.tables().values[request.value].ty.bytes();
        match self.store.slots[slot].as_deref().and_then(|memory| memory.host()) {
            Some(_) if matches!(self.store.states[slot], State::Borrowed) => Fit::Plain,
            Some(host) if !host.is_arranged(&range, &request.layout) => Fit::Misfit(slot, range),
            Some(host) if host.packing(&range).is_some() => Fit::Packed,
            _ => Fit::Plain,
        }
    }

    fn arrange(&mut self, request: &LayoutRequest) -> Result<()> {
        let Fit::Misfit(slot, range) = self.examine(request) else { return Ok(()) };
        let Store { slots, states, slot_bytes, buffer_type, .. } = self.store;
        // A snapshot of an array must keep its bytes as they are.
        if let Some(shared) = slots[slot].as_mut().filter(|m| Arc::strong_count(m) > 1) {
            let own = shared.duplicate(0..range.end, buffer_type)?;
            if !matches!(states[slot], State::Placed(_)) {
                *slot_bytes = *slot_bytes - shared.size() + own.size();
            }
            *shared = own;
        }
        let host = slots[slot].as_mut().and_then(Arc::get_mut).and_then(|own| own.host_mut());
        host.map_or(Ok(()), |host| host.arrange(range, &request.layout))
    }
}

impl Drop for RunGuard<'_> {
    fn drop(&mut self) {
        self.unlock();
    }
}
