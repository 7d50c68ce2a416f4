//! The part of a graph that some roots need, in the order in which it runs.

use super::ValueId;
use crate::error::{Result, ensure};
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
        let mut value_of: Vec<Option<ValueId>> = vec![None; graph.len()];
        let (mut entries, mut nodes) = (Vec::new(), Vec::new());

        let mut pending: Vec<_> = roots.iter().rev().copied().collect();
        while let Some(&id) = pending.last() {
            let node = &graph[id];
            let (op, operands) = match &node.source {
                Source::Computed(op, operands) => (Some(*op), &operands[..]),
                _ => (None, &[][..]),
            };
            if let Some(&missing) = operands.iter().find(|&&id| value_of[id].is_none()) {
                pending.push(missing);
                continue;
            }
            pending.pop();
            if value_of[id].is_none() {
                entries.push(Entry {
                    op,
                    operands: operands.iter().filter_map(|&id| value_of[id]).collect(),
                    ty: *node.ty()?,
                    role: match node.source {
                        Source::Input | Source::Weight => Role::Leaf,
                        Source::Computed(..) if !node.pinned => Role::Temporary,
                        Source::Computed(..) | Source::Stored(_) => Role::Pinned,
                    },
                });
                value_of[id] = Some(nodes.len());
                nodes.push(id);
            }
        }

        for value in roots.iter().filter_map(|&root| value_of[root]) {
            if entries[value].role == Role::Temporary {
                entries[value].role = Role::Pinned;
            }
        }
        for &id in &nodes {
            let owner = graph.owner(id);
            ensure!(
                owner == id || value_of[owner].is_none(),
                State,
                "one plan cannot both compute {} and read its stored value; use two plans",
                graph[owner].label()
            );
        }
        Ok((Self { entries }, nodes))
    }
}
