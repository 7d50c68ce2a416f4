//! Ops that copy the positions of a tensor into another order, or among new ones.

use super::{
    describe, fixed, length_of, measure, pick, positions, resized, to_i32, with, with_length,
};
use crate::error::{Result, ensure, error};
use crate::graph::{Axes, Binary, Fit};
use crate::session::{Session, Tensor};
use crate::tensor::Shape;

/// What the new positions of [`Session::pad`] hold.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Padding {
    /// One value.
    #[default]
    Constant,
    /// The mirror image of the positions inside, without the edge itself.
    Reflect,
    /// The nearest edge.
    Replicate,
    /// The positions at the other end.
    Circular,
}

pub fn repeat(s: &mut Session, x: Tensor, sizes: &[isize]) -> Result<Tensor> {
    let rank = s.shape(x)?.len();
    Shape::check_rank(sizes.len())?;
    ensure!(
        sizes.len() >= rank && sizes.iter().all(|&size| size >= 0),
        Shape,
        "{sizes:?} does not fit {}; give a count for each axis",
        describe(s, x)?
    );
    let x = (rank..sizes.len()).try_fold(x, |x, _| s.unsqueeze(x, 0))?;
    let mut repeated = (0..sizes.len()).rev().filter(|&axis| sizes[axis] != 1);
    let y = repeated.try_fold(x, |x, axis| copies(s, x, [axis, axis], sizes[axis] as usize))?;
    unshared(s, y, x)
}

pub fn repeat_interleave(
    s: &mut Session,
    x: Tensor,
    repeats: usize,
    axes: &[isize],
) -> Result<Tensor> {
    let (x, axis) = match *axes {
        [] => (s.reshape(x, &[-1])?, 0),
        [axis] => (x, measure(s, x, axis)?.0),
        _ => return Err(error!(Argument, "there are {} axes; give one", axes.len())),
    };
    copies(s, x, [axis, axis + 1], repeats).and_then(|y| unshared(s, y, x))
}

/// `count` copies along a `new` axis, which then merges with its neighbour into `axis`.
fn copies(s: &mut Session, x: Tensor, [axis, new]: [usize; 2], count: usize) -> Result<Tensor> {
    let [axis, new] = [axis, new].map(|axis| axis as isize);
    let one = s.unsqueeze(x, new)?;
    let model = with_length(s, one, new, count)?;
    let all = s.fit(Fit::Spread { axes: Axes::new(&[new])?, keep: true }, one, model)?;
    s.flatten(all, axis, axis + 1)
}

pub fn flip(s: &mut Session, x: Tensor, axes: &[isize]) -> Result<Tensor> {
    // A reduction's rule checks that the axes are there, and different.
    let rank = s.sum(x, axes, true).and_then(|_| s.shape(x))?.len();
    let chosen = Axes::new(axes)?;
    (0..rank).rev().filter(|&axis| chosen.contains(axis, rank)).try_fold(x, |x, axis| {
        let (axis, own) = (axis as isize, positions(s, x, axis as isize)?);
        let last = length_of(s, x, axis).and_then(|n| with(s, Binary::Sub, n, 1))?;
        s.sub(last, own).and_then(|mirrored| pick(s, x, axis, mirrored))
    })
}

pub fn roll(s: &mut Session, x: Tensor, shifts: &[isize], axes: &[isize]) -> Result<Tensor> {
    let (count, wanted) = (shifts.len(), axes.len().max(1));
    ensure!(
        count == wanted,
        Argument,
        "there are {count} shifts; give {wanted}, one for each axis"
    );
    if axes.is_empty() {
        let rolled = s.reshape(x, &[-1]).and_then(|flat| roll(s, flat, shifts, &[0]))?;
        return s.fit(Fit::Reshape, rolled, x);
    }
    shifts.iter().zip(axes).try_fold(x, |x, (&shift, &axis)| {
        let (own, length) = (positions(s, x, axis)?, length_of(s, x, axis)?);
        let moved = with(s, Binary::Sub, own, to_i32("a shift", shift)?)?;
        s.remainder(moved, length).and_then(|sources| pick(s, x, axis, sources))
    })
}

pub fn pad(
    s: &mut Session,
    x: Tensor,
    value: Option<Tensor>,
    pad: &[isize],
    mode: Padding,
) -> Result<Tensor> {
    let (pairs, odd) = pad.as_chunks();
    ensure!(
        odd.is_empty() && pairs.len() <= s.shape(x)?.len(),
        Argument,
        "{} numbers do not fit {}; give two for each of its last axes, starting from the last",
        pad.len(),
        describe(s, x)?
    );
    ensure!(
        value.is_none() || mode == Padding::Constant,
        Argument,
        "only constant padding has a value; leave it out"
    );
    let value = value.map_or_else(|| s.scalar(0), Ok)?;
    let (shape, dtype) = (s.shape(value)?, s.dtype(x)?.picked());
    ensure!(shape.is_empty(), Shape, "the value has shape {shape}; give a single number");
    let value = s.cast(value, dtype)?;
    let mut padded = (1..).zip(pairs).filter(|(_, sides)| **sides != [0, 0]);
    let y = padded.try_fold(x, |x, (back, &sides)| match mode {
        Padding::Constant => pad_with(s, x, -back, sides, value),
        _ => pad_from_inside(s, x, -back, sides, mode),
    })?;
    unshared(s, y, x)
}

fn pad_with(
    s: &mut Session,
    x: Tensor,
    axis: isize,
    sides: [isize; 2],
    value: Tensor,
) -> Result<Tensor> {
    let [before, after] = sides.map(|side| resized(s, value, x, axis, (0, side.max(0))));
    let padded =
        if sides.iter().any(|&side| side > 0) { s.concat(&[before?, x, after?], axis)? } else { x };
    let start = sides[0].min(0).saturating_neg();
    if sides[1] < 0 {
        s.slice(padded, axis, start..sides[1])
    } else {
        s.slice(padded, axis, start..)
    }
}

fn pad_from_inside(
    s: &mut Session,
    x: Tensor,
    axis: isize,
    sides: [isize; 2],
    mode: Padding,
) -> Result<Tensor> {
    let length = measure(s, x, axis)?.1 as isize;
    let most = match mode {
        Padding::Reflect => length - 1,
        Padding::Replicate if length > 0 => i32::MAX as isize,
        _ => length,
    };
    ensure!(
        sides.iter().all(|side| (0..=most).contains(side)),
        Shape,
        "axis {axis} of {} cannot be padded by {sides:?} from its own values; stay within 0..={most}",
        describe(s, x)?
    );
    let (zero, length) = (s.scalar(0)?, length_of(s, x, axis)?);
    let last = with(s, Binary::Sub, length, 1)?;
    let all = resized(s, zero, x, axis, (1, sides[0] + sides[1]))
        .and_then(|model| positions(s, model, axis))?;
    let own = with(s, Binary::Sub, all, to_i32("a padding", sides[0])?)?;
    let sources = match mode {
        Padding::Reflect => {
            let from_last = s.abs(own).and_then(|own| s.sub(last, own)).and_then(|x| s.abs(x))?;
            s.sub(last, from_last)
        }
        Padding::Replicate => s.clamp(own, zero, last),
        _ => s.remainder(own, length),
    }?;
    pick(s, x, axis, sources)
}

pub fn diag(s: &mut Session, x: Tensor, diagonal: i32) -> Result<Tensor> {
    let (rank, away) = (s.shape(x)?.len(), diagonal.unsigned_abs() as usize);
    ensure!(matches!(rank, 1 | 2), Shape, "{} is no vector or matrix; reshape it", describe(s, x)?);
    if rank == 1 {
        let values = s.pad(x, None, &[0, away as isize], Padding::Constant)?;
        let (own, zeros) = (positions(s, values, 0)?, s.zeros_like(values)?);
        let above = s.unsqueeze(own, 1).and_then(|rows| s.sub(own, rows))?;
        let is_on = with(s, Binary::Eq, above, diagonal)?;
        let values = if diagonal >= 0 { s.unsqueeze(values, 1)? } else { values };
        return s.select(is_on, values, zeros);
    }
    let (x, rows) = fixed(s, x, 0)?;
    let (x, columns) = fixed(s, x, 1)?;
    let [row, column] = if diagonal >= 0 { [0, away] } else { [away, 0] };
    let count = rows.saturating_sub(row).min(columns.saturating_sub(column));
    let position = |at: usize| ((row + at) * columns + column + at) as isize;
    let run = if count == 0 { 0..0 } else { position(0)..position(count - 1) + 1 };
    let y = s.reshape(x, &[-1]).and_then(|flat| s.slice_by(flat, 0, run, columns + 1))?;
    unshared(s, y, x)
}

/// `y`, or a copy if it is a view of `x`, in which a later write to that would show.
fn unshared(s: &mut Session, y: Tensor, x: Tensor) -> Result<Tensor> {
    let is_view = s.graph.base(s.node(y)?) == s.graph.base(s.node(x)?);
    if is_view { s.dtype(y).and_then(|dtype| s.cast(y, dtype)) } else { Ok(y) }
}
