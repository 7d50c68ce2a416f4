//! Steps that take indices as data. Those are checked before a kernel runs, so none is negative.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{cast_slice, cast_slice_mut};

use super::kernels::transfer::Transfer;
use super::kernels::walk::{Axis, Walk};
use super::kernels::{Cpu, elementwise, indexing};
use super::program::Kernel;
use super::quant;
use crate::backend::{Preference, StepMemory};
use crate::error::{Error, Result};
use crate::graph::Op;
use crate::plan::Operation;
use crate::tensor::Layout;

pub fn get_rows(cpu: Cpu, operation: &Operation) -> Box<dyn Kernel> {
    let (table, result) = (&operation.operands()[0], operation.result());
    if table.dtype().is_quantized() {
        return quant::expand(cpu, operation);
    }
    let leading = operation.operands()[1].shape().len();
    let row = Axis::all(&table.shape()[1..], [&table.strides()[1..], &result.strides()[leading..]]);
    Box::new(GetRows {
        cpu,
        rows: indexing::GetRows::new(table.strides()[0], &row, [table.dtype(), result.dtype()]),
        dense: table.is_dense(),
        width: elementwise::width(cpu, result.shape().elements()),
    })
}

pub fn take_along(cpu: Cpu, operation: &Operation) -> Box<dyn Kernel> {
    let lengths = [0, 1].map(|i| operation.operands()[i].shape().length_from_end(0));
    let width = elementwise::width(cpu, operation.result().shape().elements());
    Box::new(TakeAlong { cpu, lengths, width })
}

pub fn index_add(cpu: Cpu, operation: &Operation) -> Box<dyn Kernel> {
    let [base, rows] = [0, 2].map(|i| operation.operands()[i].shape().elements());
    Box::new(IndexAdd { cpu, width: indexing::scatter_width(cpu, base, rows) })
}

pub fn scatter_along(cpu: Cpu, operation: &Operation) -> Box<dyn Kernel> {
    let [base, values] = [0, 2].map(|i| operation.operands()[i].shape());
    let width = indexing::scatter_width(cpu, base.elements(), values.elements());
    let lengths = [base, values].map(|x| x.length_from_end(0));
    let (overwrites, is_float) =
        (operation.op == Op::PutAlong, operation.result().dtype().is_float());
    Box::new(ScatterAlong { cpu, lengths, overwrites, is_float, width })
}

pub fn set_rows(cpu: Cpu, operation: &Operation) -> Box<dyn Kernel> {
    let raw = |layout: &Layout| layout.raw().expect("blocks have fewer halves than values");
    let (target, rows) = (raw(operation.result()), raw(&operation.operands()[2]));
    let leading = operation.operands()[1].shape().len();
    let (shape, strides) = (rows.shape().split_at(leading), rows.strides().split_at(leading));
    let row = Axis::all(shape.1, [strides.1, &target.strides()[1..]]);
    let rows = indexing::SetRows {
        row: Transfer::new(&row, [rows.dtype(), target.dtype()]),
        sources: Walk::new(&Axis::all(shape.0, [strides.0])),
        stride: target.strides()[0],
    };
    Box::new(SetRows { cpu, rows })
}

struct GetRows {
    cpu: Cpu,
    rows: indexing::GetRows,
    dense: bool,
    width: usize,
}

impl Kernel for GetRows {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let (table, indices) = (memory.reads[0], cast_slice(memory.reads[1]));
        let out = cast_slice_mut(memory.take_result());
        match memory.packings[0] {
            Some(packing) => {
                let fetch = |offset, data: &mut [u8]| packing.read(table, offset, data);
                self.rows.run_through(self.cpu, &fetch, indices, out);
            }
            None => self.rows.run(self.cpu, table, indices, out),
        }
        Ok(())
    }

    fn width(&self) -> usize {
        self.width
    }

    /// An embedding that is also the output layer's weight can stay packed for its matmul.
    fn preference(&self, operand: usize) -> &Preference {
        if operand == 0 && self.dense { &Preference::Any } else { &Preference::Plain }
    }
}

struct TakeAlong {
    cpu: Cpu,
    /// Of a row of `x`, and of a row of indices.
    lengths: [usize; 2],
    width: usize,
}

impl Kernel for TakeAlong {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let [x, indices] = [0, 1].map(|i| cast_slice(memory.reads[i]));
        let out = cast_slice_mut(memory.take_result());
        indexing::take_along(self.cpu, self.lengths, x, indices, out);
        Ok(())
    }

    fn width(&self) -> usize {
        self.width
    }
}

struct IndexAdd {
    cpu: Cpu,
    width: usize,
}

impl Kernel for IndexAdd {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let [base, rows] = [0, 2].map(|i| cast_slice(memory.reads[i]));
        let (indices, out) = (cast_slice(memory.reads[1]), cast_slice_mut(memory.take_result()));
        indexing::index_add(self.cpu, base, indices, rows, out);
        Ok(())
    }

    fn width(&self) -> usize {
        self.width
    }
}

struct ScatterAlong {
    cpu: Cpu,
    /// Of a row of the base, and of a row of indices.
    lengths: [usize; 2],
    overwrites: bool,
    is_float: bool,
    width: usize,
}

impl Kernel for ScatterAlong {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let floats = [0, 2].map(|i| cast_slice(memory.reads[i]));
        let (indices, out) = (cast_slice(memory.reads[1]), cast_slice_mut(memory.take_result()));
        let Self { cpu, lengths, .. } = *self;
        // Integers pass as the floats with their bits, which a copy leaves alone.
        let overflows = AtomicBool::new(false);
        let add_integers = |a: f32, b: f32| {
            let sum = (a.to_bits() as i32).checked_add(b.to_bits() as i32);
            if sum.is_none() {
                overflows.store(true, Relaxed);
            }
            f32::from_bits(sum.unwrap_or_default() as u32)
        };
        match (self.overwrites, self.is_float) {
            (true, _) => indexing::scatter_along(cpu, lengths, floats, indices, out, |_, new| new),
            (_, true) => indexing::scatter_along(cpu, lengths, floats, indices, out, |a, b| a + b),
            _ => indexing::scatter_along(cpu, lengths, floats, indices, out, add_integers),
        }
        if overflows.into_inner() { Err(Error::integer_overflow()) } else { Ok(()) }
    }

    fn width(&self) -> usize {
        self.width
    }
}

struct SetRows {
    cpu: Cpu,
    rows: indexing::SetRows,
}

impl Kernel for SetRows {
    fn run(&self, mut memory: StepMemory) -> Result<()> {
        let (indices, rows) = (cast_slice(memory.reads[1]), memory.reads[2]);
        let copied = self.rows.run(self.cpu, rows, indices, memory.take_result());
        copied.map_err(|why| self.rows.row.explain(why))
    }

    fn width(&self) -> usize {
        self.rows.width(self.cpu)
    }
}
