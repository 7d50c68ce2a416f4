//! One run of a plan, for which its session's buffers are locked and its weights prepacked.

use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::FxBuildHasher;

use super::check::check_inputs;
use super::route::{Route, Use};
use crate::backend::Bindings;
use crate::backend::bindings::{Address, SCRATCH, grow};
use crate::backend::executable::Executable;
use crate::backend::memory::{Access, BufferType, HostMemory, unshared};
use crate::error::Result;
use crate::graph::{Graph, NodeId};
use crate::plan::ValueId;
use crate::process::StandardFloats;
use crate::session::grad::check_fresh;
use crate::session::store::{State, Store};

/// Unlocks the buffers even if a back end panics. Unless it is [finished](Self::finish), the
/// results of a run that has begun are unreadable.
pub struct Run<'a> {
    graph: &'a Graph,
    store: &'a mut Store,
    route: &'a Route,
    _floats: StandardFloats,
}

impl<'a> Run<'a> {
    /// Checks a plan's inputs, [prepares](Self::prepare) its memory, and counts its writes.
    pub fn begin(
        graph: &'a Graph,
        store: &'a mut Store,
        route: &'a Route,
        executable: &Executable,
    ) -> Result<Self> {
        check_inputs(graph, store, route, executable)?;
        route.writes.iter().for_each(|write| store.set_filled(write.0, false));
        let mut run = Self::prepare(graph, store, route, executable)?;
        // Only under the locks is it sure that no other thread's write comes in between.
        for weight in &route.weights {
            if run.observe(weight)? {
                run.store.stamp([weight.of].into_iter());
            }
        }
        check_fresh(graph, run.store, &route.tapes)?;
        run.count_writes().map(|()| run)
    }

    /// Allocates, locks and prepacks. No value changes.
    pub fn prepare(
        graph: &'a Graph,
        store: &'a mut Store,
        route: &'a Route,
        executable: &Executable,
    ) -> Result<Self> {
        store.allocate(graph, route, executable)?;
        let mut run = Self { graph, store, route, _floats: StandardFloats::enter() };
        run.lock(Access::Read)?;
        let mut scratch = run.scratch_for_plain();
        if scratch.is_some() && run.asks_to_pack() {
            run.unlock();
            run.lock(Access::Repack)?;
            for prepack in &route.prepacks {
                if run.can_pack(prepack.value) {
                    let (host, range) = run.unshared(prepack.value)?;
                    host.pack(range, &prepack.packing)?;
                }
            }
            scratch = run.scratch_for_plain();
        }
        for &value in &executable.mutated {
            let Some((host, range)) = run.on_host(value) else { continue };
            host.note_run(&range, true);
            if !host.is_plain(&range) {
                run.unshared(value).and_then(|(host, range)| host.unpack(&range))?;
                scratch = run.scratch_for_plain();
            }
        }
        if let Some(bytes) = scratch.max(route.scratch_for_constants) {
            grow(&mut run.store.arenas[SCRATCH], bytes, &BufferType::host())?;
        }
        Ok(run)
    }

    #[inline(always)]
    pub fn bindings(&mut self) -> Bindings<'_> {
        let Store { slots, arenas, .. } = self.store;
        Bindings::new(self.route.plan.tables(), &self.route.addresses, slots, arenas)
    }

    /// Makes the results readable, and keeps the run's own writes from being taken for another's.
    pub fn finish(mut self) -> Result<()> {
        let mut written = self.route.weights.iter().filter(|own| own.written);
        written.try_for_each(|weight| self.observe(weight).map(drop))?;
        self.route.writes.iter().for_each(|write| self.store.set_filled(write.0, true));
        Ok(())
    }

    /// Counts the writes that the plan is about to make, for this session and for others.
    fn count_writes(&mut self) -> Result<()> {
        self.store.stamp(self.route.changes.iter().copied());
        self.route.buffers.iter().filter(|own| own.written).for_each(|own| own.of.count_write());
        let written = self.route.weights.iter().filter(|own| own.written);
        let mut arrays = written.filter_map(|own| self.store.shared(own.of));
        arrays.try_for_each(|array| array.buffer.note_write(array.range()))
    }

    /// Whether a weight has been written since this was last asked.
    fn observe(&mut self, used: &Use<NodeId>) -> Result<bool> {
        let State::Shared { array, seen, .. } = &mut self.store.states[used.of] else {
            return Ok(false);
        };
        let (version, checksum) = *seen;
        // The owner of borrowed bytes writes them without the lock, so only a checksum can tell.
        let needs_checksum =
            array.buffer.is_borrowed() && self.graph.tapes.iter().any(|tape| tape.saves(used.of));
        let memory = self.store.slots[used.slot].as_ref().filter(|_| needs_checksum);
        let bytes = memory.and_then(|memory| memory.plain(array.range()));
        let now = (array.buffer.version(), bytes.map(|bytes| FxBuildHasher.hash_one(bytes)));
        let is_written =
            now.1 != checksum || array.buffer.is_written_since(array.range(), version)?;
        *seen = now;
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

    /// The slot of a leaf, and its bytes there. A constant has none.
    fn locate(&self, value: ValueId) -> Option<(usize, Range<usize>)> {
        let Address::Slot { slot, offset } = self.route.addresses[value] else { return None };
        Some((slot, offset..offset + self.route.plan.tables().values[value].ty.bytes()))
    }

    fn on_host(&self, value: ValueId) -> Option<(&HostMemory, Range<usize>)> {
        let (slot, range) = self.locate(value)?;
        Some((self.store.slots.get(slot)?.as_deref()?.host()?, range))
    }

    /// The scratch for the leaves that are not packed as the plan would like, if there are any.
    fn scratch_for_plain(&self) -> Option<usize> {
        let scratch = self.route.prepacks.iter().filter_map(|prepack| {
            let (host, range) = self.on_host(prepack.value)?;
            prepack.scratch(host.packed(&range).map(|(packing, _)| &**packing))
        });
        scratch.max()
    }

    /// Counts this run for each leaf that it would like packed, and says whether any can be.
    fn asks_to_pack(&self) -> bool {
        let leaves = || self.route.prepacks.iter().map(|prepack| prepack.value);
        let on_host = leaves().filter_map(|value| self.on_host(value));
        on_host.for_each(|(host, range)| host.note_run(&range, false));
        leaves().any(|value| self.can_pack(value))
    }

    fn can_pack(&self, value: ValueId) -> bool {
        self.on_host(value).is_some_and(|(host, range)| host.can_pack(&range))
            && !matches!(self.store.states[self.route.owners[value]], State::Argument)
    }

    /// A leaf that is [on the host](Self::on_host), in memory whose layout may be changed.
    fn unshared(&mut self, value: ValueId) -> Result<(&mut HostMemory, Range<usize>)> {
        let (slot, range) = self.locate(value).expect("it is in a slot");
        let memory = self.store.slots[slot].as_mut().expect("it has memory");
        Ok((unshared(memory, &self.store.buffer_type)?, range))
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        self.unlock();
    }
}
