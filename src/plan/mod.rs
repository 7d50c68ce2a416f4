//! From a graph and its roots to an immutable [`Plan`]. Everything here is a pure function.
//!
//! [`Outline::trace`] orders the nodes, `lower` turns them into steps that kernels can take,
//! `split` hands some of those to the CPU, `fuse` joins them, and `arena` gives each temporary an
//! offset.

mod alike;
mod arena;
mod fuse;
mod lower;
mod operation;
mod outline;
mod split;

use std::ops::Range;
use std::sync::Arc;

pub use arena::Footprint;
pub use operation::{Indices, Operation};
pub use outline::{Order, Outline};

use crate::error::Result;
use crate::fallible;
use crate::graph::{Binary, Op, Operands, Unary, Window};
use crate::tensor::{Layout, TensorType};

/// Names a value of a [`Plan`].
pub type ValueId = usize;

/// The most ops that can follow a matmul inside its step.
pub const MAX_STAGES: usize = 4;

/// Steps to run in order, over values that have been given places. It holds no address, and is
/// cheap to clone.
#[derive(Debug, Clone)]
pub struct Plan {
    tables: Arc<Tables>,
    /// A back end is shown only the steps that are its own.
    part: Range<usize>,
}

/// The whole of a plan. Its first values are the entries of the outline, in order.
#[derive(Debug, Default)]
pub struct Tables {
    pub values: Vec<Value>,
    pub windows: Vec<Window>,
    pub steps: Vec<Step>,
    pub footprint: Footprint,
}

#[derive(Debug, Clone, Copy)]
pub struct Value {
    pub ty: TensorType,
    pub place: Place,
    /// The entry of the outline that this is, or is a copy of.
    pub origin: ValueId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// An input or a weight. A back end may pack it.
    Leaf,
    /// A root or a pinned node, in memory of its own.
    Pinned,
    /// A temporary, at this byte offset of an arena.
    Arena(Space, usize),
    /// A temporary with no offset. In a finished plan, it is passed straight to the next stage of
    /// its step and never stored.
    Unplaced(Space),
    /// Part of another value, as the window with this index says.
    View(usize),
}

/// The memory that a temporary lives in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Space {
    /// That of the session's back end.
    Own,
    /// The host's, where that is not the back end's own.
    Host,
}

/// One op to run.
#[derive(Debug, Clone)]
pub struct Step {
    pub(crate) op: Op,
    pub(crate) operands: Operands<ValueId>,
    pub(crate) result: ValueId,
    /// Elementwise ops applied to the result on the way out.
    pub(crate) epilogue: Vec<Stage>,
    pub(crate) runner: Runner,
    /// An optimizer's update has begun, so no interrupt may stop the plan before this step.
    pub(crate) committed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Runner {
    Backend,
    /// The CPU, in place of the back end.
    Cpu,
    /// A copy of one whole value from one space to the other.
    Transfer,
}

/// An elementwise op, in float32, on the result of the stage before it.
#[derive(Debug, Clone, Copy)]
pub struct Stage {
    pub op: StageOp,
    pub result: ValueId,
}

#[derive(Debug, Clone, Copy)]
pub enum StageOp {
    Unary(Unary),
    /// `other` is dense: one value, one row, or as many values as the result. It is the right
    /// operand, unless `swapped`.
    Binary {
        op: Binary,
        other: ValueId,
        swapped: bool,
    },
}

/// What the planner knows of a back end.
pub struct Target<'a> {
    /// Without this, it supports everything.
    pub supports: Option<&'a dyn Fn(&Operation) -> bool>,
    pub fuses: bool,
    pub on_host: bool,
}

/// The planner's optimisations. Results never depend on them; tests switch them off to show it.
#[derive(Debug, Clone, Copy)]
pub struct Options {
    pub fuse: bool,
    pub reuse: bool,
    /// Stores even the values that fusion makes needless, so that each can be looked at.
    pub store_all: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { fuse: true, reuse: true, store_all: false }
    }
}

impl Plan {
    pub(crate) fn new(outline: &Outline, target: &Target, options: Options) -> Result<Self> {
        let mut tables = lower::steps(outline)?;
        split::assign(&mut tables, target)?;
        if options.fuse {
            fuse::join(&mut tables, target.fuses)?;
        }
        tables.commit_updates();
        arena::place_temporaries(&mut tables, options)?;
        Ok(Self { part: 0..tables.steps.len(), tables: Arc::new(tables) })
    }

    /// The steps, in the order in which they must run.
    pub fn steps(&self) -> &[Step] {
        &self.tables.steps[self.part.clone()]
    }

    /// What `step` computes, and how its operands and result lie in memory.
    pub fn operation(&self, step: &Step) -> Operation {
        self.tables.operation(step)
    }

    pub(crate) fn tables(&self) -> &Tables {
        &self.tables
    }

    /// The bytes of the inputs and weights of the whole plan, of which this may be a part.
    pub(crate) fn leaf_bytes(&self) -> usize {
        self.tables.footprint.leaves
    }

    /// Some steps of the whole plan.
    pub(crate) fn part(&self, steps: Range<usize>) -> Self {
        Self { tables: Arc::clone(&self.tables), part: steps }
    }
}

impl Tables {
    pub fn window(&self, value: ValueId) -> Window {
        match self.values[value].place {
            Place::View(index) => self.windows[index],
            _ => Window::whole(value, self.values[value].ty),
        }
    }

    pub fn layout(&self, value: ValueId) -> Layout {
        self.window(value).layout
    }

    /// The value whose storage holds `value`.
    pub fn base(&self, value: ValueId) -> ValueId {
        match self.values[value].place {
            Place::View(index) => self.windows[index].base,
            _ => value,
        }
    }

    pub fn operation(&self, step: &Step) -> Operation {
        let operands = step.operands.iter().map(|&value| self.layout(value)).collect();
        Operation { op: step.op, operands, result: self.layout(step.result) }
    }

    /// Whether `step` does more than convert or move an operand for a later one.
    pub fn computes_a_node(&self, step: &Step) -> bool {
        let origin = |value: ValueId| self.values[value].origin;
        step.operands.first().is_none_or(|&operand| origin(operand) != origin(step.result))
    }

    /// Marks the writes that follow an update directly, and whatever moves their operands.
    fn commit_updates(&mut self) {
        for index in 1..self.steps.len() {
            let (before, step) = (&self.steps[index - 1], &self.steps[index]);
            self.steps[index].committed = (before.committed || before.op.is_update())
                && (step.op.is_in_place()
                    || step.runner == Runner::Transfer
                    || !self.computes_a_node(step));
        }
    }

    /// Adds a value that stands in for `original`.
    fn add(&mut self, original: ValueId, ty: TensorType, place: Place) -> Result<ValueId> {
        let origin = self.values[original].origin;
        fallible::push(&mut self.values, Value { ty, place, origin })?;
        Ok(self.values.len() - 1)
    }
}

impl Step {
    fn new(op: Op, operands: Operands<ValueId>, result: ValueId) -> Self {
        Self {
            op,
            operands,
            result,
            epilogue: Vec::new(),
            runner: Runner::Backend,
            committed: false,
        }
    }

    /// The operands, in the order that the [`Op`] gives.
    pub fn operands(&self) -> &[ValueId] {
        &self.operands
    }

    /// The result. That of an op which works in place lies where its first operand does.
    pub fn result(&self) -> ValueId {
        self.result
    }

    /// The operands that it changes where they lie.
    pub(crate) fn targets(&self) -> &[ValueId] {
        &self.operands[..self.op.targets()]
    }

    /// Whether, once begun, it has to finish.
    pub(crate) fn must_finish(&self) -> bool {
        self.committed || self.op.is_in_place()
    }

    /// The [results](Self::results), and then any targets but the first.
    pub(crate) fn writes(&self) -> impl Iterator<Item = ValueId> {
        self.results().chain(self.targets().iter().skip(1).copied())
    }

    /// The operands, and then those of the epilogue.
    pub(crate) fn reads(&self) -> impl Iterator<Item = ValueId> {
        let fused = self.epilogue.iter().filter_map(|stage| match stage.op {
            StageOp::Unary(_) => None,
            StageOp::Binary { other, .. } => Some(other),
        });
        self.operands.iter().copied().chain(fused)
    }

    /// The values that this step computes, in order, whether or not they are stored.
    pub(crate) fn results(&self) -> impl Iterator<Item = ValueId> {
        let fused = self.epilogue.iter().map(|stage| stage.result);
        std::iter::once(self.result).chain(fused)
    }
}

impl StageOp {
    pub fn name(self) -> &'static str {
        match self {
            Self::Unary(op) => op.name(),
            Self::Binary { op, .. } => op.name(),
        }
    }
}

#[cfg(test)]
mod tests;
