//! The part of a graph that some roots need, in the order in which it runs.

use rustc_hash::FxHashMap;

use super::ValueId;
use crate::error::{Result, ensure};
use crate::fallible;
use crate::graph::{Graph, NodeId, Op, Operands, Source};
use crate::tensor::TensorType;

/// Structure, types and pins, with no names or node ids: graphs that are built alike have equal
/// outlines. It is all that the planner sees, which makes it a complete key for the plan cache.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Outline {
    pub(super) entries: Vec<Entry>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Entry {
    /// `None` for a value that exists before the plan runs.
    pub op: Option<Op>,
    pub operands: Operands<ValueId>,
    pub ty: TensorType,
    pub role: Role,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Leaf,
    Pinned,
    Temporary,
}

impl Outline {
    /// Lists the roots in the order given, each after its operands, depth first. Also returns
    /// the node behind each value.
    pub fn trace(graph: &Graph, roots: &[NodeId]) -> Result<(Self, Vec<NodeId>)> {
        let mut value_of = FxHashMap::<NodeId, ValueId>::default();
        let (mut entries, mut nodes) = (Vec::new(), Vec::new());

        let mut pending = fallible::collect(roots.iter().rev().copied())?;
        while let Some(&id) = pending.last() {
            let node = &graph[id];
            let (op, operands) = match &node.source {
                Source::Computed(op, operands) => (Some(*op), &operands[..]),
                _ => (None, &[][..]),
            };
            if let Some(&missing) = operands.iter().find(|id| !value_of.contains_key(id)) {
                fallible::push(&mut pending, missing)?;
                continue;
            }
            pending.pop();
            if !value_of.contains_key(&id) {
                let role = match node.source {
                    Source::Input | Source::Weight => Role::Leaf,
                    Source::Computed(..) if !node.pinned => Role::Temporary,
                    Source::Computed(..) | Source::Stored(_) => Role::Pinned,
                };
                let operands = operands.iter().map(|id| value_of[id]).collect();
                fallible::push(&mut entries, Entry { op, operands, ty: *node.ty()?, role })?;
                value_of.try_reserve(1).map_err(fallible::exhausted)?;
                value_of.insert(id, nodes.len());
                fallible::push(&mut nodes, id)?;
            }
        }

        for value in roots.iter().map(|root| value_of[root]) {
            if entries[value].role == Role::Temporary {
                entries[value].role = Role::Pinned;
            }
        }
        for &id in &nodes {
            let owner = graph.owner(id);
            ensure!(
                owner == id || !value_of.contains_key(&owner),
                State,
                "one plan cannot both compute {} and read its stored value; use two plans",
                graph[owner].label()
            );
        }
        Ok((Self { entries }, nodes))
    }
}
