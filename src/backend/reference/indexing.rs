//! Ops that take indices as data, by their definitions. A row is one position along the first axis.

use std::iter::once;

use super::{Operand, Output};
use crate::error::Result;
use crate::tensor::Shape;

pub fn get_rows(table: &Operand, indices: &Operand, out: &mut Output) -> Result<()> {
    let width = row_width(table.shape());
    out.fill(|index| table.at(indices.offset_at(index / width) * width + index % width))
}

pub fn take_along(x: &Operand, indices: &Operand, out: &mut Output) -> Result<()> {
    let [n, k] = [x, indices].map(|x| x.shape().length_from_end(0));
    out.fill(|index| x.at(index / k * n + indices.offset_at(index)))
}

pub fn put_along(
    base: &Operand,
    indices: &Operand,
    values: &Operand,
    out: &mut Output,
) -> Result<()> {
    along(Output::set, [base, indices, values], out)
}

pub fn index_add(
    base: &Operand,
    indices: &Operand,
    rows: &Operand,
    out: &mut Output,
) -> Result<()> {
    (0..base.shape()[0]).try_for_each(|row| {
        let naming = (0..indices.shape().elements()).filter(|&at| indices.offset_at(at) == row);
        let terms = once((1.0, base, row)).chain(naming.map(|at| (1.0, rows, at)));
        out.set_weighted_sum(row, row_width(base.shape()), terms)
    })
}

pub fn scatter_along(
    base: &Operand,
    indices: &Operand,
    values: &Operand,
    out: &mut Output,
) -> Result<()> {
    along(Output::add, [base, indices, values], out)
}

fn along<'a>(
    change: fn(&mut Output<'a>, usize, f64) -> Result<()>,
    [base, indices, values]: [&Operand; 3],
    out: &mut Output<'a>,
) -> Result<()> {
    let [n, k] = [base, indices].map(|x| x.shape().length_from_end(0));
    out.fill(|index| base.at(index))?;
    (0..values.shape().elements())
        .try_for_each(|at| change(out, at / k * n + indices.offset_at(at), values.at(at)))
}

pub fn set_rows(indices: &Operand, rows: &Operand, out: &mut Output) -> Result<()> {
    let (width, block) = (row_width(&out.shape()), out.dtype().block_len());
    if block > 1 {
        for index in (0..rows.shape().elements()).step_by(block) {
            rows.copy_block(index, out, indices.offset_at(index / width) * width + index % width);
        }
        return Ok(());
    }
    (0..rows.shape().elements()).try_for_each(|index| {
        out.set(indices.offset_at(index / width) * width + index % width, rows.at(index))
    })
}

fn row_width(shape: &Shape) -> usize {
    shape[1..].iter().product()
}
