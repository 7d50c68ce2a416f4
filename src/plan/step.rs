//! The unit of a plan: an op, and those that are fused with it.

use std::{iter, slice};

use arrayvec::ArrayVec;

use super::{MAX_PACKED, ValueId};
use crate::graph::{Binary, Op, Operands, Unary};

/// The most ops that can follow a matmul inside its step, and that can follow the first of a pass.
pub const MAX_EPILOGUE: usize = 4;
pub const MAX_STAGES: usize = 63;

/// The most operands that an elementwise op takes.
pub const MAX_INPUTS: usize = 3;

/// One op to run.
#[derive(Debug, Clone)]
pub struct Step {
    pub(crate) op: Op,
    pub(crate) operands: Operands<ValueId>,
    pub(crate) result: ValueId,
    /// The ops that are fused with it, in order.
    pub(crate) stages: Vec<Stage>,
    /// The same ops as steps of their own, if they take more than one pass.
    pub(crate) passes: Box<[Self]>,
    /// It has more than an epilogue around its matmul.
    pub(crate) is_projection: bool,
    /// How many of its last stages work on the heads of that product.
    pub(crate) head_ops: u8,
    pub(crate) runner: Runner,
    /// An optimizer's update has begun, so no interrupt may stop the plan before this step.
    pub(crate) committed: bool,
    /// Its result lies where its first operand did, and the kernel only adds to that.
    pub(crate) accumulates: bool,
    /// In the plan's extents: where its writes start, where its reads do, and where those end.
    pub(crate) extents: [usize; 3],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Runner {
    Backend,
    /// The CPU, in place of the back end.
    Cpu,
    /// A copy of one whole value from one space to the other.
    Transfer,
}

/// An op inside a step. It is elementwise, and its result has the shape of the step's, except under
/// [`Fusion::Projections`](super::Fusion::Projections) and in a step of several
/// [passes](Step::passes).
#[derive(Debug, Clone)]
pub struct Stage {
    pub(crate) op: Op,
    pub(crate) inputs: ArrayVec<Input, MAX_INPUTS>,
    pub(crate) result: ValueId,
}

#[derive(Debug, Clone, Copy)]
pub struct Input {
    pub value: ValueId,
    /// Its position among the step's [results](Step::results), if it lies in one of them.
    pub made: Option<usize>,
}

/// A stage of a matmul: an op, in float32, on the result of the stage before it.
#[derive(Debug, Clone, Copy)]
pub enum EpilogueOp {
    Unary(Unary),
    /// `other` is dense: one value, one row, or as many values as the result. It is the right
    /// operand, unless `swapped`.
    Binary {
        op: Binary,
        #[cfg_attr(not(any(feature = "cuda", wgpu)), allow(dead_code))]
        other: ValueId,
        swapped: bool,
    },
}

impl Step {
    pub(super) fn new(op: Op, operands: Operands<ValueId>, result: ValueId) -> Self {
        Self {
            op,
            operands,
            result,
            stages: Vec::new(),
            passes: Box::default(),
            is_projection: false,
            head_ops: 0,
            runner: Runner::Backend,
            committed: false,
            accumulates: false,
            extents: [0; 3],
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

    /// The ops that are fused with it, in order.
    pub fn stages(&self) -> &[Stage] {
        &self.stages
    }

    /// What to run for it, in order: itself alone, except under
    /// [`Fusion::Chains`](super::Fusion::Chains). There a chain has a pass for each run of up to 64
    /// ops of one shape. A pass may reuse the memory of an earlier one, so each asks for its own.
    pub fn passes(&self) -> &[Self] {
        if self.passes.is_empty() { slice::from_ref(self) } else { &self.passes }
    }

    /// Whether its result lies where its first operand did, so that the kernel only adds to that.
    pub fn accumulates(&self) -> bool {
        self.accumulates
    }

    /// The operands that it changes where they lie.
    pub(crate) fn targets(&self) -> &[ValueId] {
        &self.operands[..self.op.targets()]
    }

    /// Whether, once begun, it has to finish.
    pub(crate) fn must_finish(&self) -> bool {
        self.committed || self.op.is_in_place()
    }

    /// Its result, those of its stages, and then any further operands that it changes.
    pub fn writes(&self) -> impl Iterator<Item = ValueId> {
        self.results().chain(self.targets().iter().skip(1).copied())
    }

    /// The operands, and then those of the stages that the step does not make itself.
    pub fn reads(&self) -> impl Iterator<Item = ValueId> {
        let inputs = self.stages.iter().flat_map(|stage| &stage.inputs);
        let fused = inputs.filter(|input| input.made.is_none()).map(|input| input.value);
        self.operands.iter().copied().chain(fused)
    }

    /// The values that this step computes, in order, whether or not they are stored.
    pub(crate) fn results(&self) -> impl Iterator<Item = ValueId> {
        iter::once(self.result).chain(self.stages.iter().map(|stage| stage.result))
    }

    pub(crate) fn last_result(&self) -> ValueId {
        self.stages.last().map_or(self.result, |stage| stage.result)
    }

    /// The position among its results of the last one before any stages that work on its heads.
    pub(crate) fn main_result(&self) -> usize {
        self.stages.len() - usize::from(self.head_ops)
    }

    /// Its [main result](Self::main_result), and the stages after that.
    pub(crate) fn split_heads(&self) -> (ValueId, &[Stage]) {
        let (before, heads) = self.stages.split_at(self.main_result());
        (before.last().map_or(self.result, |stage| stage.result), heads)
    }

    /// How many of its first [reads](Self::reads) a kernel may take packed.
    pub(crate) fn packable(&self) -> usize {
        if self.is_projection { MAX_PACKED } else { self.operands.len().min(2) }
    }

    /// All the ops of a step that can be fused, the first too.
    pub(crate) fn ops(&self) -> impl Iterator<Item = Stage> {
        let inputs = self.operands.iter().map(|&value| Input { value, made: None }).collect();
        iter::once(Stage { op: self.op, inputs, result: self.result })
            .chain(self.stages.iter().cloned())
    }
}

impl Stage {
    /// The op and its settings.
    pub fn op(&self) -> &Op {
        &self.op
    }

    /// The operands, among which are results of the same step.
    pub fn operands(&self) -> impl Iterator<Item = ValueId> {
        self.inputs.iter().map(|input| input.value)
    }

    /// The result.
    pub fn result(&self) -> ValueId {
        self.result
    }

    pub(crate) fn in_epilogue(&self) -> EpilogueOp {
        match self.op {
            Op::Unary(op) => EpilogueOp::Unary(op),
            Op::Binary(op) => {
                let swapped = self.inputs[1].made.is_some();
                EpilogueOp::Binary { op, other: self.inputs[usize::from(!swapped)].value, swapped }
            }
            _ => unreachable!("no other op follows a matmul"),
        }
    }
}
