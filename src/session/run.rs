//! One run of a plan. Its [`Route`] says which memory stands behind each of the plan's values, and
//! the [`Run`] checks, locks and prepacks that memory.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::FxBuildHasher;

use super::store::{Sharing, Store};
use crate::backend::Bindings;
use crate::backend::bindings::{Address, SCRATCH, grow};
use crate::backend::executable::{Executable, KnownIndices, Prepack};
use crate::backend::memory::{Access, BufferType, Constant, HostMemory, unshared};
use crate::error::{Error, Result, ensure, error};
use crate::fallible;
use crate::graph::{Graph, NodeId, Source, Tape};
use crate::plan::{Location, Plan, ValueId};
use crate::process::StandardFloats;

/// A replay only follows it, until one of its nodes changes.
pub struct Route {
    /// The graph's revision when it was last found to hold.
    pub revision: u64,
    /// The plan's work, which is also its hash in the cache.
    pub work: u64,
    /// A clone, which a run can read while it has the executable to itself.
    pub plan: Plan,
    /// By entry of the graph key: the node whose storage holds it, and where that storage is.
    pub owners: Vec<NodeId>,
    pub addresses: Vec<Address>,
    /// The entries that are inputs. An argument may start anywhere in its memory.
    inputs: Vec<ValueId>,
    /// The storage that the plan finds filled, and that it fills, with its size in bytes.
    pub reads: Vec<(NodeId, usize)>,
    pub writes: Vec<(NodeId, usize)>,
    /// The leaves and pins that it writes, in order.
    pub changes: Vec<NodeId>,
    /// The shared weights, and whether it writes each.
    pub weights: Vec<(ValueId, bool)>,
    /// Their buffers likewise, in the order in which they are locked. One weight stands for each,
    /// and has the buffer's memory in its slot during a run.
    pub buffers: Vec<(NodeId, bool)>,
    /// Those of the plan that are not of constants, which are packed once, as the route is made.
    pub prepacks: Vec<Prepack>,
    /// What the plan needs if some constant is not packed as it would like.
    scratch_for_constants: Option<usize>,
    /// The tapes whose stored values it reads.
    pub tapes: Vec<usize>,
}

impl Route {
    pub fn new(
        graph: &Graph,
        owners: Vec<NodeId>,
        executable: &Executable,
        store: &Store,
    ) -> Result<Self> {
        let tables = executable.plan.tables();
        let mut written = fallible::zeroed::<bool>(tables.values.len())?;
        let mut computed = fallible::zeroed::<bool>(tables.values.len())?;
        tables.steps.iter().flat_map(|step| step.results()).for_each(|id| computed[id] = true);
        let mut changes = Vec::new();
        for base in tables.steps.iter().flat_map(|step| step.writes()).map(|id| tables.base(id)) {
            if matches!(tables.values[base].location, Location::Leaf | Location::Pinned) {
                written[base] = true;
                fallible::push(&mut changes, owners[base])?;
            }
        }

        let mut addresses =
            fallible::collect(owners.iter().map(|&slot| Address::Slot { slot, offset: 0 }))?;
        let (mut inputs, mut reads, mut writes, mut weights) = Default::default();
        let (mut buffers, mut prepacks, mut scratch_for_constants) =
            (BTreeMap::new(), Vec::new(), None);
        let mut wanted = executable.prepacks.iter().peekable();
        for (id, (value, &owner)) in tables.values.iter().zip(&owners).enumerate() {
            if !matches!(value.location, Location::Leaf | Location::Pinned) {
                continue;
            }
            let prepack = wanted.next_if(|prepack| prepack.value == id);
            match store.shared(owner) {
                Some(array) if array.buffer.is_constant() => {
                    let packing = prepack.map(|own| &own.packing);
                    let constant = Constant::new(array, &store.buffer_type, packing)?;
                    let found = constant.packed(&array.range()).map(|(packing, _)| packing);
                    let scratch = prepack.and_then(|prepack| prepack.scratch(found));
                    scratch_for_constants = scratch_for_constants.max(scratch);
                    addresses[id] = Address::Constant(constant);
                    continue;
                }
                Some(array) => {
                    let (slot, any) = buffers.entry(array.buffer.id()).or_insert((owner, false));
                    *any |= written[id];
                    addresses[id] = Address::Slot { slot: *slot, offset: array.start };
                    fallible::push(&mut weights, (id, written[id]))?;
                }
                None => {
                    // A leaf is a step's result too, where it is copied back from the CPU.
                    let is_result = computed[id] && value.location == Location::Pinned;
                    let list = if is_result { &mut writes } else { &mut reads };
                    fallible::push(list, (owner, value.ty.bytes()))?;
                    if graph[owner].source == Source::Input {
                        fallible::push(&mut inputs, id)?;
                    }
                }
            }
            prepack.map_or(Ok(()), |prepack| fallible::push(&mut prepacks, prepack.clone()))?;
        }

        let tapes = owners.iter().filter_map(|&id| graph.tape_of(id));
        let mut tapes = Vec::from_iter(tapes.filter(|&tape| graph.tapes[tape].stored.is_some()));
        tapes.dedup();
        Ok(Self {
            revision: graph.revision(),
            work: executable.work,
            plan: executable.plan.clone(),
            buffers: fallible::collect(buffers.into_values())?,
            owners,
            addresses,
            inputs,
            reads,
            writes,
            changes,
            weights,
            prepacks,
            scratch_for_constants,
            tapes,
        })
    }

    /// Whether none of its nodes has been resized, pinned or moved.
    pub fn holds(&self, graph: &Graph) -> bool {
        !graph.changed_since(self.revision, &self.owners)
    }

    /// Runs the plan once.
    pub fn replay(
        &mut self,
        graph: &Graph,
        store: &mut Store,
        executable: &mut Executable,
    ) -> Result<()> {
        for &input in &self.inputs {
            if let Address::Slot { slot, offset } = &mut self.addresses[input] {
                *offset = store.records[*slot].argument.unwrap_or(0);
            }
        }
        let mut run = Run::begin(graph, store, self, executable)?;
        let mut bindings = run.bindings();
        let outcome = executable.run(executable.parts(), &mut bindings);
        outcome.map_err(|error| self.blame(graph, &bindings, error))?;
        drop(bindings);
        run.finish()
    }

    /// Says which node, and so which op, a run with these `bindings` has failed at.
    pub fn blame(&self, graph: &Graph, bindings: &Bindings, error: Error) -> Error {
        match bindings.culprit() {
            Some(entry) => blame(graph, self.owners[entry], error),
            None => error,
        }
    }
}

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
        for &(weight, _) in &route.weights {
            if run.observe(weight)? {
                run.store.stamp(route.owners[weight]);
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
        store.allocate(graph, route.reads.iter().chain(&route.writes), executable)?;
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
        written(&self.route.weights).try_for_each(|weight| self.observe(weight).map(drop))?;
        self.route.writes.iter().for_each(|write| self.store.set_filled(write.0, true));
        Ok(())
    }

    /// Counts the writes that the plan is about to make, for this session and for others.
    fn count_writes(&mut self) -> Result<()> {
        let Self { store, route, .. } = self;
        route.changes.iter().for_each(|&node| store.stamp(node));
        let buffers = written(&route.buffers).filter_map(|slot| store.shared(slot));
        buffers.for_each(|array| array.buffer.count_write());
        let mut arrays = written(&route.weights).filter_map(|id| store.shared(route.owners[id]));
        arrays.try_for_each(|array| array.buffer.note_write(array.range()))
    }

    /// Whether a shared weight has been written since this was last asked.
    fn observe(&mut self, weight: ValueId) -> Result<bool> {
        let (node, address) = (self.route.owners[weight], &self.route.addresses[weight]);
        let (Some(Sharing { array, seen, .. }), &Address::Slot { slot, .. }) =
            (&mut self.store.records[node].sharing, address)
        else {
            return Ok(false);
        };
        let (version, checksum) = *seen;
        // The owner of borrowed bytes writes them without the lock, so only a checksum can tell.
        let needs_checksum =
            array.buffer.is_borrowed() && self.graph.tapes.iter().any(|tape| tape.saves(node));
        let memory = self.store.slots[slot].as_ref().filter(|_| needs_checksum);
        let bytes = memory.and_then(|memory| memory.plain(array.range()));
        let now = (array.buffer.version(), bytes.map(|bytes| FxBuildHasher.hash_one(bytes)));
        let is_written =
            now.1 != checksum || array.buffer.is_written_since(array.range(), version)?;
        *seen = now;
        Ok(is_written)
    }

    /// Locks what the plan writes for writing, and the rest for `access`.
    fn lock(&mut self, access: Access) -> Result<()> {
        for &(slot, written) in &self.route.buffers {
            let Some(array) = self.store.shared(slot) else { continue };
            let access = if written { Access::Write } else { access };
            let (_, memory) = array.buffer.lock(Some(&self.store.buffer_type), access)?;
            self.store.slots[slot] = Some(memory);
        }
        Ok(())
    }

    fn unlock(&mut self) {
        for &(slot, _) in &self.route.buffers {
            if let Some((memory, array)) =
                self.store.slots[slot].take().zip(self.store.shared(slot))
            {
                array.buffer.unlock((self.store.buffer_type.clone(), memory));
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
            && self.store.records[self.route.owners[value]].argument.is_none()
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

fn written(uses: &[(usize, bool)]) -> impl Iterator<Item = usize> {
    uses.iter().filter(|(_, written)| *written).map(|&(id, _)| id)
}

/// Checks that what a plan reads is there and makes sense, and that what it writes can be written.
fn check_inputs(
    graph: &Graph,
    store: &mut Store,
    route: &Route,
    executable: &Executable,
) -> Result<()> {
    check_fresh(graph, store, &route.tapes)?;
    if let Some(&(node, _)) = route.reads.iter().find(|read| !store.is_filled(read.0)) {
        return Err(why_empty(graph, node).within("compute"));
    }
    for node in executable.mutated.iter().map(|&value| route.owners[value]) {
        let writable = store.check_writable(node);
        writable.map_err(|error| error.within(graph[node].label()).within("compute"))?;
    }
    executable.known_indices.iter().try_for_each(|known| check_indices(graph, store, route, known))
}

fn check_indices(
    graph: &Graph,
    store: &mut Store,
    route: &Route,
    known: &KnownIndices,
) -> Result<()> {
    let tables = route.plan.tables();
    let window = tables.window(known.value);
    let layout = window.layout.without_repeats()?;
    let (count, bytes) = (layout.shape().elements(), tables.values[window.base].ty.bytes());
    let checked = store.read(route.owners[window.base], bytes, |memory, offset| {
        let (mut chunk, place) = ([0i32; 256], (offset + window.start(), &layout));
        for first in (0..count).step_by(chunk.len()) {
            let chunk = &mut chunk[..256.min(count - first)];
            memory.gather(place, first * size_of::<i32>(), bytemuck::cast_slice_mut(chunk))?;
            known.indices.check(chunk, first)?;
        }
        Ok(())
    });
    let label = graph[route.owners[known.value]].label();
    checked.map_err(|error| blame(graph, route.owners[known.user], error.within(label)))
}

/// Checks that what the gradients of `tapes` read is as it was when their results were computed.
fn check_fresh(graph: &Graph, store: &Store, tapes: &[usize]) -> Result<()> {
    for Tape { result, stored, not_before, .. } in tapes.iter().map(|&tape| &graph.tapes[tape]) {
        let computed_at = store.records[graph.base(*result)].written_at;
        ensure!(
            computed_at >= *not_before,
            State,
            "compute: {} has not been computed since its gradients were added; run the forward \
             plan first",
            graph[*result].label()
        );
        for &saved in stored.iter().flatten() {
            ensure!(
                store.records[saved].written_at <= computed_at,
                State,
                "compute: the gradients of {} need {} as it was then, but it has been written \
                 since; run the forward plan first",
                graph[*result].label(),
                graph[saved].label()
            );
        }
    }
    Ok(())
}

/// Says which node, and so which op, an error arose at.
pub fn blame(graph: &Graph, node: NodeId, error: Error) -> Error {
    match graph[node].name() {
        Some(_) => error.within(format_args!("{} {}", graph[node].kind(), graph[node].label())),
        None => error.within(graph[node].label()),
    }
}

/// The error for reading a node that has no value, which names the cure.
pub fn why_empty(graph: &Graph, id: NodeId) -> Error {
    let node = &graph[id];
    let reason = match (node.is_writable(), node.pinned) {
        (true, _) => "has not been written since it was declared or resized; upload it first",
        (_, true) => "has no value yet; compute it first, with a root that depends on it",
        (_, false) => "is a temporary, which is not kept; pin it with set_output, then compute",
    };
    error!(State, "{} {reason}", node.label())
}
