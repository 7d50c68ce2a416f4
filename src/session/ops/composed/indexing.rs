//! Ops that take int32 indices as data.

use super::{check_indices, describe, length_of, measure, positions, resized, swap_last};
use crate::error::{Result, ensure};
use crate::graph::{Axis, Fit, Op};
use crate::session::{Session, Tensor};

pub fn one_hot(s: &mut Session, x: Tensor, classes: usize) -> Result<Tensor> {
    let index = check_indices(s, x).and_then(|()| s.unsqueeze(x, -1))?;
    let (zero, one) = (s.scalar(0)?, s.scalar(1)?);
    let zeros = resized(s, zero, index, -1, (0, classes.try_into().unwrap_or(isize::MAX)))?;
    s.everywhere(one, index).and_then(|ones| s.apply(Op::PutAlong, [zeros, index, ones]))
}

pub fn scatter(
    s: &mut Session,
    x: Tensor,
    index: Tensor,
    src: Tensor,
    axis: isize,
) -> Result<Tensor> {
    scatter_by(s, Op::PutAlong, [x, index, src], axis)
}

pub fn scatter_add(
    s: &mut Session,
    x: Tensor,
    index: Tensor,
    src: Tensor,
    axis: isize,
) -> Result<Tensor> {
    scatter_by(s, Op::ScatterAlong, [x, index, src], axis)
}

/// As in PyTorch, the indices may cover only a corner of `src`, and of the other axes of `x`.
fn scatter_by(
    s: &mut Session,
    op: Op,
    [x, index, mut src]: [Tensor; 3],
    axis: isize,
) -> Result<Tensor> {
    check_indices(s, index)?;
    if s.shape(src)?.is_empty() {
        src = s.everywhere(src, index)?;
    }
    let ((along, _), [own, covered, given]) =
        (measure(s, x, axis)?, [x, index, src].map(|x| s.shape(x)));
    let (own, covered, given) = (own?, covered?, given?);
    let is_inside = |at: usize| covered[at] <= given[at] && (at == along || covered[at] <= own[at]);
    ensure!(
        own.len() == covered.len() && own.len() == given.len() && (0..own.len()).all(is_inside),
        Shape,
        "the indices {} do not fit {} and the values {}; give all three as many axes, and no more \
         indices along any than there are values",
        describe(s, index)?,
        describe(s, x)?,
        describe(s, src)?
    );
    for at in 0..own.len() {
        let other = Axis::new(at as isize)?;
        if covered[at] < given[at] {
            src = s.fit(Fit::Head(other), src, index)?;
        }
        if at != along && covered[at] < own[at] {
            let (head, tail) =
                (s.fit(Fit::Head(other), x, index)?, s.fit(Fit::Tail(other), x, index)?);
            let head = scatter_by(s, op, [head, index, src], axis)?;
            return s.concat(&[head, tail], at as isize);
        }
    }
    let [x, index, src] = [x, index, src].map(|x| swap_last(s, x, axis));
    s.apply(op, [x?, index?, src?]).and_then(|rows| swap_last(s, rows, axis))
}

pub fn index(s: &mut Session, x: Tensor, indices: &[Tensor]) -> Result<Tensor> {
    ensure!(!indices.is_empty(), Argument, "there are no indices; give a tensor of them");
    let mut flat = s.scalar(0)?;
    for (axis, &index) in (0..).zip(indices) {
        // Looking an index up fails if it leaves its own axis, which their sum would hide.
        let all = check_indices(s, index).and_then(|()| positions(s, x, axis))?;
        let (checked, length) = (s.get_rows(all, index)?, length_of(s, x, axis)?);
        flat = s.mul(flat, length).and_then(|earlier| s.add(earlier, checked))?;
    }
    s.flatten(x, 0, indices.len() as isize - 1).and_then(|rows| s.get_rows(rows, flat))
}
