//! Ops that take or give a list of tensors, or that take none, and so have no row in the table.

use super::{describe, measure, positions, to_i32};
use crate::error::{Result, ensure};
use crate::fallible;
use crate::session::{Session, Tensor};

pub fn stack(s: &mut Session, parts: &[Tensor], axis: isize) -> Result<Tensor> {
    let mut slices = fallible::with_capacity(parts.len())?;
    parts.iter().try_for_each(|&part| s.unsqueeze(part, axis).map(|x| slices.push(x)))?;
    s.concat(&slices, axis)
}

pub fn split(s: &mut Session, x: Tensor, sizes: &[usize], axis: isize) -> Result<Vec<Tensor>> {
    let total = sizes.iter().fold(0usize, |total, &size| total.saturating_add(size));
    ensure!(
        total == measure(s, x, axis)?.1,
        Shape,
        "the sizes add up to {total}, and not to axis {axis} of {}; cover all of it",
        describe(s, x)?
    );
    let (mut parts, mut start) = (fallible::with_capacity(sizes.len())?, 0);
    for &size in sizes {
        parts.push(s.slice(x, axis, start..start + size as isize)?);
        start += size as isize;
    }
    Ok(parts)
}

pub fn chunk(s: &mut Session, x: Tensor, chunks: usize, axis: isize) -> Result<Vec<Tensor>> {
    let sizes = chunk_sizes(measure(s, x, axis)?.1, chunks)?;
    s.split(x, &sizes, axis)
}

pub fn chunk_sizes(length: usize, chunks: usize) -> Result<Vec<usize>> {
    ensure!(chunks > 0, Argument, "chunks is 0; give 1 or more");
    let each = length.div_ceil(chunks);
    let count = if each == 0 { chunks } else { length.div_ceil(each) };
    fallible::collect((0..count).map(|part| each.min(length - part * each)))
}

pub fn unbind(s: &mut Session, x: Tensor, axis: isize) -> Result<Vec<Tensor>> {
    let (_, length) = measure(s, x, axis)?;
    let mut parts = fallible::with_capacity(length)?;
    for at in 0..length as isize {
        parts.push(s.slice(x, axis, at..=at).and_then(|x| s.unflatten(x, axis, &[]))?);
    }
    Ok(parts)
}

pub fn arange(s: &mut Session, count: usize) -> Result<Tensor> {
    let zero = to_i32("the count", count).and_then(|_| s.scalar(0))?;
    s.broadcast_to(zero, &[count]).and_then(|model| positions(s, model, 0))
}

pub fn linspace(s: &mut Session, start: f32, stop: f32, steps: usize) -> Result<Tensor> {
    let (start, stop) = (s.scalar(start)?, s.scalar(stop)?);
    let last = s.scalar(steps.saturating_sub(1).max(1) as f32)?;
    let shares = s.arange(steps).and_then(|positions| s.div(positions, last))?;
    s.lerp(start, stop, shares)
}

pub fn eye(s: &mut Session, rows: usize, columns: usize) -> Result<Tensor> {
    let ones = s.scalar(1.0).and_then(|one| s.broadcast_to(one, &[rows, columns]))?;
    s.tril(ones, 0).and_then(|lower| s.triu(lower, 0))
}
