//! Ops that normalise rows, by their definitions.

use super::reduce::{greatest, sum};
use super::{Operand, Output};
use crate::error::Result;
use crate::graph::Norm;

/// In a mask, it hides a position, whatever that holds.
pub const HIDDEN: f64 = f64::NEG_INFINITY;

pub fn softmax(
    x: &Operand,
    mask: Option<&Operand>,
    scale: f64,
    log: bool,
    out: &mut Output,
) -> Result<()> {
    let (mask, n) = (mask.map(|mask| mask.broadcast_to(out.shape())), x.shape().length_from_end(0));
    let score = |index: usize| match mask.as_ref().map_or(0.0, |mask| mask.at(index)) {
        HIDDEN => HIDDEN,
        added => x.at(index) * scale + added,
    };
    out.fill_rows(|row| {
        let scores = (row * n..(row + 1) * n).map(score);
        let logarithm = log_softmax(scores.clone());
        scores.map(logarithm).map(move |value| if log { value } else { value.exp() })
    })
}

/// The function from each of `scores` to the logarithm of its share.
pub fn log_softmax<I: Iterator<Item = f64> + Clone>(
    scores: I,
) -> impl Fn(f64) -> f64 + Copy + use<I> {
    let top = greatest(scores.clone());
    let total = sum(scores.map(|score| (score - top).exp())).ln();
    move |score| if top == HIDDEN { HIDDEN } else { score - top - total }
}

pub fn norm(x: &Operand, factors: &[Operand], settings: Norm, out: &mut Output) -> Result<()> {
    let weight = factors.first().filter(|_| settings.weight);
    let bias = factors.last().filter(|_| settings.bias);
    out.fill_rows(|row| {
        let (mean, deviation) = moments(x, row, settings);
        x.row(row).enumerate().map(move |(column, x)| {
            let weighted = (x - mean) / deviation * weight.map_or(1.0, |weight| weight.at(column));
            weighted + bias.map_or(0.0, |bias| bias.at(column))
        })
    })
}

pub fn backward(
    x: &Operand,
    gradient: &Operand,
    weight: Option<&Operand>,
    settings: Norm,
    out: &mut Output,
) -> Result<()> {
    let n = x.shape().length_from_end(0) as f64;
    out.fill_rows(|row| {
        let (mean, deviation) = moments(x, row, settings);
        // Each normalised value, and its gradient.
        let pairs = x.row(row).zip(gradient.row(row)).enumerate().map(move |(column, (x, g))| {
            ((x - mean) / deviation, g * weight.map_or(1.0, |weight| weight.at(column)))
        });
        let shift = if settings.centred { sum(pairs.clone().map(|(_, g)| g)) / n } else { 0.0 };
        let stretch = sum(pairs.clone().map(|(x, g)| x * g)) / n;
        pairs.map(move |(x, g)| (g - shift - x * stretch) / deviation)
    })
}

/// What is subtracted from a row, and what it is then divided by.
fn moments(x: &Operand, row: usize, settings: Norm) -> (f64, f64) {
    let n = x.shape().length_from_end(0) as f64;
    let mean = if settings.centred { sum(x.row(row)) / n } else { 0.0 };
    let variance = sum(x.row(row).map(|x| (x - mean).powi(2))) / n;
    (mean, (variance + f64::from(settings.eps.get())).sqrt())
}
