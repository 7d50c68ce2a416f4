//! The part of a graph that some roots need, in the order in which it runs.

use std::num::NonZeroUsize;

use super::ValueId;
use crate::error::{Result, ensure};
use crate::fallible;
use crate::graph::{Graph, NodeId, Op, Operands, Source, Window};
use crate::tensor::TensorType;

/// Structure, types and pins, with no names or node ids: graphs that are built alike have equal
/// outlines. It is all that the planner sees, which makes it a complete key for the plan cache.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Outline {
    pub(super) entries: Vec<Entry>,
    pub(super) windows: Vec<Window>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Entry {
    /// `None` for a view, and for a value that exists before the plan runs.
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
    /// A view or a write, with the index of its window.
    View(usize),
}

impl Outline {
    /// Lists the roots in the order given, each after its operands, depth first. Also returns
    /// the node behind each value.
    pub fn trace(graph: &Graph, roots: &[NodeId]) -> Result<(Self, Vec<NodeId>)> {
        let (nodes, numbers) = order(graph, roots)?;
        let value_of = |id: NodeId| numbers[id].map_or(0, |number| number.get() - 1);
        let (mut entries, mut windows) = (Vec::new(), Vec::new());
        entries.try_reserve_exact(nodes.len()).map_err(fallible::exhausted)?;

        for &id in &nodes {
            let (node, owner) = (&graph[id], graph.owner(id));
            ensure!(
                owner == id || numbers[owner].is_none(),
                State,
                "one plan cannot both compute {} and read its stored value; use two plans",
                graph[owner].label()
            );
            let role = match (node.window(), &node.source) {
                (Some(&window), _) => {
                    fallible::push(&mut windows, Window { base: value_of(window.base), ..window })?;
                    Role::View(windows.len() - 1)
                }
                (_, Source::Input | Source::Weight) => Role::Leaf,
                _ if node.pinned || owner != id => Role::Pinned,
                _ => Role::Temporary,
            };
            let (op, operands) = node.work();
            let operands = operands.iter().map(|&id| value_of(id)).collect();
            entries.push(Entry { op, operands, ty: *node.ty()?, role });
        }

        for &root in roots {
            let role = &mut entries[value_of(graph.window(root)?.base)].role;
            if *role == Role::Temporary {
                *role = Role::Pinned;
            }
        }
        Ok((Self { entries, windows }, nodes))
    }

    pub fn operands(&self, entry: ValueId) -> &[ValueId] {
        &self.entries[entry].operands
    }

    pub fn computes(&self, entry: ValueId) -> bool {
        self.entries[entry].op.is_some()
    }
}

/// The nodes in order, and for each node of the graph its number in that order, from 1.
fn order(graph: &Graph, roots: &[NodeId]) -> Result<(Vec<NodeId>, Vec<Option<NonZeroUsize>>)> {
    let mut numbers = fallible::zeroed::<Option<NonZeroUsize>>(graph.len())?;
    let (mut nodes, mut pending) = (Vec::new(), fallible::collect(roots.iter().rev().copied())?);
    while let Some(&id) = pending.last() {
        if let Some(&missing) = graph[id].work().1.iter().find(|&&id| numbers[id].is_none()) {
            fallible::push(&mut pending, missing)?;
            continue;
        }
        pending.pop();
        if numbers[id].is_none() {
            fallible::push(&mut nodes, id)?;
            numbers[id] = NonZeroUsize::new(nodes.len());
        }
    }
    Ok((nodes, numbers))
}
