//! How the values of a compiled plan meet the storage of a session.

use std::collections::BTreeMap;

use super::blame;
use crate::backend::Bindings;
use crate::backend::bindings::Address;
use crate::backend::executable::{Executable, Prepack};
use crate::backend::memory::{Buffer, Constant};
use crate::error::{Error, Result};
use crate::fallible;
use crate::graph::{Graph, NodeId};
use crate::plan::{Location, Plan};
use crate::session::grad::stored_tapes;
use crate::session::store::Store;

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
    /// The storage that the plan finds filled, and that it fills, with its size in bytes.
    pub reads: Vec<(NodeId, usize)>,
    pub writes: Vec<(NodeId, usize)>,
    /// The leaves and pins that it writes, in order.
    pub changes: Vec<NodeId>,
    /// The buffers that it uses, in the order in which they are locked.
    pub buffers: Vec<Use<Buffer>>,
    /// The weights in those.
    pub weights: Vec<Use<NodeId>>,
    /// Those of the plan that are not of constants, which are packed once, as the route is made.
    pub prepacks: Vec<Prepack>,
    /// What the plan needs if some constant is not packed as it would like.
    pub scratch_for_constants: Option<usize>,
    /// The tapes whose stored values it reads.
    pub tapes: Vec<usize>,
}

/// A plan's use of something that sessions share.
pub struct Use<T> {
    pub of: T,
    /// During a run the buffer's memory stands in this slot, which is that of one of its weights.
    pub slot: NodeId,
    pub written: bool,
}

impl Route {
    /// Says which node, and so which op, a run with these `bindings` has failed at.
    pub fn blame(&self, graph: &Graph, bindings: &Bindings, error: Error) -> Error {
        match bindings.culprit() {
            Some(entry) => blame(graph, self.owners[entry], error),
            None => error,
        }
    }

    /// Whether none of its nodes has been resized, pinned or moved.
    pub fn holds(&self, graph: &Graph) -> bool {
        !graph.changed_since(self.revision, &self.owners)
    }

    pub fn new(
        graph: &Graph,
        owners: Vec<NodeId>,
        executable: &Executable,
        store: &Store,
    ) -> Result<Self> {
        let tables = executable.plan.tables();
        let mut computed = fallible::zeroed::<bool>(tables.values.len())?;
        tables.steps.iter().flat_map(|step| step.results()).for_each(|id| computed[id] = true);
        let mut mutated = fallible::zeroed::<bool>(tables.values.len())?;
        executable.mutated.iter().for_each(|&id| mutated[id] = true);

        let mut addresses =
            fallible::collect(owners.iter().map(|&slot| Address::Slot { slot, offset: 0 }))?;
        let (mut reads, mut writes, mut buffers) = (Vec::new(), Vec::new(), BTreeMap::new());
        let (mut weights, mut prepacks, mut scratch_for_constants) = (Vec::new(), Vec::new(), None);
        let mut wanted = executable.prepacks.iter().peekable();
        for (id, (value, &owner)) in tables.values.iter().zip(&owners).enumerate() {
            let array = store.shared(owner);
            let prepack = wanted.next_if(|prepack| prepack.value == id);
            if let Some(array) = array.filter(|array| array.buffer.is_constant()) {
                let constant =
                    Constant::new(array, &store.buffer_type, prepack.map(|own| &own.packing))?;
                let found = constant.packed(&array.range()).map(|(packing, _)| packing);
                let scratch = prepack.and_then(|prepack| prepack.scratch(found));
                scratch_for_constants = scratch_for_constants.max(scratch);
                addresses[id] = Address::Constant(constant);
                continue;
            }
            prepack.map_or(Ok(()), |prepack| fallible::push(&mut prepacks, prepack.clone()))?;
            if let Some(array) = array {
                let new = || Use { of: array.buffer.clone(), slot: owner, written: false };
                let (own, written) =
                    (buffers.entry(array.buffer.id()).or_insert_with(new), mutated[id]);
                own.written |= written;
                addresses[id] = Address::Slot { slot: own.slot, offset: array.start };
                fallible::push(&mut weights, Use { of: owner, slot: own.slot, written })?;
                continue;
            }
            let storage = (owner, value.ty.bytes());
            match value.location {
                Location::Pinned if computed[id] => fallible::push(&mut writes, storage)?,
                Location::Pinned | Location::Leaf => fallible::push(&mut reads, storage)?,
                Location::Arena(..)
                | Location::Unallocated(_)
                | Location::View(_)
                | Location::Constant(_) => {}
            }
        }
        let mut changes = Vec::new();
        for base in tables.steps.iter().flat_map(|step| step.writes()).map(|id| tables.base(id)) {
            if matches!(tables.values[base].location, Location::Leaf | Location::Pinned) {
                fallible::push(&mut changes, owners[base])?;
            }
        }
        Ok(Self {
            revision: graph.revision(),
            work: executable.work,
            plan: executable.plan.clone(),
            tapes: stored_tapes(graph, &owners),
            owners,
            addresses,
            reads,
            writes,
            changes,
            buffers: fallible::collect(buffers.into_values())?,
            weights,
            prepacks,
            scratch_for_constants,
        })
    }
}
