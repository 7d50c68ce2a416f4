//! Einstein's notation, as a product of each operand with those before it.

use super::{column, describe, positions};
use crate::error::{Result, ensure, error};
use crate::graph::Fit;
use crate::session::{Session, Tensor};
use crate::tensor::MAX_RANK;

/// A letter, or for an axis under `...`, how many more of those follow it.
type Label = u8;

/// A tensor with a label for each axis.
struct Term {
    x: Tensor,
    labels: Vec<Label>,
}

pub fn einsum(s: &mut Session, equation: &str, operands: &[Tensor]) -> Result<Tensor> {
    let equation = equation.replace(' ', "");
    let (inputs, output) =
        equation.split_once("->").map_or((&*equation, None), |(a, b)| (a, Some(b)));
    let (wanted, given) = (inputs.split(',').count(), operands.len());
    ensure!(
        wanted == given,
        Argument,
        "'{equation}' is for {wanted} operands, not {given}; give one for each term"
    );
    let terms = inputs.split(',').zip(operands).map(|(text, &x)| Term::new(s, text, x));
    let terms = terms.collect::<Result<Vec<_>>>()?;
    let output = output_labels(output, &terms)?;

    let mut terms = broadcast(s, terms)?;
    let mut result = terms.remove(0);
    for (at, term) in terms.iter().enumerate() {
        let later = terms[at + 1..].iter().flat_map(|term| &term.labels);
        result = result.times(s, term, &Vec::from_iter(later.chain(&output).copied()))?;
    }
    result.summed(s, &output)?.aligned(s, &output)
}

/// The labels of `text`, in which any `...` stands for `hidden` axes.
fn parse(text: &str, hidden: usize) -> Result<Vec<Label>> {
    let (before, after) = text.split_once("...").unwrap_or((text, ""));
    ensure!(
        before.bytes().chain(after.bytes()).all(|letter| letter.is_ascii_alphabetic()),
        Argument,
        "'{text}' is no term; give a letter for each axis, and at most one '...'"
    );
    let hidden = if before.len() < text.len() { hidden as u8 } else { 0 };
    Ok(before.bytes().chain((0..hidden).rev()).chain(after.bytes()).collect())
}

/// Without a `text`: the axes under `...`, and then the letters that are used once, in order.
fn output_labels(text: Option<&str>, terms: &[Term]) -> Result<Vec<Label>> {
    let all = Vec::from_iter(terms.iter().flat_map(|term| term.labels.iter().copied()));
    let count = |labels: &[Label], label| labels.iter().filter(|&&own| own == label).count();
    let hidden = (0..MAX_RANK as u8).filter(|label| all.contains(label)).count();
    let once = (b'A'..=b'z').filter(|&letter| count(&all, letter) == 1).map(char::from);
    let text = text.map_or_else(|| format!("...{}", String::from_iter(once)), String::from);
    let labels = parse(&text, hidden)?;
    ensure!(
        labels.iter().all(|&label| count(&labels, label) == 1 && all.contains(&label)),
        Argument,
        "the result '{text}' has a letter twice, or one that no operand has; leave that out"
    );
    Ok(labels)
}

/// Takes the diagonal where a term repeats a label, and drops each axis of length 1 whose label
/// has another length elsewhere.
fn broadcast(s: &mut Session, terms: Vec<Term>) -> Result<Vec<Term>> {
    let mut lengths = [1; 1 << Label::BITS];
    for term in &terms {
        for (&label, &own) in term.labels.iter().zip(s.shape(term.x)?.iter()) {
            let (length, name) = (&mut lengths[usize::from(label)], describe(s, term.x)?);
            if own != 1 && *length != 1 && own != *length {
                let label = if label.is_ascii_alphabetic() {
                    char::from(label).into()
                } else {
                    "...".to_string()
                };
                let cure = "make them equal, or one of them 1";
                return Err(error!(
                    Shape,
                    "'{label}' is {own} long in {name}, but was {length}; {cure}"
                ));
            }
            *length = if own == 1 { *length } else { own };
        }
    }
    let reduce = |Term { mut x, mut labels }| {
        for axis in (0..labels.len()).rev() {
            let (label, own) = (labels[axis], s.shape(x)?[axis]);
            let is_stretched = own != lengths[usize::from(label)];
            match labels[axis + 1..].iter().position(|&own| own == label) {
                _ if is_stretched => x = s.unflatten(x, axis as isize, &[])?,
                Some(between) => x = diagonal(s, x, [axis, axis + 1 + between])?,
                None => continue,
            }
            labels.remove(axis);
        }
        Ok(Term { x, labels })
    };
    terms.into_iter().map(reduce).collect()
}

/// The values whose positions along two axes are equal, without the first of those.
fn diagonal(s: &mut Session, x: Tensor, axes: [usize; 2]) -> Result<Tensor> {
    let (rank, zeros) = (s.shape(x)?.len(), s.zeros_like(x)?);
    let [first, second] = axes
        .map(|axis| positions(s, x, axis as isize).and_then(|own| column(s, own, rank - 1 - axis)));
    let kept = s.equal(first?, second?).and_then(|is_on| s.select(is_on, x, zeros))?;
    s.sum(kept, &[axes[0] as isize], false)
}

impl Term {
    fn new(s: &mut Session, text: &str, x: Tensor) -> Result<Self> {
        let rank = s.shape(x)?.len();
        let labels = parse(text, rank.saturating_sub(parse(text, 0)?.len()))?;
        ensure!(
            labels.len() == rank,
            Shape,
            "'{text}' does not fit {}; give a letter for each axis",
            describe(s, x)?
        );
        Ok(Self { x, labels })
    }

    /// Summed along all but the axes that are `needed`.
    fn summed(&self, s: &mut Session, needed: &[Label]) -> Result<Self> {
        let others = (0..).zip(&self.labels).filter(|(_, label)| !needed.contains(label));
        let axes = Vec::from_iter(others.map(|(axis, _)| axis));
        let x = if axes.is_empty() { self.x } else { s.sum(self.x, &axes, false)? };
        Ok(Self {
            x,
            labels: self.labels.iter().copied().filter(|own| needed.contains(own)).collect(),
        })
    }

    /// A view with an axis for each label of `order`, of length 1 for those that it lacks.
    fn aligned(&self, s: &mut Session, order: &[Label]) -> Result<Tensor> {
        let axis_of = |label| self.labels.iter().position(|own| own == label).map(|at| at as isize);
        let x = s.permute(self.x, &Vec::from_iter(order.iter().filter_map(axis_of)))?;
        let mut lacking = (0..).zip(order).filter(|(_, label)| axis_of(label).is_none());
        lacking.try_fold(x, |x, (axis, _)| s.unsqueeze(x, axis))
    }

    /// As `[..batch, rows, columns]`.
    fn matrices(&self, s: &mut Session, [batch, rows, columns]: [&[Label]; 3]) -> Result<Tensor> {
        let x = self.aligned(s, &[batch, rows, columns].concat())?;
        let [first, second] = [batch.len(), batch.len() + rows.len()].map(|axis| axis as isize);
        let x = s.flatten(x, second, -1)?;
        if rows.is_empty() { s.unsqueeze(x, first) } else { s.flatten(x, first, second - 1) }
    }

    /// The product, summed along all but the axes that are `needed`.
    fn times(&self, s: &mut Session, other: &Self, needed: &[Label]) -> Result<Self> {
        let a = self.summed(s, &[needed, &other.labels].concat())?;
        let b = other.summed(s, &[needed, &self.labels].concat())?;
        let (shared, left): (Vec<_>, Vec<_>) =
            a.labels.iter().partition(|own| b.labels.contains(own));
        let (batch, inner): (Vec<_>, Vec<_>) = shared.iter().partition(|own| needed.contains(own));
        let right = Vec::from_iter(b.labels.iter().copied().filter(|own| !shared.contains(own)));

        let labels = [&batch[..], &left, &right, &inner].concat();
        let (first, second) = (a.aligned(s, &labels)?, b.aligned(s, &labels)?);
        let plain = Self { x: s.mul(first, second)?, labels }.summed(s, needed)?;
        if inner.is_empty() || !s.dtype(a.x)?.is_float() || !s.dtype(b.x)?.is_float() {
            return Ok(plain);
        }
        // A matrix product stands in for that, which then only checks the shapes and lends its own.
        let (a, b) =
            (a.matrices(s, [&batch, &left, &inner])?, b.matrices(s, [&batch, &right, &inner])?);
        let x = s.linear(a, b).and_then(|product| s.fit(Fit::Reshape, product, plain.x))?;
        Ok(Self { x, ..plain })
    }
}
