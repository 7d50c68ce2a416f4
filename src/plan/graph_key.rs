//! The part of a graph that some roots need, in the order in which it runs.

use std::hash::BuildHasher;
use std::num::NonZeroUsize;

use rustc_hash::FxBuildHasher;

use super::ValueId;
use crate::error::{Result, ensure};
use crate::graph::{Graph, NodeId, Op, Operands, Source, Window};
use crate::tensor::TensorType;
use crate::{autograd, fallible};

/// Structure, types and pins, with no names or node ids: graphs that are built alike have equal
/// graph keys. It is all that the planner sees, which makes it a complete key for the plan cache.
#[derive(Debug, PartialEq, Eq)]
pub struct GraphKey {
    /// Roughly the multiply-adds that would take as long as a run. It tells most graph keys apart,
    /// and so serves as their hash.
    pub work: u64,
    pub(super) entries: Vec<Entry>,
    pub(super) windows: Vec<Window>,
    /// Entries share these, since a type is as large as the rest of one and a model has few.
    types: Vec<TensorType>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Entry {
    /// `None` for a view, and for a value that exists before the plan runs.
    pub op: Option<Op>,
    pub operands: Operands<ValueId>,
    ty: usize,
    pub role: Role,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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
    /// The roots as given, each after its operands. The nodes of a tape go together.
    DepthFirst,
    /// As they were added to the graph.
    AsBuilt,
}

impl GraphKey {
    /// Lists what the roots need. Also returns the node whose storage stands behind each entry.
    pub fn trace(graph: &Graph, roots: &[NodeId], order: Order) -> Result<(Self, Vec<NodeId>)> {
        let mut tracer = Tracer::new(graph)?;
        let needed = || graph.reach(roots, |node| node.op_and_operands().1);
        match order {
            Order::DepthFirst if graph.tapes.is_empty() => tracer.depth_first(roots, &[])?,
            Order::DepthFirst => tracer.depth_first(roots, &needed()?)?,
            Order::AsBuilt => {
                let needed = needed()?;
                (0..graph.len()).filter(|&id| needed[id]).try_for_each(|id| tracer.add(id))?;
            }
        }
        if !graph.tapes.is_empty() {
            autograd::check_order(graph, &tracer.order()?)?;
        }

        for &owner in &tracer.stored {
            ensure!(
                tracer.numbers[owner].is_none(),
                State,
                "one plan cannot both compute {} and read its stored value; use two plans",
                graph[owner].label()
            );
        }
        for &root in roots {
            let base = tracer.value_of(graph.window(root)?.base);
            let role = &mut tracer.key.entries[base].role;
            if *role == Role::Temporary {
                *role = Role::Pinned;
            }
        }
        // Graph keys stay in the cache, and most plans need only part of their graph.
        tracer.key.entries.shrink_to_fit();
        tracer.key.windows.shrink_to_fit();
        tracer.owners.shrink_to_fit();
        Ok((tracer.key, tracer.owners))
    }

    pub(super) fn type_of(&self, entry: &Entry) -> &TensorType {
        &self.types[entry.ty]
    }

    /// What `entry`, whose operands are here, adds to the work.
    fn work_of(&self, entry: &Entry) -> u64 {
        // What a step costs to start, what reading a byte costs, and what making a value does.
        const STEP: u64 = 4096;
        const BYTE: u64 = 4;
        const VALUE: u64 = 16;
        let Some(op) = entry.op else { return 0 };
        let ty = |value: ValueId| self.type_of(&self.entries[value]);
        let shape = |position: usize| &ty(entry.operands[position]).shape;
        let each = match op {
            Op::MatMul { .. } => shape(0).length_from_end(0),
            Op::RoutedLinear => shape(0)[2],
            Op::RoutedLinearBackward => shape(1).elements().div_ceil(shape(0)[0].max(1)),
            Op::Conv { .. } => shape(1)[1..].iter().product(),
            Op::Attention(_) => 2 * shape(1).length_from_end(1),
            Op::AttentionBackward { .. } => {
                2 * shape(0).length_from_end(1).max(shape(1).length_from_end(1))
            }
            Op::Pool(_, [height, width], _) => height as usize * width as usize,
            Op::Random(_) => 256,
            _ => 0,
        };
        // Only the rows that are named are touched.
        let skipped = usize::from(matches!(op, Op::GetRows | Op::SetRows | Op::RoutedLinear));
        let read: usize = entry.operands[skipped..].iter().map(|&x| ty(x).bytes()).sum();
        let made = if op == Op::SetRows { 0 } else { self.type_of(entry).shape.elements() as u64 };
        made.saturating_mul(each as u64).saturating_add(made * VALUE + read as u64 * BYTE + STEP)
    }

    pub fn nodes(&self) -> usize {
        self.entries.len()
    }

    pub fn operands(&self, entry: ValueId) -> &[ValueId] {
        &self.entries[entry].operands
    }

    pub fn computes(&self, entry: ValueId) -> bool {
        self.entries[entry].op.is_some()
    }
}

/// A graph key in the making. It visits each node once, since a large graph is not in cache.
struct Tracer<'a> {
    graph: &'a Graph,
    key: GraphKey,
    owners: Vec<NodeId>,
    /// By node: its index in the graph key, counted from 1.
    numbers: Vec<Option<NonZeroUsize>>,
    /// The nodes whose stored values are read.
    stored: Vec<NodeId>,
    /// By a digest of its lengths: the last type that was listed.
    recent_types: [usize; 64],
}

impl<'a> Tracer<'a> {
    fn new(graph: &'a Graph) -> Result<Self> {
        let most = graph.len();
        let (entries, windows) = (fallible::with_capacity(most)?, fallible::with_capacity(most)?);
        let key = GraphKey { work: 0, entries, windows, types: Vec::new() };
        let (owners, numbers) = (fallible::with_capacity(most)?, fallible::zeroed(most)?);
        Ok(Self { graph, key, owners, numbers, stored: Vec::new(), recent_types: [0; 64] })
    }

    /// `needed` says which nodes of the graph's tapes the roots need.
    fn depth_first(&mut self, roots: &[NodeId], needed: &[bool]) -> Result<()> {
        let mut pending = fallible::collect(roots.iter().rev().copied())?;
        let mut begun = fallible::zeroed::<bool>(self.graph.tapes.len())?;
        while let Some(&id) = pending.last() {
            let operands = self.graph[id].op_and_operands().1;
            if let Some(tape) = self.graph.tape_of(id).filter(|&tape| !begun[tape]) {
                begun[tape] = true;
                let mut nodes = self.graph.tapes[tape].nodes().rev().filter(|&id| needed[id]);
                nodes.try_for_each(|id| fallible::push(&mut pending, id))?;
            } else if let Some(&missing) = operands.iter().find(|&&id| self.numbers[id].is_none()) {
                fallible::push(&mut pending, missing)?;
            } else {
                pending.pop();
                if self.numbers[id].is_none() {
                    self.add(id)?;
                }
            }
        }
        Ok(())
    }

    /// The nodes so far, in order.
    fn order(&self) -> Result<Vec<NodeId>> {
        let mut order = fallible::zeroed(self.owners.len())?;
        let added = (0..self.graph.len()).filter(|&id| self.numbers[id].is_some());
        added.for_each(|id| order[self.value_of(id)] = id);
        Ok(order)
    }

    /// Adds a node whose operands have been added.
    fn add(&mut self, id: NodeId) -> Result<()> {
        let (node, owner) = (&self.graph[id], self.graph.owner(id));
        let role = match (node.window(), &node.source) {
            (Some(&window), _) => {
                let window = Window { base: self.value_of(window.base), ..window };
                self.key.windows.push(window);
                Role::View(self.key.windows.len() - 1)
            }
            (_, Source::Input | Source::Weight) => Role::Leaf,
            (_, Source::Stored(_)) => {
                fallible::push(&mut self.stored, owner).map(|()| Role::Pinned)?
            }
            _ if node.pinned => Role::Pinned,
            _ => Role::Temporary,
        };
        let (op, operands) = node.op_and_operands();
        let operands = operands.iter().map(|&id| self.value_of(id)).collect();
        let entry = Entry { op, operands, ty: self.list_type(node.ty()?)?, role };
        self.key.work = self.key.work.saturating_add(self.key.work_of(&entry));
        self.key.entries.push(entry);
        self.numbers[id] = NonZeroUsize::new(self.key.entries.len());
        fallible::push(&mut self.owners, owner)
    }

    /// The position of `ty` among the graph key's types. Now and then one is listed twice.
    fn list_type(&mut self, ty: &TensorType) -> Result<usize> {
        let digest = FxBuildHasher.hash_one(&*ty.shape) as usize % self.recent_types.len();
        let (types, recent) = (&mut self.key.types, &mut self.recent_types[digest]);
        if types.get(*recent) != Some(ty) {
            *recent = types.len();
            fallible::push(types, *ty)?;
        }
        Ok(*recent)
    }

    fn value_of(&self, id: NodeId) -> ValueId {
        self.numbers[id].map_or(0, |number| number.get() - 1)
    }
}
