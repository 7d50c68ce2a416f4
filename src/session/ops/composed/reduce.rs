//! Reductions.

use super::{check_axes, measure, resized, with};
use crate::error::{Result, ensure};
use crate::graph::{Axes, Axis, Binary, Fit, Number, Op, Reduction};
use crate::session::{Session, Tensor};
use crate::tensor::DType;

pub fn sum(s: &mut Session, x: Tensor, axes: &[isize], keep: bool) -> Result<Tensor> {
    reduce(s, Reduction::Sum, x, axes, keep)
}

pub fn mean(s: &mut Session, x: Tensor, axes: &[isize], keep: bool) -> Result<Tensor> {
    reduce(s, Reduction::Mean, x, axes, keep)
}

pub fn max(s: &mut Session, x: Tensor, axes: &[isize], keep: bool) -> Result<Tensor> {
    reduce(s, Reduction::Max, x, axes, keep)
}

pub fn argmax(s: &mut Session, x: Tensor, axes: &[isize], keep: bool) -> Result<Tensor> {
    reduce(s, Reduction::Argmax, x, axes, keep)
}

pub fn min(s: &mut Session, x: Tensor, axes: &[isize], keep: bool) -> Result<Tensor> {
    check_axes(s, x, axes)?;
    let greatest = mirrored(s, x).and_then(|x| s.max(x, axes, keep))?;
    mirrored(s, greatest)
}

pub fn argmin(s: &mut Session, x: Tensor, axes: &[isize], keep: bool) -> Result<Tensor> {
    check_axes(s, x, axes)?;
    mirrored(s, x).and_then(|x| s.argmax(x, axes, keep))
}

pub fn var(
    s: &mut Session,
    x: Tensor,
    axes: &[isize],
    keep: bool,
    correction: f32,
) -> Result<Tensor> {
    centred(s, x, axes).and_then(|x| mean_square(s, x, axes, keep, correction))
}

pub fn std(
    s: &mut Session,
    x: Tensor,
    axes: &[isize],
    keep: bool,
    correction: f32,
) -> Result<Tensor> {
    // Squares can leave the range of float32 where their root does not. A power of two brings them
    // back, and changes no digit.
    let centred = centred(s, x, axes)?;
    let size = s.detach(centred).and_then(|x| s.abs(x)).and_then(|x| s.mean(x, axes, true))?;
    let mut scale = s.scalar(1.0)?;
    for (beyond, bound, power) in [(Binary::Gt, 32, -80), (Binary::Lt, -48, 80)] {
        let (is_beyond, factor) = (with(s, beyond, size, two_to(bound))?, s.scalar(two_to(power))?);
        scale = s.select(is_beyond, factor, scale)?;
    }
    let scaled = s.mul(centred, scale)?;
    let deviation = mean_square(s, scaled, axes, keep, correction).and_then(|x| root(s, x, 2.0))?;
    let scale = if keep { scale } else { s.sum(scale, axes, false)? };
    s.div(deviation, scale)
}

pub fn logsumexp(s: &mut Session, x: Tensor, axes: &[isize], keep: bool) -> Result<Tensor> {
    check_axes(s, x, axes)?;
    let x = floats(s, x)?;
    let plain = s.detach(x)?;
    let top = match s.shape(x)?.elements() {
        0 => by_rows(s, plain, axes, true, |s, rows| {
            not_empty(s, rows, f32::NEG_INFINITY).and_then(|rows| s.max(rows, &[-1], true))
        }),
        _ => s.max(plain, axes, true),
    }?;
    // Taking away an infinity would leave NaN.
    let (finite, zero) = (s.isfinite(top)?, s.scalar(0.0)?);
    let shift = s.select(finite, top, zero)?;
    let powers = s.sub(x, shift).and_then(|x| s.exp(x))?;
    let log = s.sum(powers, axes, keep).and_then(|total| s.log(total))?;
    let shift = if keep { shift } else { s.sum(shift, axes, false)? };
    s.add(log, shift)
}

pub fn norm(s: &mut Session, x: Tensor, p: f32, axes: &[isize], keep: bool) -> Result<Tensor> {
    ensure!(p >= 1.0, Argument, "p is {p}; give one from 1 to infinity");
    check_axes(s, x, axes)?;
    let x = floats(s, x)?;
    let terms = match p {
        2.0 => s.square(x),
        1.0 => return s.abs(x).and_then(|x| s.sum(x, axes, keep)),
        f32::INFINITY => return s.abs(x).and_then(|x| s.max(x, axes, keep)),
        _ => s.abs(x).and_then(|x| with(s, Binary::Pow, x, p)),
    }?;
    s.sum(terms, axes, keep).and_then(|total| root(s, total, p))
}

pub fn normalize(s: &mut Session, x: Tensor, p: f32, axis: isize, eps: f32) -> Result<Tensor> {
    check_axes(s, x, &[axis])?;
    let (length, eps) = (s.norm(x, p, &[axis], true)?, s.scalar(eps)?);
    s.clamp(length, eps, None).and_then(|length| s.div(x, length))
}

pub fn cosine_similarity(
    s: &mut Session,
    a: Tensor,
    b: Tensor,
    axis: isize,
    eps: f32,
) -> Result<Tensor> {
    // The axis is one of the shape that they broadcast to.
    let wider = if s.shape(a)?.len() >= s.shape(b)?.len() { a } else { b };
    check_axes(s, wider, &[axis])?;
    let both = s.mul(a, b)?;
    let mut unit = |x| {
        let whole = s.spread_zeros(both).and_then(|zeros| s.add(x, zeros))?;
        s.normalize(whole, 2.0, axis, eps)
    };
    let (a, b) = (unit(a)?, unit(b)?);
    s.mul(a, b).and_then(|products| s.sum(products, &[axis], false))
}

pub fn cumsum(s: &mut Session, x: Tensor, axis: isize) -> Result<Tensor> {
    s.apply(Op::Scan { product: false, axis: Axis::new(axis)?, reverse: false }, [x])
}

pub fn cumprod(s: &mut Session, x: Tensor, axis: isize) -> Result<Tensor> {
    s.apply(Op::Scan { product: true, axis: Axis::new(axis)?, reverse: false }, [x])
}

pub fn prod(s: &mut Session, x: Tensor, axes: &[isize], keep: bool) -> Result<Tensor> {
    by_rows(s, x, axes, keep, |s, rows| {
        let products = not_empty(s, rows, 1).and_then(|rows| s.cumprod(rows, -1))?;
        s.slice(products, -1, -1..)
    })
}

/// A reduction by `each`, which takes the values of each result as a row.
pub fn by_rows(
    s: &mut Session,
    x: Tensor,
    axes: &[isize],
    keep: bool,
    each: impl FnOnce(&mut Session, Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    // It is never computed, and only lends its shape.
    let model = s.sum(x, axes, keep)?;
    let (rank, axes) = (s.shape(x)?.len(), Axes::new(axes)?);
    let (reduced, kept): (Vec<_>, Vec<_>) =
        (0..rank as isize).partition(|&axis| axes.contains(axis as usize, rank));
    let moved = s.permute(x, &[&kept[..], &reduced].concat())?;
    let rows =
        if rank == 0 { s.unsqueeze(x, 0) } else { s.flatten(moved, kept.len() as isize, -1) }?;
    each(s, rows).and_then(|results| s.fit(Fit::Reshape, results, model))
}

/// Rows that are empty now get a value which changes no result.
fn not_empty(s: &mut Session, rows: Tensor, neutral: impl Into<Number>) -> Result<Tensor> {
    if measure(s, rows, -1)?.1 > 0 {
        return Ok(rows);
    }
    let first = s.scalar(neutral).and_then(|value| resized(s, value, rows, -1, (0, 1)))?;
    s.concat(&[first, rows], -1)
}

fn reduce(s: &mut Session, op: Reduction, x: Tensor, axes: &[isize], keep: bool) -> Result<Tensor> {
    s.apply(Op::Reduce { op, axes: Axes::new(axes)?, keep }, [x])
}

fn centred(s: &mut Session, x: Tensor, axes: &[isize]) -> Result<Tensor> {
    check_axes(s, x, axes)?;
    s.mean(x, axes, true).and_then(|mean| s.sub(x, mean))
}

/// The sum of squares over their count less `correction`. It is a mean, since the sum may overflow.
fn mean_square(
    s: &mut Session,
    x: Tensor,
    axes: &[isize],
    keep: bool,
    correction: f32,
) -> Result<Tensor> {
    let mean = s.square(x).and_then(|squares| s.mean(squares, axes, keep))?;
    let unused = s.scalar(0.0)?;
    let count = s.fit(Fit::Count(Axes::new(axes)?), unused, x)?;
    let freedom = with(s, Binary::Sub, count, correction).and_then(|count| s.relu(count))?;
    s.div(freedom, count).and_then(|share| s.div(mean, share))
}

const fn two_to(power: i32) -> f32 {
    f32::from_bits(((127 + power) as u32) << 23)
}

/// `x` with its order reversed, which doing it again undoes.
fn mirrored(s: &mut Session, x: Tensor) -> Result<Tensor> {
    match s.dtype(x)? {
        DType::Bool => s.logical_not(x),
        // The least int32 has no negative.
        DType::I32 => s.scalar(-1).and_then(|minus_one| s.sub(minus_one, x)),
        _ => s.neg(x),
    }
}

fn floats(s: &mut Session, x: Tensor) -> Result<Tensor> {
    if matches!(s.dtype(x)?, DType::I32 | DType::Bool) { s.cast(x, DType::F32) } else { Ok(x) }
}

/// The `p`-th root, except that at zero it has no slope.
fn root(s: &mut Session, x: Tensor, p: f32) -> Result<Tensor> {
    let (is_zero, zero, one) = (with(s, Binary::Eq, x, 0.0)?, s.scalar(0.0)?, s.scalar(1.0)?);
    let safe = s.select(is_zero, one, x)?;
    let root = if p == 2.0 { s.sqrt(safe) } else { with(s, Binary::Pow, safe, p.recip()) }?;
    s.select(is_zero, zero, root)
}
