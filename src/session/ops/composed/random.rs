//! Random ops beyond the plain distributions. Each run draws new values, and so advances the
//! generator.

use super::{check_floats, describe, fixed, to_i32, with, with_length};
use crate::error::{Result, ensure};
use crate::graph::{Binary, Op, Requirement};
use crate::session::ops::elementwise::{draw, random};
use crate::session::{Generator, Session, Tensor};
use crate::tensor::{DType, Distribution};

pub fn rand_like(s: &mut Session, x: Tensor, from: &Generator) -> Result<Tensor> {
    like(s, Distribution::Uniform, x, from)
}

pub fn randn_like(s: &mut Session, x: Tensor, from: &Generator) -> Result<Tensor> {
    like(s, Distribution::Normal, x, from)
}

pub fn bernoulli(s: &mut Session, x: Tensor, from: &Generator) -> Result<Tensor> {
    check_floats(s, x)?;
    let (low, high) = (with(s, Binary::Ge, x, 0.0)?, with(s, Binary::Le, x, 1.0)?);
    let is_share = s.logical_and(low, high)?;
    let drawn = s.rand_like(x, from).and_then(|chances| s.less(chances, x))?;
    s.cast(drawn, DType::F32).and_then(|x| provided(s, x, is_share, Requirement::Probabilities))
}

pub fn multinomial(
    s: &mut Session,
    x: Tensor,
    samples: usize,
    replacement: bool,
    from: &Generator,
) -> Result<Tensor> {
    let (x, n) = check_floats(s, x).and_then(|()| s.detach(x)).and_then(|x| fixed(s, x, -1))?;
    let needed = if replacement { 1 } else { samples };
    ensure!(
        needed <= n,
        Shape,
        "the rows of {} have too few values; ask for fewer samples, or for replacement",
        describe(s, x)?
    );
    let (finite, not_negative) = (s.isfinite(x)?, with(s, Binary::Ge, x, 0.0)?);
    let is_weight = s.logical_and(finite, not_negative)?;
    let possible = with(s, Binary::Gt, x, 0.0).and_then(|above| s.sum(above, &[-1], true))?;
    let enough = with(s, Binary::Ge, possible, to_i32("the number of samples", needed)?)?;
    let drawn = if replacement {
        search(s, x, [n, samples], from)
    } else {
        gumbel_top_k(s, x, samples, from)
    }?;
    let drawn = provided(s, drawn, is_weight, Requirement::Weights)?;
    provided(s, drawn, enough, Requirement::EnoughWeights)
}

pub fn randint(
    s: &mut Session,
    low: i32,
    high: i32,
    shape: &[usize],
    from: &Generator,
) -> Result<Tensor> {
    random(s, Op::RandInt([low, high]), shape, from)
}

pub fn randperm(s: &mut Session, count: usize, from: &Generator) -> Result<Tensor> {
    s.randint(i32::MIN, i32::MAX, &[count], from).and_then(|keys| s.argsort(keys, 0, false))
}

fn like(s: &mut Session, of: Distribution, x: Tensor, from: &Generator) -> Result<Tensor> {
    s.spread_zeros(x).and_then(|model| draw(s, Op::Random(of), model, from))
}

/// Sampling without replacement: the greatest log-weights, once Gumbel noise has been added to each.
fn gumbel_top_k(
    s: &mut Session,
    weights: Tensor,
    samples: usize,
    from: &Generator,
) -> Result<Tensor> {
    // Half a step keeps a draw of 0 from giving minus infinity, which would tie with a weight of 0.
    let chances =
        s.rand_like(weights, from).and_then(|x| with(s, Binary::Maximum, x, f32::EPSILON / 4.0))?;
    let noise = s.log(chances).and_then(|x| s.neg(x)).and_then(|x| s.log(x))?;
    let scores = s.log(weights).and_then(|logs| s.sub(logs, noise))?;
    s.apply(Op::TopK(samples), [scores])
}

/// A binary search for how many of the running sums lie at or below a random share of the total.
fn search(
    s: &mut Session,
    weights: Tensor,
    [n, samples]: [usize; 2],
    from: &Generator,
) -> Result<Tensor> {
    let scaled = s.max(weights, &[-1], true).and_then(|greatest| s.div(weights, greatest))?;
    let sums = s.cumsum(scaled, -1)?;
    let (total, model) = (s.slice(sums, -1, -1..)?, with_length(s, weights, -1, samples)?);
    let targets = s.rand_like(model, from).and_then(|shares| s.mul(shares, total))?;
    let mut found = s.scalar(0).and_then(|zero| s.everywhere(zero, model))?;
    let last = to_i32("a row's length", n)? - 1;
    for step in (0..=n.ilog2()).rev().map(|power| 1 << power) {
        let probe = with(s, Binary::Add, found, step - 1)
            .and_then(|x| with(s, Binary::Minimum, x, last))?;
        let is_below = s.take_along(sums, probe).and_then(|sum| s.less_equal(sum, targets))?;
        found = with(s, Binary::Add, probe, 1).and_then(|next| s.select(is_below, next, found))?;
    }
    Ok(found)
}

/// `x`, in a plan that fails unless all of `valid` is true.
fn provided(s: &mut Session, x: Tensor, valid: Tensor, of: Requirement) -> Result<Tensor> {
    let unmet = s.all(valid, &[], false).and_then(|all| with(s, Binary::Sub, all, 1))?;
    s.apply(Op::Check(of), [unmet]).and_then(|check| s.then(x, check))
}
