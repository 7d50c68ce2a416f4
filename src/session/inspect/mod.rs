//! Seeing inside a plan. Each call takes a [`PlanId`](super::PlanId), or `None` for the default plan, and builds a
//! plan of its own for the purpose, so the cache and its counters stay as they are.

mod compare;
mod dot;
mod dry_run;
mod non_finite;
mod profile;
mod summary;
mod text;

pub use compare::Comparison;
pub use non_finite::NonFinite;
pub use profile::{Profile, StepTime};
pub use summary::{StepSummary, Summary};

use super::{Session, Tensor};
use crate::error::Result;
use crate::graph::Node;
use crate::plan::{Fusion, Options, Order, Plan, Target};

impl Session {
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
