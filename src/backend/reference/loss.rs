//! Cross-entropy, by its definition.

use super::norm::log_softmax;
use super::reduce::sum;
use super::{Operand, Output};
use crate::error::Result;
use crate::tensor::DType;

pub fn cross_entropy(x: &Operand, targets: &Operand, ignored: i32, out: &mut Output) -> Result<()> {
    out.fill(|row| {
        let logarithm = log_softmax(x.row(row));
        // A class without weight counts for nothing, even if its logit is minus infinity.
        let counted =
            x.row(row).zip(weights(x, targets, row, ignored)).filter(|pair| pair.1 != 0.0);
        sum(counted.map(|(x, weight)| -weight * logarithm(x)))
    })
}

pub fn backward(
    x: &Operand,
    targets: &Operand,
    gradient: &Operand,
    ignored: i32,
    out: &mut Output,
) -> Result<()> {
    out.fill_rows(|row| {
        let (logarithm, weights) = (log_softmax(x.row(row)), weights(x, targets, row, ignored));
        let (total, counts) = (sum(weights.clone()), !is_ignored(targets, row, ignored));
        x.row(row).zip(weights).map(move |(x, weight)| match counts {
            true => gradient.at(row) * (total * logarithm(x).exp() - weight),
            false => 0.0,
        })
    })
}

fn is_ignored(targets: &Operand, row: usize, ignored: i32) -> bool {
    targets.dtype() == DType::I32 && targets.at(row) == f64::from(ignored)
}

/// The weight of each class in one row.
fn weights<'a>(
    x: &Operand,
    targets: &Operand<'a>,
    row: usize,
    ignored: i32,
) -> impl Iterator<Item = f64> + Clone + use<'a> {
    let (classes, targets) = (x.shape().length_from_end(0), *targets);
    (0..classes).map(move |class| match targets.dtype() {
        DType::I32 => {
            (!is_ignored(&targets, row, ignored) && targets.offset_at(row) == class).into()
        }
        _ => targets.at(row * classes + class),
    })
}
