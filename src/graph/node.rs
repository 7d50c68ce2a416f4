//! One node of a graph.

use std::fmt;

use super::view::Form;
use super::{NodeId, Op, Operands, View, Window};
use crate::error::Result;
use crate::tensor::TensorType;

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
    /// Of the first operand.
    View(Box<View>, Operands<NodeId>),
}

#[derive(Debug)]
pub struct Node {
    pub source: Source,
    /// Never used twice in a graph, even across resets, so a stale handle finds nothing.
    pub serial: u64,
    pub pinned: bool,
    /// A gradient depends on it, and was built for its number of axes.
    pub keeps_rank: bool,
    /// A stored leaf reads its storage, so no resize may turn it from a copy into a view.
    pub(super) stored: bool,
    pub(super) name: Option<Box<str>>,
    /// An error where a resize has left this node, or one before it, with a conflict.
    ty: Result<TensorType>,
    /// For a view or a write, the part of another node's storage that it stands for.
    window: Option<Box<Window>>,
    /// For a view without a window, the op that makes its value.
    maker: Option<Box<Op>>,
    /// The revisions at which the type, and the pin or the location in memory, last changed.
    pub(super) typed_at: u64,
    pub(super) moved_at: u64,
}

impl Source {
    pub fn view(view: View, operands: impl IntoIterator<Item = NodeId>) -> Self {
        Self::View(Box::new(view), operands.into_iter().collect())
    }

    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Input => "input",
            Self::Weight => "weight",
            Self::Stored(_) => "stored",
            Self::Computed(op, _) => op.name(),
            Self::View(view, _) => view.name(),
        }
    }

    /// The nodes whose types decide this one's.
    pub fn depends_on(&self) -> &[NodeId] {
        match self {
            Self::Input | Self::Weight => &[],
            Self::Stored(node) => std::slice::from_ref(node),
            Self::Computed(_, operands) | Self::View(_, operands) => operands,
        }
    }
}

impl Node {
    pub(super) fn new(source: Source, serial: u64, ty: TensorType) -> Self {
        Self {
            source,
            serial,
            pinned: false,
            keeps_rank: false,
            stored: false,
            name: None,
            ty: Ok(ty),
            window: None,
            maker: None,
            typed_at: 0,
            moved_at: 0,
        }
    }

    pub(super) fn retype(&mut self, inferred: Result<(TensorType, Form)>) {
        (self.window, self.maker) = (None, None);
        self.ty = inferred.map(|(ty, form)| {
            match form {
                Form::Window(_) if self.stored => self.maker = Some(Box::new(Op::Cast(ty.dtype))),
                Form::Window(window) => self.window = Some(window),
                Form::Computed(op) => self.maker = Some(Box::new(op)),
                Form::Own => {}
            }
            ty
        });
    }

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
    pub fn op_and_operands(&self) -> (Option<Op>, &[NodeId]) {
        match (&self.source, self.maker.as_deref().copied()) {
            (Source::Computed(op, operands), _) => (Some(*op), operands),
            (Source::View(..), maker @ Some(Op::Constant(_))) => (maker, &[]),
            // The count comes first, since the view itself is seldom in cache.
            (Source::View(view, operands), None) if operands.len() > 1 && **view == View::Then => {
                (None, operands)
            }
            (Source::View(_, operands), maker) => (maker, &operands[..1]),
            _ => (None, &[]),
        }
    }

    /// The operands that it changes where they lie.
    pub fn targets(&self) -> &[NodeId] {
        match &self.source {
            Source::Computed(op, operands) => &operands[..op.targets()],
            _ => &[],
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

/// How messages refer to a node: by name, or else by kind and order of creation.
#[derive(Clone, Copy)]
pub struct Label<'a>(&'a Node);

impl fmt::Display for Label<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.name {
            Some(name) => write!(f, "'{name:.100}'"),
            None => write!(f, "{} #{}", self.0.kind(), self.0.serial),
        }
    }
}
