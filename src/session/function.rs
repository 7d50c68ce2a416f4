//! A graph as a function from arrays to arrays, with no copy on the way in or out.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::cache::plan_bytes;
use super::{PlanId, Session, Tensor, Workspace};
use crate::backend::memory::{Array, Memory};
use crate::error::{Result, ensure};
use crate::fallible;
use crate::graph::{NodeId, Source};
use crate::plan::Order;
use crate::tensor::Layout;

/// Inputs and outputs of a session's graph, made by [`Session::function`].
#[derive(Debug, Clone)]
pub struct Function {
    plan: PlanId,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    nodes: usize,
}

impl Function {
    /// Its plan, to look into or to free.
    pub fn plan(&self) -> PlanId {
        self.plan
    }

    /// About what its graph and one plan take, besides tensors.
    #[doc(hidden)] // For the Ruby gem; not part of the stable interface.
    pub fn overhead(&self) -> usize {
        5 * plan_bytes(self.nodes) / 2
    }
}

impl Session {
    /// A function from `inputs` to `outputs`, which is realized at its first [`call`](Self::call).
    ///
    /// Every write in the graph so far is part of it, and reads and writes happen in the order in
    /// which their ops were added.
    pub fn function(&mut self, inputs: &[Tensor], outputs: &[Tensor]) -> Result<Function> {
        self.infer_shapes();
        let mut input_ids = BTreeSet::new();
        for &input in inputs {
            let id = self.node(input)?;
            ensure!(
                self.graph[id].source == Source::Input && input_ids.insert(id),
                Argument,
                "function: {} is not an input, or is given twice",
                self.graph[id].label()
            );
        }
        let is_write =
            |id: &NodeId| self.graph[*id].op_and_operands().0.is_some_and(|op| op.is_in_place());
        let mut roots: Vec<_> = (0..self.graph.len()).filter(is_write).collect();
        for &write in &roots {
            let base = self.graph.window(write)?.base;
            ensure!(
                !input_ids.contains(&base),
                Argument,
                "{} writes to the argument {}, which its caller would never see; \
                 write to a parameter that the function captures",
                self.graph[write].label(),
                self.graph[base].label()
            );
        }

        let order = if roots.is_empty() { Order::DepthFirst } else { Order::AsBuilt };
        let outputs = outputs.iter().map(|&output| self.as_result(output));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        outputs.iter().try_for_each(|&output| self.node(output).map(|id| roots.push(id)))?;
        let plan = self.plan_later(roots, order);
        Ok(Function { plan, inputs: inputs.to_vec(), outputs, nodes: self.graph.len() })
    }

    /// Runs `function` on `arguments`, resizing its inputs to their shapes.
    ///
    /// The plan reads the arguments where they lie, and the results stay where it wrote them, on a
    /// device too. Its arena comes from `workspace`, so between calls the session holds no memory for
    /// it: its inputs are unwritten, and its results unreadable.
    pub fn call(
        &mut self,
        function: &Function,
        arguments: &[Array],
        workspace: &Workspace,
    ) -> Result<Vec<Array>> {
        let buffer_type = self.buffer_type().clone();
        let arguments =
            arguments.iter().map(|own| Ok((own.layout(), own.memory_in(&buffer_type)?)));
        self.call_on(function, arguments, workspace)
    }

    /// The same for the layout of each argument, and its values where the back end reaches them.
    pub(super) fn call_on<'a>(
        &mut self,
        function: &Function,
        arguments: impl ExactSizeIterator<Item = Result<(&'a Layout, Arc<dyn Memory>)>>,
        workspace: &Workspace,
    ) -> Result<Vec<Array>> {
        let (wanted, given) = (function.inputs.len(), arguments.len());
        ensure!(given == wanted, Argument, "the function takes {wanted} arguments, not {given}");
        let (plan, mut results) = (self.live_plan(Some(function.plan))?, Vec::new());
        results.try_reserve_exact(function.outputs.len()).map_err(fallible::exhausted)?;

        let lent = workspace.take(self.buffer_type()).unwrap_or_default();
        let own = std::mem::replace(&mut self.store.arenas, lent);
        let mut pairs = function.inputs.iter().zip(arguments);
        let mut outcome =
            pairs.try_for_each(|(&input, argument)| self.set_argument(input, argument?));
        outcome = outcome.and_then(|()| self.replay(plan));
        for &output in &function.outputs {
            outcome = outcome.and_then(|()| self.value(output).map(|value| results.push(value)));
        }
        for &tensor in function.inputs.iter().chain(&function.outputs) {
            self.node(tensor).into_iter().for_each(|id| self.store.release(id));
        }
        let lent = std::mem::replace(&mut self.store.arenas, own);
        workspace.put(self.buffer_type().clone(), lent);
        outcome.map(|()| results)
    }

    /// Makes `input` stand for `argument`, where that lies.
    fn set_argument(
        &mut self,
        input: Tensor,
        (layout, memory): (&Layout, Arc<dyn Memory>),
    ) -> Result<()> {
        let id = self.node(input)?;
        if *self.graph[id].ty()? != layout.ty {
            self.resize(input, layout.shape())?;
            let fits = layout.ty.check_is(*self.graph[id].ty()?);
            fits.map_err(|error| error.within(self.graph[id].label()))?;
        }
        self.store.set_argument(id, memory);
        Ok(())
    }

    /// `tensor` if it is computed into memory of its own, or else a copy that is.
    pub(super) fn as_result(&mut self, tensor: Tensor) -> Result<Tensor> {
        let node = &self.graph[self.node(tensor)?];
        match (node.op_and_operands().0, node.window()) {
            (Some(_), None) => Ok(tensor),
            _ => self.cast(tensor, node.ty()?.dtype),
        }
    }
}
