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

/// The order in which the nodes that some roots need are run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// The roots as given, each after its operands.
    DepthFirst,
    /// As they were added to the graph.
    AsBuilt,
}

impl Outline {
    /// Lists what the roots need. Also returns the node behind each value.
    pub fn trace(graph: &Graph, roots: &[NodeId], order: Order) -> Result<(Self, Vec<NodeId>)> {
        let (mut nodes, mut numbers) = depth_first(graph, roots)?;
        if order == Order::AsBuilt {
            nodes.sort_unstable();
            (nodes.iter().zip(1..))
                .for_each(|(&id, number)| numbers[id] = NonZeroUsize::new(number));
        }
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

    /// Roughly the multiply-adds that would take as long as a run.
    pub fn work(&self) -> u64 {
        // What a step costs to start, and what moving one value costs.
        const STEP: u64 = 4096;
        const VALUE: u64 = 16;
        let work = |entry: &Entry| {
            let shape = |position: usize| &self.entries[entry.operands[position]].ty.shape;
            let each = match entry.op? {
                Op::MatMul { .. } => shape(0).length_from_end(0),
                Op::Conv { .. } => shape(1)[1..].iter().product(),
                Op::Attention(_) => 2 * shape(1).length_from_end(1),
                Op::Pool(_, [height, width], _) => height as usize * width as usize,
                _ => 0,
            };
            // Only the rows that are named are touched.
            let skipped = usize::from(matches!(entry.op?, Op::GetRows | Op::SetRows));
            let read: usize = (skipped..entry.operands.len()).map(|at| shape(at).elements()).sum();
            let made = if entry.op? == Op::SetRows { 0 } else { entry.ty.shape.elements() as u64 };
            Some(
                made.saturating_mul(each as u64)
                    .saturating_add((made + read as u64) * VALUE + STEP),
            )
        };
        self.entries.iter().filter_map(work).fold(0, u64::saturating_add)
    }

    pub fn operands(&self, entry: ValueId) -> &[ValueId] {
        &self.entries[entry].operands
    }

    pub fn computes(&self, entry: ValueId) -> bool {
        self.entries[entry].op.is_some()
    }
}

/// The nodes in order, and for each node of the graph its number in that order, from 1.
fn depth_first(
    graph: &Graph,
    roots: &[NodeId],
) -> Result<(Vec<NodeId>, Vec<Option<NonZeroUsize>>)> {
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
