//! The graph: an append-only list of nodes, each after its operands. Plain data, no back end.

mod attention;
mod axis;
mod conv;
mod elementwise;
mod fit;
mod indexing;
mod linalg;
mod loss;
mod node;
mod norm;
mod op;
mod reduce;
mod rules;
mod settings;
mod shape;
mod tape;
mod target;
mod update;
mod view;

use std::ops::Index;

use arrayvec::ArrayVec;
pub use axis::{Axes, Axis};
pub use fit::Fit;
pub use node::{Label, Node, Source};
pub use op::{MAX_OPERANDS, Op};
use rules::Operand;
pub use settings::{
    Attention, Binary, Norm, Number, PAGE_LEN, Pairing, Pooling, Real, Reduction, Requirement,
    Rope, Sliding, Unary,
};
pub use tape::Tape;
use view::Form;
pub use view::{View, Window};

use crate::error::Result;
use crate::fallible;
use crate::tensor::TensorType;

/// A node's position in its graph.
pub type NodeId = usize;

pub type Operands<T> = ArrayVec<T, MAX_OPERANDS>;

#[derive(Debug, Default)]
pub struct Graph {
    nodes: Vec<Node>,
    /// In the order of their nodes.
    pub tapes: Vec<Tape>,
    next_serial: u64,
    revision: u64,
    /// For resizes not yet carried forward: the revision before them, and their first node.
    resized: Option<(u64, NodeId)>,
}

impl Graph {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// How many nodes were ever added.
    pub fn serials_used(&self) -> u64 {
        self.next_serial
    }

    pub fn find(&self, serial: u64) -> Option<NodeId> {
        // Serials are consecutive since the last reset, and so are those of weights that were
        // declared first. Only other weights need the search.
        let is_it = |&id: &NodeId| self.nodes.get(id).is_some_and(|node| node.serial == serial);
        let from_end = usize::try_from(self.next_serial.checked_sub(serial)?).ok()?;
        (self.len().checked_sub(from_end).filter(is_it))
            .or_else(|| usize::try_from(serial).ok().filter(is_it))
            .or_else(|| self.nodes.binary_search_by_key(&serial, |n| n.serial).ok())
    }

    /// The node whose storage holds the value of `id`.
    pub fn owner(&self, id: NodeId) -> NodeId {
        match self[id].source {
            Source::Stored(owner) => owner,
            _ => id,
        }
    }

    /// Where the value of `id` lies.
    pub fn window(&self, id: NodeId) -> Result<Window> {
        let ty = *self[id].ty()?;
        Ok(self[id].window().copied().unwrap_or_else(|| Window::whole(id, ty)))
    }

    /// The node in whose storage the value of `id` lies.
    pub fn base(&self, id: NodeId) -> NodeId {
        self[id].window().map_or(id, |window| window.base)
    }

    /// Adds a node whose type follows from other nodes.
    pub fn derive(&mut self, source: Source) -> Result<NodeId> {
        let (ty, form) = self.infer(&source)?;
        if let Source::Stored(owner) = source {
            self.nodes[owner].stored = true;
        }
        let id = self.push(source, ty)?;
        if !matches!(form, Form::Own) {
            self.nodes[id].retype(Ok((ty, form)));
        }
        Ok(id)
    }

    pub fn push(&mut self, source: Source, ty: TensorType) -> Result<NodeId> {
        fallible::push(&mut self.nodes, Node::new(source, self.next_serial, ty))?;
        self.next_serial += 1;
        Ok(self.len() - 1)
    }

    /// A node that reads whatever was last computed for `id`, once the base of that is pinned. A
    /// view is made again on the stored base, without any writes on the way.
    pub fn stored(&mut self, mut id: NodeId) -> Result<NodeId> {
        let mut views = Vec::new();
        while self[id].window().is_some() {
            if let Source::View(view, operands) = &self[id].source
                && **view != View::Then
            {
                fallible::push(&mut views, (view.clone(), operands.clone()))?;
            }
            id = self[id].source.depends_on()[0];
        }
        if matches!(self[id].source, Source::Computed(..) | Source::View(..)) {
            id = self.derive(Source::Stored(id))?;
        }
        views.into_iter().rev().try_fold(id, |parent, (view, mut operands)| {
            operands[0] = parent;
            self.derive(Source::View(view, operands))
        })
    }

    /// Takes back the nodes from `len` on, whose handles no one has seen.
    pub fn truncate(&mut self, len: usize) {
        self.next_serial -= (self.len() - len) as u64;
        self.nodes.truncate(len);
        self.tapes.retain(|tape| tape.start < len);
    }

    /// Which nodes `roots` need, as `needs` tells it for one.
    pub fn reach(&self, roots: &[NodeId], needs: fn(&Node) -> &[NodeId]) -> Result<Vec<bool>> {
        let mut reached = fallible::zeroed::<bool>(self.len())?;
        roots.iter().for_each(|&root| reached[root] = true);
        for id in (0..self.len()).rev() {
            if reached[id] {
                needs(&self[id]).iter().for_each(|&operand| reached[operand] = true);
            }
        }
        Ok(reached)
    }

    pub fn keep_rank(&mut self, id: NodeId) {
        self.nodes[id].keeps_rank = true;
    }

    pub fn set_name(&mut self, id: NodeId, name: &str) {
        self.nodes[id].name = (!name.is_empty()).then(|| name.into());
    }

    /// Gives a computed node storage of its own. Pinning a view pins its base.
    pub fn pin(&mut self, id: NodeId) {
        for id in [id, self.base(id)] {
            if matches!(self[id].source, Source::Computed(..) | Source::View(..))
                && !self[id].pinned
            {
                self.nodes[id].pinned = true;
                self.mark_moved(id);
            }
        }
    }

    /// Records that the storage of `id` is somewhere else now.
    pub fn mark_moved(&mut self, id: NodeId) {
        self.revision += 1;
        self.nodes[id].moved_at = self.revision;
    }

    /// Records an input's new type. Other nodes follow at [`infer_shapes`](Self::infer_shapes), so that
    /// several inputs can change before any conflict counts.
    pub fn resize(&mut self, input: NodeId, ty: TensorType) {
        let (_, first) = self.resized.get_or_insert((self.revision, input));
        *first = input.min(*first);
        self.revision += 1;
        self.retype(input, Ok((ty, Form::Own)));
    }

    /// Infers again every node downstream of a resized input, and reports each to `outdated`.
    pub fn infer_shapes(&mut self, mut outdated: impl FnMut(NodeId)) {
        let Some((since, first)) = self.resized.take() else { return };
        for id in first..self.len() {
            let source = &self[id].source;
            if source.depends_on().iter().any(|&other| self[other].typed_at > since) {
                self.retype(id, self.infer(source));
                outdated(id);
                // A reshape that used to copy may now be a view, whose base needs the pin.
                if self[id].pinned {
                    self.pin(id);
                }
            }
        }
    }

    fn retype(&mut self, id: NodeId, inferred: Result<(TensorType, Form)>) {
        self.nodes[id].retype(inferred);
        self.nodes[id].typed_at = self.revision;
    }

    /// Counts the resizes, pins and moves so far.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// Whether any of `nodes` has been resized, pinned or moved since `revision`.
    pub fn changed_since(&self, revision: u64, nodes: &[NodeId]) -> bool {
        let changed = |&id: &NodeId| self[id].typed_at.max(self[id].moved_at) > revision;
        revision < self.revision && nodes.iter().any(changed)
    }

    /// Drops all but the weights, and returns which of the former nodes remain.
    pub fn reset(&mut self) -> Vec<bool> {
        let mut remains = Vec::with_capacity(self.len());
        self.nodes.retain(|node| {
            remains.push(matches!(node.source, Source::Weight));
            remains[remains.len() - 1]
        });
        self.tapes.clear();
        self.resized = None;
        remains
    }

    /// Refuses an axis that the node lacks, as a shape rule would.
    pub fn check_axis(&self, id: NodeId, axis: isize) -> Result<()> {
        Axis::new(axis)?.of(&self.operand(id)?).map(drop)
    }

    fn operand(&self, id: NodeId) -> Result<Operand<'_>> {
        Ok(Operand { label: self[id].label(), ty: self[id].ty()? })
    }

    fn infer(&self, source: &Source) -> Result<(TensorType, Form)> {
        let mut operands = Operands::new();
        for &id in source.depends_on() {
            operands.push(self.operand(id)?);
        }
        match source {
            Source::Computed(op, ids) if op.is_in_place() => rules::infer(op, &operands)
                .and_then(|ty| Ok((ty, Form::Window(Box::new(self.written_window(op, ids)?))))),
            Source::Computed(op, _) => rules::infer(op, &operands).map(|ty| (ty, Form::Own)),
            Source::View(view, ids) => {
                let from = self.window(ids[0])?;
                view.of(&operands, from, &self.operand(from.base)?)
            }
            _ => Ok((*operands[0].ty, Form::Own)),
        }
        .map_err(|error| error.within(source.kind()))
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }
}
