//! The arithmetic of the optimizers. It is PyTorch's, and so are the defaults.

use crate::error::{Result, ensure, error};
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

/// How an [`Optimizer`](crate::Optimizer) turns gradients into updates.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum OptimizerRule {
    /// Stochastic gradient descent.
    Sgd(Sgd),
    /// Adam with decoupled weight decay.
    AdamW(AdamW),
}

impl From<Sgd> for OptimizerRule {
    fn from(settings: Sgd) -> Self {
        Self::Sgd(settings)
    }
}

impl From<AdamW> for OptimizerRule {
    fn from(settings: AdamW) -> Self {
        Self::AdamW(settings)
    }
}

/// The values of one step that are data.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub lr: Tensor,
    /// What gradients are multiplied by.
    pub scale: Tensor,
    /// A column of each weight's own step, counted from 1, if the rule needs that.
    pub steps: Option<Tensor>,
}

impl OptimizerRule {
    /// `"sgd"` or `"adamw"`.
    pub fn name(&self) -> &'static str {
        self.op().name()
    }

    pub(super) fn op(&self) -> Op {
        match *self {
            Self::Sgd(Sgd { momentum, nesterov, .. }) => {
                Op::Sgd { velocity: momentum > 0.0, nesterov }
            }
            Self::AdamW(_) => Op::AdamW,
        }
    }

    /// What is kept for each weight, by PyTorch's names.
    pub(super) fn slots(&self) -> &'static [&'static str] {
        match self {
            Self::Sgd(_) => &["momentum_buffer"][..self.op().targets() - 1],
            Self::AdamW(_) => &["exp_avg", "exp_avg_sq"],
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        match *self {
            Self::Sgd(Sgd { momentum, weight_decay, nesterov }) => {
                check_amount("momentum", momentum)
                    .and(check_amount("weight_decay", weight_decay))?;
                ensure!(momentum > 0.0 || !nesterov, Argument, "nesterov needs a momentum above 0");
            }
            Self::AdamW(AdamW { betas, eps, weight_decay }) => {
                check_amount("eps", eps).and(check_amount("weight_decay", weight_decay))?;
                ensure!(
                    betas.iter().all(|beta| (0.0..1.0).contains(beta)),
                    Argument,
                    "the betas are {betas:?}; give each at least 0 and below 1"
                );
            }
        }
        Ok(())
    }

    /// Whether a weight's update depends on how many it has had.
    pub(super) fn counts_steps(&self) -> bool {
        matches!(self, Self::AdamW(_))
    }

    /// Whether a gradient of zero changes anything.
    pub(super) fn acts_on_zero(&self) -> bool {
        !matches!(self, Self::Sgd(Sgd { momentum: 0.0, weight_decay: 0.0, .. }))
    }

    /// The settings with which its [`op`](Self::op) leaves a weight and its state alone.
    pub(super) fn idle_settings(&self) -> &'static [f32] {
        match self {
            Self::Sgd(_) => &Op::IDLE_SGD,
            Self::AdamW(_) => &Op::IDLE_ADAMW,
        }
    }

    /// A row for each weight, which is the last operand of its [`op`](Self::op). The number of ops
    /// does not grow with the number of weights.
    pub(super) fn settings(&self, s: &mut Session, now: Moment, decays: &[bool]) -> Result<Tensor> {
        let rows = decays.len();
        let columns = |s: &mut Session, row: &[f64]| {
            let values: Vec<_> = row.iter().map(|&value| value as f32).collect();
            constant(s, &[row.len()], &values)
                .and_then(|all| s.broadcast_to(all, &[rows, row.len()]))
        };
        let decay = |s: &mut Session, amount: f64| {
            let values = decays.iter().map(|&decays| if decays { amount as f32 } else { 0.0 });
            constant(s, &[rows, 1], &values.collect::<Vec<_>>())
        };
        let scale = s.broadcast_to(now.scale, &[rows, 1])?;
        let parts = match (*self, now.steps) {
            (Self::Sgd(Sgd { momentum, weight_decay, .. }), _) => {
                let rate = s.broadcast_to(now.lr, &[rows, 1])?;
                vec![scale, decay(s, weight_decay)?, rate, columns(s, &[momentum])?]
            }
            (Self::AdamW(AdamW { betas: [first, second], eps, weight_decay }), Some(steps)) => {
                let (one, decay) = (constant(s, &[], &[1.0f32])?, decay(s, weight_decay)?);
                let kept = s.mul(now.lr, decay).and_then(|lost| s.sub(one, lost))?;
                let factors = debiasing(s, [first, second], steps)?;
                let rate = s.slice(factors, 1, ..1).and_then(|factor| s.mul(now.lr, factor))?;
                let correction = s.slice(factors, 1, 1..).and_then(|factor| s.sqrt(factor))?;
                let shares = columns(s, &[1.0 - first, second, 1.0 - second])?;
                vec![scale, kept, rate, shares, correction, columns(s, &[eps])?]
            }
            (Self::AdamW(_), None) => return Err(error!(Internal, "AdamW has no step counts")),
        };
        s.concat(&parts, 1)
    }
}

/// `1 / (1 - beta^step)`, as `(1 + coth(-step log(beta) / 2)) / 2`, in which nothing cancels. The
/// result has a column for each beta.
fn debiasing(s: &mut Session, betas: [f64; 2], steps: Tensor) -> Result<Tensor> {
    // A beta of 0 would give infinity, and tanh is 1 long before this.
    let rates = constant(s, &[2], &betas.map(|beta| (-beta.ln() / 2.0).min(100.0) as f32))?;
    let tanh = s.mul(steps, rates).and_then(|angles| s.tanh(angles))?;
    let half = constant(s, &[], &[0.5f32])?;
    s.div(half, tanh).and_then(|rest| s.add(half, rest))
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
