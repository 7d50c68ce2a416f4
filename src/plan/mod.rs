//! From a graph and its roots to an immutable [`Plan`]. Everything here is a pure function.
//!
//! [`Outline::trace`] orders the nodes, `fuse` groups them into steps, and `arena` gives each
//! temporary an offset.

mod arena;
mod fuse;
mod outline;

use arrayvec::ArrayVec;
pub use outline::Outline;
use outline::Role;

use crate::error::Result;
use crate::fallible;
use crate::graph::{Op, Operands};
use crate::tensor::TensorType;

/// A value's position in [`Plan::values`].
pub type ValueId = usize;

/// The most ops that can follow a matmul inside its step.
pub const MAX_STAGES: usize = 4;

/// What to run, in what order, and where each value lives. It holds offsets, never addresses.
#[derive(Debug, Clone)]
pub struct Plan {
    pub values: Vec<Value>,
    pub steps: Vec<Step>,
    pub arena_bytes: usize,
}

#[derive(Debug, Clone, Copy)]
pub struct Value {
    pub ty: TensorType,
    pub place: Place,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// An input or a weight, in a buffer that only the caller writes. A back end may pack it.
    Leaf,
    /// A root or a pinned node, in a buffer of its own.
    Pinned,
    /// A temporary, at this byte offset of the arena.
    Arena(usize),
    /// Passed straight to the next stage of its step, and never stored.
    Fused,
}

/// One kernel launch: an op, and the elementwise ops applied to its result on the way out.
#[derive(Debug, Clone)]
pub struct Step {
    pub op: Op,
    pub operands: Operands<ValueId>,
    pub result: ValueId,
    pub epilogue: ArrayVec<Stage, MAX_STAGES>,
}

/// An elementwise op on the result of the stage before it.
#[derive(Debug, Clone, Copy)]
pub struct Stage {
    pub op: Op,
    /// A binary op's other operand: one row, or as many values as the result.
    pub operand: Option<ValueId>,
    pub result: ValueId,
}

/// The planner's optimisations. Results never depend on them; tests switch them off to show it.
#[derive(Debug, Clone, Copy)]
pub struct Options {
    pub fuse: bool,
    pub reuse: bool,
}

impl Default for Options {
    fn default() -> Self {
        let (fuse, reuse) = (true, true);
        Self { fuse, reuse }
    }
}

impl Plan {
    pub fn new(outline: &Outline, options: Options) -> Result<Self> {
        let steps = fuse::steps(outline, options.fuse)?;
        let mut values = fallible::collect(outline.entries.iter().map(|entry| Value {
            ty: entry.ty,
            place: match entry.role {
                Role::Leaf => Place::Leaf,
                Role::Pinned => Place::Pinned,
                Role::Temporary => Place::Fused,
            },
        }))?;
        let arena_bytes = arena::place_temporaries(&steps, &mut values, options.reuse)?;
        Ok(Self { values, steps, arena_bytes })
    }
}

impl Step {
    /// The values that this step loads from memory.
    pub fn reads(&self) -> impl Iterator<Item = ValueId> {
        let fused = self.epilogue.iter().filter_map(|stage| stage.operand);
        self.operands.iter().copied().chain(fused)
    }

    /// The values that this step computes, in order, whether or not they are stored.
    pub fn results(&self) -> impl Iterator<Item = ValueId> {
        let fused = self.epilogue.iter().map(|stage| stage.result);
        std::iter::once(self.result).chain(fused)
    }

    fn last_result(&self) -> ValueId {
        self.epilogue.last().map_or(self.result, |s| s.result)
    }
}

#[cfg(test)]
mod tests;
