//! An optimizer's state.

use std::sync::Arc;

use once_cell::race::OnceBox;

use super::clip::check_max_norm;
use super::order::WeightOrder;
use super::rule::{OptimizerRule, check_amount};
use crate::backend::array::Array;
use crate::error::{Result, ensure, error};
use crate::process::Reservation;
use crate::tensor::{DType, Shape};

/// What it takes to update some float32 weights in place. Clones are the same optimizer.
///
/// Each method that builds a step returns one node, whose value is the count of [`steps`](Self::steps).
/// Make that a root. A run computes every gradient before it changes a weight, and then changes
/// them all, even if it is interrupted. The `weights` are always given in the order of their shapes,
/// and may belong to any session. As in PyTorch, each weight counts its own updates.
///
/// ```
/// use tannin::{DType, LossReduction, Optimizer, Session, Sgd};
///
/// let mut s = Session::new()?;
/// let (w, target) = (s.weight(DType::F32, &[2])?, s.input(DType::F32, &[2])?);
/// let loss = s.mse_loss(w, target, LossReduction::Mean)?;
/// let optimizer = Optimizer::new(Sgd::default(), 0.5, &[s.shape(w)?])?;
/// let step = optimizer.minimize(&mut s, loss, &[w])?;
/// s.realize(step)?;
///
/// s.upload(target, &[4.0f32, 8.0])?;
/// s.compute()?;
/// s.compute()?;
/// assert_eq!(s.value(w)?.to_vec::<f32>()?, [3.0, 6.0]);
/// # Ok::<(), tannin::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Optimizer {
    pub(super) rule: OptimizerRule,
    pub(super) max_norm: Option<f32>,
    pub(super) parameters: Vec<Parameter>,
    pub(super) lr: Array,
    pub(super) steps: Array,
    /// How many updates each weight has had, if the rule needs to know.
    pub(super) weight_steps: Option<Array>,
    pub(super) order: WeightOrder,
    /// The `reached` and the `gradients`, made when first asked for.
    accumulated: Arc<OnceBox<[Array; 2]>>,
}

#[derive(Debug, Clone)]
pub(super) struct Parameter {
    pub shape: Shape,
    pub decays: bool,
    pub frozen: bool,
    pub slots: Vec<Array>,
}

impl Optimizer {
    /// For weights of these `shapes`, with the learning rate `lr`.
    pub fn new(rule: impl Into<OptimizerRule>, lr: f64, shapes: &[Shape]) -> Result<Self> {
        let rule = rule.into();
        rule.check()?;
        ensure!(!shapes.is_empty(), Argument, "there is nothing to train; give a weight");
        let _memory = Reservation::for_items(shapes.len(), "for the optimizer")?;
        let parameters = shapes.iter().map(|&shape| {
            let slots = rule.slots().iter().map(|_| Array::zeros(DType::F32, &shape));
            let slots = slots.collect::<Result<_>>()?;
            Ok(Parameter { shape, decays: true, frozen: false, slots })
        });
        let counts = rule.counts_steps().then(|| Array::zeros(DType::I32, &[shapes.len()]));
        let optimizer = Self {
            rule,
            max_norm: None,
            parameters: parameters.collect::<Result<_>>()?,
            lr: Array::zeros(DType::F32, &[])?,
            steps: Array::zeros(DType::I32, &[])?,
            weight_steps: counts.transpose()?,
            order: WeightOrder::default(),
            accumulated: Arc::default(),
        };
        optimizer.set_lr(lr).map(|()| optimizer)
    }

    /// With gradients [clipped](crate::Session::clip_grad_norm) to this norm, in the steps built from now.
    pub fn with_max_norm(mut self, max_norm: f32) -> Result<Self> {
        self.set_max_norm(max_norm).map(|()| self)
    }

    pub(crate) fn set_max_norm(&mut self, max_norm: f32) -> Result<()> {
        check_max_norm(max_norm).map(|()| self.max_norm = Some(max_norm))
    }

    /// With no weight decay for the weight at `position`, in the steps built from now.
    pub fn without_decay(mut self, position: usize) -> Result<Self> {
        self.skip_decay(position).map(|()| self)
    }

    pub(crate) fn skip_decay(&mut self, position: usize) -> Result<()> {
        self.parameter(position).map(|parameter| parameter.decays = false)
    }

    /// With no gradient and no update for the weight at `position`, in the steps built from now.
    pub fn with_frozen(mut self, position: usize) -> Result<Self> {
        self.parameter(position)?.frozen = true;
        Ok(self)
    }

    fn parameter(&mut self, position: usize) -> Result<&mut Parameter> {
        let count = self.parameters.len();
        let missing = || error!(Argument, "there is no weight {position} among {count}");
        self.parameters.get_mut(position).ok_or_else(missing)
    }

    /// Its rule.
    pub fn rule(&self) -> OptimizerRule {
        self.rule
    }

    /// The learning rate, which is kept as a float32.
    pub fn lr(&self) -> Result<f32> {
        Ok(self.lr.to_vec()?[0])
    }

    /// Sets the learning rate for every plan, from its next run on.
    pub fn set_lr(&self, lr: f64) -> Result<()> {
        check_amount("lr", lr).and_then(|()| self.lr.set_bytes(0, &(lr as f32).to_ne_bytes()))
    }

    /// How many updates it has made.
    pub fn steps(&self) -> Result<u64> {
        Ok(self.steps.to_vec::<i32>()?[0].max(0) as u64)
    }

    /// All that it keeps, itself and not a copy: `step`, `lr`, and for the weight at position `i`,
    /// `i.momentum_buffer`, or `i.exp_avg` and `i.exp_avg_sq`. Then come AdamW's `weight_steps`,
    /// and once they exist, [`reached`](Self::reached) and [`gradients`](Self::gradients).
    pub fn state(&self) -> Vec<(String, Array)> {
        let own = [("step", &self.steps), ("lr", &self.lr)];
        let slots = self.parameters.iter().enumerate().flat_map(|(position, parameter)| {
            let named = self.rule.slots().iter().zip(&parameter.slots);
            named.map(move |(name, array)| (format!("{position}.{name}"), array.clone()))
        });
        let owned = |(name, array): (&str, &Array)| (name.to_owned(), array.clone());
        let counts = self.weight_steps.iter().map(|array| ("weight_steps", array));
        let sums =
            ["reached", "gradients"].into_iter().zip(self.accumulated.get().into_iter().flatten());
        own.map(owned).into_iter().chain(slots).chain(counts.chain(sums).map(owned)).collect()
    }

    /// The gradients that have been [accumulated](Self::accumulate), as one float32 vector with no
    /// gaps. Between that plan and the [`step`](Self::step) it can be written, as by an all-reduce.
    pub fn gradients(&self) -> Result<&Array> {
        self.accumulated().map(|[_, gradients]| gradients)
    }

    /// For each weight, how many [accumulates](Self::accumulate) have reached it since the last
    /// [`step`](Self::step), as a float32 vector. Ranks whose losses use different weights
    /// all-reduce this as they do the [`gradients`](Self::gradients).
    pub fn reached(&self) -> Result<&Array> {
        self.accumulated().map(|[reached, _]| reached)
    }

    fn accumulated(&self) -> Result<&[Array; 2]> {
        self.accumulated.get_or_try_init(|| {
            let lengths = self.parameters.iter().map(|parameter| parameter.shape.elements());
            let lengths = [self.parameters.len(), lengths.fold(0, usize::saturating_add)];
            let [reached, gradients] = lengths.map(|length| Array::zeros(DType::F32, &[length]));
            Ok(Box::new([reached?, gradients?]))
        })
    }
}
