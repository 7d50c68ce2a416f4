//! Sorting, and what follows from it.

use super::{by_rows, describe, length_of, measure, resized, swap_last, with};
use crate::error::{Result, ensure};
use crate::graph::{Binary, Op};
use crate::session::{Session, Tensor};
use crate::tensor::DType;

pub fn argsort(s: &mut Session, x: Tensor, axis: isize, descending: bool) -> Result<Tensor> {
    let (rows, op) = (swap_last(s, x, axis)?, Op::Argsort { descending });
    if s.dtype(x)?.is_float() {
        return s.apply(op, [rows]).and_then(|indices| swap_last(s, indices, axis));
    }
    // A float holds half of an int32 exactly, and the sort is stable, so this is a radix sort.
    let radix = s.scalar(1 << 16)?;
    let [low, high] = [Session::remainder, Session::floor_divide]
        .map(|half| half(s, rows, radix).and_then(|half| s.cast(half, DType::F32)));
    let first = s.apply(op, [low?])?;
    let second = s.take_along(high?, first).and_then(|high| s.apply(op, [high]))?;
    s.take_along(first, second).and_then(|indices| swap_last(s, indices, axis))
}

pub fn sort(s: &mut Session, x: Tensor, axis: isize, descending: bool) -> Result<(Tensor, Tensor)> {
    chosen(s, x, axis, |s, rows| s.argsort(rows, -1, descending))
}

pub fn topk(
    s: &mut Session,
    x: Tensor,
    k: usize,
    axis: isize,
    largest: bool,
) -> Result<(Tensor, Tensor)> {
    let (_, n) = measure(s, x, axis)?;
    ensure!(
        k <= n,
        Shape,
        "axis {axis} of {} has only {n} values, not {k}; ask for fewer",
        describe(s, x)?
    );
    chosen(s, x, axis, |s, rows| match largest && s.dtype(x)?.is_float() {
        true => s.apply(Op::TopK(k), [rows]),
        false => s.argsort(rows, -1, largest).and_then(|all| s.slice(all, -1, ..k as isize)),
    })
}

pub fn median(s: &mut Session, x: Tensor, axes: &[isize], keep: bool) -> Result<Tensor> {
    by_rows(s, x, axes, keep, |s, rows| {
        ensure!(
            measure(s, rows, -1)?.1 > 0,
            Shape,
            "{} has no values along these axes, so none is in the middle; give it at least one",
            describe(s, x)?
        );
        let (sorted, _) = s.sort(rows, -1, false)?;
        let last = length_of(s, rows, -1).and_then(|n| with(s, Binary::Sub, n, 1))?;
        let middle = s.scalar(2).and_then(|two| s.floor_divide(last, two))?;
        let middle = resized(s, middle, rows, -1, (0, 1))?;
        // A NaN is sorted to the end.
        let has_nan = s.slice(sorted, -1, -1..).and_then(|greatest| s.isnan(greatest))?;
        s.select(has_nan, last, middle).and_then(|position| s.take_along(sorted, position))
    })
}

/// The values along `axis` at the indices that `choose` finds in each row, and those.
fn chosen(
    s: &mut Session,
    x: Tensor,
    axis: isize,
    choose: impl FnOnce(&mut Session, Tensor) -> Result<Tensor>,
) -> Result<(Tensor, Tensor)> {
    let rows = swap_last(s, x, axis)?;
    let indices = choose(s, rows)?;
    let values = s.take_along(rows, indices)?;
    Ok((swap_last(s, values, axis)?, swap_last(s, indices, axis)?))
}
