//! Products of vectors, and with routed experts.

use super::{describe, measure, resized, with_length};
use crate::error::{Result, ensure};
use crate::graph::{Axes, Fit, Op};
use crate::session::{Session, Tensor};

pub fn dot(s: &mut Session, a: Tensor, b: Tensor) -> Result<Tensor> {
    check_vectors(s, [a, b])?;
    let products = s.shaped_like(b, a).and_then(|b| s.mul(a, b))?;
    s.sum(products, &[], false)
}

pub fn outer(s: &mut Session, a: Tensor, b: Tensor) -> Result<Tensor> {
    check_vectors(s, [a, b])?;
    s.unsqueeze(a, 1).and_then(|column| s.mul(column, b))
}

pub fn routed_linear(
    s: &mut Session,
    x: Tensor,
    weight: Tensor,
    experts: Tensor,
    bias: Option<Tensor>,
) -> Result<Tensor> {
    let (own, routes, (_, k)) = (s.shape(x)?, s.shape(experts)?, measure(s, x, -1)?);
    let rows = &own[..own.len() - 1];
    let is_shared = routes.split_last().is_some_and(|(_, leading)| rows == leading);
    ensure!(
        is_shared || *rows == *routes,
        Shape,
        "{} does not fit the experts {}; for [.., chosen], give it as [.., k] or [.., chosen, k]",
        describe(s, x)?,
        describe(s, experts)?
    );
    let mut rows = x;
    if is_shared {
        let model = s.unsqueeze(experts, -1).and_then(|each| with_length(s, each, -1, k))?;
        let spread = Fit::Spread { axes: Axes::new(&[-2])?, keep: true };
        rows = s.unsqueeze(x, -2).and_then(|row| s.fit(spread, row, model))?;
    }
    let y = s.apply(Op::RoutedLinear, [weight, experts, rows])?;
    let Some(bias) = bias else { return Ok(y) };
    let model = s.scalar(0.0).and_then(|zero| resized(s, zero, weight, -1, (0, 1)))?;
    let bias = s.squeeze(model, &[-1]).and_then(|model| s.shaped_like(bias, model))?;
    s.get_rows(bias, experts).and_then(|added| s.add(y, added))
}

fn check_vectors(s: &mut Session, operands: [Tensor; 2]) -> Result<()> {
    operands.into_iter().try_for_each(|x| {
        let (shape, label) = (s.shape(x)?, s.graph[s.node(x)?].label());
        ensure!(shape.len() == 1, Shape, "{label} {shape} is no vector; flatten it, or use matmul");
        Ok(())
    })
}
