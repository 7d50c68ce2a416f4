//! The graph: an append-only list of nodes, each after its operands. Plain data, no back end.

mod elementwise;
mod linalg;
mod op;

use std::fmt;
use std::ops::Index;

use arrayvec::ArrayVec;
use op::Operand;
pub use op::{Binary, MAX_OPERANDS, Op, Unary};

use crate::error::Result;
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
}

#[derive(Debug)]
pub struct Node {
    pub source: Source,
    /// Never used twice in a graph, even across resets, so a stale handle finds nothing.
    pub serial: u64,
    pub pinned: bool,
    name: Option<Box<str>>,
    /// An error where a resize has left this node, or one before it, with a conflict.
    ty: Result<TensorType>,
    /// The revisions at which the type and the pin last changed.
    typed_at: u64,
    pinned_at: u64,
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
    /// The nodes whose types decide this one's.
    fn depends_on(&self) -> &[NodeId] {
        match self {
            Self::Input | Self::Weight => &[],
            Self::Stored(node) => std::slice::from_ref(node),
            Self::Computed(_, operands) => operands,
        }
    }
}

impl Node {
    pub fn ty(&self) -> Result<&TensorType> {
        self.ty.as_ref().map_err(Clone::clone)
    }

    /// Whether the caller, and no plan, writes this node.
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

    /// Adds a node whose type follows from other nodes.
    pub fn derive(&mut self, source: Source) -> Result<NodeId> {
        let ty = self.infer(&source)?;
        self.push(source, ty)
    }

    pub fn push(&mut self, source: Source, ty: TensorType) -> Result<NodeId> {
        fallible::make_room(&mut self.nodes)?;
        self.nodes.push(Node {
            source,
            serial: self.next_serial,
            pinned: false,
            name: None,
            ty: Ok(ty),
            typed_at: 0,
            pinned_at: 0,
        });
        self.next_serial += 1;
        Ok(self.len() - 1)
    }

    pub fn set_name(&mut self, id: NodeId, name: &str) {
        self.nodes[id].name = (!name.is_empty()).then(|| name.into());
    }

    /// Gives a computed node storage of its own.
    pub fn pin(&mut self, id: NodeId) {
        let node = &mut self.nodes[id];
        if matches!(node.source, Source::Computed(..)) && !node.pinned {
            self.revision += 1;
            (node.pinned, node.pinned_at) = (true, self.revision);
        }
    }

    /// Records an input's new type. Other nodes follow at [`settle`](Self::settle), so that
    /// several inputs can change before any conflict counts.
    pub fn resize(&mut self, input: NodeId, ty: TensorType) {
        let (_, first) = self.unsettled.get_or_insert((self.revision, input));
        *first = input.min(*first);
        self.revision += 1;
        self.retype(input, Ok(ty));
    }

    /// Infers again every node downstream of a resized input, and reports each to `outdated`.
    pub fn settle(&mut self, mut outdated: impl FnMut(NodeId)) {
        let Some((since, first)) = self.unsettled.take() else { return };
        for id in first..self.len() {
            let source = &self[id].source;
            if source.depends_on().iter().any(|&other| self[other].typed_at > since) {
                self.retype(id, self.infer(source));
                outdated(id);
            }
        }
    }

    fn retype(&mut self, id: NodeId, ty: Result<TensorType>) {
        (self.nodes[id].ty, self.nodes[id].typed_at) = (ty, self.revision);
    }

    /// Counts the resizes and pins so far.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// Whether any of `nodes` has been resized or pinned since `revision`.
    pub fn changed_since(&self, revision: u64, nodes: &[NodeId]) -> bool {
        let changed = |&id: &NodeId| self[id].typed_at.max(self[id].pinned_at) > revision;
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

    fn infer(&self, source: &Source) -> Result<TensorType> {
        let mut operands = Operands::new();
        for &id in source.depends_on() {
            let (label, ty) = (self[id].label(), *self[id].ty()?);
            operands.push(Operand { label, ty });
        }
        match source {
            Source::Computed(op, _) => op.infer(&operands),
            _ => Ok(operands[0].ty),
        }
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
        let kind = match self.0.source {
            Source::Input => "input",
            Source::Weight => "weight",
            Source::Stored(_) => "stored",
            Source::Computed(op, _) => op.name(),
        };
        match &self.0.name {
            Some(name) => write!(f, "'{name:.100}'"),
            None => write!(f, "{kind} #{}", self.0.serial),
        }
    }
}
