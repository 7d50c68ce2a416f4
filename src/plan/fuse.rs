//! Joins elementwise steps to the matmul or the elementwise step before them.
//!
//! An op only ever joins the step just before it, and a step that moves is no write, and passes only
//! one that is none either. So reads and writes keep the order that the graph key gave them.

use super::{Input, MAX_EPILOGUE, MAX_STAGES, Runner, Stage, Step, Tables};
use crate::error::Result;
use crate::fallible;
use crate::graph::{Binary, Op};
use crate::tensor::{DType, Shape};

/// What a back end's kernels can do in one step.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Fusion {
    /// One op.
    None,
    /// A matmul, and up to four unary or binary float32 [stages](Step::stages). The other operand
    /// of a binary one is dense: one value, one row, or as many values as the result.
    Epilogues,
    /// Those, chains of elementwise ops, which are run as their [passes](Step::passes), and steps
    /// that [accumulate](Step::accumulates). A scalar operand may be a constant, which is in no
    /// memory: `step_memory` and `get` read it.
    Chains,
    /// Those, and a layer's steps around a product by the transpose of a quantized matrix. In order,
    /// such a step may have: the norm of its rows; the product and its epilogue; a second of the same
    /// rows, whose epilogue ends by multiplying the two; and norms, ropes and 16-bit casts of views
    /// `[.., heads, size]` of the result, or of the stage before.
    Projections,
}

impl Fusion {
    /// That of whatever runs `step`, if this is the back end's.
    pub(super) fn of(self, step: &Step) -> Self {
        match step.runner {
            Runner::Backend => self,
            Runner::Cpu => Self::Projections,
            Runner::Transfer => Self::None,
        }
    }
}

pub(super) fn join(tables: &mut Tables, fusion: Fusion) -> Result<()> {
    let mut steps = std::mem::take(&mut tables.steps);
    let fuser = Fuser { tables, fusion };
    // The steps before `kept` are finished; those from there to `next` have been absorbed.
    let mut kept = 0;
    for next in 0..steps.len() {
        let (finished, rest) = steps.split_at_mut(kept);
        let step = &rest[next - kept];
        if fuser.absorb(finished, step)? {
            continue;
        }
        let overtakes = finished.last().is_some_and(|last| fuser.goes_ahead(last, step));
        if overtakes && fuser.absorb(&mut finished[..kept - 1], step)? {
            continue;
        }
        steps.swap(kept, next);
        if overtakes {
            steps.swap(kept - 1, kept);
        }
        kept += 1;
    }
    steps.truncate(kept);
    tables.steps = steps;
    Ok(())
}

struct Fuser<'a> {
    tables: &'a Tables,
    fusion: Fusion,
}

impl Fuser<'_> {
    /// Makes `next` a stage of the last of `steps`, if it can be one.
    fn absorb(&self, steps: &mut [Step], next: &Step) -> Result<bool> {
        let Some(step) = steps.last_mut().filter(|step| step.runner == next.runner) else {
            return Ok(false);
        };
        let fits = match step.op {
            Op::MatMul { .. } => self.takes_epilogue(step) && self.suits_epilogue(step, next),
            _ => self.is_open_chain(step) && self.suits_chain(step, next),
        };
        if fits {
            let input = |&value| Input { value, made: step.results().position(|own| own == value) };
            let inputs = next.operands.iter().map(input).collect();
            fallible::push(&mut step.stages, Stage { op: next.op, inputs, result: next.result })?;
        }
        Ok(fits)
    }

    /// Whether `next` is better done before `step`, so as not to part that from an op that uses both.
    fn goes_ahead(&self, step: &Step, next: &Step) -> bool {
        let helps = match (step.op, next.op) {
            (Op::MatMul { .. }, Op::Constant(_)) => self.takes_epilogue(step),
            (Op::MatMul { .. }, Op::Unary(op)) => op.is_derivative() && self.takes_epilogue(step),
            // Smaller shapes go first, so a larger cast stays with the ops that use it.
            _ if self.tables.is_elementwise(next) => {
                let [own, other] = [next, step].map(|step| self.shape(step).elements());
                let is_cast = matches!(next.op, Op::Cast(_));
                (own < other || is_cast && own == other) && self.is_open_chain(step)
            }
            (_, Op::Constant(_) | Op::Cast(_)) => self.is_open_chain(step),
            _ => false,
        };
        helps && next.operands.iter().all(|&operand| !self.makes_base_of(step, operand))
    }

    fn takes_epilogue(&self, step: &Step) -> bool {
        self.fusion.of(step) != Fusion::None && step.stages.len() < MAX_EPILOGUE
    }

    /// Whether `next` is a float32 op on the last result of `step`, and on nothing that a tile
    /// cannot read.
    fn suits_epilogue(&self, step: &Step, next: &Step) -> bool {
        let flowing = step.last_result();
        let Some(position) = next.operands.iter().position(|&value| value == flowing) else {
            return false;
        };
        let ty = &self.tables.values[next.result].ty;
        if ty.dtype != DType::F32 || *ty != self.tables.values[flowing].ty {
            return false;
        }
        match next.op {
            Op::Unary(_) => true,
            Op::Binary(op) if op != Binary::Pow => {
                let other = next.operands[1 - position];
                let (layout, (rows, columns)) = (self.tables.layout(other), ty.shape.as_matrix());
                let shapes = [(1, 1), (1, columns), (rows, columns)];
                let fits = layout.is_dense() && shapes.contains(&layout.shape().as_matrix());
                fits && !self.makes_base_of(step, other)
            }
            _ => false,
        }
    }

    fn is_open_chain(&self, step: &Step) -> bool {
        let has_room = step.stages.len() < MAX_STAGES;
        self.fusion.of(step) >= Fusion::Chains && has_room && self.tables.is_elementwise(step)
    }

    /// Whether `next` can be done on each block of values right after `step` is.
    fn suits_chain(&self, step: &Step, next: &Step) -> bool {
        let is_ready =
            |&value: &_| step.results().any(|own| own == value) || !self.makes_base_of(step, value);
        self.tables.is_elementwise(next)
            && self.shape(next) == self.shape(step)
            && next.operands.iter().all(is_ready)
    }

    fn makes_base_of(&self, step: &Step, value: usize) -> bool {
        let base = self.tables.base(value);
        step.results().any(|own| own == base)
    }

    fn shape(&self, step: &Step) -> &Shape {
        &self.tables.values[step.result].ty.shape
    }
}

impl Tables {
    /// Whether each value of the result of `step` depends only on the same position in its operands,
    /// which are dense if they are narrow.
    pub fn is_elementwise(&self, step: &Step) -> bool {
        match step.op {
            Op::Unary(_) | Op::Binary(_) | Op::Where | Op::Divmod { .. } => true,
            Op::Cast(to) => {
                let from = self.layout(step.operands[0]);
                let converts =
                    from.dtype() != to && !from.dtype().is_quantized() && !to.is_quantized();
                let is_readable = from.dtype().block_bytes() == 4 || from.is_dense();
                converts && is_readable && *from.shape() == self.values[step.result].ty.shape
            }
            _ => false,
        }
    }
}
