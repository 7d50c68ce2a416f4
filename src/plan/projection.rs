//! Joins to a product by quantized weights the steps that surround it in a decoder: the product
//! that gates it, the norm before it, and the ops on each of its heads.
//!
//! A write to the KV cache stays a step of its own, since one that fails must change nothing.

use std::ops::Range;

use super::{Fusion, Input, Location, Stage, Step, Tables, ValueId};
use crate::error::Result;
use crate::fallible;
use crate::graph::{Binary, Op};
use crate::tensor::DType;

/// The most stages that work on the heads of one product.
pub const MAX_HEAD_OPS: usize = 8;

/// A projection's weights are among this many of its first reads.
pub const MAX_PACKED: usize = 8;

pub(super) fn join(tables: &mut Tables, fusion: Fusion) -> Result<()> {
    let joiner = Joiner { tables, fusion };
    if !tables.steps.iter().any(|step| joiner.is_product(step)) {
        return Ok(());
    }
    let (reads, mut steps) = (tables.count_reads()?, std::mem::take(&mut tables.steps));
    let joiner = Joiner { tables, fusion };
    joiner.pair_up(&mut steps, 0, |step, next| joiner.gates(step, next))?;
    joiner.pair_up(&mut steps, 0, |step, next| joiner.normalizes(step, next, &reads))?;
    joiner.pair_up(&mut steps, 1, |step, next| joiner.works_on_heads(step, next))?;
    tables.steps = steps;
    Ok(())
}

struct Joiner<'a> {
    tables: &'a Tables,
    fusion: Fusion,
}

impl Joiner<'_> {
    /// Joins each two neighbours that `belong` together, which adds so many `head_ops` to the first.
    fn pair_up(
        &self,
        steps: &mut Vec<Step>,
        head_ops: u8,
        belong: impl Fn(&Step, &Step) -> bool,
    ) -> Result<()> {
        let mut outcome = Ok(());
        steps.dedup_by(|next, step| {
            let joins = outcome.is_ok() && step.runner == next.runner && belong(step, next);
            if joins {
                outcome = self.append(step, next);
                step.head_ops += head_ops;
            }
            joins
        });
        outcome
    }

    fn append(&self, step: &mut Step, next: &Step) -> Result<()> {
        step.is_projection = true;
        next.ops().try_for_each(|Stage { op, inputs, result }| {
            let input = |Input { value, .. }| Input { value, made: self.maker(step, value) };
            let inputs = inputs.into_iter().map(input).collect();
            fallible::push(&mut step.stages, Stage { op, inputs, result })
        })
    }

    /// The position among the results of `step` of the one that holds `value`.
    fn maker(&self, step: &Step, value: ValueId) -> Option<usize> {
        step.results().position(|own| own == self.tables.base(value))
    }

    /// Whether `step` multiplies some rows by the transpose of one quantized matrix.
    fn is_product(&self, step: &Step) -> bool {
        step.op == (Op::MatMul { transposed: true })
            && self.fusion.of(step) >= Fusion::Projections
            && {
                let [x, weights] = [0, 1].map(|at| &self.tables.values[step.operands[at]].ty);
                weights.dtype.is_quantized()
                    && weights.shape.len() == 2
                    && x.shape.elements().min(weights.shape.elements()) > 0
            }
    }

    /// Whether both are products of the same rows, and `next` ends by multiplying the two.
    fn gates(&self, step: &Step, next: &Step) -> bool {
        /// What the gate's epilogue may read, after a norm's three operands and between two matrices.
        const MAX_OTHERS: usize = MAX_PACKED - 3 - 2;
        let Some(last) = next.stages.last().filter(|last| last.op == Op::Binary(Binary::Mul))
        else {
            return false;
        };
        let weights = |step: &Step| self.tables.layout(step.operands[1]);
        self.is_product(step)
            && self.is_product(next)
            && !step.is_projection
            && step.operands[0] == next.operands[0]
            && weights(step) == weights(next)
            && step.reads().count() <= 2 + MAX_OTHERS
            && last.operands().any(|value| value == step.last_result())
            && next.reads().filter(|&value| self.maker(step, value).is_some()).count() == 1
    }

    /// Whether `step` is a norm that only the products of `next` read.
    fn normalizes(&self, step: &Step, next: &Step, reads: &[u32]) -> bool {
        let is_matmul = |stage: &&Stage| matches!(stage.op, Op::MatMul { .. });
        matches!(step.op, Op::Norm(_))
            && self.is_product(next)
            && next.operands[0] == step.result
            && reads[step.result] as usize == 1 + next.stages.iter().filter(is_matmul).count()
            && matches!(self.tables.values[step.result].location, Location::Unallocated(_))
            && self.tables.layout(step.operands[0]).is_dense()
    }

    /// Whether `next` takes a head at a time, of the product of `step` or of its last op on heads.
    fn works_on_heads(&self, step: &Step, next: &Step) -> bool {
        let is_suited =
            matches!(next.op, Op::Norm(_) | Op::Rope(_) | Op::Cast(DType::F16 | DType::BF16))
                && next.stages.is_empty()
                && (step.is_projection || self.is_product(step))
                && usize::from(step.head_ops) < MAX_HEAD_OPS;
        let Some((&x, others)) = next.operands.split_first().filter(|_| is_suited) else {
            return false;
        };
        let ty = |value: ValueId| &self.tables.values[value].ty;
        let size = |value| ty(value).shape.length_from_end(0);
        let (product, head_ops) = step.split_heads();
        let follows = !head_ops.is_empty() && x == step.last_result() && ty(x).dtype == DType::F32;
        // A rope must turn all the heads of a row alike.
        let has_row_positions = || {
            let rows = ty(product).shape.as_matrix().0;
            size(others[0]) == 1 && ty(others[0]).shape.elements() == rows
        };
        (follows || self.tables.heads_of(product, x).is_some())
            && ty(next.result).shape == ty(x).shape
            && head_ops.first().is_none_or(|first| size(first.result) == size(x))
            && others.iter().all(|&other| self.maker(step, other).is_none())
            && (!matches!(next.op, Op::Rope(_)) || has_row_positions())
    }
}

impl Tables {
    /// The columns of `product` that `view` shows as `[.., heads, size]`, if that is what it does.
    pub fn heads_of(&self, product: ValueId, view: ValueId) -> Option<Range<usize>> {
        let (rows, n) = self.values[product].ty.shape.as_matrix();
        let (layout, first) = (self.layout(view), self.offset(view));
        let (mut axes, mut seen) = (layout.axes().rev(), 1);
        let [(size, 1), (heads, step)] = [axes.next()?, axes.next()?] else { return None };
        let has_each_row = axes.all(|(len, stride)| {
            let follows_on = len == 1 || stride == seen * n;
            seen *= len;
            follows_on
        });
        let fits = self.base(view) == product
            && layout.dtype() == DType::F32
            && (has_each_row && seen == rows)
            && (heads == 1 || heads > 1 && step == size)
            && (1..n).contains(&size)
            && first.is_multiple_of(size)
            && first + heads * size <= n;
        fits.then_some(first..first + heads * size)
    }
}
