//! Gradients.

use super::plans::Goal;
use super::{Session, Tensor};
use crate::autograd::{self, Request};
use crate::error::Result;

/// The settings of [`Session::grad_with`].
#[derive(Debug, Clone, Copy, Default)]
pub struct GradOptions {
    grad_output: Option<Tensor>,
    stored: bool,
    detaches_leaves: bool,
}

impl GradOptions {
    /// Sets the gradient of the result, which may then have any shape.
    pub fn grad_output(self, grad_output: impl Into<Option<Tensor>>) -> Self {
        Self { grad_output: grad_output.into(), ..self }
    }

    /// Makes the gradients a pass of their own. The result, and every value on the way to it that
    /// they need, is pinned, and they read those as [stored](Session::stored). So run a plan for the
    /// result, and then one for the gradients, which computes nothing twice.
    ///
    /// It is an error to run that if anything that it needs was written or computed in between,
    /// by this session or by anyone who shares its arrays and buffers.
    pub fn stored(self, stored: bool) -> Self {
        Self { stored, ..self }
    }

    /// Takes whatever a plan writes to an input or a weight, such as a cache, as a constant.
    pub(crate) fn detaching_leaves(self) -> Self {
        Self { detaches_leaves: true, ..self }
    }
}

impl Session {
    /// The gradient of `loss`, a single value, with respect to each of `wanted`, in float32.
    ///
    /// Gradients are ordinary nodes. They follow a resize, though the inputs behind them must keep
    /// their number of axes. What none of `wanted` leads to costs nothing. It is an error if `loss`
    /// does not depend on one of them, or does so through a write, or through an op that has no
    /// gradient; and it is an error to plan a write to something that a gradient has yet to read.
    pub fn grad(&mut self, loss: Tensor, wanted: &[Tensor]) -> Result<Vec<Tensor>> {
        self.grad_with(loss, wanted, GradOptions::default())
    }

    /// [`grad`](Self::grad), with options.
    pub fn grad_with(
        &mut self,
        result: Tensor,
        wanted: &[Tensor],
        options: GradOptions,
    ) -> Result<Vec<Tensor>> {
        Ok(self.differentiate(result, wanted, options, false)?.into_iter().flatten().collect())
    }

    pub(crate) fn differentiate(
        &mut self,
        result: Tensor,
        wanted: &[Tensor],
        GradOptions { grad_output, stored, detaches_leaves }: GradOptions,
        allows_unused: bool,
    ) -> Result<Vec<Option<Tensor>>> {
        let result = self.node(result)?;
        let grad_output = grad_output.map(|given| self.node(given)).transpose()?;
        let wanted = &self.nodes(wanted)?;
        self.infer_shapes();
        let request =
            Request { result, grad_output, wanted, stored, allows_unused, detaches_leaves };
        let found = self.atomically(|s| autograd::gradients(&mut s.graph, &request));
        let found = found.map_err(|error| error.within("grad"))?;
        if stored {
            self.distrust_earlier_runs();
        }
        Ok(found.into_iter().map(|id| id.map(|id| self.handle_of(id))).collect())
    }

    /// The plans so far were not checked for a write on the way that the newest tape would miss.
    fn distrust_earlier_runs(&mut self) {
        let writes = (0..self.graph.len()).any(|id| !self.graph[id].targets().is_empty());
        if let Some(tape) = self.graph.tapes.last_mut().filter(|_| writes) {
            tape.not_before = self.store.clock + 1;
            self.goals.values_mut().for_each(Goal::forget_plan);
        }
    }
}
