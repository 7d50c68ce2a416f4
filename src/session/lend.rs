//! Lends a session's memory to a plan, with shared storage locked and leaves laid out to suit it.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::reserve::grow;
use super::route::{PlacedLeaf, Route};
use super::store::{Placement, State, Store};
use crate::backend::Bindings;
use crate::backend::bindings::{Address, SCRATCH};
use crate::backend::buffer::Buffer;
use crate::backend::buffer_type::BufferType;
use crate::backend::executable::Wish;
use crate::backend::storage::Access;
use crate::error::{Result, error};
use crate::graph::Graph;
use crate::process::StandardFloats;

impl Store {
    /// The plan must have been [provided](Self::provide) for.
    pub fn lend<'a>(&'a mut self, route: &'a Route, wishes: &[Wish]) -> Result<Lent<'a>> {
        let mut lent = Lent { store: self, route, _floats: StandardFloats::enter() };
        lent.lock(Access::Read)?;
        let scratch_bytes = match lent.scratch_if_arranged(wishes) {
            Some(bytes) => bytes,
            None => {
                lent.unlock();
                lent.lock(Access::Arrange)?;
                wishes.iter().try_for_each(|wish| lent.arrange(wish))?;
                let bytes = lent.scratch_if_arranged(wishes);
                bytes.ok_or_else(|| error!(Internal, "a leaf could not be laid out"))?
            }
        };
        grow(&mut lent.store.reserve.arenas[SCRATCH], scratch_bytes, &BufferType::host())?;
        Ok(lent)
    }
}

/// Gives the storage back even if a back end panics.
pub struct Lent<'a> {
    pub store: &'a mut Store,
    route: &'a Route,
    _floats: StandardFloats,
}

/// How a leaf stands to the plan's wish.
enum Found {
    Packed,
    Plain,
    /// It has to be laid out anew, at these bytes of this slot.
    Misfit(usize, Range<usize>),
}

impl Lent<'_> {
    pub fn bindings(&mut self) -> Bindings<'_> {
        Bindings {
            tables: self.route.plan.tables(),
            addresses: &self.route.addresses,
            slots: &mut self.store.slots,
            arenas: &mut self.store.reserve.arenas,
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
        let loans = self.route.loans.iter().filter(|loan| loan.written);
        loans.for_each(|loan| loan.storage.count_write());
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
        for loan in &self.route.loans {
            let access = if loan.written { Access::Write } else { access };
            self.store.slots[loan.slot] =
                Some(loan.storage.lend(Some(&self.store.buffer_type), access)?.1);
        }
        Ok(())
    }

    fn unlock(&mut self) {
        for loan in &self.route.loans {
            if let Some(memory) = self.store.slots[loan.slot].take() {
                loan.storage.take_back((self.store.buffer_type.clone(), memory));
            }
        }
    }

    /// The scratch that unpacked leaves need, unless some leaf has yet to be laid out.
    fn scratch_if_arranged(&self, wishes: &[Wish]) -> Option<usize> {
        wishes.iter().try_fold(0, |bytes, wish| match self.examine(wish) {
            Found::Packed => Some(bytes),
            Found::Plain => Some(bytes.max(wish.scratch_if_plain)),
            Found::Misfit(..) => None,
        })
    }

    fn examine(&self, wish: &Wish) -> Found {
        let Address { slot, offset } = self.route.addresses[wish.value];
        let range = offset..offset + self.route.plan.tables().values[wish.value].ty.bytes();
        match self.store.slots[slot].as_deref().and_then(|memory| memory.host()) {
            Some(_) if matches!(self.store.states[slot], State::Borrowed) => Found::Plain,
            Some(host) if !host.is_arranged(&range, &wish.layout) => Found::Misfit(slot, range),
            Some(host) if host.packing(&range).is_some() => Found::Packed,
            _ => Found::Plain,
        }
    }

    fn arrange(&mut self, wish: &Wish) -> Result<()> {
        let Found::Misfit(slot, range) = self.examine(wish) else { return Ok(()) };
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
        host.map_or(Ok(()), |host| host.arrange(range, &wish.layout))
    }
}

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        self.unlock();
    }
}
