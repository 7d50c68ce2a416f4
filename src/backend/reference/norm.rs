//! Ops that normalise rows, by their definitions.

use super::reduce::{greatest, sum};
use super::{Operand, Output};
use crate::error::Result;
use crate::graph::Norm;

/// In a mask, it hides a place, whatever that holds.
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
    let n = x.shape().length_from_end(0) as f64;
    out.fill_rows(|row| {
        let mean = if settings.centred { sum(x.row(row)) / n } else { 0.0 };
        let variance = sum(x.row(row).map(|x| (x - mean).powi(2))) / n;
        let deviation = (variance + f64::from(settings.eps.get())).sqrt();
        x.row(row).enumerate().map(move |(column, x)| {
            let weighted = (x - mean) / deviation * weight.map_or(1.0, |weight| weight.at(column));
            weighted + bias.map_or(0.0, |bias| bias.at(column))
        })
    })
}
