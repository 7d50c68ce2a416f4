//! Losses. Their arithmetic and their defaults are PyTorch's.

use super::{check_axes, check_floats, length_of, ones_along, with};
use crate::error::{Result, ensure};
use crate::graph::{Binary, Op};
use crate::session::ops::loss::{reduce_by_class, reduce_loss};
use crate::session::{LossReduction, Session, Tensor};
use crate::tensor::DType;

pub fn cross_entropy_with(
    s: &mut Session,
    logits: Tensor,
    targets: Tensor,
    weight: Option<Tensor>,
    by: LossReduction,
    ignore_index: i32,
    smoothing: f32,
) -> Result<Tensor> {
    let is_share = (0.0..=1.0).contains(&smoothing);
    ensure!(is_share, Argument, "label_smoothing is {smoothing}; give a share from 0 to 1");
    let plain = s.apply(Op::CrossEntropy(ignore_index), [logits, targets])?;
    let ones = ones_along(s, logits, -1)?;
    let weights =
        s.shaped_like(weight.unwrap_or(ones), ones).and_then(|x| s.cast(x, DType::F32))?;
    let (classes, share) = (length_of(s, logits, -1)?, s.scalar(smoothing)?);
    let even = s.div(share, classes)?;
    if s.dtype(targets)?.is_float() {
        let smoothed = s.scale(targets, 1.0 - smoothing).and_then(|kept| s.add(kept, even))?;
        let weighted = s.mul(smoothed, weights)?;
        let each = s.apply(Op::CrossEntropy(ignore_index), [logits, weighted])?;
        return reduce_loss(s, each, by);
    }

    let (counted, first) = (with(s, Binary::Ne, targets, ignore_index)?, s.scalar(0)?);
    let own = s.select(counted, targets, first).and_then(|safe| s.get_rows(weights, safe))?;
    let zero = s.scalar(0.0)?;
    let own = s.select(counted, own, zero)?;
    let mut each = s.scale(own, 1.0 - smoothing).and_then(|kept| s.mul(plain, kept))?;
    if smoothing > 0.0 {
        let logs = s.log_softmax(logits, -1).and_then(|logs| s.matmul(logs, weights))?;
        let spread = s.mul(logs, even).and_then(|all| s.select(counted, all, zero))?;
        each = s.sub(each, spread)?;
    }
    if by != LossReduction::Mean {
        return reduce_loss(s, each, by);
    }
    let (total, count) = (s.sum(each, &[], false)?, s.sum(own, &[], false)?);
    s.div(total, count)
}

pub fn mse_loss(s: &mut Session, x: Tensor, target: Tensor, by: LossReduction) -> Result<Tensor> {
    difference(s, x, target).and_then(|x| s.square(x)).and_then(|each| reduce_loss(s, each, by))
}

pub fn l1_loss(s: &mut Session, x: Tensor, target: Tensor, by: LossReduction) -> Result<Tensor> {
    difference(s, x, target).and_then(|x| s.abs(x)).and_then(|each| reduce_loss(s, each, by))
}

pub fn huber_loss(
    s: &mut Session,
    x: Tensor,
    target: Tensor,
    by: LossReduction,
    delta: f32,
) -> Result<Tensor> {
    ensure!(delta > 0.0, Argument, "delta is {delta}; give one above 0");
    let size = difference(s, x, target).and_then(|x| s.abs(x))?;
    // With `near` at most delta, this is size² / 2 up to delta, and a straight line from there.
    let near = with(s, Binary::Minimum, size, delta)?;
    let rest = s.scale(near, 0.5).and_then(|half| s.sub(size, half))?;
    s.mul(near, rest).and_then(|each| reduce_loss(s, each, by))
}

pub fn kl_div(
    s: &mut Session,
    x: Tensor,
    target: Tensor,
    by: LossReduction,
    log_target: bool,
) -> Result<Tensor> {
    let target = paired(s, x, target)?;
    let (shares, logs) = if log_target {
        (s.exp(target)?, target)
    } else {
        // A share of 0 adds nothing, though its logarithm is minus infinity.
        let (is_zero, one) = (with(s, Binary::Eq, target, 0.0)?, s.scalar(1.0)?);
        (target, s.select(is_zero, one, target).and_then(|safe| s.log(safe))?)
    };
    let each = s.sub(logs, x).and_then(|ratio| s.mul(shares, ratio))?;
    reduce_loss(s, each, by)
}

pub fn nll_loss(
    s: &mut Session,
    x: Tensor,
    target: Tensor,
    by: LossReduction,
    ignore_index: i32,
) -> Result<Tensor> {
    check_floats(s, x).and_then(|()| check_axes(s, x, &[-1]))?;
    let (dtype, label) = (s.dtype(target)?, s.graph[s.node(target)?].label());
    ensure!(dtype == DType::I32, DType, "{label} holds {dtype}; give int32 classes");
    let (counted, first) = (with(s, Binary::Ne, target, ignore_index)?, s.scalar(0)?);
    let classes = s.select(counted, target, first).and_then(|safe| s.unsqueeze(safe, -1))?;
    let picked = s.take_along(x, classes).and_then(|picked| s.squeeze(picked, &[-1]))?;
    let (losses, zero) = (s.neg(picked)?, s.scalar(0.0)?);
    let each = s.select(counted, losses, zero)?;
    reduce_by_class(s, each, target, ignore_index, by)
}

pub fn binary_cross_entropy_with_logits(
    s: &mut Session,
    logits: Tensor,
    target: Tensor,
    by: LossReduction,
) -> Result<Tensor> {
    let target = paired(s, logits, target)?;
    let if_true = s.neg(logits).and_then(|negated| s.softplus(negated))?;
    let against = s.scalar(1.0).and_then(|one| s.sub(one, target))?;
    let each = s.mul(against, logits).and_then(|more| s.add(if_true, more))?;
    reduce_loss(s, each, by)
}

fn difference(s: &mut Session, x: Tensor, target: Tensor) -> Result<Tensor> {
    paired(s, x, target).and_then(|target| s.sub(x, target))
}

/// `target`, as a node that is in conflict unless it has the shape of `x`. Broadcasting `[n]`
/// against `[n, 1]` is a common way to train on nonsense.
fn paired(s: &mut Session, x: Tensor, target: Tensor) -> Result<Tensor> {
    check_floats(s, x).and_then(|()| s.shaped_like(target, x))
}
