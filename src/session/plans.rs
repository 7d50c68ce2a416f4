//! Realizing plans and replaying them, for roots or as functions from arrays to arrays.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::cache::{Cache, plan_bytes};
use super::run::{Route, Run};
use super::store::Store;
use super::{PlanId, Session, Tensor, Workspace};
use crate::backend::bindings::UNPACKED;
use crate::backend::executable::{Executable, Granularity};
use crate::backend::memory::{Array, Memory};
use crate::error::{Result, ensure};
use crate::fallible;
use crate::graph::{Graph, NodeId, Source};
use crate::plan::{GraphKey, Order};
use crate::tensor::TensorType;

/// The serial of the plan that `realize` and `compute` work on.
const DEFAULT_PLAN: u64 = 0;

/// Roots that the caller wants computed, whatever their shapes turn out to be.
pub struct Goal {
    roots: Vec<NodeId>,
    order: Order,
    route: Option<Route>,
}

impl Goal {
    /// Makes the next run trace its roots, and so check them, again.
    pub(super) fn forget_plan(&mut self) {
        self.route = None;
    }
}

/// An entry of the plan cache, whose hash is its work.
pub struct Compiled {
    key: GraphKey,
    executable: Executable,
}

fn selected(cache: &mut Cache<Compiled>) -> &mut Executable {
    &mut cache.newest().expect("a plan has been found").executable
}

/// Inputs and outputs of a session's graph, made by [`Session::function`].
#[derive(Debug, Clone)]
pub struct Function {
    plan: PlanId,
    /// They stand for the same nodes while the plan is live.
    inputs: Vec<NodeId>,
    outputs: Vec<NodeId>,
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
    /// Makes `root` the result of the default plan, in place of any earlier root, and pins it.
    ///
    /// This orders and fuses the ops, picks kernels, allocates memory and packs weights. It
    /// computes nothing.
    pub fn realize(&mut self, root: Tensor) -> Result<()> {
        self.realize_all(&[root])
    }

    /// [`realize`](Self::realize) for several roots, which run in order.
    pub(crate) fn realize_all(&mut self, roots: &[Tensor]) -> Result<()> {
        self.realize_as(DEFAULT_PLAN, roots)
    }

    /// The last root of the default plan, if there is one.
    pub(crate) fn realized_root(&self) -> Option<Tensor> {
        self.goals.get(&DEFAULT_PLAN)?.roots.last().map(|&root| self.handle_of(root))
    }

    /// Runs the default plan. Inputs keep their values.
    ///
    /// After a resize, a new pin or an eviction from the cache, it first finds or builds the plan.
    /// Otherwise it allocates nothing, unless an [`Array`](crate::Array) still holds a last result.
    pub fn compute(&mut self) -> Result<()> {
        self.replay(self.live_plan(None)?)
    }

    /// Realizes a further plan over the same graph, which computes `roots` in order and pins them.
    pub fn plan(&mut self, roots: &[Tensor]) -> Result<PlanId> {
        ensure!(!roots.is_empty(), Argument, "a plan needs at least 1 root");
        self.realize_as(self.last_plan + 1, roots)?;
        self.last_plan += 1;
        Ok(self.plan_handle(self.last_plan))
    }

    /// Runs a plan, as [`compute`](Self::compute) runs the default one.
    pub fn run(&mut self, plan: PlanId) -> Result<()> {
        self.replay(self.live_plan(Some(plan))?)
    }

    /// Ends the life of a plan's handle. Its results stay readable.
    pub fn free_plan(&mut self, plan: PlanId) -> Result<()> {
        self.goals.remove(&self.live_plan(Some(plan))?);
        Ok(())
    }

    /// How much a run of `plan`, or of the default plan, has to do: roughly the multiply-adds that
    /// would take as long. A host can use it to decide which thread should wait for the run.
    pub fn work(&mut self, plan: impl Into<Option<PlanId>>) -> Result<u64> {
        let plan = plan.into();
        self.infer_shapes();
        match &self.goals[&self.live_plan(plan)?].route {
            Some(route) if route.holds(&self.graph) => Ok(route.work),
            _ => Ok(self.trace_plan(plan)?.0.work),
        }
    }

    /// A function from `inputs` to `outputs`, which is realized at its first [`call`](Self::call).
    ///
    /// Every write in the graph so far is part of it, and reads and writes happen in the order in
    /// which their ops were added.
    pub fn function(&mut self, inputs: &[Tensor], outputs: &[Tensor]) -> Result<Function> {
        self.infer_shapes();
        let (inputs, mut input_ids) = (self.nodes(inputs)?, BTreeSet::new());
        for &id in &inputs {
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
        roots.extend(&outputs);
        roots.iter().for_each(|&root| self.graph.pin(root));
        self.last_plan += 1;
        self.goals.insert(self.last_plan, Goal { roots, order, route: None });
        let (plan, nodes) = (self.plan_handle(self.last_plan), self.graph.len());
        Ok(Function { plan, inputs, outputs, nodes })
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
            arguments.iter().map(|own| Ok((&own.layout().ty, own.memory_in(&buffer_type)?, 0)));
        self.call_on(function, arguments, Some(workspace))
    }

    /// The same for the type of each argument, memory that the back end reaches, and the byte at
    /// which it starts there. With no `workspace`, the session keeps an arena of its own.
    pub(super) fn call_on<'a>(
        &mut self,
        function: &Function,
        arguments: impl ExactSizeIterator<Item = Result<(&'a TensorType, Arc<dyn Memory>, usize)>>,
        workspace: Option<&Workspace>,
    ) -> Result<Vec<Array>> {
        let (wanted, given) = (function.inputs.len(), arguments.len());
        ensure!(given == wanted, Argument, "the function takes {wanted} arguments, not {given}");
        let (plan, mut results) = (self.live_plan(Some(function.plan))?, Vec::new());
        results.try_reserve_exact(function.outputs.len()).map_err(fallible::exhausted)?;

        let lent = workspace.map(|from| from.take(self.buffer_type()).unwrap_or_default());
        let own = lent.map(|lent| std::mem::replace(&mut self.store.arenas, lent));
        let mut outcome = function.inputs.iter().zip(arguments).try_for_each(|(&id, argument)| {
            let (ty, memory, start) = argument?;
            if self.graph[id].ty()? != ty {
                self.resize(self.handle_of(id), &ty.shape)?;
                let fits = ty.check_is(*self.graph[id].ty()?);
                fits.map_err(|error| error.within(self.graph[id].label()))?;
            }
            self.store.set_argument(id, memory, start);
            Ok(())
        });
        outcome = outcome.and_then(|()| self.replay(plan));
        for &id in &function.outputs {
            outcome = outcome.and_then(|()| self.value_of(id).map(|value| results.push(value)));
        }
        function.inputs.iter().chain(&function.outputs).for_each(|&id| self.store.release(id));
        // A weight must not stay resident twice for having been read once.
        self.store.arenas[UNPACKED] = None;
        if let Some((workspace, own)) = workspace.zip(own) {
            let lent = std::mem::replace(&mut self.store.arenas, own);
            workspace.put(self.buffer_type().clone(), lent);
        }
        outcome.map(|()| results)
    }

    /// `tensor` if it is computed into memory of its own, or else a copy that is.
    fn as_result(&mut self, tensor: Tensor) -> Result<NodeId> {
        let id = self.node(tensor)?;
        match (self.graph[id].op_and_operands().0, self.graph[id].window()) {
            (Some(_), None) => Ok(id),
            _ => self.cast(tensor, self.graph[id].ty()?.dtype).and_then(|copy| self.node(copy)),
        }
    }

    /// The graph key of `plan`, or of the default plan, as [`trace`](Self::trace) gives it.
    pub(super) fn trace_plan(&mut self, plan: Option<PlanId>) -> Result<(GraphKey, Vec<NodeId>)> {
        let goal = &self.goals[&self.live_plan(plan)?];
        self.trace(&goal.roots.clone(), goal.order)
    }

    fn live_plan(&self, plan: Option<PlanId>) -> Result<u64> {
        let Some(plan) = plan else {
            ensure!(
                self.goals.contains_key(&DEFAULT_PLAN),
                State,
                "there is nothing to compute yet; name a root with realize"
            );
            return Ok(DEFAULT_PLAN);
        };
        self.check_own("plan", plan.session)?;
        ensure!(
            plan.serial != DEFAULT_PLAN && self.goals.contains_key(&plan.serial),
            Handle,
            "this plan was freed, or its graph was reset; make it again"
        );
        Ok(plan.serial)
    }

    fn realize_as(&mut self, serial: u64, roots: &[Tensor]) -> Result<()> {
        let roots = self.nodes(roots)?;
        let (order, mut route) = (Order::DepthFirst, self.find(&roots, Order::DepthFirst)?);
        drop(Run::prepare(&self.graph, &mut self.store, &route, selected(&mut self.cache))?);

        // Only now, so that a refusal leaves no pin behind. The route has counted these in.
        roots.iter().for_each(|&root| self.graph.pin(root));
        route.revision = self.graph.revision();
        self.goals.insert(serial, Goal { roots, order, route: Some(route) });
        Ok(())
    }

    fn replay(&mut self, serial: u64) -> Result<()> {
        self.with_route(serial, Route::replay)
    }

    /// Shows `visit` the route of a live plan and its executable, found or built if need be.
    pub(super) fn with_route<R>(
        &mut self,
        serial: u64,
        visit: impl FnOnce(&mut Route, &Graph, &mut Store, &mut Executable) -> Result<R>,
    ) -> Result<R> {
        self.infer_shapes();
        let goal = self.goals.get_mut(&serial).expect("the plan is live");
        // An old route goes first, since it may keep a weight from being packed where it lies.
        goal.route.take_if(|route| {
            !route.holds(&self.graph)
                || self.cache.get(route.work, |own| own.executable.plan.is(&route.plan)).is_none()
        });
        let route = match &mut goal.route {
            Some(route) => route,
            None => {
                let (roots, order) = (goal.roots.clone(), goal.order);
                let route = self.find(&roots, order)?;
                self.goals.get_mut(&serial).expect("the plan is live").route.insert(route)
            }
        };
        route.revision = self.graph.revision();
        visit(route, &self.graph, &mut self.store, selected(&mut self.cache))
    }

    /// Selects the plan for `roots` at the present shapes and pins, building it on a miss.
    fn find(&mut self, roots: &[NodeId], order: Order) -> Result<Route> {
        let (key, owners) = self.trace(roots, order)?;
        let work = key.work;
        if self.cache.get(work, |own| own.key == key).is_none() {
            let executable = self.compile(&key, Granularity::Whole)?;
            self.cache
                .insert(work, Compiled { key, executable }, |own| plan_bytes(own.key.nodes()));
        }
        Route::new(&self.graph, owners, selected(&mut self.cache), &self.store)
    }

    pub(super) fn compile(&self, key: &GraphKey, granularity: Granularity) -> Result<Executable> {
        Executable::new(key, &*self.backend, self.options, granularity)
    }

    /// The graph key of `roots`, and the node whose storage stands behind each of its entries.
    pub(super) fn trace(
        &mut self,
        roots: &[NodeId],
        order: Order,
    ) -> Result<(GraphKey, Vec<NodeId>)> {
        self.infer_shapes();
        GraphKey::trace(&self.graph, roots, order)
    }
}
