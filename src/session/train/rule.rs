//! The arithmetic of the optimizers. It is PyTorch's, and so are the defaults.

use crate::error::{Result, ensure};
use crate::graph::Op;
use crate::session::{Session, Tensor};
use crate::tensor::Element;

/// The settings of stochastic gradient descent.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Sgd {
    momentum: f64,
    weight_decay: f64,
    nesterov: bool,
}

impl Sgd {
    /// Sets the momentum, which is 0 by default.
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// Adds this multiple of each weight to its gradient. It is 0 by default.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    /// Asks for Nesterov's form of momentum.
    pub fn nesterov(self, nesterov: bool) -> Self {
        Self { nesterov, ..self }
    }
}

/// The settings of Adam with decoupled weight decay.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct AdamW {
    betas: [f64; 2],
    eps: f64,
    weight_decay: f64,
}

impl Default for AdamW {
    fn default() -> Self {
        Self { betas: [0.9, 0.999], eps: 1e-8, weight_decay: 0.01 }
    }
}

impl AdamW {
    /// Sets how much of the means of the gradient and of its square each step keeps; by default,
    /// 0.9 and 0.999.
    pub fn betas(self, first: f64, second: f64) -> Self {
        Self { betas: [first, second], ..self }
    }

    /// Sets what is added to the root of the mean square, which is 1e-8 by default.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// Shrinks each weight by this share, times the learning rate. It is 0.01 by default.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }
}

/// The settings of Adam, whose weight decay is added to the gradient.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Adam(AdamW);

impl Default for Adam {
    fn default() -> Self {
        Self(AdamW::default().weight_decay(0.0))
    }
}

impl Adam {
    /// As [`AdamW::betas`].
    pub fn betas(self, first: f64, second: f64) -> Self {
        Self(self.0.betas(first, second))
    }

    /// As [`AdamW::eps`].
    pub fn eps(self, eps: f64) -> Self {
        Self(self.0.eps(eps))
    }

    /// As [`Sgd::weight_decay`].
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self(self.0.weight_decay(weight_decay))
    }
}

/// The settings of RMSprop.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RmsProp {
    alpha: f64,
    eps: f64,
    weight_decay: f64,
    momentum: f64,
    centered: bool,
}

impl Default for RmsProp {
    fn default() -> Self {
        Self { alpha: 0.99, eps: 1e-8, weight_decay: 0.0, momentum: 0.0, centered: false }
    }
}

impl RmsProp {
    /// Sets how much of the mean of the gradient's square each step keeps, which is 0.99 by default.
    pub fn alpha(self, alpha: f64) -> Self {
        Self { alpha, ..self }
    }

    /// As [`AdamW::eps`].
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// As [`Sgd::weight_decay`].
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    /// As [`Sgd::momentum`].
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// Asks to divide by the gradient's standard deviation, in place of its root mean square.
    pub fn centered(self, centered: bool) -> Self {
        Self { centered, ..self }
    }
}

/// How an [`Optimizer`](crate::Optimizer) turns gradients into updates.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum OptimizerRule {
    /// Stochastic gradient descent.
    Sgd(Sgd),
    /// Adam with decoupled weight decay.
    AdamW(AdamW),
    /// Adam.
    Adam(Adam),
    /// RMSprop.
    RmsProp(RmsProp),
}

macro_rules! rule_from {
    ($($rule:ident)*) => {$(
        impl From<$rule> for OptimizerRule {
            fn from(settings: $rule) -> Self {
                Self::$rule(settings)
            }
        }
    )*};
}
rule_from!(Sgd AdamW Adam RmsProp);

/// The values of one step that are data.
#[derive(Clone, Copy)]
pub(super) struct StepValues {
    /// One for all the weights, or a column with each one's.
    pub lr: Tensor,
    /// What gradients are multiplied by.
    pub scale: Tensor,
    /// A column of each weight's own step, counted from 1, if the rule needs that.
    pub steps: Option<Tensor>,
}

impl OptimizerRule {
    /// `"sgd"`, `"adamw"`, `"adam"` or `"rmsprop"`.
    pub fn name(&self) -> &'static str {
        self.op().name()
    }

    pub(super) fn op(&self) -> Op {
        match *self {
            Self::Sgd(Sgd { momentum, nesterov, .. }) => {
                Op::Sgd { velocity: momentum > 0.0, nesterov }
            }
            Self::AdamW(_) => Op::AdamW,
            Self::Adam(_) => Op::Adam,
            Self::RmsProp(RmsProp { momentum, centered, .. }) => {
                Op::RmsProp { velocity: momentum > 0.0, centered }
            }
        }
    }

    /// What is kept for each weight, by PyTorch's names.
    pub(super) fn slots(&self) -> &'static [&'static str] {
        let most: &[_] = match self.op() {
            Op::Sgd { .. } => &["momentum_buffer"],
            Op::RmsProp { velocity: true, .. } => &["square_avg", "momentum_buffer", "grad_avg"],
            Op::RmsProp { .. } => &["square_avg", "grad_avg"],
            _ => &["exp_avg", "exp_avg_sq"],
        };
        &most[..self.op().targets() - 1]
    }

    pub(super) fn weight_decay(&self) -> f64 {
        match *self {
            Self::Sgd(own) => own.weight_decay,
            Self::AdamW(own) | Self::Adam(Adam(own)) => own.weight_decay,
            Self::RmsProp(own) => own.weight_decay,
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        check_amount("weight_decay", self.weight_decay())?;
        match *self {
            Self::Sgd(Sgd { momentum, nesterov, .. }) => {
                check_amount("momentum", momentum)?;
                ensure!(momentum > 0.0 || !nesterov, Argument, "nesterov needs a momentum above 0");
            }
            Self::AdamW(AdamW { betas, eps, .. }) | Self::Adam(Adam(AdamW { betas, eps, .. })) => {
                check_amount("eps", eps)?;
                ensure!(
                    betas.iter().all(|beta| (0.0..1.0).contains(beta)),
                    Argument,
                    "the betas are {betas:?}; give each at least 0 and below 1"
                );
            }
            Self::RmsProp(RmsProp { alpha, eps, momentum, .. }) => {
                check_amount("eps", eps).and(check_amount("momentum", momentum))?;
                ensure!(
                    (0.0..1.0).contains(&alpha),
                    Argument,
                    "alpha is {alpha}; give at least 0 and below 1"
                );
            }
        }
        Ok(())
    }

    /// Adam's, whose update depends on how many a weight has had.
    pub(super) fn betas(&self) -> Option<[f64; 2]> {
        match self {
            Self::AdamW(own) | Self::Adam(Adam(own)) => Some(own.betas),
            _ => None,
        }
    }

    /// Whether a gradient of zero changes anything.
    pub(super) fn acts_on_zero(&self) -> bool {
        !matches!(self, Self::Sgd(Sgd { momentum: 0.0, weight_decay: 0.0, .. }))
    }

    /// The settings of its [`op`](Self::op) that follow the rate, but for Adam's correction.
    fn fixed_settings(&self) -> Vec<f64> {
        match *self {
            Self::Sgd(own) => vec![own.momentum],
            Self::AdamW(AdamW { betas, eps, .. }) | Self::Adam(Adam(AdamW { betas, eps, .. })) => {
                vec![1.0 - betas[0], betas[1], 1.0 - betas[1], eps]
            }
            Self::RmsProp(own) => vec![own.alpha, 1.0 - own.alpha, own.momentum, own.eps],
        }
    }
}

/// A row for each weight, which is the last operand of its update. Each weight comes as its rule,
/// all of one kind, and its weight decay. The number of ops does not grow with the weights.
pub(super) fn settings(
    s: &mut Session,
    now: StepValues,
    weights: &[(OptimizerRule, f64)],
) -> Result<Tensor> {
    let (rows, rules) = (weights.len(), weights.iter().map(|own| own.0));
    let scale = s.broadcast_to(now.scale, &[rows, 1])?;
    let mut decay = matrix(s, rows, weights.iter().map(|own| own.1))?;
    let fixed = matrix(s, rows, rules.clone().flat_map(|rule| rule.fixed_settings()))?;
    let Some(steps) = now.steps else {
        let rate = s.broadcast_to(now.lr, &[rows, 1])?;
        return s.concat(&[scale, decay, rate, fixed], 1);
    };

    if let (OptimizerRule::AdamW(_), _) = weights[0] {
        // It takes the share of the weight that is kept.
        let one = constant(s, &[], &[1.0f32])?;
        decay = s.mul(now.lr, decay).and_then(|lost| s.sub(one, lost))?;
    }
    let factors = bias_correction(s, rules.filter_map(|rule| rule.betas()).collect(), steps)?;
    let rate = s.slice(factors, 1, ..1).and_then(|factor| s.mul(now.lr, factor))?;
    let correction = s.slice(factors, 1, 1..).and_then(|factor| s.sqrt(factor))?;
    let (shares, eps) = (s.slice(fixed, 1, ..3)?, s.slice(fixed, 1, 3..)?);
    s.concat(&[scale, decay, rate, shares, correction, eps], 1)
}

/// `1 / (1 - beta^step)`, as `(1 + coth(-step log(beta) / 2)) / 2`, in which nothing cancels. The
/// result has a row for each weight, and a column for each of its betas.
fn bias_correction(s: &mut Session, betas: Vec<[f64; 2]>, steps: Tensor) -> Result<Tensor> {
    // A beta of 0 would give infinity, and tanh is 1 long before this.
    let rates = betas.as_flattened().iter().map(|beta| (-beta.ln() / 2.0).min(100.0));
    let rates = matrix(s, betas.len(), rates)?;
    let tanh = s.mul(steps, rates).and_then(|angles| s.tanh(angles))?;
    let half = constant(s, &[], &[0.5f32])?;
    s.div(half, tanh).and_then(|rest| s.add(half, rest))
}

fn matrix(s: &mut Session, rows: usize, values: impl Iterator<Item = f64>) -> Result<Tensor> {
    let values: Vec<_> = values.map(|value| value as f32).collect();
    constant(s, &[rows, values.len() / rows], &values)
}

/// Fixed values, as an input to which no caller has a handle. Unlike a scalar, it costs no step.
pub(super) fn constant<T: Element>(
    s: &mut Session,
    shape: &[usize],
    values: &[T],
) -> Result<Tensor> {
    let input = s.input(T::DTYPE, shape)?;
    s.upload(input, values).map(|()| input)
}

pub(super) fn check_amount(name: &str, value: f64) -> Result<()> {
    ensure!(
        value >= 0.0 && (value as f32).is_finite(),
        Argument,
        "{name} is {value}; give a finite number, 0 or more"
    );
    Ok(())
}
