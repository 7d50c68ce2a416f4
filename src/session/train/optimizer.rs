//! An optimizer's state.

use std::sync::Arc;

use once_cell::race::OnceBox;

use super::order::WeightOrder;
use super::rule::{OptimizerRule, check_amount};
use crate::backend::memory::Array;
use crate::error::{Result, ensure, error};
use crate::process::Reservation;
use crate::session::ops::clip::check_max_norm;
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
    /// One for each group.
    pub(super) rules: Vec<OptimizerRule>,
    pub(super) max_norm: Option<f32>,
    pub(super) parameters: Vec<Parameter>,
    /// A vector with each group's, or for one group, a scalar.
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
    pub group: usize,
    pub decays: bool,
    pub frozen: bool,
    pub slots: Vec<Array>,
}

/// Some of an [`Optimizer`]'s weights, with settings and a learning rate of their own.
#[derive(Debug, Clone, Copy)]
pub struct ParameterGroup<'a> {
    rule: OptimizerRule,
    lr: f64,
    shapes: &'a [Shape],
}

impl<'a> ParameterGroup<'a> {
    /// For weights of these `shapes`, with the learning rate `lr`.
    pub fn new(rule: impl Into<OptimizerRule>, lr: f64, shapes: &'a [Shape]) -> Self {
        Self { rule: rule.into(), lr, shapes }
    }
}

impl Optimizer {
    /// For weights of these `shapes`, with the learning rate `lr`.
    pub fn new(rule: impl Into<OptimizerRule>, lr: f64, shapes: &[Shape]) -> Result<Self> {
        Self::from_groups(&[ParameterGroup::new(rule, lr, shapes)])
    }

    /// For the weights of all the `groups`, in that order. Their rules must be of one kind.
    pub fn from_groups(groups: &[ParameterGroup]) -> Result<Self> {
        for ParameterGroup { rule, lr, .. } in groups {
            rule.check().and(check_amount("lr", *lr))?;
            let (own, first) = (rule.name(), groups[0].rule.name());
            ensure!(
                own == first,
                Argument,
                "a group has {own}, and another {first}; give one kind"
            );
        }
        let count = groups.iter().map(|group| group.shapes.len()).sum();
        ensure!(count > 0, Argument, "there is nothing to train; give a weight");
        let _memory = Reservation::for_items(count + groups.len(), "for the optimizer")?;
        let parameters = groups.iter().enumerate().flat_map(|(group, own)| {
            own.shapes.iter().map(move |&shape| {
                let slots = own.rule.slots().iter().map(|_| Array::zeros(DType::F32, &shape));
                let slots = slots.collect::<Result<_>>()?;
                Ok(Parameter { shape, group, decays: true, frozen: false, slots })
            })
        });
        let counts = groups[0].rule.betas().map(|_| Array::zeros(DType::I32, &[count]));
        let lr_shape: &[_] = if groups.len() == 1 { &[] } else { &[groups.len()] };
        Ok(Self {
            rules: groups.iter().map(|group| group.rule).collect(),
            max_norm: None,
            parameters: parameters.collect::<Result<_>>()?,
            lr: Array::from_fn(lr_shape, |group| groups[group].lr as f32)?,
            steps: Array::zeros(DType::I32, &[])?,
            weight_steps: counts.transpose()?,
            order: WeightOrder::default(),
            accumulated: Arc::default(),
        })
    }

    /// A new optimizer that has the groups of all of `parts`, with their settings.
    pub(crate) fn joined(parts: &[&Self]) -> Result<Self> {
        let parameters = || parts.iter().flat_map(|part| &part.parameters);
        let _memory = Reservation::for_items(parameters().count(), "for the optimizer")?;
        let shapes = Vec::from_iter(parameters().map(|parameter| parameter.shape));
        let (mut groups, mut rest) = (Vec::new(), &shapes[..]);
        for part in parts {
            ensure!(
                part.steps()? == 0 && part.max_norm.is_none(),
                State,
                "a group has made steps or has a max_norm, which would be lost; join the groups first"
            );
            for (group, size) in part.group_sizes().into_iter().enumerate() {
                let own = rest.split_off(..size).expect("there is a shape for each weight");
                groups.push(ParameterGroup::new(
                    part.rules[group],
                    part.group_lr(group)?.into(),
                    own,
                ));
            }
        }
        let mut joined = Self::from_groups(&groups)?;
        for (new, old) in joined.parameters.iter_mut().zip(parameters()) {
            (new.decays, new.frozen) = (old.decays, old.frozen);
        }
        Ok(joined)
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

    /// Its rule. With several groups, it is that of the first.
    pub fn rule(&self) -> OptimizerRule {
        self.rules[0]
    }

    /// How many weights each group has.
    pub(super) fn group_sizes(&self) -> Vec<usize> {
        let mut sizes = vec![0; self.rules.len()];
        self.parameters.iter().for_each(|parameter| sizes[parameter.group] += 1);
        sizes
    }

    /// The learning rate, which is kept as a float32. With several groups, it is that of the first.
    pub fn lr(&self) -> Result<f32> {
        self.group_lr(0)
    }

    /// Sets the learning rate of all the groups, for every plan, from its next run on. It is
    /// refused while their rates differ, since that difference would be lost.
    pub fn set_lr(&self, lr: f64) -> Result<()> {
        for group in 1..self.rules.len() {
            ensure!(
                self.group_lr(group)? == self.group_lr(0)?,
                State,
                "the parameter groups have different rates, {:?}; set each group's own",
                self.group_lrs()?
            );
        }
        self.write_lrs(std::iter::repeat_n(lr, self.rules.len()))
    }

    fn group_lr(&self, group: usize) -> Result<f32> {
        let mut bytes = [0; size_of::<f32>()];
        self.lr.get_bytes(group * bytes.len(), &mut bytes).map(|()| f32::from_ne_bytes(bytes))
    }

    /// The learning rate of each group.
    pub fn group_lrs(&self) -> Result<Vec<f32>> {
        self.lr.to_vec()
    }

    /// Sets the learning rate of each group, as [`set_lr`](Self::set_lr) does that of all.
    pub fn set_group_lrs(&self, rates: &[f64]) -> Result<()> {
        let (wanted, given) = (self.rules.len(), rates.len());
        ensure!(given == wanted, Argument, "{given} rates for {wanted} groups; give one each");
        self.write_lrs(rates.iter().copied())
    }

    /// All at one moment, and without allocating, since a schedule does it at every step.
    fn write_lrs(&self, mut rates: impl Iterator<Item = f64> + Clone) -> Result<()> {
        rates.clone().try_for_each(|lr| check_amount("lr", lr))?;
        self.lr.buffer.write(self.lr.range(), |memory| {
            let mut offsets = (0..).step_by(size_of::<f32>()).zip(&mut rates);
            offsets.try_for_each(|(offset, lr)| memory.set(offset, &(lr as f32).to_ne_bytes()))
        })
    }

    /// How many updates it has made.
    pub fn steps(&self) -> Result<u64> {
        Ok(self.steps.to_vec::<i32>()?[0].max(0) as u64)
    }

    /// All that it keeps, itself and not a copy: `step`, `lr`, and for the weight at position `i`,
    /// such as `i.momentum_buffer` or `i.exp_avg`, by PyTorch's names. Then come Adam's `weight_steps`,
    /// and once they exist, [`reached`](Self::reached) and [`gradients`](Self::gradients).
    pub fn state(&self) -> Vec<(String, Array)> {
        let own = [("step", &self.steps), ("lr", &self.lr)];
        let slots = self.parameters.iter().enumerate().flat_map(|(position, parameter)| {
            let named = self.rules[parameter.group].slots().iter().zip(&parameter.slots);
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
