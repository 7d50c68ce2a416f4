//! Realizing plans and replaying them. A [`Route`] says which memory stands behind each of a plan's
//! values, and a [`Run`] makes the checks and locks that memory.

mod check;
mod guard;
mod route;

pub(super) use check::{blame, describe, why_empty};
pub(super) use guard::Run;
pub(super) use route::Route;

use super::cache::{Cache, plan_bytes};
use super::{PlanId, Session, Tensor};
use crate::backend::executable::{Executable, Granularity};
use crate::error::{Result, ensure};
use crate::graph::NodeId;
use crate::plan::{GraphKey, Order};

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

    /// Like [`plan`](Self::plan), but leaves the work to the first run.
    pub(super) fn plan_later(&mut self, roots: Vec<NodeId>, order: Order) -> PlanId {
        roots.iter().for_each(|&root| self.graph.pin(root));
        self.last_plan += 1;
        self.goals.insert(self.last_plan, Goal { roots, order, route: None });
        self.plan_handle(self.last_plan)
    }

    /// The graph key of `plan`, or of the default plan, as [`trace`](Self::trace) gives it.
    pub(super) fn trace_plan(&mut self, plan: Option<PlanId>) -> Result<(GraphKey, Vec<NodeId>)> {
        let goal = &self.goals[&self.live_plan(plan)?];
        self.trace(&goal.roots.clone(), goal.order)
    }

    pub(super) fn live_plan(&self, plan: Option<PlanId>) -> Result<u64> {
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
        let roots = roots.iter().map(|&root| self.node(root)).collect::<Result<Vec<_>>>()?;
        let (order, mut route) = (Order::DepthFirst, self.find(&roots, Order::DepthFirst)?);
        drop(Run::prepare(&self.graph, &mut self.store, &route, selected(&mut self.cache))?);

        // Only now, so that a refusal leaves no pin behind. The route has counted these in.
        roots.iter().for_each(|&root| self.graph.pin(root));
        route.revision = self.graph.revision();
        self.goals.insert(serial, Goal { roots, order, route: Some(route) });
        Ok(())
    }

    pub(super) fn replay(&mut self, serial: u64) -> Result<()> {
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

        let (graph, executable) = (&self.graph, selected(&mut self.cache));
        let mut run = Run::begin(graph, &mut self.store, route, executable)?;
        let mut bindings = run.bindings();
        let outcome = executable.run(executable.parts(), &mut bindings);
        outcome.map_err(|error| route.blame(graph, &bindings, error))?;
        drop(bindings);
        run.finish()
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
