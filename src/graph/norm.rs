//! Shape rules of ops that normalise rows.

use super::rules::{Operand, floats};
use super::{Norm, Real};
use crate::error::{Result, ensure};
use crate::tensor::TensorType;

pub(super) fn softmax(x: &Operand, mask: Option<&Operand>, scale: Real) -> Result<TensorType> {
    x.check_float()?;
    x.split::<1>("n")?;
    check_scale(scale)?;
    if let Some(mask) = mask {
        check_mask(mask, x.shape())?;
    }
    Ok(floats(*x.shape()))
}

pub(super) fn check_scale(scale: Real) -> Result<()> {
    ensure!(scale.get().is_finite(), Argument, "the scale is {scale:?}; give a finite one");
    Ok(())
}

pub(super) fn check_mask(mask: &Operand, scores: &[usize]) -> Result<()> {
    mask.check_fits(scores, "the shape of the scores")?;
    ensure!(
        mask.shape().last() == scores.last(),
        Shape,
        "the mask {mask} must have rows as long as those of the scores {scores:?}; broadcast it"
    );
    Ok(())
}

pub(super) fn norm(x: &Operand, factors: &[Operand], Norm { eps, .. }: Norm) -> Result<TensorType> {
    x.check_float()?;
    let (_, [n]) = x.split("n")?;
    ensure!((0.0..f32::INFINITY).contains(&eps.get()), Argument, "eps is {eps:?}; give 0 or more");
    for factor in factors {
        factor.check_float()?;
        ensure!(
            factor.shape().as_matrix() == (1, n),
            Shape,
            "{factor} does not fit the rows of {x}; give it as [{n}]"
        );
    }
    Ok(floats(*x.shape()))
}
