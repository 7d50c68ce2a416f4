//! The graph: an append-only list of nodes, each after its operands. Plain data, no back end.

mod attention;
mod axis;
mod conv;
mod elementwise;
mod indexing;
mod linalg;
mod norm;
mod op;
mod reduce;
mod rules;
mod shape;
mod view;

use std::fmt;
use std::ops::Index;

use arrayvec::ArrayVec;
pub use axis::{Axes, Axis};
pub use op::{
    Attention, Binary, MAX_OPERANDS, Norm, Number, Op, Pairing, Pooling, Real, Reduction, Rope,
    Sliding, Unary,
};
use rules::Operand;
pub use view::{View, Window};

use crate::error::{Result, ensure};
use crate::fallible;
use crate::tensor::TensorType;

/// A node's position in its graph.
pub type NodeId = usize;

pub type Operands<T> = ArrayVec<T, MAX_OPERANDS>;

/// Where a node's value comes from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    /// Written by the caller, and can be resized.
    Input,
    /// Starts as zeros, and outlives a reset.
    Weight,
    /// Whatever a plan last left in the storage of a pinned node.
    Stored(NodeId),
    Computed(Op, Operands<NodeId>),
    View(Box<View>, NodeId),
}

#[derive(Debug)]
pub struct Node {
    pub source: Source,
    /// Never used twice in a graph, even across resets, so a stale handle finds nothing.
    pub serial: u64,
    pub pinned: bool,
    /// A stored leaf reads its storage, so no resize may turn it from a copy into a view.
    stored: bool,
    name: Option<Box<str>>,
    /// An error where a resize has left this node, or one before it, with a conflict.
    ty: Result<TensorType>,
    /// For a view or a write, the part of another node's storage that it stands for.
    window: Option<Box<Window>>,
    /// The revisions at which the type, and the pin or the place in memory, last changed.
    typed_at: u64,
    moved_at: u64,
}

#[derive(Debug, Default)]
pub struct Graph {
    nodes: Vec<Node>,
    next_serial: u64,
    revision: u64,
    /// For resizes not yet carried forward: the revision before them, and their first node.
    unsettled: Option<(u64, NodeId)>,
}

impl Source {
    fn kind(&self) -> &'static str {
        match self {
            Self::Input => "input",
            Self::Weight => "weight",
            Self::Stored(_) => "stored",
            Self::Computed(op, _) => op.name(),
            Self::View(view, _) => view.name(),
        }
    }

    /// The nodes whose types decide this one's.
    fn depends_on(&self) -> &[NodeId] {
        match self {
            Self::Input | Self::Weight => &[],
            Self::Stored(node) | Self::View(_, node) => std::slice::from_ref(node),
            Self::Computed(_, operands) => operands,
        }
    }
}

impl Node {
    pub fn ty(&self) -> Result<&TensorType> {
        self.ty.as_ref().map_err(Clone::clone)
    }

    pub fn window(&self) -> Option<&Window> {
        self.window.as_deref()
    }

    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// What has to run to give this node its value, if anything, and the nodes that come first.
    pub fn work(&self) -> (Option<Op>, &[NodeId]) {
        match (&self.source, &self.ty) {
            (Source::Computed(op, operands), _) => (Some(*op), operands),
            (Source::View(..), Ok(ty)) if self.window.is_none() => {
                (Some(Op::Cast(ty.dtype)), self.source.depends_on())
            }
            (Source::View(..), _) => (None, self.source.depends_on()),
            _ => (None, &[]),
        }
    }

    /// The op or view that makes this node, or else the kind of leaf.
    pub fn kind(&self) -> &'static str {
        self.source.kind()
    }

    /// Whether the caller writes this node.
    pub fn is_writable(&self) -> bool {
        matches!(self.source, Source::Input | Source::Weight)
    }

    pub fn label(&self) -> Label<'_> {
        Label(self)
    }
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
        // Serials are consecutive since the last reset; only older weights need the search.
        let from_end = usize::try_from(self.next_serial.checked_sub(serial)?).ok()?;
        (self.len().checked_sub(from_end))
            .filter(|&id| self.nodes.get(id).is_some_and(|node| node.serial == serial))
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

    /// Adds a node whose type follows from other nodes.
    pub fn derive(&mut self, source: Source) -> Result<NodeId> {
        let (ty, window) = self.infer(&source)?;
        if let Source::Stored(owner) = source {
            self.nodes[owner].stored = true;
        }
        self.push(source, ty).inspect(|&id| self.nodes[id].window = window.map(Box::new))
    }

    pub fn push(&mut self, source: Source, ty: TensorType) -> Result<NodeId> {
        fallible::make_room(&mut self.nodes)?;
        self.nodes.push(Node {
            source,
            serial: self.next_serial,
            pinned: false,
            stored: false,
            name: None,
            ty: Ok(ty),
            window: None,
            typed_at: 0,
            moved_at: 0,
        });
        self.next_serial += 1;
        Ok(self.len() - 1)
    }

    pub fn set_name(&mut self, id: NodeId, name: &str) {
        self.nodes[id].name = (!name.is_empty()).then(|| name.into());
    }

    /// Gives a computed node storage of its own. Pinning a view pins its base.
    pub fn pin(&mut self, id: NodeId) {
        for id in [id, self[id].window().map_or(id, |window| window.base)] {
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

    /// Records an input's new type. Other nodes follow at [`settle`](Self::settle), so that
    /// several inputs can change before any conflict counts.
    pub fn resize(&mut self, input: NodeId, ty: TensorType) {
        let (_, first) = self.unsettled.get_or_insert((self.revision, input));
        *first = input.min(*first);
        self.revision += 1;
        self.retype(input, Ok((ty, None)));
    }

    /// Infers again every node downstream of a resized input, and reports each to `outdated`.
    pub fn settle(&mut self, mut outdated: impl FnMut(NodeId)) {
        let Some((since, first)) = self.unsettled.take() else { return };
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

    fn retype(&mut self, id: NodeId, inferred: Result<(TensorType, Option<Window>)>) {
        let node = &mut self.nodes[id];
        let window = inferred.as_ref().ok().and_then(|&(_, window)| window);
        node.window = window.filter(|_| !node.stored).map(Box::new);
        (node.ty, node.typed_at) = (inferred.map(|(ty, _)| ty), self.revision);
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
        let stays = |node: &Node| node.source == Source::Weight;
        let remains = self.nodes.iter().map(stays).collect();
        self.nodes.retain(stays);
        self.unsettled = None;
        remains
    }

    fn infer(&self, source: &Source) -> Result<(TensorType, Option<Window>)> {
        let mut operands = Operands::new();
        for &id in source.depends_on() {
            operands.push(Operand { label: self[id].label(), ty: self[id].ty()? });
        }
        match source {
            Source::Computed(op, ids) if op.is_in_place() => rules::infer(op, &operands)
                .and_then(|ty| Ok((ty, Some(self.writable_window(ids[0])?)))),
            Source::Computed(op, _) => rules::infer(op, &operands).map(|ty| (ty, None)),
            Source::View(view, parent) => view.of(&operands[0], self.window(*parent)?),
            _ => Ok((*operands[0].ty, None)),
        }
        .map_err(|error| error.within(source.kind()))
    }

    /// The window of `target`, if a write to it would land where the caller expects.
    pub fn writable_window(&self, target: NodeId) -> Result<Window> {
        let (window, label) = (self.window(target)?, self[target].label());
        let base = &self[window.base];
        ensure!(
            !window.layout.repeats(),
            Argument,
            "{label} is broadcast, so its values share places; write to what it repeats"
        );
        ensure!(
            !matches!(base.source, Source::View(..)),
            Argument,
            "{} had to copy its values, so a write to it would be lost; reshape the source instead",
            base.label()
        );
        ensure!(
            !matches!(base.source, Source::Stored(_)),
            Argument,
            "{} is another plan's result, and cannot be written; write an input or a weight",
            base.label()
        );
        Ok(window)
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }
}

/// How messages refer to a node: by name, or else by kind and order of creation.
pub struct Label<'a>(&'a Node);

impl fmt::Display for Label<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.name {
            Some(name) => write!(f, "'{name:.100}'"),
            None => write!(f, "{} #{}", self.0.kind(), self.0.serial),
        }
    }
}
