//! Ops that only move values. A *view* copies nothing: it stands for part of the storage of its
//! base, and shows whatever that holds when the view is used.

use std::ops::{Bound, RangeBounds};

use crate::error::{Result, ensure};
use crate::graph::{Axis, MAX_OPERANDS, Op, View};
use crate::session::{Session, Tensor};
use crate::tensor::Shape;

pub fn reshape(s: &mut Session, x: Tensor, shape: &[isize]) -> Result<Tensor> {
    regroup(s, x, None, shape)
}

pub fn flatten(s: &mut Session, x: Tensor, first: isize, last: isize) -> Result<Tensor> {
    regroup(s, x, Some([Axis::new(first)?, Axis::new(last)?]), &[-1])
}

pub fn unflatten(s: &mut Session, x: Tensor, axis: isize, lengths: &[isize]) -> Result<Tensor> {
    regroup(s, x, Some([Axis::new(axis)?; 2]), lengths)
}

pub fn permute(s: &mut Session, x: Tensor, axes: &[isize]) -> Result<Tensor> {
    Shape::check_rank(axes.len())?;
    s.view(x, View::Permute(axes.iter().map(|&axis| Axis::new(axis)).collect::<Result<_>>()?))
}

pub fn transpose(s: &mut Session, x: Tensor, a: isize, b: isize) -> Result<Tensor> {
    s.view(x, View::Transpose(Axis::new(a)?, Axis::new(b)?))
}

pub fn detach(s: &mut Session, x: Tensor) -> Result<Tensor> {
    s.view(x, View::Detach)
}

pub fn copy_into(s: &mut Session, target: Tensor, source: Tensor) -> Result<Tensor> {
    s.apply(Op::CopyInto, [target, source])
}

pub fn slice_by(
    s: &mut Session,
    x: Tensor,
    axis: isize,
    range: impl RangeBounds<isize>,
    step: usize,
) -> Result<Tensor> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        // After the last there is nothing, and 0 would mean the first.
        Bound::Excluded(-1) => isize::MAX,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(-1) | Bound::Unbounded => None,
        Bound::Included(&last) => Some(last.saturating_add(1)),
        Bound::Excluded(&end) => Some(end),
    };
    s.view(x, View::Slice { axis: Axis::new(axis)?, start, end, step })
}

pub fn concat(s: &mut Session, parts: &[Tensor], axis: isize) -> Result<Tensor> {
    ensure!(!parts.is_empty(), Argument, "concat: there is nothing to join; give a tensor");
    let op = Op::Concat(Axis::new(axis)?);
    let mut level = parts.to_vec();
    // As a tree, so that a value is copied once for each level and not once for each part.
    loop {
        let joined = level.chunks(MAX_OPERANDS).map(|few| s.apply(op, few.iter().copied()));
        level = joined.collect::<Result<_>>()?;
        if let [whole] = *level {
            return Ok(whole);
        }
    }
}

fn regroup(
    s: &mut Session,
    x: Tensor,
    axes: Option<[Axis; 2]>,
    lengths: &[isize],
) -> Result<Tensor> {
    Shape::check_rank(lengths.len())?;
    s.view(x, View::Reshape { axes, lengths: lengths.iter().copied().collect() })
}
