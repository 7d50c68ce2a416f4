//! From a graph and its roots to an immutable [`Plan`]. Everything here is a pure function.
//!
//! [`GraphKey::trace`] orders the nodes, `lower` turns them into steps that kernels can take,
//! `simplify` leaves out the needless ones, `split` hands some to the CPU, `fuse` and `projection` join
//! them, `arena` gives each temporary an offset, and `passes` makes one step of each whole chain.

mod arena;
mod dedup_kernels;
mod extent;
mod fuse;
mod graph_key;
mod lower;
mod operation;
mod passes;
mod projection;
mod simplify;
mod split;
mod step;

use std::ops::Range;
use std::sync::Arc;

pub use arena::Footprint;
pub use extent::Extent;
pub use fuse::Fusion;
pub use graph_key::{GraphKey, Order};
pub use operation::{Indices, Operation};
pub use projection::{MAX_HEAD_OPS, MAX_PACKED};
pub use step::{EpilogueOp, Input, MAX_EPILOGUE, MAX_INPUTS, MAX_STAGES, Runner, Stage, Step};

use crate::error::Result;
use crate::fallible;
use crate::graph::Window;
use crate::tensor::{Layout, TensorType};

/// Names a value of a [`Plan`].
pub type ValueId = usize;

/// Steps to run in order, over values that have been given locations. It holds no address, and is
/// cheap to clone.
#[derive(Debug, Clone)]
pub struct Plan {
    tables: Arc<Tables>,
    /// A back end is shown only the steps that are its own.
    part: Range<usize>,
}

/// The whole of a plan. Its first values are the entries of the graph key, in order.
#[derive(Debug, Default)]
pub struct Tables {
    pub values: Vec<Value>,
    pub windows: Vec<Window>,
    pub steps: Vec<Step>,
    /// Those of each pass's writes, and then of its reads.
    pub extents: Vec<Extent>,
    pub footprint: Footprint,
    #[cfg(feature = "cuda")]
    reads: once_cell::race::OnceBox<Vec<u32>>,
}

#[derive(Debug, Clone, Copy)]
pub struct Value {
    pub ty: TensorType,
    pub location: Location,
    /// The entry of the graph key that this is, or is a copy of.
    pub origin: ValueId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Location {
    /// An input or a weight. A back end may pack it.
    Leaf,
    /// A root or a pinned node, in memory of its own.
    Pinned,
    /// A temporary, at this byte offset of an arena.
    Arena(Space, usize),
    /// A temporary with no offset. In a finished plan, it is passed straight to the next stage of
    /// its step and never stored.
    Unallocated(Space),
    /// Part of another value, as the window with this index says.
    View(usize),
    /// A scalar with these bits, which kernels read from the plan.
    Constant(u32),
}

/// The memory that a temporary lives in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Space {
    /// That of the session's back end.
    Own,
    /// The host's, where that is not the back end's own.
    Host,
}

/// What the planner knows of a back end.
pub struct Target<'a> {
    /// Without this, it supports everything.
    pub supports: Option<&'a dyn Fn(&Operation) -> bool>,
    pub fusion: Fusion,
    pub on_host: bool,
}

/// The planner's optimisations. Results never depend on them; tests switch them off to show it.
#[derive(Debug, Clone, Copy)]
pub struct Options {
    /// Fuses ops, folds constants and shares common subexpressions.
    pub fuse: bool,
    pub reuse: bool,
    /// Computes and stores even the values that `fuse` makes needless, so that each can be looked at.
    pub store_all: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { fuse: true, reuse: true, store_all: false }
    }
}

impl Plan {
    pub(crate) fn new(key: &GraphKey, target: &Target, options: Options) -> Result<Self> {
        let simplifies = options.fuse && !options.store_all;
        let mut tables = lower::steps(key, simplifies)?;
        split::assign(&mut tables, target)?;
        if simplifies {
            simplify::inline_constants(&mut tables, target.fusion)?;
        }
        if options.fuse {
            fuse::join(&mut tables, target.fusion)?;
        }
        if simplifies {
            projection::join(&mut tables, target.fusion)?;
        }
        tables.commit_updates();
        arena::allocate_temporaries(&mut tables, target.fusion, options)?;
        tables.list_extents()?;
        // With `store_all`, values are read after their step, so no later pass may overwrite them.
        if simplifies {
            passes::join(&mut tables, target.fusion)?;
        }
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

    /// How `value` lies in memory.
    pub fn layout(&self, value: ValueId) -> Layout {
        self.tables.layout(value)
    }

    /// Those of all its steps, in order.
    #[cfg(any(feature = "cuda", wgpu))]
    pub(crate) fn passes(&self) -> impl Iterator<Item = &Step> {
        self.steps().iter().flat_map(Step::passes)
    }

    pub(crate) fn tables(&self) -> &Tables {
        &self.tables
    }

    /// Whether both are clones or parts of one plan.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.tables, &other.tables)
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
        match self.values[value].location {
            Location::View(index) => self.windows[index],
            _ => Window::whole(value, self.values[value].ty),
        }
    }

    pub fn layout(&self, value: ValueId) -> Layout {
        self.window(value).layout
    }

    /// The value whose storage holds `value`.
    pub fn base(&self, value: ValueId) -> ValueId {
        match self.values[value].location {
            Location::View(index) => self.windows[index].base,
            _ => value,
        }
    }

    /// The elements of its base that come before `value`.
    pub fn offset(&self, value: ValueId) -> usize {
        match self.values[value].location {
            Location::View(index) => self.windows[index].offset,
            _ => 0,
        }
    }

    /// By value, how many times the steps read its storage.
    fn count_reads(&self) -> Result<Vec<u32>> {
        let mut reads = fallible::zeroed::<u32>(self.values.len())?;
        let passes = self.steps.iter().flat_map(Step::passes);
        passes.flat_map(Step::reads).for_each(|value| reads[self.base(value)] += 1);
        Ok(reads)
    }

    /// The same for a finished plan, counted when first asked for.
    #[cfg(feature = "cuda")]
    pub fn reads(&self) -> Result<&[u32]> {
        self.reads.get_or_try_init(|| self.count_reads().map(Box::new)).map(Vec::as_slice)
    }

    pub fn operation_of(&self, stage: &Stage) -> Operation {
        let operands = stage.inputs.iter().map(|input| self.layout(input.value)).collect();
        Operation { op: stage.op, operands, result: self.layout(stage.result) }
    }

    pub fn operation(&self, step: &Step) -> Operation {
        let operands = step.operands.iter().map(|&value| self.layout(value)).collect();
        Operation { op: step.op, operands, result: self.layout(step.result) }
    }

    /// The results of `step` that are more than an operand, converted or moved for a later op.
    pub fn nodes_computed(&self, step: &Step) -> impl Iterator<Item = ValueId> {
        let origin = |value: ValueId| self.values[value].origin;
        let fused = step.stages.iter().map(|stage| (stage.operands().next(), stage.result));
        let ops = std::iter::once((step.operands.first().copied(), step.result)).chain(fused);
        ops.filter_map(move |(x, y)| (x.map(origin) != Some(origin(y))).then_some(y))
    }

    pub fn computes_a_node(&self, step: &Step) -> bool {
        self.nodes_computed(step).next().is_some()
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
    fn add(&mut self, original: ValueId, ty: TensorType, location: Location) -> Result<ValueId> {
        let origin = self.values[original].origin;
        fallible::push(&mut self.values, Value { ty, location, origin })?;
        Ok(self.values.len() - 1)
    }
}

#[cfg(test)]
mod tests;
