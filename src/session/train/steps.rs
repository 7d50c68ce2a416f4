//! The nodes of an optimizer's steps.

use std::collections::BTreeSet;

use super::optimizer::{Optimizer, Parameter};
use super::rule::{self, StepValues, constant};
use crate::error::{Result, ensure};
use crate::graph::Op;
use crate::process::Reservation;
use crate::session::ops::clip::clip_factor;
use crate::session::{GradOptions, Session, Tensor};
use crate::tensor::DType;

impl Optimizer {
    /// One step down the gradient of `loss`, which is computed first. A weight that the loss does
    /// not depend on is left alone.
    pub fn minimize(&self, s: &mut Session, loss: Tensor, weights: &[Tensor]) -> Result<Tensor> {
        self.build(s, weights, |s| {
            let gradients = self.differentiate(s, loss, weights)?;
            Ok([vec![loss], self.update(s, weights, &gradients, None)?].concat())
        })
    }

    /// One step with the given `gradients`, one for each weight.
    pub fn apply(
        &self,
        s: &mut Session,
        weights: &[Tensor],
        gradients: &[Tensor],
    ) -> Result<Tensor> {
        let (wanted, given) = (weights.len(), gradients.len());
        ensure!(given == wanted, Argument, "{given} gradients for {wanted} weights; give one each");
        self.build(s, weights, |s| {
            let gradients: Vec<_> = gradients.iter().copied().map(Some).collect();
            self.update(s, weights, &gradients, None)
        })
    }

    /// Adds the gradient of `loss` to the [`gradients`](Self::gradients), and notes which weights
    /// it has [`reached`](Self::reached). It changes no weight.
    pub fn accumulate(&self, s: &mut Session, loss: Tensor, weights: &[Tensor]) -> Result<Tensor> {
        self.build(s, weights, |s| {
            let gradients = self.differentiate(s, loss, weights)?;
            let used: Vec<_> = gradients.iter().map(|own| f32::from(own.is_some())).collect();
            let (reached, used) =
                (s.bind(self.reached()?, true)?, constant(s, &[used.len()], &used)?);
            // Descent at a rate of -1 is an addition in place that no interrupt can leave half done.
            let add = Op::Sgd { velocity: false, nesterov: false };
            let settings = constant(s, &[4], &[1.0f32, 0.0, -1.0, 0.0])?;
            let mut nodes = vec![loss];
            nodes.extend(gradients.iter().flatten());
            for (sum, gradient) in self.sums(s)?.into_iter().zip(gradients) {
                nodes.extend(gradient.map(|new| s.apply(add, [sum, new, settings])).transpose()?);
            }
            nodes.push(s.apply(add, [reached, used, settings])?);
            Ok(nodes)
        })
    }

    /// One step with the accumulated [`gradients`](Self::gradients), which it sets to zero. A weight
    /// is left alone if no [`accumulate`](Self::accumulate) has reached it since the last step, and
    /// its part of the gradients is all zero.
    pub fn step(&self, s: &mut Session, weights: &[Tensor]) -> Result<Tensor> {
        self.build(s, weights, |s| {
            let (all, reached) = (s.bind(self.gradients()?, true)?, s.bind(self.reached()?, true)?);
            let (sums, zero) = (self.sums(s)?, constant(s, &[], &[0.0f32])?);
            // Clipping can turn a gradient of zero into NaN.
            let matters =
                self.rules.iter().any(|rule| rule.acts_on_zero()) || self.max_norm.is_some();
            let active = matters.then(|| self.active(s, &sums, reached)).transpose()?;
            let sums: Vec<_> = sums.into_iter().map(Some).collect();
            let mut nodes = self.update(s, weights, &sums, active)?;
            nodes.extend([s.copy_into(all, zero)?, s.copy_into(reached, zero)?]);
            Ok(nodes)
        })
    }

    /// One node that runs those which `nodes` gives, in order.
    fn build(
        &self,
        s: &mut Session,
        weights: &[Tensor],
        nodes: impl FnOnce(&mut Session) -> Result<Vec<Tensor>>,
    ) -> Result<Tensor> {
        let _memory = Reservation::for_items(weights.len(), "for the optimizer's step")?;
        let built = self.check(s, weights).and_then(|()| {
            s.atomically(|s| {
                let (nodes, steps) = (nodes(s)?, s.bind(&self.steps, true)?);
                let root =
                    nodes.into_iter().try_fold(steps, |so_far, next| s.then(so_far, next))?;
                self.order.adopt(s, weights).map(|()| root)
            })
        });
        built.map_err(|error| error.within("optimizer"))
    }

    /// Checks `weights` and remembers their order, as building a step does.
    pub(crate) fn adopt(&self, s: &mut Session, weights: &[Tensor]) -> Result<()> {
        self.check(s, weights).and_then(|()| self.order.adopt(s, weights))
    }

    fn check(&self, s: &mut Session, weights: &[Tensor]) -> Result<()> {
        let (wanted, given) = (self.parameters.len(), weights.len());
        ensure!(given == wanted, Argument, "it trains {wanted} weights, not {given}");
        let idle = self.parameters.iter().all(|parameter| parameter.frozen);
        ensure!(
            !idle,
            Argument,
            "every weight is frozen, so there is nothing to train; unfreeze one"
        );
        let mut seen = BTreeSet::new();
        for (&weight, Parameter { shape, .. }) in weights.iter().zip(&self.parameters) {
            let (ty, id) = (s.type_of(weight)?, s.node(weight)?);
            let label = s.graph[id].label();
            ensure!(
                s.graph[id].is_writable() && seen.insert(id),
                Argument,
                "{label} is not a weight, or is given twice; give each weight once"
            );
            ensure!(ty.dtype == DType::F32, DType, "{label} is {ty}; train float32 weights");
            ensure!(ty.shape == *shape, Shape, "{label} is {ty}, where one of {shape} was due");
        }
        Ok(())
    }

    /// The gradient of each weight that is not frozen, and that `loss` depends on.
    fn differentiate(
        &self,
        s: &mut Session,
        loss: Tensor,
        weights: &[Tensor],
    ) -> Result<Vec<Option<Tensor>>> {
        let trained = weights.iter().zip(&self.parameters).filter(|(_, own)| !own.frozen);
        let wanted: Vec<_> = trained.map(|(&weight, _)| weight).collect();
        let mut found = s.differentiate(loss, &wanted, GradOptions::default(), true)?.into_iter();
        Ok(self
            .parameters
            .iter()
            .map(|own| if own.frozen { None } else { found.next()? })
            .collect())
    }

    /// Each weight's part of the gradients.
    fn sums(&self, s: &mut Session) -> Result<Vec<Tensor>> {
        let (all, mut end) = (s.bind(self.gradients()?, true)?, 0);
        let sums = self.parameters.iter().map(|Parameter { shape, .. }| {
            let start = end;
            end += shape.elements() as isize;
            let lengths: Vec<_> = shape.iter().map(|&length| length as isize).collect();
            s.slice(all, 0, start..end).and_then(|own| s.reshape(own, &lengths))
        });
        sums.collect()
    }

    /// A column that is not zero for each weight that was `reached`, or whose sum is not all zero.
    fn active(&self, s: &mut Session, sums: &[Tensor], reached: Tensor) -> Result<Tensor> {
        let (zero, mut evidence) = (constant(s, &[1], &[0.0f32])?, vec![reached]);
        // Values whose greatest is 0 cannot cancel in their sum. Squares would underflow, and
        // magnitudes would take a copy.
        for reduce in [Session::max, Session::sum] {
            for (&sum, Parameter { frozen, shape, .. }) in sums.iter().zip(&self.parameters) {
                evidence.push(match *frozen || shape.elements() == 0 {
                    true => zero,
                    false => reduce(s, sum, &[], false).and_then(|one| s.reshape(one, &[1]))?,
                });
            }
        }
        let evidence = s.concat(&evidence, 0).and_then(|all| s.reshape(all, &[3, -1, 1]))?;
        s.abs(evidence).and_then(|sizes| s.max(sizes, &[0], false))
    }

    /// The learning rate of all the weights, or a column with each one's.
    fn rates(&self, s: &mut Session) -> Result<Tensor> {
        let rates = s.bind(&self.lr, true)?;
        if self.rules.len() == 1 {
            return Ok(rates);
        }
        let groups: Vec<_> = self.parameters.iter().map(|own| own.group as i32).collect();
        let groups = constant(s, &[groups.len()], &groups)?;
        s.reshape(rates, &[-1, 1]).and_then(|column| s.get_rows(column, groups))
    }

    /// All that an update reads, and then its writes. With a column that says which weights are
    /// `active`, it leaves the others alone.
    fn update(
        &self,
        s: &mut Session,
        weights: &[Tensor],
        gradients: &[Option<Tensor>],
        active: Option<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let own = gradients.iter().zip(&self.parameters);
        let gradients: Vec<_> = own.map(|(given, own)| given.filter(|_| !own.frozen)).collect();
        let mut nodes: Vec<_> = gradients.iter().copied().flatten().collect();
        let scale = match self.max_norm {
            Some(max_norm) => {
                s.global_norm(&nodes).and_then(|norm| clip_factor(s, norm, max_norm))?
            }
            None => constant(s, &[], &[1.0f32])?,
        };

        // Each counter, with the value that it is to have.
        let (steps, one) = (s.bind(&self.steps, true)?, constant(s, &[], &[1])?);
        let mut counters = vec![(steps, s.add(steps, one)?)];
        let mut now = StepValues { lr: self.rates(s)?, scale, steps: None };
        if let Some(counts) = &self.weight_steps {
            let counts = s.bind(counts, true).and_then(|all| s.reshape(all, &[-1, 1]))?;
            let mut next = *now.steps.insert(s.add(counts, one)?);
            if gradients.contains(&None) {
                let moved: Vec<_> = gradients.iter().map(|own| i32::from(own.is_some())).collect();
                next = constant(s, &[moved.len(), 1], &moved).and_then(|by| s.add(counts, by))?;
            }
            counters.push((counts, active.map_or(Ok(next), |it| s.select(it, next, counts))?));
        }

        let rules = self.parameters.iter().map(|&Parameter { group, decays, .. }| {
            (self.rules[group], if decays { self.rules[group].weight_decay() } else { 0.0 })
        });
        let mut settings = rule::settings(s, now, &rules.collect::<Vec<_>>())?;
        let idle = self.rule().op().idle_settings();
        if let Some(active) = active {
            let idle = constant(s, &[idle.len()], idle)?;
            settings = s.select(active, settings, idle)?;
        }
        let (settings, width) = (s.reshape(settings, &[-1])?, idle.len() as isize);
        nodes.extend(counters.iter().map(|counter| counter.1).chain([settings]));

        // Nothing is computed from here on, since an interrupt could then come between two writes.
        let each = weights.iter().zip(&self.parameters).zip(gradients);
        for (row, ((&weight, parameter), gradient)) in (0..).zip(each) {
            let Some(gradient) = gradient else { continue };
            let slots = parameter.slots.iter().map(|slot| s.bind(slot, true));
            let targets = [Ok(weight)].into_iter().chain(slots).collect::<Result<Vec<_>>>()?;
            let own = s.slice(settings, 0, row * width..(row + 1) * width)?;
            let op = self.rules[parameter.group].op();
            nodes.push(s.apply(op, targets.into_iter().chain([gradient, own]))?);
        }
        for (counter, next) in counters {
            nodes.push(s.copy_into(counter, next)?);
        }
        Ok(nodes)
    }
}
