//! How the values of a compiled plan meet the storage of a session.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::backend::bindings::Address;
use crate::backend::executable::Executable;
use crate::backend::storage::Storage;
use crate::error::Result;
use crate::fallible;
use crate::graph::NodeId;
use crate::plan::{Place, Plan};
use crate::session::store::{Placement, Store};

pub struct Route {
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
    /// In the order in which they are locked.
    pub shared: Vec<SharedSlot>,
    /// The weights in those.
    pub placed: Vec<PlacedLeaf>,
    /// The tapes whose stored values it reads.
    pub tapes: Vec<usize>,
}

pub struct PlacedLeaf {
    pub node: NodeId,
    /// That of its storage.
    pub slot: NodeId,
    pub written: bool,
}

/// Shared storage that the plan uses. During a run its memory stands in the slot of one of its weights.
pub struct SharedSlot {
    pub storage: Arc<Storage>,
    pub slot: NodeId,
    pub written: bool,
}

impl Route {
    pub fn new(
        owners: Vec<NodeId>,
        tapes: Vec<usize>,
        executable: &Executable,
        store: &Store,
    ) -> Result<Self> {
        let tables = executable.plan.tables();
        let mut computed = fallible::zeroed::<bool>(tables.values.len())?;
        tables.steps.iter().flat_map(|step| step.results()).for_each(|id| computed[id] = true);
        let mut mutated = fallible::zeroed::<bool>(tables.values.len())?;
        executable.mutated.iter().for_each(|&id| mutated[id] = true);

        let mut addresses =
            fallible::collect(owners.iter().map(|&slot| Address { slot, offset: 0 }))?;
        let (mut reads, mut writes, mut shared) = (Vec::new(), Vec::new(), BTreeMap::new());
        let mut placed = Vec::new();
        for (id, (value, &owner)) in tables.values.iter().zip(&owners).enumerate() {
            if let Some(Placement { storage, range, .. }) = store.placement(owner) {
                let new = || SharedSlot { storage: storage.clone(), slot: owner, written: false };
                let (own, written) = (shared.entry(storage.id()).or_insert_with(new), mutated[id]);
                own.written |= written;
                addresses[id] = Address { slot: own.slot, offset: range.start };
                fallible::push(&mut placed, PlacedLeaf { node: owner, slot: own.slot, written })?;
                continue;
            }
            let storage = (owner, value.ty.bytes());
            match value.place {
                Place::Pinned if computed[id] => fallible::push(&mut writes, storage)?,
                Place::Pinned | Place::Leaf => fallible::push(&mut reads, storage)?,
                Place::Arena(..) | Place::Unplaced(_) | Place::View(_) | Place::Constant(_) => {}
            }
        }
        let mut changes = Vec::new();
        for base in tables.steps.iter().flat_map(|step| step.writes()).map(|id| tables.base(id)) {
            if matches!(tables.values[base].place, Place::Leaf | Place::Pinned) {
                fallible::push(&mut changes, owners[base])?;
            }
        }
        let shared = fallible::collect(shared.into_values())?;
        let plan = executable.plan.clone();
        Ok(Self { plan, owners, addresses, reads, writes, changes, shared, placed, tapes })
    }
}
