//! Ops that normalise the channels of `[batch, channels, ..]`.

use super::{check_floats, column, describe, ones_along, with};
use crate::error::{Result, ensure, error};
use crate::graph::{Axes, Binary, Fit};
use crate::session::{Session, Tensor};

#[allow(clippy::too_many_arguments)]
pub fn batch_norm(
    s: &mut Session,
    x: Tensor,
    running_mean: Option<Tensor>,
    running_var: Option<Tensor>,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    training: bool,
    momentum: f32,
    eps: f32,
) -> Result<Tensor> {
    check_channels(s, x)?;
    ensure!((0.0..f32::INFINITY).contains(&eps), Argument, "eps is {eps}; give 0 or more");
    let Moments { centred, rest, variance } = match (running_mean, running_var) {
        (None, None) if training => of_batch(s, x, None, momentum)?,
        (Some(mean), Some(var)) if training => of_batch(s, x, Some([mean, var]), momentum)?,
        (Some(mean), Some(var)) => {
            let (mean, variance) = (per_channel(s, mean, x)?, per_channel(s, var, x)?);
            Moments { centred: s.sub(x, mean)?, rest: s.scalar(0.0)?, variance }
        }
        _ => {
            let cure = "give both, or with training, neither";
            return Err(error!(Argument, "running_mean or running_var is missing; {cure}"));
        }
    };
    // All that is the same throughout a channel is worked out first, so the rest fuses.
    let mut scale = with(s, Binary::Add, variance, eps).and_then(|x| s.rsqrt(x))?;
    if let Some(weight) = weight {
        scale = per_channel(s, weight, x).and_then(|weight| s.mul(scale, weight))?;
    }
    let bias = match bias {
        Some(bias) => per_channel(s, bias, x),
        None => s.scalar(0.0),
    }?;
    let shift = s.mul(rest, scale).and_then(|rest| s.sub(bias, rest))?;
    s.mul(centred, scale).and_then(|scaled| s.add(shift, scaled))
}

struct Moments {
    /// The values less their mean, through which no gradient of the batch's mean passes.
    centred: Tensor,
    /// Zeros, through which it does. That spares the backward pass a sum over all the values.
    rest: Tensor,
    variance: Tensor,
}

fn of_batch(
    s: &mut Session,
    x: Tensor,
    running: Option<[Tensor; 2]>,
    momentum: f32,
) -> Result<Moments> {
    let shape = s.shape(x)?;
    ensure!(
        shape[0] * shape[2..].iter().product::<usize>() > 1,
        Shape,
        "{} has no variance within a channel; train on a larger batch",
        describe(s, x)?
    );
    let axes: Vec<_> = (0..shape.len() as isize).filter(|&axis| axis != 1).collect();
    let mean = s.mean(x, &axes, true)?;
    let centre = s.detach(mean)?;
    let (centred, mut rest) = (s.sub(x, centre)?, s.sub(mean, centre)?);
    let squares = s.square(centred).and_then(|squares| s.mean(squares, &axes, true))?;
    let variance = s.square(rest).and_then(|zeros| s.sub(squares, zeros))?;
    let Some([running_mean, running_var]) = running else {
        return Ok(Moments { centred, rest, variance });
    };

    ensure!(momentum.is_finite(), Argument, "momentum is {momentum}; give a share from 0 to 1");
    let count = s.fit(Fit::Count(Axes::new(&axes)?), centre, x)?;
    let freedom =
        with(s, Binary::Sub, count, 1.0).and_then(|n| with(s, Binary::Maximum, n, 1.0))?;
    let unbiased = s.div(count, freedom).and_then(|factor| s.mul(variance, factor))?;
    for (running, now) in [(running_mean, centre), (running_var, unbiased)] {
        let before = per_channel(s, running, x)?;
        let step = s.sub(now, before).and_then(|gap| s.scale(gap, momentum))?;
        let after =
            s.add(before, step).and_then(|x| s.reshape(x, &[-1])).and_then(|x| s.detach(x))?;
        rest = s.copy_into(running, after).and_then(|write| s.then(rest, write))?;
    }
    Ok(Moments { centred, rest, variance })
}

pub fn group_norm(
    s: &mut Session,
    x: Tensor,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    groups: usize,
    eps: f32,
) -> Result<Tensor> {
    let channels = check_channels(s, x)?;
    ensure!(
        (1..=channels).contains(&groups) && channels.is_multiple_of(groups),
        Shape,
        "the {channels} channels of {} do not make {groups} groups; give a number that divides them",
        describe(s, x)?
    );
    let rows = s.unflatten(x, 1, &[groups as isize, -1]).and_then(|x| s.flatten(x, 2, -1))?;
    let mut y = s.layer_norm(rows, None, None, eps).and_then(|y| s.fit(Fit::Reshape, y, x))?;
    if let Some(weight) = weight {
        y = per_channel(s, weight, x).and_then(|weight| s.mul(y, weight))?;
    }
    bias.map_or(Ok(y), |bias| per_channel(s, bias, x).and_then(|bias| s.add(y, bias)))
}

/// Gives their number.
fn check_channels(s: &mut Session, x: Tensor) -> Result<usize> {
    let shape = check_floats(s, x).and_then(|()| s.shape(x))?;
    ensure!(
        shape.len() > 1,
        Shape,
        "{} has too few axes; give [batch, channels, ..]",
        describe(s, x)?
    );
    Ok(shape[1])
}

/// A vector with a value for each channel of `x`, in a shape that broadcasts to that.
fn per_channel(s: &mut Session, values: Tensor, x: Tensor) -> Result<Tensor> {
    let shape = check_floats(s, values).and_then(|()| s.shape(x))?;
    ensure!(
        *s.shape(values)? == [shape[1]],
        Shape,
        "{} does not fit the channels of {}; give it as [{}]",
        describe(s, values)?,
        describe(s, x)?,
        shape[1]
    );
    let vector = ones_along(s, x, 1).and_then(|model| s.shaped_like(values, model))?;
    column(s, vector, shape.len() - 2)
}
