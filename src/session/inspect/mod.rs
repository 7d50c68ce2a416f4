//! Seeing inside a plan. Each call takes a [`PlanId`], or `None` for the default plan, and builds a
//! plan of its own for the purpose, so the cache and its counters stay as they are.

mod compare;
mod dot;
mod dry_run;
mod non_finite;
mod profile;
mod summary;
mod text;

use std::ops::ControlFlow;

pub use compare::Comparison;
pub use non_finite::NonFinite;
pub use profile::{Profile, StepTime};
pub use summary::{StepSummary, Summary};

use super::{PlanId, Session, Tensor};
use crate::error::{Result, ensure};
use crate::graph::Node;
use crate::plan::{Fusion, Options, Order, Plan, Target};

impl Session {
    /// Describes a plan as it would run now: its steps, fusions, pins and memory, and whatever
    /// falls back to the CPU.
    pub fn summary(&mut self, plan: impl Into<Option<PlanId>>) -> Result<Summary> {
        summary::summary(self, plan.into())
    }

    /// A plan in Graphviz's DOT language. Leaves are ovals and views are dashed. Roots and pins have
    /// a double border, ops that are fused share a box, and those that fall back to the CPU are
    /// orange.
    pub fn to_dot(&mut self, plan: impl Into<Option<PlanId>>) -> Result<String> {
        dot::to_dot(self, plan.into())
    }

    /// Runs a plan, and times each step. Its writes go to copies, so every input and weight stays
    /// as it is, and so do optimizers and generators. What it computes can be read afterwards.
    /// Profile twice, or the times may include the first touch of memory.
    pub fn profile(&mut self, plan: impl Into<Option<PlanId>>) -> Result<Profile> {
        self.run_timed(plan.into(), false)
    }

    /// As [`profile`](Self::profile), but if it `writes`, this is a real run.
    pub(crate) fn run_timed(&mut self, plan: Option<PlanId>, writes: bool) -> Result<Profile> {
        profile::run_timed(self, plan, writes)
    }

    /// Runs a plan a node at a time, up to the first that produces a NaN or an infinity. It works on
    /// a copy, so the session's values do not change.
    ///
    /// Masks are made of minus infinity, so that does not count where it is a scalar, comes from
    /// `causal_mask`, or is passed on from an operand. Nor does what a write leaves as it was.
    pub fn find_non_finite(
        &mut self,
        plan: impl Into<Option<PlanId>>,
    ) -> Result<Option<NonFinite>> {
        non_finite::find_non_finite(self, plan.into())
    }

    /// Copies a plan and its data to the `backend` of that name, runs both a node at a time, and
    /// shows `visit` each node that is computed, until it says to stop. Each side goes on from its
    /// own results. Both work on copies, so the session's values do not change.
    pub fn compare(
        &mut self,
        plan: impl Into<Option<PlanId>>,
        backend: &str,
        visit: impl FnMut(&Comparison) -> ControlFlow<()>,
    ) -> Result<()> {
        compare::compare(self, plan.into(), backend, visit)
    }

    /// The first node whose [`error`](Comparison::error) against `backend` is above `tolerance`,
    /// which is [`Comparison::TOLERANCE`] by default.
    pub fn first_difference(
        &mut self,
        plan: impl Into<Option<PlanId>>,
        backend: &str,
        tolerance: impl Into<Option<f64>>,
    ) -> Result<Option<Comparison>> {
        let (tolerance, mut first) = (tolerance.into().unwrap_or(Comparison::TOLERANCE), None);
        ensure!(
            (0.0..).contains(&tolerance),
            Argument,
            "the tolerance is {tolerance}; give 0 or more"
        );
        self.compare(plan, backend, |node| {
            first = (node.error > tolerance).then(|| node.clone());
            if first.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok(first)
    }

    /// The node behind `tensor`, and the tensors that it is made of.
    pub(crate) fn look_at(&self, tensor: Tensor) -> Result<(&Node, impl Iterator<Item = Tensor>)> {
        let node = &self.graph[self.node(tensor)?];
        Ok((node, node.op_and_operands().1.iter().map(|&id| self.handle_of(id))))
    }

    /// Whether the back end has a kernel for the op that makes `tensor`, at its present shapes. If
    /// not, the op runs on the CPU. Leaves and views need no kernel.
    pub fn supports(&mut self, tensor: Tensor) -> Result<bool> {
        let (key, owners) = self.trace(&[self.node(tensor)?], Order::DepthFirst)?;
        let anything = Target { supports: None, fusion: Fusion::None, on_host: true };
        let plan = Plan::new(&key, &anything, Options { fuse: false, ..Options::default() })?;
        let own = plan.steps().last().filter(|step| step.result == owners.len() - 1);
        Ok(own.is_none_or(|step| self.backend.supports(&plan.operation(step))))
    }
}
