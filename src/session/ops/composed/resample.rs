//! Ops that resample an image, one axis at a time. They rely on its height and width, so a resize
//! of those is a conflict.

use super::{check_axes, check_floats, column, describe, fixed, to_i32, with};
use crate::error::{Result, ensure};
use crate::graph::Binary::{Add, Maximum, Minimum, Mul, Sub};
use crate::session::{Session, Tensor};
use crate::tensor::DType;

/// How [`Session::interpolate`] finds the value of a new position. The arithmetic is PyTorch's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interpolation {
    /// That of the position in which it begins.
    #[default]
    Nearest,
    /// That of the position in which its centre lies.
    NearestExact,
    /// A straight line through two positions along each axis, which for an image is bilinear.
    Linear,
    /// A cubic through four positions along each axis.
    Cubic,
    /// The mean of the positions that it touches.
    Area,
}

pub fn interpolate(
    s: &mut Session,
    x: Tensor,
    size: &[isize],
    factors: &[f64],
    mode: Interpolation,
    align_corners: bool,
) -> Result<Tensor> {
    let shape = s.shape(x)?;
    ensure!(
        shape.len() > 2,
        Shape,
        "{} has too few axes; give [batch, channels, ..]",
        describe(s, x)?
    );
    let (spatial, given) = (shape.len() - 2, size.len() + factors.len());
    ensure!(
        size.is_empty() != factors.is_empty() && (given == 1 || given == spatial),
        Argument,
        "give either size or scale_factor, as one number, or as {spatial} for {}",
        describe(s, x)?
    );
    let blends = matches!(mode, Interpolation::Linear | Interpolation::Cubic);
    ensure!(
        blends || !align_corners,
        Argument,
        "align_corners is only for the linear and cubic modes; leave it out"
    );
    by_axis(s, x, spatial, |s, rows, axis, n| {
        let factor = factors.get(axis % given);
        let m = factor.map_or_else(|| size[axis % given] as f64, |by| (n as f64 * by).floor());
        ensure!(
            m >= 1.0,
            Argument,
            "a length of {n} would become {m}; give a greater size or scale_factor"
        );
        let m = to_i32("a size", m as usize)? as usize;
        let step = match factor {
            _ if align_corners => (n - 1) as f32 / (m - 1).max(1) as f32,
            Some(factor) => factor.recip() as f32,
            None => n as f32 / m as f32,
        };
        match mode {
            Interpolation::Area => window_means(s, rows, [n, m]),
            Interpolation::Linear if m == n => Ok(rows),
            _ => sample(s, rows, [n, m], step, mode, align_corners),
        }
    })
}

pub fn adaptive_avg_pool2d(s: &mut Session, x: Tensor, size: [usize; 2]) -> Result<Tensor> {
    check_axes(s, x, &[-2]).and_then(|()| check_floats(s, x))?;
    ensure!(!size.contains(&0), Argument, "output_size is {size:?}; give at least 1");
    let image = [1, 0].map(|back| s.shape(x).map_or(0, |shape| shape.length_from_end(back)));
    if size == [1, 1] {
        return s.mean(x, &[-2, -1], true);
    }
    if (0..2).all(|i| image[i] > 0 && image[i].is_multiple_of(size[i])) {
        let (x, _) = fixed(s, x, -2).and_then(|(x, _)| fixed(s, x, -1))?;
        let window = [0, 1].map(|i| image[i] / size[i]);
        return s.avg_pool2d(x, window, window, [0, 0]);
    }
    by_axis(s, x, 2, |s, rows, axis, n| window_means(s, rows, [n, size[axis]]))
}

/// Gives `each` the values with one of the last `spatial` axes first, its number among those, and
/// its length. The other axes go innermost meanwhile, so that long runs of values move together.
fn by_axis(
    s: &mut Session,
    x: Tensor,
    spatial: usize,
    each: impl Fn(&mut Session, Tensor, usize, usize) -> Result<Tensor>,
) -> Result<Tensor> {
    let shape = check_floats(s, x).and_then(|()| s.shape(x))?;
    let (rank, leading) = (shape.len(), shape.len() - spatial);
    ensure!(
        !shape[leading..].contains(&0),
        Shape,
        "{} has no pixels; give it some",
        describe(s, x)?
    );
    let rotated = |by| Vec::from_iter((0..rank).map(|axis| ((axis + by) % rank) as isize));
    let mut x = s.permute(x, &rotated(leading)).and_then(|x| s.cast(x, DType::F32))?;
    for axis in (0..spatial).rev() {
        let (rows, n) = s.transpose(x, axis as isize, 0).and_then(|rows| fixed(s, rows, 0))?;
        x = each(s, rows, axis, n).and_then(|rows| s.transpose(rows, axis as isize, 0))?;
    }
    s.permute(x, &rotated(spatial))
}

/// `m` rows from `n`, which are `step` of those apart.
fn sample(
    s: &mut Session,
    rows: Tensor,
    [n, m]: [usize; 2],
    step: f32,
    mode: Interpolation,
    align_corners: bool,
) -> Result<Tensor> {
    let half = if align_corners || mode == Interpolation::Nearest { 0.0 } else { 0.5 };
    let centres = s.arange(m).and_then(|positions| with(s, Add, positions, half))?;
    let mut at = with(s, Mul, centres, step)?;
    let last = to_i32("a length", n - 1)?;
    let row = |s: &mut Session, position: Tensor| {
        let position =
            s.cast(position, DType::I32).and_then(|position| with(s, Maximum, position, 0))?;
        with(s, Minimum, position, last).and_then(|position| s.get_rows(rows, position))
    };
    let offsets: &[f32] = match mode {
        Interpolation::Linear => &[0.0, 1.0],
        Interpolation::Cubic => &[-1.0, 0.0, 1.0, 2.0],
        _ => return row(s, at),
    };
    at = with(s, Sub, at, half)?;
    if mode == Interpolation::Linear {
        at = s.relu(at)?;
    }
    let (first, after, mut total) = (s.floor(at)?, s.shape(rows)?.len() - 1, None);
    for &offset in offsets {
        let position = with(s, Add, first, offset)?;
        let distance = s.sub(at, position).and_then(|gap| s.abs(gap))?;
        // Keys' cubic has one polynomial for the nearer two positions, and one for the others.
        let coefficients: &[f32] = match offset {
            _ if mode == Interpolation::Linear => &[-1.0, 1.0],
            0.0 | 1.0 => &[1.25, -2.25, 0.0, 1.0],
            _ => &[-0.75, 3.75, -6.0, 3.0],
        };
        let mut weight = s.scalar(coefficients[0])?;
        for &next in &coefficients[1..] {
            weight = s.mul(weight, distance).and_then(|higher| with(s, Add, higher, next))?;
        }
        let (weight, values) = (column(s, weight, after)?, row(s, position)?);
        let term = s.mul(weight, values)?;
        total = Some(total.map_or(Ok(term), |total| s.add(total, term))?);
    }
    Ok(total.unwrap_or(rows))
}

/// The means of `m` windows on `n` rows. Window `i` has every row that the stretch from `i * n / m`
/// to `(i + 1) * n / m` touches.
fn window_means(s: &mut Session, rows: Tensor, [n, m]: [usize; 2]) -> Result<Tensor> {
    let (length, windows) = (to_i32("a length", n)?, s.scalar(to_i32("a size", m)?)?);
    let scaled = s.arange(m).and_then(|positions| with(s, Mul, positions, length))?;
    let starts = s.floor_divide(scaled, windows)?;
    let ends = with(s, Add, scaled, length - 1).and_then(|last| s.floor_divide(last, windows))?;
    let counts = s.sub(ends, starts).and_then(|gap| with(s, Add, gap, 1))?;

    // [m, the most rows in a window]
    let (offsets, last) = (s.arange(n.div_ceil(m) + 1)?, s.unsqueeze(ends, 1)?);
    let all = s.unsqueeze(starts, 1).and_then(|starts| s.add(starts, offsets))?;
    let after = s.shape(rows)?.len() - 1;
    let is_inside = s.less_equal(all, last).and_then(|inside| column(s, inside, after))?;
    let (taken, zero) =
        (s.minimum(all, last).and_then(|all| s.get_rows(rows, all))?, s.scalar(0.0)?);
    let sums = s.select(is_inside, taken, zero).and_then(|inside| s.sum(inside, &[1], false))?;
    column(s, counts, after).and_then(|counts| s.div(sums, counts))
}
