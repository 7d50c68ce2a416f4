//! Ops on each head of a product's rows, done by the thread that has just made that head.

use std::mem;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::norm::Normalise;
use super::overflow::Verdict;
use super::rope::Rotary;
use super::{Cpu, Disjoint, cast};
use crate::tensor::DType;

pub struct Heads {
    pub cpu: Cpu,
    /// The values in a row of the product, and in a head.
    pub n: usize,
    pub size: usize,
    pub ops: Vec<HeadOp>,
}

/// Its result is dense, with a row for each of the product's.
pub struct HeadOp {
    pub kind: HeadKind,
    /// The heads that it stands for, as columns of the product.
    pub columns: Range<usize>,
    /// Whether it reads the result of the op before it, and not the product.
    pub follows: bool,
    /// How many operands it has after its first.
    pub others: usize,
}

pub enum HeadKind {
    Norm(Normalise<1>),
    Rope(Box<Rotary>),
    Cast(DType),
}

/// The memory of a [`HeadOp`].
pub struct HeadOperands<'a> {
    /// Its operands after the first.
    pub others: &'a [&'a [u8]],
    pub result: Disjoint<'a, u8>,
    pub verdict: Verdict,
}

/// A thread's sines and cosines, which serve all the heads of some rows.
pub struct Table<'a> {
    /// Whose they are, or 0.
    pub held: &'a mut usize,
    pub values: &'a mut [f32],
}

impl HeadOp {
    /// That of its result.
    pub fn dtype(&self) -> DType {
        if let HeadKind::Cast(dtype) = self.kind { dtype } else { DType::F32 }
    }
}

impl Heads {
    /// The threads that so many `rows` deserve, in a pass of their own.
    pub fn width(&self, rows: usize) -> usize {
        self.cpu.width(rows * self.n, super::ROW_OP_GRAIN)
    }

    /// The values in a [`Table`] for so many `rows`.
    pub fn table_len(&self, rows: usize) -> usize {
        let len = |op: &HeadOp| match &op.kind {
            HeadKind::Rope(rotary) => rotary.tables_len(rows),
            _ => 0,
        };
        self.ops.iter().map(len).max().unwrap_or(0)
    }

    /// Does every op on some `rows` and `columns`, which hold whole heads. A table is known by its
    /// first row, so all the calls of a run must cut the rows alike.
    ///
    /// # Safety
    /// That part of the `product` must be finished, and no other thread may have it.
    pub unsafe fn run(
        &self,
        product: &Disjoint,
        operands: &[HeadOperands],
        [rows, columns]: [Range<usize>; 2],
        table: &mut Table,
    ) {
        for (index, (op, own)) in self.ops.iter().zip(operands).enumerate() {
            let (first, end) =
                (columns.start.max(op.columns.start), columns.end.min(op.columns.end));
            if first >= end {
                continue;
            }
            let key = 1 + rows.start * self.ops.len() + index;
            if let HeadKind::Rope(rotary) = &op.kind
                && mem::replace(table.held, key) != key
            {
                let positions = &cast_slice(own.others[0])[rows.clone()];
                rotary.tabulate(
                    positions,
                    own.others.get(1).copied().map(cast_slice),
                    table.values,
                );
            }
            let dtype = op.dtype();
            for (nth, row) in rows.clone().enumerate() {
                let start = row * op.columns.len() + first - op.columns.start;
                let bytes = |size: usize| size * start..size * (start + end - first);
                // SAFETY: the caller's promise, since these are the same heads of the same row.
                let (x, out) = unsafe {
                    let x = match op.follows {
                        true => cast_slice(operands[index - 1].result.read(bytes(4))),
                        false => product.read(row * self.n + first..row * self.n + end),
                    };
                    (x, own.result.part(bytes(dtype.block_bytes())))
                };
                match &op.kind {
                    HeadKind::Norm(norm) => {
                        norm.run_dense(x, norm.affine(own.others), cast_slice_mut(out));
                    }
                    HeadKind::Rope(rotary) => {
                        rotary.run_tabulated(table.values, nth, x, cast_slice_mut(out));
                    }
                    HeadKind::Cast(_) => {
                        let types = [DType::F32, dtype];
                        own.verdict.note(cast::convert(self.cpu.isa, types, cast_slice(x), out));
                    }
                }
            }
        }
    }
}
